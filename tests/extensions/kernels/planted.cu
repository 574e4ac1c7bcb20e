// Bugs in kernels. Each `bug_NAME` has a `sound_NAME` that differs only in the mend, and a comment
// `finds: RULE NAME` marks where it is to be reported, or `warns: RULE NAME` if as a warning. Every function
// takes two tensors of `count` floats. Nothing has written the first if the name ends in `unwritten`.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>

#define PAIR(name, ...)                                                                                    \
  extern "C" void bug_##name(float* x, float* y, int count, cudaStream_t stream) {                        \
    name<false><<<__VA_ARGS__, stream>>>(x, y, count);                                                     \
  }                                                                                                        \
  extern "C" void sound_##name(float* x, float* y, int count, cudaStream_t stream) {                      \
    name<true><<<__VA_ARGS__, stream>>>(x, y, count);                                                      \
  }
#define KERNEL(name) template <bool kSound> __global__ void name(float* x, float* y, int count)

// ---- Through inline PTX ----
KERNEL(ptx_load) {
  asm volatile("ld.global.nc.f32 %0, [%1+4];"  // finds: out-of-bounds ptx_load
               : "=f"(*y) : "l"(x + count - 1 - kSound));
}
PAIR(ptx_load, 1, 1, 0)

KERNEL(ptx_matrix_row) {
  __shared__ uint4 rows[32];
  rows[threadIdx.x] = {};
  const unsigned row = __cvta_generic_to_shared(rows + threadIdx.x % 8 + 25 - kSound);
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"  // finds: out-of-bounds ptx_matrix_row
               : "=r"(((unsigned*)y)[threadIdx.x]) : "r"(row));
}
PAIR(ptx_matrix_row, 1, 32, 0)

KERNEL(ptx_vector) {
  asm volatile("st.global.v4.f32 [%0], {%1, %1, %1, %1};" ::"l"(y + 2 + 2 * kSound), "f"(*x));  // finds: misaligned ptx_vector
}
PAIR(ptx_vector, 1, 1, 0)

KERNEL(ptx_copy) {
  __shared__ float copies[32];
  const unsigned place = __cvta_generic_to_shared(copies + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(place), "l"(x + threadIdx.x));
  asm volatile("cp.async.wait_group %0;" ::"n"(!kSound));
  __syncthreads();
  y[threadIdx.x] = copies[31 - threadIdx.x];  // finds: shared-race ptx_copy
}
PAIR(ptx_copy, 1, 32, 0)

// ---- out-of-bounds ----
KERNEL(no_guard) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (kSound && index >= count) return;
  y[index] = 1;  // finds: out-of-bounds no_guard
}
PAIR(no_guard, (count + 47) / 48, 48, 0)

KERNEL(one_too_far) {
  float sum = 0;
  for (int index = 0; index < count + !kSound; index++) sum += x[index];  // finds: out-of-bounds one_too_far
  y[0] = sum;
}
PAIR(one_too_far, 1, 1, 0)

__device__ float left_of(const float* values, int index) {
  return values[index - 1];  // finds: out-of-bounds before_the_start
}
KERNEL(before_the_start) {
  if (threadIdx.x >= kSound) y[threadIdx.x] = left_of(x, threadIdx.x);
}
PAIR(before_the_start, 1, 32, 0)

KERNEL(vector_tail) {
  const int last = kSound ? count - 4 : count - 2;
  const float4 four = *reinterpret_cast<const float4*>(x + last / 4 * 4 + (kSound ? 0 : 4));  // finds: out-of-bounds vector_tail
  *y = four.x + four.w;
}
PAIR(vector_tail, 1, 1, 0)

KERNEL(atomic_bin) {
  atomicAdd(y + count - kSound, 1.f);  // finds: out-of-bounds atomic_bin
}
PAIR(atomic_bin, 1, 4, 0)

KERNEL(small_tile) {
  __shared__ float tile[kSound ? 64 : 32], neighbour[64];
  neighbour[threadIdx.x] = 0;
  tile[threadIdx.x] = x[threadIdx.x];  // finds: out-of-bounds small_tile
  __syncthreads();
  y[threadIdx.x] = tile[0] + neighbour[0];
}
PAIR(small_tile, 1, 64, 0)

KERNEL(bytes_not_elements) {
  extern __shared__ float dynamic[];
  if (threadIdx.x < (kSound ? 16 : 64)) dynamic[threadIdx.x] = 1;  // finds: out-of-bounds bytes_not_elements
}
PAIR(bytes_not_elements, 1, 64, 64)

