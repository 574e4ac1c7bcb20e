// An operator that uses nothing of PyTorch but its stable ABI.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/macros.h>
#include <torch/csrc/stable/ops.h>

using torch::stable::Tensor;

__global__ void add_one(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] + 1; }

// 2 (x + 1), with as many threads as are asked for.
Tensor affine(Tensor x, int64_t threads) {
  const int device = x.get_device_index();
  void *stream, *side, *inside, *handle;
  CUDAStreamGuardHandle guard;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  TORCH_ERROR_CODE_CHECK(torch_get_cuda_stream_from_pool(true, device, &side));
  TORCH_ERROR_CODE_CHECK(aoti_torch_create_cuda_stream_guard(side, device, &guard));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &inside));
  TORCH_ERROR_CODE_CHECK(aoti_torch_delete_cuda_stream_guard(guard));
  STD_TORCH_CHECK(inside == side && side != stream);

  Tensor y = torch::stable::empty_like(x);
  add_one<<<1, threads, 0, cudaStream_t(stream)>>>((const float*)x.data_ptr(), (float*)y.data_ptr());
  STD_CUDA_KERNEL_LAUNCH_CHECK();
  const float two = 2;
  TORCH_ERROR_CODE_CHECK(torch_get_current_cuda_blas_handle(&handle));
  STD_TORCH_CHECK(!cublasSscal(cublasHandle_t(handle), y.numel(), &two, (float*)y.data_ptr(), 1));
  return y;
}

STABLE_TORCH_LIBRARY(stable, library) { library.def("affine(Tensor x, int threads) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(stable, CUDA, library) { library.impl("affine", TORCH_BOX(&affine)); }
