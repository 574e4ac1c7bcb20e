// The runtime API with its C++ forms, and in a .cu file all that kernels may call.
#pragma once

#include <cuda_runtime_api.h>
#include <torchport/symbols.h>

#define __CUDA_RUNTIME_H__

extern "C++" {

template <class T>
cudaError_t cudaMalloc(T** data, size_t bytes) {
  return cudaMalloc((void**)data, bytes);
}
template <class T>
cudaError_t cudaMallocAsync(T** data, size_t bytes, cudaStream_t stream) {
  return cudaMallocAsync((void**)data, bytes, stream);
}
template <class T>
cudaError_t cudaMallocManaged(T** data, size_t bytes, unsigned flags = cudaMemAttachGlobal) {
  return cudaMallocManaged((void**)data, bytes, flags);
}
template <class T>
cudaError_t cudaMallocPitch(T** data, size_t* pitch, size_t width, size_t height) {
  return cudaMallocPitch((void**)data, pitch, width, height);
}
template <class T>
cudaError_t cudaHostAlloc(T** data, size_t bytes, unsigned flags) {
  return cudaHostAlloc((void**)data, bytes, flags);
}
template <class T>
cudaError_t cudaMallocHost(T** data, size_t bytes, unsigned flags = 0) {
  return cudaHostAlloc((void**)data, bytes, flags);
}
template <class T>
cudaError_t cudaHostGetDevicePointer(T** device_data, void* data, unsigned flags) {
  return cudaHostGetDevicePointer((void**)device_data, data, flags);
}
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreateWithFlags(event, flags);
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, cudaGraphNode_t*,
                                        char*, size_t) {
  return cudaGraphInstantiateWithFlags(executable, graph);
}

namespace __tp {
// A variable is named by itself, never by its address: CUDA refuses that too.
template <class T>
char* inside(const T& symbol, size_t offset, size_t bytes) {
  char* const data = place_of((const void*)__builtin_addressof(symbol));
  return data && offset + bytes <= sizeof(T) ? data + offset : nullptr;
}
}  // namespace __tp

template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t stream = nullptr) {
  return cudaMemcpyAsync(__tp::inside(symbol, offset, bytes), from, bytes, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpy(__tp::inside(symbol, offset, bytes), from, bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                      cudaStream_t stream = nullptr) {
  return cudaMemcpyAsync(to, __tp::inside(symbol, offset, bytes), bytes, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpy(to, __tp::inside(symbol, offset, bytes), bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(const T* const&& address, const void*, size_t, size_t = 0,
                               cudaMemcpyKind = cudaMemcpyHostToDevice)
    __TP_LACKING("name the variable itself, not its address");
template <class T>
cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return (*address = __tp::inside(symbol, 0, 0)) ? cudaSuccess : cudaErrorInvalidSymbol;
}
template <class T>
cudaError_t cudaGetSymbolSize(size_t* bytes, const T&) {
  return *bytes = sizeof(T), cudaSuccess;
}

namespace __tp {
__attribute__((visibility("default"))) cudaError_t launch_untyped(const void* kernel, dim3 grid, dim3 block,
                                                                  void** arguments, size_t shared_bytes,
                                                                  cudaStream_t, bool cooperative,
                                                                  const char* file, int line);
}
inline cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                    size_t shared_bytes = 0, cudaStream_t stream = nullptr,
                                    const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return __tp::launch_untyped(kernel, grid, block, arguments, shared_bytes, stream, false, file, line);
}
inline cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments,
                                       const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  bool is_cooperative = false;
  if (const cudaError_t error = __tp::read_attributes(*config, &is_cooperative)) return error;
  return __tp::launch_untyped(kernel, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,
                              config->stream, is_cooperative, file, line);
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) {
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel* kernel, int threads,
                                                          size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void*)kernel, threads, shared_bytes);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Kernel* kernel, int threads,
                                                                   size_t shared_bytes, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel*, size_t = 0,
                                               int limit = 0) {
  int device;
  *threads = limit > 0 && limit < 256 ? limit : 256;
  cudaGetDevice(&device);
  return cudaDeviceGetAttribute(blocks, cudaDevAttrMultiProcessorCount, device);
}

#ifdef __TORCHPORT_KERNELS__
#include <torchport/launch.h>
// After it, as that has what a target puts in front of the C library.
#include <torchport/atomics.h>
#include <torchport/intrinsics.h>
#include <torchport/logical_warp.h>
#include <torchport/math.h>
#include <torchport/ptx.h>
#endif
}