template <bool kSound>
static __global__ void pointed_to(float* y, int count) {
  y[count - kSound] = 1;  // finds: out-of-bounds through_a_pointer
}
extern "C" void bug_through_a_pointer(float*, float* y, int count, cudaStream_t) {
  auto* volatile kernel = &pointed_to<false>;
  auto* chosen = kernel;
  chosen<<<1, 1>>>(y, count);
}
extern "C" void sound_through_a_pointer(float*, float* y, int count, cudaStream_t) {
  auto* kernel = &pointed_to<true>;
  kernel<<<1, 1>>>(y, count);
}

__constant__ float weights[8] = {1, 2, 3, 4, 5, 6, 7, 8};
KERNEL(past_constants) {
  y[threadIdx.x] = weights[threadIdx.x % (kSound ? 8 : 9)];  // finds: out-of-bounds past_constants
}
PAIR(past_constants, 1, 32, 0)

__constant__ const int steps[3] = {1, 10, 100};
KERNEL(past_a_table) {
  y[0] = steps[count / 64 + 2 * !kSound];  // finds: out-of-bounds past_a_table
}
PAIR(past_a_table, 1, 1, 0)

// ---- misaligned ----
KERNEL(odd_word) {
  const char* bytes = reinterpret_cast<const char*>(x) + (kSound ? 4 : 2);
  y[threadIdx.x] = reinterpret_cast<const int*>(bytes)[threadIdx.x];  // finds: misaligned odd_word
}
PAIR(odd_word, 1, 8, 0)

KERNEL(odd_vector) {
  const float4 four = *reinterpret_cast<const float4*>(x + (kSound ? 4 : 5) * threadIdx.x);  // finds: misaligned odd_vector
  y[threadIdx.x] = four.x + four.y + four.z + four.w;
}
PAIR(odd_vector, 1, 8, 0)

struct alignas(16) Pack {
  float values[4];
};
KERNEL(rows_of_six) {
  const Pack pack = reinterpret_cast<Pack*>(x)[threadIdx.x];
  *reinterpret_cast<Pack*>(y + (kSound ? 8 : 6) * threadIdx.x) = pack;  // finds: misaligned rows_of_six
}
PAIR(rows_of_six, 1, 8, 0)

KERNEL(carved_doubles) {
  extern __shared__ float dynamic[];
  double* sums = reinterpret_cast<double*>(dynamic + count % 2 + (kSound ? 2 : 3));
  sums[threadIdx.x] = x[threadIdx.x];  // finds: misaligned carved_doubles
  __syncthreads();
  y[threadIdx.x] = sums[7 - threadIdx.x];
}
PAIR(carved_doubles, 1, 8, 128)

KERNEL(odd_counter) {
  atomicAdd(reinterpret_cast<unsigned long long*>(y + 1 + kSound), 1ull);  // finds: misaligned odd_counter
}
PAIR(odd_counter, 1, 8, 0)

// ---- uninitialized ----
KERNEL(sums_of_warps) {
  __shared__ float sums[32];
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = x[threadIdx.x];
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float sum = sums[threadIdx.x];  // finds: uninitialized sums_of_warps
  if (kSound && threadIdx.x >= blockDim.x / 32) sum = 0;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x == 0) *y = sum;
}
PAIR(sums_of_warps, 1, 64, 0)

KERNEL(bins_not_cleared) {
  extern __shared__ int bins[];
  if (kSound && threadIdx.x < 4) bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[threadIdx.x % 4], 1);  // finds: uninitialized bins_not_cleared
  __syncthreads();
  if (threadIdx.x < 4) y[threadIdx.x] = bins[threadIdx.x];
}
PAIR(bins_not_cleared, 1, 64, 16)

KERNEL(adds_to_unwritten) {
  if (kSound) x[threadIdx.x] = 0;
  for (int row = 0; row < count / 32; row++) atomicAdd(x + threadIdx.x, y[32 * row + threadIdx.x]);  // warns: uninitialized adds_to_unwritten
}
PAIR(adds_to_unwritten, 1, 32, 0)

KERNEL(largest_of_unwritten) {
  if (threadIdx.x < (kSound ? 32 : 24)) x[threadIdx.x] = threadIdx.x;
  __syncthreads();
  y[threadIdx.x] = fmaxf(x[31 - threadIdx.x], 1.f);  // warns: uninitialized largest_of_unwritten
}
PAIR(largest_of_unwritten, 1, 32, 0)

// ---- global-race ----
KERNEL(plain_sum) {
  if (kSound)
    atomicAdd(y, x[blockIdx.x]);
  else
    *y += x[blockIdx.x];  // finds: global-race plain_sum
}
PAIR(plain_sum, 4, 1, 0)

KERNEL(shift_in_place) {
  const float next = x[threadIdx.x + 1];
  if (kSound) __syncthreads();
  x[threadIdx.x] = next;  // finds: global-race shift_in_place
}
PAIR(shift_in_place, 1, 64, 0)

