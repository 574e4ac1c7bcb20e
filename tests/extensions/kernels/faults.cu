// Kernels that cannot finish.
#include <assert.h>
#include <cuda_runtime.h>

__global__ void stuck(int* values) {
  if (threadIdx.x < 16) values[0] = __shfl_xor_sync(0xffffffff, 1, 16);
  __syncthreads();
}
__global__ void waits_for_ever(volatile int* flag) {
  while (!*flag) continue;
}
__global__ void asserts(int* values) { assert(values[0] == threadIdx.x); }
__global__ void traps(int*) { __trap(); }
__global__ void wild(int* values) { values[(long long)threadIdx.x << 40] = 0; }
__global__ void fine(int* values) { values[0] = 7; }

#define EXPORT(name, threads) \
  extern "C" void run_##name(int* values) { name<<<2, threads>>>(values); }
EXPORT(stuck, 32)
EXPORT(waits_for_ever, 32)
EXPORT(asserts, 2)
EXPORT(traps, 1)
EXPORT(wild, 32)
EXPORT(fine, 1)

__global__ void move_vector(char* data, long long offset) { *(int4*)data = *(int4*)(data + offset); }
extern "C" void run_misaligned(char* data) { move_vector<<<1, 1>>>(data, 4); }
extern "C" void run_wild_vector(char* data) { move_vector<<<1, 1>>>(data, 1ll << 60); }
extern "C" void run_too_long(int* values) { fine<<<1 << 22, 1024>>>(values); }
extern "C" void run_too_wide(int* values) { fine<<<1, 2000>>>(values); }
