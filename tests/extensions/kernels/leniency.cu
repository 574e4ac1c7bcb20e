// What nvcc builds and a GPU gets right, though C++ or CUDA's own rules promise neither.
#include <cccl/cuda/std/utility>
#include <cub/cub.cuh>

#include "cases.h"

#define UNROLL #pragma unroll

// The test adds a file with a variable of this name.
__constant__ alignas(8) int weights[1] = {1};

KERNEL_CASE(macro_is_a_pragma_and_constant_is_the_files_own, 1, 1) {
  int sum = 0;
  UNROLL
  for (int step = 0; step < 4; step++) sum += weights[0];
  EXPECT(sum == 4);
}

KERNEL_CASE(lanes_read_before_one_writes_again, 1, 32) {
  __shared__ int slots[32];
  int seen = 0;
  for (int round = 1; round <= 2; round++) {
    slots[threadIdx.x] = round;
    __syncthreads();
    seen += slots[0];  // a race
  }
  EXPECT(seen == 3);
}

KERNEL_CASE(lanes_scan_in_place, 1, 32, 32 * sizeof(int)) {
  extern __shared__ int memory[];
  int* const sums = memory;
  const int lane = threadIdx.x;
  sums[lane] = 1;
  for (int step = 1; step < 32; step *= 2) {
    __syncthreads();
    if (lane >= step) sums[lane] += sums[lane - step];
  }
  EXPECT(sums[lane] == lane + 1);
}

KERNEL_CASE(cub_looks_at_neighbours, 1, 64) {
  using Flags = cub::BlockDiscontinuity<int, 64>;
  using Differences = cub::BlockAdjacentDifference<int, 64>;
  __shared__ Flags::TempStorage for_flags;
  __shared__ Differences::TempStorage for_left, for_right;
  const int first = 2 * threadIdx.x;
  int thirds[] = {first / 3, (first + 1) / 3}, squares[] = {first * first, (first + 1) * (first + 1)};
  int heads[2], tails[2], left[2], right[2];
  const auto differ = [](int a, int b) { return a != b; };
  const auto minus = [](int a, int b) { return a - b; };
  Flags(for_flags).FlagHeadsAndTails(heads, 0, tails, thirds, differ);
  Differences(for_left).SubtractLeft(squares, left, minus, 1);
  Differences(for_right).SubtractRightPartialTile(squares, right, minus, 100);
  for (int item = 0, at = first; item < 2; item++, at++) {
    EXPECT(heads[item] == (at && at % 3 == 0) && tails[item] == (at % 3 == 2 || at == 127));
    EXPECT(left[item] == 2 * at - 1 && right[item] == (at < 99 ? -2 * at - 1 : at * at));
  }
}

KERNEL_CASE(cub_sorts_in_a_warp, 1, 32) {
  using Sort = cub::WarpMergeSort<int, 2, 16, int>;
  __shared__ Sort::TempStorage storage[2];
  const int first = threadIdx.x % 16 * 2;
  int keys[] = {(31 - first) / 2, (30 - first) / 2}, values[] = {first, first + 1};
  Sort(storage[threadIdx.x / 16]).StableSort(keys, values, [](int a, int b) { return a < b; });
  EXPECT(keys[0] == first / 2 && keys[1] == first / 2 && values[0] == 30 - first && values[1] == 31 - first);
  using Bits = cub::Traits<float>;
  const Bits::UnsignedBits low = Bits::TwiddleIn(__float_as_uint(-2)), high = Bits::TwiddleIn(__float_as_uint(-1));
  EXPECT(low < high && high < Bits::TwiddleIn(0) && Bits::TwiddleOut(low) == __float_as_uint(-2));
}

CASE(cub_partitions) {
  Buffer<int> input(Ints{1, 2, 3, 4, 5}), flags(Ints{1, 0, 0, 1, 0}), output(5), count(1);
  cub::CachingDeviceAllocator allocator;
  void* storage = nullptr;
  size_t bytes;
  cub::DevicePartition::Flagged(storage, bytes, input.data, flags.data, output.data, count.data, 5);
  allocator.DeviceAllocate(&storage, bytes);
  cub::DevicePartition::Flagged(storage, bytes, input.data, flags.data, output.data, count.data, 5);
  REQUIRE(output.read() == (Ints{1, 4, 5, 3, 2}) && count.read()[0] == 2);
  allocator.DeviceFree(storage);
}
