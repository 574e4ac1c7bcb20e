// PyTorch's cuBLAS handle: one for each thread and device, on the current stream.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

extern "C" __attribute__((visibility("default"))) int aoti_torch_get_current_cuda_stream(int device, void**);

// Returns 0, or not if it fails, as the stable ABI's functions do.
__attribute__((visibility("hidden"))) inline int torchport_current_blas_handle(void** result) {
  constexpr int kMostDevices = 128;  // as many as c10::DeviceIndex counts
  static __thread cublasHandle_t handles[kMostDevices];
  int device;
  void* stream;
  if (cudaGetDevice(&device) || cudaSetDevice(device) || aoti_torch_get_current_cuda_stream(device, &stream))
    return 1;
  if (!handles[device] && cublasCreate(&handles[device])) return 1;
  *result = handles[device];
  return cublasSetStream(handles[device], cudaStream_t(stream)) != CUBLAS_STATUS_SUCCESS;
}