KERNEL(flag_of_a_later_block) {
  if (blockIdx.x == 1 - kSound) *x = 5;
  if (blockIdx.x == 0) *y = *x == 5;  // finds: global-race flag_of_a_later_block
}
PAIR(flag_of_a_later_block, 2, 1, 0)

KERNEL(block_forgotten) {
  y[kSound * blockIdx.x * 32 + threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x];  // warns: global-race block_forgotten
}
PAIR(block_forgotten, 2, 32, 0)

KERNEL(cleared_by_one_block) {
  if (!kSound && blockIdx.x == 0) y[threadIdx.x] = 0;
  __threadfence();
  __syncthreads();
  atomicAdd(y + threadIdx.x, 1.f);  // finds: global-race cleared_by_one_block
}
PAIR(cleared_by_one_block, 3, 32, 0)

__device__ unsigned tickets;
KERNEL(last_block) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    x[blockIdx.x] = blockIdx.x;
    if (kSound) __threadfence();
    is_last = atomicInc(&tickets, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) y[threadIdx.x] = x[threadIdx.x];  // finds: global-race last_block
}
PAIR(last_block, 4, 4, 0)

KERNEL(narrow_scope) {
  kSound ? atomicAdd(y, 1.f) : atomicAdd_block(y, 1.f);  // finds: global-race narrow_scope
}
PAIR(narrow_scope, 2, 32, 0)

KERNEL(looks_before_it_updates) {
  int* largest = reinterpret_cast<int*>(y);
  const int mine = __float_as_int(1.f + blockIdx.x);
  if (kSound || *largest < mine) atomicMax(largest, mine);  // warns: global-race looks_before_it_updates
}
PAIR(looks_before_it_updates, 4, 1, 0)

// ---- shuffle-mask ----
KERNEL(left_out_of_its_mask) {
  y[threadIdx.x] = x[threadIdx.x];
  __syncwarp(kSound ? 0xffffffff : 0x0000ffff);  // finds: shuffle-mask left_out_of_its_mask
  y[threadIdx.x + 32] = x[threadIdx.x + 32];
}
PAIR(left_out_of_its_mask, 1, 32, 0)

KERNEL(lanes_that_returned) {
  if (!kSound && threadIdx.x >= 20) return;
  float least = threadIdx.x < 20 ? x[threadIdx.x] : INFINITY;
  for (int step = 16; step; step /= 2) least = fminf(least, __shfl_down_sync(~0u, least, step));  // warns: shuffle-mask lanes_that_returned
  if (threadIdx.x == 0) *y = least;
}
PAIR(lanes_that_returned, 1, 32, 0)

KERNEL(source_outside_the_mask) {
  const unsigned half = threadIdx.x < 16 ? 0x0000ffff : 0xffff0000;
  y[threadIdx.x] = __shfl_xor_sync(half, x[threadIdx.x], kSound ? 8 : 16);  // warns: shuffle-mask source_outside_the_mask
}
PAIR(source_outside_the_mask, 1, 32, 0)

// ---- shared-race ----
KERNEL(reverse) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (kSound) __syncthreads();
  y[threadIdx.x] = tile[63 - threadIdx.x];  // finds: shared-race reverse
}
PAIR(reverse, 2, 64, 0)

KERNEL(tile_reused) {
  __shared__ float tile[64];
  float sum = 0;
  for (int round = 0; round < 2; round++) {
    tile[threadIdx.x] = x[round + threadIdx.x];  // finds: shared-race tile_reused
    __syncthreads();
    for (int index = 0; index < 64; index++) sum += tile[index];
    if (kSound) __syncthreads();
  }
  y[threadIdx.x] = sum;
}
PAIR(tile_reused, 1, 64, 0)

KERNEL(lost_updates) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  if (kSound)
    atomicAdd(&total, x[threadIdx.x]);
  else
    total += x[threadIdx.x];  // finds: shared-race lost_updates
  __syncthreads();
  if (threadIdx.x == 0) *y = total;
}
PAIR(lost_updates, 1, 64, 0)

KERNEL(no_syncwarp) {
  extern __shared__ float dynamic[];
  dynamic[threadIdx.x] = x[threadIdx.x];
  if (kSound) __syncwarp();
  y[threadIdx.x] = dynamic[threadIdx.x ^ 1];  // finds: shared-race no_syncwarp
}
PAIR(no_syncwarp, 1, 64, 256)

KERNEL(one_flag) {
  __shared__ int flag;
  flag = kSound ? 1 : threadIdx.x;  // finds: shared-race one_flag
  __syncthreads();
  y[threadIdx.x] = flag;
}
PAIR(one_flag, 1, 64, 0)

