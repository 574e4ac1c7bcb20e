// What looks like a race or a read of undefined values and is sound. --check must find nothing here.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include "cases.h"

namespace cg = cooperative_groups;

__global__ void largest_by_swaps(float* largest) {
  const float mine = blockIdx.x * blockDim.x + threadIdx.x;
  int* const word = (int*)largest;
  int old = *word;
  while (__int_as_float(old) < mine) old = atomicCAS(word, old, __float_as_int(mine));
}
CASE(swap_from_a_guess) {
  Buffer<float> largest(1);
  largest_by_swaps<<<3, 64>>>(largest);
  REQUIRE(largest.read()[0] == 191);
}

__global__ void add_through_words(unsigned char* bytes) {
  if (threadIdx.x == 0) bytes[4 + blockIdx.x % 2] = 7;
  unsigned char* const byte = bytes + 6;
  unsigned* const word = (unsigned*)(size_t(byte) & ~size_t(3));
  unsigned old = *word, assumed;
  do old = atomicCAS(word, assumed = old, old + (1 << 16));
  while (old != assumed);
}
__global__ void add_inside_a_word(unsigned char* bytes) {
  if (threadIdx.x == 0) bytes[blockIdx.x] = 7;
  unsigned old = *(unsigned*)bytes, assumed;
  do old = atomicCAS((unsigned*)bytes, assumed = old, old + (1 << 16));
  while (old != assumed);
}
CASE(narrow_atomics_swap_their_word) {
  Buffer<unsigned char> bytes(7);
  add_through_words<<<2, 8>>>(bytes);
  add_inside_a_word<<<2, 8>>>(bytes);
  REQUIRE(bytes.read() == std::vector<unsigned char>{7, 7, 16, 0, 7, 7, 16});
}

__global__ void sum_in_last_block(int* parts, unsigned* tickets, int* total) {
  __shared__ bool is_last;
  parts[blockIdx.x * blockDim.x + threadIdx.x] = 1;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(tickets, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  for (int block = 0; block < gridDim.x; block++) atomicAdd(total, parts[block * blockDim.x + (threadIdx.x ^ 1)]);
  if (threadIdx.x == 0) *tickets = 0;
}
CASE(last_block_sums) {
  Buffer<int> parts(5 * 64), total(1);
  Buffer<unsigned> tickets(1);
  sum_in_last_block<<<5, 64>>>(parts, tickets, total);
  REQUIRE(total.read()[0] == 320 && tickets.read()[0] == 0);
}

__global__ void count_under_lock(int* lock, int* count) {
  if (threadIdx.x % 32) return;
  while (atomicCAS(lock, 0, 1)) continue;
  __threadfence();
  ++*count;
  __threadfence();
  if (blockIdx.x % 2) atomicExch(lock, 0); else *(volatile int*)lock = 0;
}
CASE(lock_with_fences) {
  Buffer<int> lock(1), count(1);
  count_under_lock<<<4, 64>>>(lock, count);
  REQUIRE(count.read()[0] == 8);
}

// Each block waits for the next, which has not begun.
__global__ void pass_backwards(volatile int* flags, int* values) {
  const int block = blockIdx.x;
  if (threadIdx.x == 0 && block + 1 < gridDim.x)
    while (!flags[block + 1]) continue;
  __syncthreads();
  values[block * 32 + threadIdx.x] = 1 + (block + 1 < gridDim.x ? values[(block + 1) * 32 + 31 - threadIdx.x] : 0);
  __syncthreads();
  if (threadIdx.x == 0) __threadfence(), flags[block] = 1;
}
CASE(chain_of_flags) {
  Buffer<int> flags(6), values(6 * 32);
  pass_backwards<<<6, 32>>>(flags, values);
  REQUIRE(values.read()[5] == 6);
}

KERNEL_CASE(warps_hand_over_through_a_flag, 1, 64) {
  __shared__ int value;
  __shared__ volatile int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 32) value = 5, __threadfence_block(), flag = 1;
  if (threadIdx.x == 0) {
    while (!flag) continue;
    __threadfence_block();
    EXPECT(value == 5);
  }
}

