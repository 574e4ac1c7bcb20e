// The threads of a block, as OpenCL's work-items.
//
// Note [Flat blocks]
// A warp is a sub-group of 32, and sub-groups follow x alone. So a kernel that uses warps is launched
// with one row of threads if x is no multiple of 32, and is then specialised to work out threadIdx itself.
#pragma once

#include <driver_types.h>
#include <torchport/c_library.h>

#include <type_traits>

#define __TP_NOTE(...) void()
#define __TP_PURE __device__ __attribute__((const))

namespace __tp {

using Lanes = unsigned long long;

namespace cl {
constexpr unsigned kBothFences = 3;
__TP_PURE size_t local_id(unsigned axis) asm("_Z12get_local_idj");
__TP_PURE size_t local_size(unsigned axis) asm("_Z14get_local_sizej");
__TP_PURE size_t group_id(unsigned axis) asm("_Z12get_group_idj");
__TP_PURE size_t groups(unsigned axis) asm("_Z14get_num_groupsj");
__device__ void barrier(unsigned fences) asm("_Z7barrierj");
__device__ void memory_barrier(unsigned scope, unsigned order) asm("_Z21__spirv_MemoryBarrierjj");
}  // namespace cl

// lowering/spirv/kernels.py puts something in the place of each.
extern "C" {
__TP_PURE int __tp_is_flat();
__TP_PURE unsigned __tp_block_x();
__TP_PURE unsigned __tp_block_y();
__TP_PURE unsigned __tp_block_z();
__device__ void __tp_bound(unsigned threads);
__device__ void __tp_whole_grid();
}

__device__ __TP_INLINE unsigned block_size(unsigned axis) {
  if (!__tp_is_flat()) return cl::local_size(axis);
  return axis == 0 ? __tp_block_x() : axis == 1 ? __tp_block_y() : __tp_block_z();
}

__device__ __TP_INLINE unsigned thread_index(unsigned axis) {
  if (!__tp_is_flat()) return cl::local_id(axis);
  const unsigned rank = cl::local_id(0), row = rank / __tp_block_x();
  return axis == 0 ? rank % __tp_block_x() : axis == 1 ? row % __tp_block_y() : row / __tp_block_y();
}

__device__ __TP_INLINE void enforce_bounds(unsigned limit, unsigned = 0, unsigned = 0) { __tp_bound(limit); }
__device__ __TP_INLINE void barrier(const char* = nullptr, int = 0) { cl::barrier(cl::kBothFences); }

// SPIR-V's scopes.
enum Scope { kSystem, kDevice, kBlock };
__device__ __TP_INLINE void fence(Scope scope) {
  cl::memory_barrier(scope, 0x308);  // acquire and release, of shared and global memory
}

// Any thread may have left, so each of the others clears the count.
__device__ __TP_INLINE unsigned count_at_barrier(bool vote) {
  __shared__ unsigned votes;
  votes = 0;
  barrier();
  if (vote) __atomic_fetch_add(&votes, 1, __ATOMIC_RELAXED);
  barrier();
  const unsigned tally = votes;
  barrier();
  return tally;
}

// The top bit flips when the last block arrives, which leaves the others as they were.
__device__ __TP_INLINE void sync_grid() {
  static __device__ unsigned arrivals;
  __tp_whole_grid();
  barrier();
  if (cl::local_id(0) + cl::local_id(1) + cl::local_id(2) == 0) {
    const bool is_first = cl::group_id(0) + cl::group_id(1) + cl::group_id(2) == 0;
    const unsigned blocks = cl::groups(0) * cl::groups(1) * cl::groups(2);
    fence(kDevice);
    const unsigned old =
        __atomic_fetch_add(&arrivals, is_first ? (1u << 31) - (blocks - 1) : 1, __ATOMIC_RELAXED);
    while (!((__atomic_fetch_add(&arrivals, 0, __ATOMIC_SEQ_CST) ^ old) >> 31)) continue;
    fence(kDevice);
  }
  barrier();
}

}  // namespace __tp

#define __TP_AXIS(axis, number, source)                                                  \
  static __device__ __TP_INLINE unsigned __get_##axis() { return __tp::source(number); } \
  __declspec(property(get = __get_##axis)) unsigned axis;
#define __TP_COORDINATES(name, source)                                                 \
  struct __tp_##name {                                                                 \
    __TP_AXIS(x, 0, source)                                                            \
    __TP_AXIS(y, 1, source) __TP_AXIS(z, 2, source) __device__ operator dim3() const { \
      return {__get_x(), __get_y(), __get_z()};                                        \
    }                                                                                  \
    __device__ operator uint3() const { return {__get_x(), __get_y(), __get_z()}; }    \
  };                                                                                   \
  static constexpr __tp_##name name{};
__TP_COORDINATES(threadIdx, thread_index)
__TP_COORDINATES(blockIdx, cl::group_id)
__TP_COORDINATES(blockDim, block_size)
__TP_COORDINATES(gridDim, cl::groups)
static constexpr int warpSize = 32;

extern "C" [[noreturn]] __device__ void __trap();
[[noreturn]] __device__ void __brkpt() asm("__trap");
__device__ __TP_INLINE void __syncthreads() { __tp::barrier(); }
__device__ __TP_INLINE int __syncthreads_count(int vote) { return __tp::count_at_barrier(vote); }
__device__ __TP_INLINE int __syncthreads_or(int vote) { return __tp::count_at_barrier(vote) > 0; }
__device__ __TP_INLINE int __syncthreads_and(int vote) { return !__tp::count_at_barrier(!vote); }
__device__ __TP_INLINE void __threadfence_block() { __tp::fence(__tp::kBlock); }
__device__ __TP_INLINE void __threadfence() { __tp::fence(__tp::kDevice); }
__device__ __TP_INLINE void __threadfence_system() { __tp::fence(__tp::kSystem); }
__device__ __TP_INLINE void __nanosleep(unsigned) {}