KERNEL(shuffle_for_a_barrier) {
  __shared__ float tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  const float first = __shfl_sync(~0u, x[threadIdx.x], 0);
  if (kSound) __syncwarp();
  y[threadIdx.x] = first + tile[threadIdx.x ^ 1];  // warns: shared-race shuffle_for_a_barrier
}
PAIR(shuffle_for_a_barrier, 1, 32, 0)

KERNEL(lanes_in_step) {
  __shared__ volatile float tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  if (kSound) __syncwarp();
  y[threadIdx.x] = tile[threadIdx.x ^ 1];  // warns: shared-race lanes_in_step
}
PAIR(lanes_in_step, 1, 32, 0)

KERNEL(half_a_syncwarp) {
  __shared__ float tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncwarp(threadIdx.x < 16 ? 0x0000ffff : 0xffff0000);
  y[threadIdx.x] = tile[threadIdx.x ^ (kSound ? 8 : 16)];  // finds: shared-race half_a_syncwarp
}
PAIR(half_a_syncwarp, 1, 32, 0)

KERNEL(fence_for_a_barrier) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  kSound ? __syncthreads() : __threadfence_block();
  y[threadIdx.x] = tile[threadIdx.x ^ 32];  // finds: shared-race fence_for_a_barrier
}
PAIR(fence_for_a_barrier, 1, 64, 0)

KERNEL(copy_not_awaited) {
  __shared__ float stages[2][32];
  for (int stage = 0; stage < 2; stage++) {
    __pipeline_memcpy_async(&stages[stage][threadIdx.x], x + 32 * stage + threadIdx.x, sizeof(float));
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  __syncthreads();
  y[threadIdx.x] = stages[!kSound][31 - threadIdx.x];  // finds: shared-race copy_not_awaited
  __pipeline_wait_prior(0);
}
PAIR(copy_not_awaited, 1, 32, 0)

KERNEL(group_copy_not_awaited) {
  __shared__ float tile[64];
  const auto block = cooperative_groups::this_thread_block();
  cooperative_groups::memcpy_async(block, tile, x, sizeof tile);
  kSound ? cooperative_groups::wait(block) : block.sync();
  y[threadIdx.x] = tile[63 - threadIdx.x];  // finds: shared-race group_copy_not_awaited
}
PAIR(group_copy_not_awaited, 1, 64, 0)

// ---- divergent-barrier ----
KERNEL(barrier_in_a_branch) {
  if (threadIdx.x < 16) {
    y[threadIdx.x] = 1;
    if (!kSound) __syncthreads();  // finds: divergent-barrier barrier_in_a_branch
  }
  if (kSound) __syncthreads();
}
PAIR(barrier_in_a_branch, 1, 64, 0)

KERNEL(uneven_loop) {
  for (int index = threadIdx.x; index < (kSound ? 128 : 100); index += blockDim.x)
    cooperative_groups::this_thread_block().sync();  // finds: divergent-barrier uneven_loop
}
PAIR(uneven_loop, 1, 64, 0)

KERNEL(two_barriers) {
  if ((kSound ? blockIdx.x : threadIdx.x) % 2 == 0)
    __syncthreads();  // finds: divergent-barrier two_barriers
  else
    __syncthreads();
}
PAIR(two_barriers, 2, 64, 0)

// ---- Launches. The program gives these another device's tensors, or captures a graph ----
__global__ void increment(float* values) { values[threadIdx.x] += 1; }

extern "C" void bug_other_device(float* x, float*, int, cudaStream_t) {
  increment<<<1, 32>>>(x);  // finds: wrong-device other_device
}
extern "C" void sound_other_device(float* x, float*, int, cudaStream_t) {
  cudaSetDevice(1);
  increment<<<1, 32>>>(x);
  cudaSetDevice(0);
}

#define DISPATCH(...) (__VA_ARGS__(), __VA_ARGS__)()
extern "C" void bug_captured(float* x, float*, int, cudaStream_t stream) {
  DISPATCH([&] {
    increment<<<1, 32, 0, stream>>>(x);
    increment<<<1, 32>>>(x + 32);  // finds: launch-outside-capture captured
  });
}
extern "C" void sound_captured(float* x, float*, int, cudaStream_t stream) { increment<<<1, 32, 0, stream>>>(x); }

extern "C" void bug_side_stream(float* x, float*, int, cudaStream_t) {
  increment<<<1, 32>>>(x);  // finds: stream-race side_stream
}
extern "C" void sound_side_stream(float* x, float*, int, cudaStream_t stream) { increment<<<1, 32, 0, stream>>>(x); }
