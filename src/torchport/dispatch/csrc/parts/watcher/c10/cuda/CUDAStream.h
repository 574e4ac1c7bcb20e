// The watcher needs the class in PyTorch's CUDACachingAllocator.h, and users need not have a toolkit. So
// this folder hides the headers that would ask for one, and declares what that class takes from them.
#pragma once

#include <c10/core/DeviceGuard.h>

#define C10_CUDA_CHECK(call) call
using cudaStream_t = struct CUstream_st*;
enum cudaError_t {};
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);

namespace c10::cuda {

struct CUDAStream {
  explicit CUDAStream(Stream);
  Stream stream;
};

enum class CaptureStatus { None };
CaptureStatus currentStreamCaptureStatusMayInitCtx();

}  // namespace c10::cuda
