// See Note [Overlay headers].
#pragma once

#include <ATen/Context.h>
#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>
#include <torchport/current_blas.h>

#include <map>
#include <mutex>

#ifndef TORCHPORT_HIPBLAS
#include <cublasLt.h>
#endif
#if __has_include(<cusparse.h>)
#include <cusparse.h>
#endif

#pragma GCC visibility push(hidden)
namespace at::cuda {

inline int64_t getNumGPUs() { return device_count(); }
inline bool is_available() { return device_count() > 0; }
inline c10::Allocator* getCUDADeviceAllocator() { return c10::GetAllocator(c10::DeviceType::CUDA); }

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device) {
  static std::mutex mutex;
  static std::map<int, cudaDeviceProp> known;
  if (device < 0) device = current_device();
  std::unique_lock<std::mutex> lock(mutex);
  if (const auto found = known.find(device); found != known.end()) return &found->second;
  lock.unlock();
  cudaDeviceProp properties;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  lock.lock();
  return &known.emplace(device, properties).first->second;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }

inline bool canDeviceAccessPeer(c10::DeviceIndex device, c10::DeviceIndex peer) {
  int can;
  C10_CUDA_CHECK(cudaDeviceCanAccessPeer(&can, device, peer));
  return can;
}

inline cublasHandle_t getCurrentCUDABlasHandle(bool = true) {
  void* handle;
  TORCH_CHECK(!torchport_current_blas_handle(&handle), "cuBLAS could not start");
#ifndef TORCHPORT_HIPBLAS
  const bool takes_tf32 =
      globalContext().float32Precision(Float32Backend::CUDA, Float32Op::MATMUL) == Float32Precision::TF32;
  cublasSetMathMode(cublasHandle_t(handle), takes_tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
#endif
  return cublasHandle_t(handle);
}
#ifndef TORCHPORT_HIPBLAS
inline cublasLtHandle_t getCurrentCUDABlasLtHandle() { return cublasLtHandle_t(getCurrentCUDABlasHandle()); }
#endif
inline void clearCublasWorkspaces() {}  // none is kept
inline size_t getCUDABlasLtWorkspaceSize() { return 0; }
inline void* getCUDABlasLtWorkspace() { return nullptr; }

#ifdef __TP_LACKING
cusparseHandle_t getCurrentCUDASparseHandle() __TP_LACKING("the virtual GPU has no cuSPARSE");
#endif

}  // namespace at::cuda
#pragma GCC visibility pop
