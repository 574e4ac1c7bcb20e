// What the watcher's files share: see Note [Watching PyTorch's runtime].
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>

#include "dispatch/csrc/memory.h"

namespace tp::watcher {

inline void* as_pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }
inline const c10::impl::DeviceGuardImplInterface& guard() {
  return *c10::impl::getDeviceGuardImpl(device_type);
}

// streams.cpp
Stream& follower_of(c10::Stream);
Stream& follower_of(int device, void* handle);
void note_idle(const Stream&);  // the host has waited for it

// memory.cpp. With the lock held.
void note_recorded_stream(const void* block, Stream&);

// operators.cpp. These happen within whichever operator this thread is running. With the lock held.
void before_record(Stream&);
void before_wait(Stream&);
void before_host_wait();
void after_allocation(const Region&, const Stream& home);
void before_free(const Region&);

// Has `object` alone call `hook` for a virtual `method`, and answers the function that it called before.
// A subclass could not do this: it would have to name every method, and each release has other ones.
template <class Method, class Hook>
Hook* intercept(const void* object, Method method, Hook* hook) {
  constexpr size_t kBeforeSlots = 2, kMostSlots = 128;  // as the Itanium ABI lays a table out
  uintptr_t offset;
  std::memcpy(&offset, &method, sizeof offset);
  const size_t slot = offset / sizeof(void*);
  TORCH_INTERNAL_ASSERT(slot < kMostSlots);
  void**& table = *static_cast<void***>(const_cast<void*>(object));
  void** copy = new void*[kBeforeSlots + kMostSlots] + kBeforeSlots;
  std::copy(table - kBeforeSlots, table + kMostSlots, copy - kBeforeSlots);
  auto* original = reinterpret_cast<Hook*>(std::exchange(copy[slot], reinterpret_cast<void*>(hook)));
  table = copy;
  return original;
}

}  // namespace tp::watcher
