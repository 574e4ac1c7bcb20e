// What clang turns `kernel<<<...>>>(...)` into, and the runtime calls that launch. cudart/opencl serves them.
#pragma once

#include <cuda_runtime.h>
#include <torchport/threads.h>

#define __TP_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

#pragma GCC visibility push(default)
extern "C" {
int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr,
                               __TP_CALLER);
cudaError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                            cudaStream_t);
}
#pragma GCC visibility pop

inline cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                               size_t shared_bytes = 0, cudaStream_t stream = nullptr,
                                               __TP_CALLER) {
  return __tp::launch_untyped(kernel, grid, block, arguments, shared_bytes, stream, true, file, line);
}

#define __TP_TYPED(name)                                                                        \
  template <class... Parameters>                                                                \
  cudaError_t name(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,      \
                   size_t shared_bytes = 0, cudaStream_t stream = nullptr, __TP_CALLER) {       \
    return name((const void*)kernel, grid, block, arguments, shared_bytes, stream, file, line); \
  }
__TP_TYPED(cudaLaunchKernel)
__TP_TYPED(cudaLaunchCooperativeKernel)

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return [&](Parameters... values) {
    void* addresses[] = {(void*)__builtin_addressof(values)..., nullptr};
    bool is_cooperative = false;
    if (const cudaError_t error = __tp::read_attributes(*config, &is_cooperative)) return error;
    return __tp::launch_untyped((const void*)kernel, config->gridDim, config->blockDim, addresses,
                                config->dynamicSmemBytes, config->stream, is_cooperative, nullptr, 0);
  }(static_cast<Arguments&&>(arguments)...);
}
