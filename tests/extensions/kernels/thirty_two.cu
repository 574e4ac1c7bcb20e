// A sum that takes a warp to have 32 lanes.
#include "cases.h"

KERNEL_CASE(a_warp_counts_its_lanes, 1, 128) {
  int count = 1;
  for (int offset = 16; offset; offset /= 2) count += __shfl_xor_sync(~0u, count, offset);
  EXPECT(count == warpSize);
}

KERNEL_CASE(each_32_threads_share_their_first_ones_value, 1, 128) {
  EXPECT(__shfl_sync(~0u, threadIdx.x, 0) == threadIdx.x / 32 * 32);
}
