// Changing one virtual method of an object that PyTorch made.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace tp {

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

}  // namespace tp