__global__ void raise_flag(int* flag) { *flag = 1; }
__global__ void set_bytes(bool* bytes, __half* halves) {
  const int index = threadIdx.x * gridDim.x + blockIdx.x;
  bytes[index] = true, halves[index] = __float2half(index);
}
CASE(stores_that_agree_or_are_neighbours) {
  Buffer<int> flag(1);
  Buffer<char> bytes(96);
  Buffer<short> halves(96);
  raise_flag<<<3, 64>>>(flag);
  set_bytes<<<3, 32>>>((bool*)bytes.data, (__half*)halves.data);
  REQUIRE(flag.read()[0] == 1 && bytes.read()[95]);
}

__global__ void keep_first_rows(const float* from, float* to, float* copy) {
  __shared__ float tile[32];
  if (threadIdx.x < 20) tile[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  const float sum = __shfl_down_sync(~0u, tile[threadIdx.x] + from[threadIdx.x], 1);
  if (threadIdx.x < 19) to[threadIdx.x] += sum + 1;
  copy[threadIdx.x] = from[threadIdx.x];
}
CASE(undefined_values_are_discarded_or_copied) {
  Buffer<float> to(32), copy(32);
  float* from;
  cudaMalloc(&from, 32 * sizeof(float));
  cudaMemset(from, 0, 20 * sizeof(float));
  keep_first_rows<<<1, 32>>>(from, to, copy);
  REQUIRE(to.read()[18] == 1 && to.read()[19] == 0);
  cudaFree(from);
}

__global__ void double_in_place(float* values, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  const float value = values[min(index, count - 1)];
  __syncwarp();
  if (index < count) values[index] = 2 * value;
}
CASE(a_clamped_load_is_discarded) {
  Buffer<float> values(std::vector<float>(70, 1));
  double_in_place<<<3, 64>>>(values, 70);
  REQUIRE(values.read() == std::vector<float>(70, 2));
}

KERNEL_CASE(absent_lanes_are_discarded, 1, 20) {
  int sum = 1;
  for (int step = 16; step; step /= 2)
    if (const int other = __shfl_down_sync(0xfffff, sum, step); threadIdx.x + step < 20) sum += other;
  EXPECT(threadIdx.x || sum == 20);
}

struct Span {
  long first, end;
};
struct Labelled {
  char label;
  Span span;
  __device__ Labelled() {}
};
__global__ void move_records(Labelled* records, Span* spans) {
  __shared__ Labelled staged[8];
  staged[threadIdx.x].label = 'a', staged[threadIdx.x].span = spans[threadIdx.x];
  __syncthreads();
  records[threadIdx.x] = staged[7 - threadIdx.x];
}
CASE(records_with_padding_and_loose_alignment) {
  Buffer<Span> records(12), spans(std::vector<Span>(8, {3, 4}));
  move_records<<<1, 8>>>((Labelled*)records.data, spans);
  REQUIRE(records.read()[1].first == 4);
}

__global__ void two_stages(const int4* from, int* total) {
  __shared__ int4 stages[2][32];
  __pipeline_memcpy_async(&stages[0][threadIdx.x], from + threadIdx.x, sizeof(int4));
  __pipeline_commit();
  for (int step = 0; step < 4; step++) {
    if (step < 3) __pipeline_memcpy_async(&stages[~step & 1][threadIdx.x], from + 32 * (step + 1) + threadIdx.x, sizeof(int4));
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    atomicAdd(total, stages[step & 1][31 - threadIdx.x].w);
    __syncthreads();
  }
}
CASE(copies_in_two_stages) {
  Buffer<int4> from(std::vector<int4>(128, {0, 0, 0, 2}));
  Buffer<int> total(1);
  two_stages<<<2, 32>>>(from, total);
  REQUIRE(total.read()[0] == 512);
}

KERNEL_CASE(barriers_of_tiles_add_up, 1, 32) {
  __shared__ int values[32];
  values[threadIdx.x] = threadIdx.x;
  cg::tiled_partition<16>(cg::this_thread_block()).sync();
  __syncwarp(threadIdx.x % 2 ? 0xaaaaaaaa : 0x55555555);
  EXPECT(values[31 - threadIdx.x] == 31 - threadIdx.x);
}
