// What the watcher's files share: see Note [Watching PyTorch's runtime].
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "dispatch/csrc/memory.h"
#include "dispatch/csrc/parts/intercept.h"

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

}  // namespace tp::watcher
