// CUB, Thrust and cuRAND.
#include <curand_kernel.h>
#ifndef WITHOUT_THRUST
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#endif

#include <cub/cub.cuh>

#include "cases.h"

// Neither commutative nor idempotent: x -> scale * x + shift.
struct Line {
  unsigned scale, shift;
};
struct Compose {
  __host__ __device__ Line operator()(Line a, Line b) const { return {a.scale * b.scale, a.shift * b.scale + b.shift}; }
};
struct Larger {
  __host__ __device__ int operator()(int a, int b) const { return a > b ? a : b; }
};
struct Above {
  __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};
__device__ unsigned composed(int count) {
  unsigned shift = 0;
  for (int index = 0; index < count; index++) shift = shift * 3 + index;
  return shift;
}

KERNEL_CASE(block_reduce, 2, 80) {
  __shared__ cub::BlockReduce<int, 80>::TempStorage sums, largest, some;
  __shared__ cub::BlockReduce<Line, 80>::TempStorage lines;
  int items[2] = {int(threadIdx.x), 1};
  const int sum = cub::BlockReduce<int, 80>(sums).Sum(items), part = cub::BlockReduce<int, 80>(some).Sum(1, 37);
  const int most = cub::BlockReduce<int, 80>(largest).Reduce(-items[0], Larger());
  const Line line = cub::BlockReduce<Line, 80>(lines).Reduce(Line{3, threadIdx.x}, Compose());
  if (threadIdx.x == 0) EXPECT(sum == 3240 && part == 37 && most == 0 && line.shift == composed(80));
}

struct Running {
  int total;
  __device__ int operator()(int block) { return (total += block) - block; }
};
KERNEL_CASE(block_scan, 1, 96) {
  using Scan = cub::BlockScan<int, 96>;
  __shared__ Scan::TempStorage storage;
  __shared__ cub::BlockScan<Line, 96, cub::BLOCK_SCAN_WARP_SCANS>::TempStorage lines;
  const int me = threadIdx.x;
  int items[2] = {1, 2}, total, before;
  Scan(storage).ExclusiveSum(items, items, total);
  EXPECT(items[0] == 3 * me && items[1] == 3 * me + 1 && total == 288);
  Running running{5};
  for (int round = 0; round < 2; round++) {
    __syncthreads();
    Scan(storage).InclusiveSum(1, total, running);
    EXPECT(total == 5 + 96 * round + me + 1);
  }
  __syncthreads();
  Scan(storage).ExclusiveScan(me, before, 50, Larger());
  EXPECT(before == max(50, me - 1));
  Line line{3, threadIdx.x};
  cub::BlockScan<Line, 96, cub::BLOCK_SCAN_WARP_SCANS>(lines).InclusiveScan(line, line, Compose());
  EXPECT(line.shift == composed(me + 1));
}

KERNEL_CASE(warp_classes, 1, 64) {
  __shared__ cub::WarpReduce<int>::TempStorage sums[2], segments[2];
  __shared__ cub::WarpScan<int, 8>::TempStorage scans[8];
  const int me = threadIdx.x;
  const int sum = cub::WarpReduce<int>(sums[me / 32]).Sum(me);
  const int part = cub::WarpReduce<int>(segments[me / 32]).HeadSegmentedSum(1, me % 32 % 5 == 0);
  int before, total;
  cub::WarpScan<int, 8>(scans[me / 8]).ExclusiveSum(2, before, total);
  EXPECT(before == me % 8 * 2 && total == 16 && (me % 32 || sum == 496 + 32 * me));
  if (me % 32 % 5 == 0) EXPECT(part == (me % 32 == 30 ? 2 : 5));
}

__global__ void sort_tile(const float* keys, float* sorted, int* places, int valid) {
  using Load = cub::BlockLoad<float, 64, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<float, 64, 3, int>;
  using Exchange = cub::BlockExchange<int, 64, 3>;
  using Store = cub::BlockStore<float, 64, 3>;
  __shared__ union {
    Load::TempStorage load;
    Sort::TempStorage sort;
    Exchange::TempStorage exchange;
    Store::TempStorage store;
  } storage;
  float items[3];
  int origins[3] = {3 * int(threadIdx.x), 3 * int(threadIdx.x) + 1, 3 * int(threadIdx.x) + 2};
  Load(storage.load).Load(keys, items, valid, INFINITY);
  __syncthreads();
  Sort(storage.sort).Sort(items, origins);
  __syncthreads();
  Exchange(storage.exchange).BlockedToStriped(origins, origins);
  cub::StoreDirectStriped<64>(threadIdx.x, places, origins, valid);
  Store(storage.store).Store(sorted, items, valid);
}
CASE(block_load_sort_and_store) {
  std::vector<float> keys(150);
  for (int index = 0; index < 150; index++) keys[index] = index * 37 % 50 - 25.5f;
  Buffer<float> given(keys), sorted(150);
  Buffer<int> places(150);
  sort_tile<<<1, 64>>>(given, sorted, places, 150);
  const Ints from = places.read();
  const std::vector<float> result = sorted.read();
  for (int index = 0; index < 150; index++)
    REQUIRE(result[index] == index / 3 - 25.5f && keys[from[index]] == result[index] && from[index] / 50 == index % 3);
}

