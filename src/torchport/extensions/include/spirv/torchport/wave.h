// OpenCL's sub-groups under torchport/logical_warp.h. Their lanes move in step, so none waits.
#pragma once

#include <torchport/threads.h>

namespace __tp::cl {
typedef unsigned Ballot __attribute__((ext_vector_type(4)));
__TP_PURE unsigned lane() asm("_Z22get_sub_group_local_idv");
__device__ unsigned shuffle(unsigned value, unsigned lane) asm("_Z17sub_group_shufflejj");
__device__ Ballot ballot(int vote) asm("_Z16sub_group_balloti");
__device__ void sub_group_barrier(unsigned fences) asm("_Z17sub_group_barrierj");
}  // namespace __tp::cl

namespace __tp::wave {

constexpr Lanes kEveryone = ~0ull, kWhoever = 0;

constexpr int logical_lanes() { return 32; }
__device__ __TP_INLINE unsigned lane() { return cl::lane(); }
__device__ __TP_INLINE void sync(Lanes) { cl::sub_group_barrier(cl::kBothFences); }

template <bool kWide>
__device__ __TP_INLINE unsigned long long read_lane(Lanes, unsigned long long bits, unsigned source) {
  const unsigned low = cl::shuffle(bits, source), high = kWide ? cl::shuffle(bits >> 32, source) : 0;
  return (unsigned long long)high << 32 | low;
}

__device__ __TP_INLINE Lanes ballot(Lanes, bool vote) { return cl::ballot(vote).x; }
__device__ __TP_INLINE Lanes active(unsigned) { return cl::ballot(true).x; }

}  // namespace __tp::wave
