// Under `overlay`, most small calls end in PyTorch's own kernel, and boxing them on the way would slow
// a program that is bound by its launches. So the commonest signatures are looked at unboxed.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace tp {

// A kernel that gives `planned` the calls that may get a plan, and `stock` the others. For a signature
// that it does not know, that is `planned` itself.
c10::KernelFunction gated(const c10::OperatorHandle&, c10::KernelFunction planned,
                          const c10::SafeKernelFunction& stock, int64_t fewest_elements);

}  // namespace tp
