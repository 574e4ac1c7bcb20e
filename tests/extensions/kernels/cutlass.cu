// CUTLASS's and CuTe's products for sm_80. Small whole numbers keep every type exact.
#include <cute/tensor.hpp>
#include <cutlass/gemm/device/gemm.h>

#include "cases.h"

namespace {

constexpr int kM = 72, kN = 80, kK = 192;

int in_a(int m, int k) { return (m * 3 + k * k) % 5 - 2; }
int in_b(int n, int k) { return (n * n + k * 5) % 7 - 3; }

template <class T, class Value>
std::vector<T> matrix(int rows, int columns, Value value) {
  std::vector<T> values;
  for (int i = 0; i < rows * columns; i++) values.push_back(T(value(i / columns, i % columns)));
  return values;
}

template <class T>
std::vector<T> product(int rows, int columns, int depth, int times = 1) {
  return matrix<T>(rows, columns, [=](int m, int n) {
    int sum = 0;
    for (int k = 0; k < depth; k++) sum += in_a(m, k) * in_b(n, k);
    return times * sum;
  });
}

// The slices of the depth take turns, by a semaphore.
template <class T, class Sum, int kDepth, int kSlices>
void multiply() {
  using namespace cutlass;
  using Gemm = gemm::device::Gemm<
      T, layout::RowMajor, T, layout::ColumnMajor, Sum, layout::RowMajor, Sum, arch::OpClassTensorOp, arch::Sm80,
      gemm::GemmShape<64, 64, 2 * kDepth>, gemm::GemmShape<32, 32, 2 * kDepth>, gemm::GemmShape<16, 8, kDepth>,
      epilogue::thread::LinearCombination<Sum, 4, Sum, Sum>, gemm::threadblock::GemmIdentityThreadblockSwizzle<>,
      3, 16 / sizeof(T), 16 / sizeof(T), (kSlices > 1)>;
  Buffer<T> a(matrix<T>(kM, kK, in_a)), b(matrix<T>(kN, kK, in_b));
  Buffer<Sum> d(kM * kN);
  Buffer<int> semaphores(16);
  const typename Gemm::Arguments arguments({kM, kN, kK}, {a.data, kK}, {b.data, kK}, {d.data, kN}, {d.data, kN},
                                           {Sum(2), Sum(0)}, kSlices);
  REQUIRE(Gemm()(arguments, semaphores.data) == Status::kSuccess);
  REQUIRE(d.read() == product<Sum>(kM, kN, kK, 2));
}

__global__ void with_cute(const cute::half_t* a, const cute::half_t* b, float* d) {
  using namespace cute;
  const auto tile = tile_to_shape(composition(Swizzle<3, 3, 3>(), Layout<Shape<_8, _64>, Stride<_64, _1>>()),
                                  Shape<_32, _64>());
  __shared__ __align__(128) unsigned short storage[2][32 * 64];
  const auto in_shared = [&](int which) { return make_tensor(make_smem_ptr((half_t*)storage[which]), tile); };
  const auto in_global = [](auto* data, auto columns) {
    return make_tensor(make_gmem_ptr(data), make_shape(_32(), columns), LayoutRight());
  };
  const auto fetch = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>(),
                                     Layout<Shape<_16, _8>, Stride<_8, _1>>(), Layout<Shape<_1, _8>>());
  const auto fetcher = fetch.get_slice(threadIdx.x);
  copy(fetch, fetcher.partition_S(in_global(a, _64())), fetcher.partition_D(in_shared(0)));
  copy(fetch, fetcher.partition_S(in_global(b, _64())), fetcher.partition_D(in_shared(1)));
  cp_async_fence(), cp_async_wait<0>(), __syncthreads();

  const auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN(), Layout<Shape<_2, _2>>(), Tile<_32, _32, _16>());
  const auto mine = mma.get_slice(threadIdx.x);
  auto left = mine.partition_fragment_A(in_shared(0));
  auto right = mine.partition_fragment_B(in_shared(1));
  const auto load = [&](auto loader, int which, auto& fragment) {
    const auto slice = loader.get_slice(threadIdx.x);
    copy(loader, slice.partition_S(in_shared(which)), slice.retile_D(fragment));
  };
  load(make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>(), mma), 0, left);
  load(make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, half_t>(), mma), 1, right);
  auto sums = mine.partition_fragment_C(in_global(d, _32()));
  clear(sums);
  gemm(mma, left, right, sums);
  copy(sums, mine.partition_C(in_global(d, _32())));
}

}  // namespace

CASE(float16) { multiply<cutlass::half_t, float, 16, 2>(); }
CASE(tf32) { multiply<cutlass::tfloat32_t, float, 8, 1>(); }
CASE(int8) { multiply<int8_t, int, 32, 1>(); }

CASE(cute) {
  Buffer<cute::half_t> a(matrix<cute::half_t>(32, 64, in_a)), b(matrix<cute::half_t>(32, 64, in_b));
  Buffer<float> d(32 * 32);
  with_cute<<<1, 128>>>(a, b, d);
  REQUIRE(d.read() == product<float>(32, 32, 64));
}
