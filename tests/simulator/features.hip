// Kernels whose answers follow from C++ and HIP alone. AMD's compiler and libraries choose the instructions.
#include <hip/hip_runtime.h>
// The rest need that one first.
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

#define KERNEL extern "C" __global__ void
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL indices(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = 1000 * block + thread;
}

// It is given no later axis, so it does not mask them out.
KERNEL some_axes(int* out) { atomicAdd(out, threadIdx.x + 1000 * blockIdx.y); }

// The device library's reductions and scans use DPP, swizzles and permutes.
extern "C" __device__ int __ockl_wfred_add_i32(int), __ockl_wfred_max_i32(int), __ockl_wfscan_add_i32(int, bool);
KERNEL lanes(const int* in, int* out, int count) {
  const int x = in[ID];
  int* to = out + ID;
  to[0 * count] = __ockl_wfred_add_i32(x);
  to[1 * count] = __ockl_wfred_max_i32(x);
  to[2 * count] = __ockl_wfscan_add_i32(x, true);
  to[3 * count] = __ockl_wfscan_add_i32(x, false);
  to[4 * count] = __shfl_xor(x, 5);
  to[5 * count] = __shfl_up(x, 3, 16);
  to[6 * count] = __popcll(__ballot(x > 0));
  to[7 * count] = __builtin_amdgcn_readlane(x, 7);
  to[8 * count] = x % 3 ? __popcll(__ballot(true)) : -1;
}

struct Totals {
  unsigned long long wide, swapped;
  double precise;
  float sum, unsafe_sum, shared_sum;
  int least, most, bits;
  unsigned wrapped, ticket;
};
KERNEL atomics(const int* in, Totals* totals, unsigned* tickets) {
  __shared__ float partial;
  __shared__ int most;
  const int x = in[ID];
  if (!threadIdx.x) partial = 0, most = -1000;
  __syncthreads();
  atomicAdd(&partial, x), atomicMax(&most, x);
  atomicAdd(&totals->wide, (unsigned long long)abs(x) << 32);
  for (unsigned long long seen = 0, was; (was = atomicCAS(&totals->swapped, seen, seen + (1ull << 31))) != seen;) seen = was;
  atomicAdd(&totals->precise, x / 4.0), atomicAdd(&totals->sum, x), unsafeAtomicAdd(&totals->unsafe_sum, x);
  atomicMin(&totals->least, x), atomicXor(&totals->bits, x), atomicInc(&totals->wrapped, 99);
  tickets[atomicAdd(&totals->ticket, x & 1 ? 1 : 2)]++;
  __syncthreads();
  if (!threadIdx.x) atomicAdd(&totals->shared_sum, partial), atomicMax(&totals->most, most);
}

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ int counters[3] = {10, 20, 30};
__device__ int* volatile last_counter = &counters[2];
__device__ __noinline__ void add_through(int* anywhere, int value) { *anywhere += value; }
__device__ int twice(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*volatile operations[2])(int) = {twice, negated};

KERNEL address_spaces(int* out) {
  extern __shared__ int shared[];
  int on_stack = *last_counter;
  shared[threadIdx.x] = primes[threadIdx.x % 4], out[ID] = 100;
  add_through(&on_stack, 1), add_through(&shared[threadIdx.x], on_stack);
  __syncthreads();
  add_through(&out[ID], operations[threadIdx.x % 2](shared[blockDim.x - 1 - threadIdx.x]));
}

// The first block needs what the last one writes.
KERNEL wait_for_last(int* flag, int* out) {
  if (ID == gridDim.x * blockDim.x - 1) atomicExch(flag, 7);
  while (!(out[ID] = atomicAdd(flag, 0))) continue;
}
KERNEL reverse_in_grid(int* data) {
  const int other = data[gridDim.x * blockDim.x - 1 - ID];
  cooperative_groups::this_grid().sync();
  data[ID] = other;
}

KERNEL talk(long number) {
  if (threadIdx.x < 2) printf("%d: %ld %5.2f %s %c 100%% %*x\n", int(threadIdx.x), number, 2.5f, "a rather long string, sent in several packets of seven words each", 'z', 4, 255);
}

template <class T>
__device__ void functions(const T* in, T* out, int count) {
  const T x = in[ID], results[] = {sin(x), cos(x), tan(x), exp(x), log(x), tanh(x), atan(x), cbrt(x), log1p(x), fmod(x, T(3)), sqrt(x), 1 / x};
  for (int index = 0; index < 12; index++) out[index * count + ID] = results[index];
}
KERNEL functions_float32(const float* in, float* out, int count) { functions(in, out, count); }
KERNEL functions_float64(const double* in, double* out, int count) { functions(in, out, count); }

KERNEL halves(const float* in, __half* out) { out[ID] = __float2half(in[ID]); }
KERNEL quotients_float32(const float* a, const float* b, float* out) { out[ID] = a[ID] / b[ID]; }
KERNEL quotients_float64(const double* a, const double* b, double* out) { out[ID] = a[ID] / b[ID]; }

#if __has_builtin(__builtin_amdgcn_cvt_pk_fp8_f32)
KERNEL bytes(const float* in, unsigned char* codes, float* values) {
  const int packed = __builtin_amdgcn_cvt_pk_bf8_f32(0, in[ID], __builtin_amdgcn_cvt_pk_fp8_f32(in[ID], 0, 0, false), true);
  codes[2 * ID] = packed, codes[2 * ID + 1] = packed >> 24;
  values[2 * ID] = __builtin_amdgcn_cvt_f32_fp8(packed, 0), values[2 * ID + 1] = __builtin_amdgcn_cvt_f32_bf8(packed, 3);
}
#endif

KERNEL wild_store(int* data, long index) { data[index] = 1; }
KERNEL wild_load(int* data, long index) { data[threadIdx.x] = data[index + threadIdx.x]; }
KERNEL wild_shared(int* data, long index) {
  __shared__ volatile int shared[64];
  shared[index] = 1;
}
KERNEL wild_stack(int* data, long index) {
  volatile int on_stack[64];
  on_stack[index] = 1;
}
KERNEL wild_call(int* data, long index) { *data = ((int (*)(int))index)(1); }
KERNEL misaligned(int* data, long index) { atomicAdd((int*)((char*)data + 1), 1); }
KERNEL asserting(int* data, long index) { assert(index < 64); }
KERNEL allocating(int* data, long index) { *(void**)data = malloc(index); }
KERNEL unknown(int* data, long index) { asm volatile("s_sethalt 1"); }
