// The kernel dialect for hipRTC.
typedef long long i64;
typedef unsigned long long u64;

#define TP_KERNEL extern "C" __global__ __launch_bounds__(TP_THREADS)
#define TP_FUNCTION static __device__ inline __attribute__((always_inline))
#define TP_GLOBAL
#define TP_SHARED __shared__
#define TP_LOCAL
#define TP_THREAD ((int)threadIdx.x)
#define TP_GROUP ((unsigned)blockIdx.x)
#define TP_BARRIER __syncthreads()
#define TP_ITEM ((i64)blockIdx.x * blockDim.x + threadIdx.x)
#define TP_UNROLL _Pragma("unroll")
#define TP_NO_UNROLL _Pragma("unroll 1")
#define TP_BEGIN

TP_FUNCTION float float_from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }
TP_FUNCTION unsigned bits_of_float(float value) { return __builtin_bit_cast(unsigned, value); }
TP_FUNCTION float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
TP_FUNCTION unsigned short float_to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }

TP_FUNCTION unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
TP_FUNCTION float fast_exp(float x) { return __expf(x); }
TP_FUNCTION float fast_sin(float x) { return __sinf(x); }
TP_FUNCTION float fast_cos(float x) { return __cosf(x); }
// HIP's rsqrt has no form for float, which it would compute in double.
TP_FUNCTION float reciprocal_root(float x) { return rsqrtf(x); }
TP_FUNCTION double reciprocal_root(double x) { return rsqrt(x); }
#define rsqrt reciprocal_root
TP_FUNCTION unsigned atomic_cas_32(unsigned* at, unsigned seen, unsigned value) { return atomicCAS(at, seen, value); }
TP_FUNCTION u64 atomic_cas_64(u64* at, u64 seen, u64 value) { return atomicCAS(at, seen, value); }
// Not unsafeAtomicAdd, which some cards silently drop in fine-grained memory.
#define TP_ADD_FLOAT(at, value) atomicAdd(at, value)

// TP_LANES is the device's own lane count, which the driver passes as a flag.
TP_FUNCTION unsigned shuffle_xor(unsigned value, int mask) { return __shfl_xor(value, mask, TP_LANES); }
