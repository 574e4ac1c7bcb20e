// Which memory holds skipped values: see Note [Skipping].
#pragma once

#include "dispatch/csrc/memory.h"

namespace tp::marks {

// Of a whole storage.
enum Mark {
  kReal,
  kDerived,  // its bytes are stand-ins, or were computed from them
  kHollow,   // its bytes were never written, and must not be read
};

Mark at(uintptr_t address);  // on a device
void put_on_block(uintptr_t address, Mark);
void forget(const char* data, size_t bytes);  // with the lock held

Mark of(const c10::Storage&);
void put(const c10::Storage&, Mark);

}  // namespace tp::marks
