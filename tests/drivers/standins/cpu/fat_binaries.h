// What an extension that AMD's compiler built calls. Its machine code cannot run here, so a launch
// of a kernel that was registered says so, with HIP's error.
#pragma once

#include <set>

namespace {
auto& registered_kernels = *new std::set<const void*>;
thread_local struct {
  dim3 grid, block;
  size_t shared_bytes;
  hipStream_t stream;
} pushed;
}  // namespace

extern "C" {
void* __hipRegisterFatBinary(void* binary) { return binary; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterFunction(void*, const void* kernel) { registered_kernels.insert(kernel); }
}
hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, hipStream_t stream) {
  return pushed = {grid, block, shared_bytes, stream}, hipSuccess;
}
hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, hipStream_t* stream) {
  *grid = pushed.grid, *block = pushed.block, *shared_bytes = pushed.shared_bytes, *stream = pushed.stream;
  return hipSuccess;
}
hipError_t hipLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, hipStream_t) {
  return last_error =
             registered_kernels.contains(kernel) ? hipErrorNoBinaryForGpu : hipErrorInvalidDeviceFunction;
}
