// What PyTorch's CUDA library offers to extensions beside its core.
#include <ATen/cuda/CUDABlas.h>
#include <ATen/cuda/CUDADataType.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/cuda/ThrustAllocator.h>
#include <ATen/cuda/cub.h>
#include <c10/cuda/CUDAMathCompat.h>

#include <ATen/cuda/cub.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>
#include <ATen/native/cuda/Loops.cuh>

#include "cases.h"

using Floats = std::vector<float>;
using at::cuda::cub::torchport_tensor;

CASE(gpu_kernel_converts_and_follows_strides) {
  Buffer<int> input(Ints{1, 2, 3, 4});
  Buffer<float> output(2);
  const at::Tensor from = torchport_tensor(input.data, 4).slice(0, 0, 4, 2), to = torchport_tensor(output.data, 2);
  auto iterator = at::TensorIteratorConfig().check_all_same_dtype(false).add_output(to).add_input(from).build();
  at::native::gpu_kernel(iterator, [] GPU_LAMBDA(float x) -> float { return x / 2; });
  REQUIRE(output.read() == (Floats{0.5, 1.5}));
  REQUIRE(at::detail::empty_cuda({3}, at::TensorOptions()).is_cuda());
}

CASE(cub_of_aten) {
  Buffer<float> keys(Floats{2, -0.f, -1, 0, -3}), sorted(5);
  Buffer<int> values(Ints{1, 2, 3, 4, 5}), result(5);
  at::cuda::cub::radix_sort_pairs(keys.data, sorted.data, values.data, result.data, 5);
  REQUIRE(sorted.read() == (Floats{-3, -1, 0, 0, 2}) && result.read() == (Ints{5, 3, 2, 4, 1}));
  at::cuda::cub::radix_sort_keys(values.data, result.data, 5, true, 0, 1);
  REQUIRE(result.read() == (Ints{1, 3, 5, 2, 4}));
  at::cuda::cub::exclusive_sum(values.data, result.data, 5);
  REQUIRE(result.read() == (Ints{0, 1, 3, 6, 10}));
  at::cuda::cub::inclusive_scan(values.data, result.data, std::multiplies<int>(), 5);
  REQUIRE(result.read() == (Ints{1, 2, 6, 24, 120}));
}

CASE(blas_of_aten_in_a_graph) {
  Buffer<float> a(Floats{1, 2, 3, 4}), x(Floats{1, -1}), y(2), z(2);
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  at::cuda::blas::gemv<float>('n', 2, 2, 1, a, 2, x, 1, 0, y, 1);
  at::cuda::blas::gemm_and_bias<float>(true, false, 2, 1, 2, -1, a, 2, x, 2, y, z.data, 2, at::cuda::blas::GELU);
  graph.capture_end();
  REQUIRE(y.read() == (Floats{0, 0}));
  graph.replay(), cudaDeviceSynchronize();
  REQUIRE(y.read() == (Floats{-2, -2}) && near(z.read()[1], -0.158808, 1e-4));
}