#ifndef WITHOUT_THRUST
#define WITH_STORAGE(algorithm, ...)                \
  do {                                              \
    size_t bytes = 0;                               \
    algorithm(nullptr, bytes, __VA_ARGS__);         \
    algorithm(Buffer<char>(bytes).data, bytes, __VA_ARGS__); \
  } while (0)

CASE(device_algorithms) {
  Buffer<int> keys(Ints{3, -1, 3, 3, 0, -1}), values(Ints{0, 1, 2, 3, 4, 5}), offsets(Ints{0, 2, 6}), a(6), b(6), one(1);
  WITH_STORAGE(cub::DeviceRadixSort::SortPairs, keys.data, a.data, values.data, b.data, 6, 0, 32, 0);
  REQUIRE(a.read() == Ints{-1, -1, 0, 3, 3, 3} && b.read() == Ints{1, 5, 4, 0, 2, 3});
  WITH_STORAGE(cub::DeviceSegmentedRadixSort::SortKeysDescending, keys.data, a.data, 6, 2, offsets.data, offsets.data + 1);
  REQUIRE(a.read() == Ints{3, -1, 3, 3, 0, -1});
  WITH_STORAGE(cub::DeviceScan::ExclusiveSum, keys.data, a.data, 6);
  REQUIRE(a.read() == Ints{0, 3, 2, 5, 8, 8});
  WITH_STORAGE(cub::DeviceScan::InclusiveSumByKey, keys.data, values.data, a.data, 6);
  REQUIRE(a.read() == Ints{0, 1, 2, 5, 4, 5});
  WITH_STORAGE(cub::DeviceReduce::Sum, values.data, one.data, 6);
  REQUIRE(one.read()[0] == 15);
  WITH_STORAGE(cub::DeviceSegmentedReduce::Max, values.data, a.data, 2, offsets.data, offsets.data + 1);
  REQUIRE(a.read()[0] == 1 && a.read()[1] == 5);
  WITH_STORAGE(cub::DeviceSelect::Flagged, values.data, keys.data, a.data, one.data, 6);
  REQUIRE(one.read()[0] == 5 && a.read()[4] == 5);
  WITH_STORAGE(cub::DeviceRunLengthEncode::Encode, keys.data, a.data, b.data, one.data, 6);
  REQUIRE(one.read()[0] == 5 && b.read()[2] == 2);
  cub::DoubleBuffer<int> twice(keys.data, a.data);
  WITH_STORAGE(cub::DeviceRadixSort::SortKeys, twice, 6);
  REQUIRE((twice.Current() == a.data ? a : keys).read() == Ints{-1, -1, 0, 3, 3, 3});
}

struct Square {
  __host__ __device__ int operator()(int x) const { return x * x; }
};
__global__ void double_each(int* values) { values[threadIdx.x] *= 2; }
CASE(thrust_algorithms) {
  thrust::device_vector<int> values(thrust::counting_iterator<int>(0), thrust::counting_iterator<int>(5));
  int* const raw = thrust::raw_pointer_cast(values.data());
  double_each<<<1, 5>>>(raw);
  thrust::sort(thrust::cuda::par.on(0), raw, raw + 5, Above());
  thrust::inclusive_scan(thrust::device, raw, raw + 5, raw);
  REQUIRE(values[0] == 8 && values[4] == 20);
  REQUIRE(thrust::transform_reduce(values.begin(), values.begin() + 2, Square(), 0, Larger()) == 196);
}
#endif

// The numbers are cuRAND's own.
KERNEL_CASE(random_bits, 1, 1) {
  curandState xorwow;
  curand_init(1234, 77, 1000, &xorwow);
  EXPECT(curand(&xorwow) == 77765795u && near(curand_uniform(&xorwow), 0.46750307));
  EXPECT(near(curand_normal(&xorwow), -0.4414761, 1e-4) && near(curand_normal(&xorwow), -1.382179, 1e-4));
  curandStatePhilox4_32_10_t philox;
  curand_init(1234, 77, 1001, &philox);
  EXPECT(curand(&philox) == 189164107u && near(curand_uniform4(&philox).w, 0.19933127));
  EXPECT(near(curand_normal_double(&philox), 0.5768313001));
}
