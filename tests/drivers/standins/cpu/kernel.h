// What hipRTC gives a kernel, for the CPU's compiler. It includes nothing, so it compiles at once.
#pragma once

namespace standin {

struct Index {
  unsigned x, y, z;
};

// The runtime keeps `thread` up to date as it switches between the threads of a block.
struct Block {
  Index thread, block, block_size, grid_size;
  unsigned lanes;
  void (*barrier)(Block*);
  unsigned (*exchange)(Block*, unsigned value, unsigned with_thread);
};

struct Entry {
  void (*run)(Block*, void** arguments);
  const unsigned long* argument_bytes;  // ends with 0
};

}  // namespace standin

#ifdef __HIPCC_RTC__
namespace standin {
namespace {  // or modules whose kernels have one name would share these

thread_local Block* current;

template <auto kernel>
struct Thunk;
template <class... Arguments, void (*kernel)(Arguments...)>
struct Thunk<kernel> {
  template <int... index>
  struct With {
    static void run(Block* block, void** arguments) {
      current = block;
      kernel(*static_cast<Arguments*>(arguments[index])...);
    }
  };
  template <int count, int... index>
  static constexpr auto runner() {
    if constexpr (count == 0)
      return With<index...>::run;
    else
      return runner<count - 1, count - 1, index...>();
  }
  static constexpr unsigned long bytes[] = {sizeof(Arguments)..., 0};
  static constexpr Entry entry = {runner<sizeof...(Arguments)>(), bytes};
};

}  // namespace
}  // namespace standin

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define threadIdx (standin::current->thread)
#define blockIdx (standin::current->block)
#define blockDim (standin::current->block_size)
#define gridDim (standin::current->grid_size)

static inline void __syncthreads() { standin::current->barrier(standin::current); }
static inline unsigned __shfl_xor(unsigned value, int mask, int width) {
  if (width != standin::current->lanes) __builtin_trap();  // compiled for another card
  return standin::current->exchange(standin::current, value, threadIdx.x ^ mask);
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }

template <class Value>
Value atomicCAS(Value* at, Value seen, Value value) {
  __atomic_compare_exchange(at, &seen, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return seen;
}
inline float atomicAdd(float* at, float value) {
  float seen = *at, sum;
  do sum = seen + value;
  while (!__atomic_compare_exchange(at, &seen, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

#define MATH(name, Parameters, ...)                                                \
  inline float name Parameters(float) { return __builtin_##name##f(__VA_ARGS__); } \
  inline double name Parameters(double) { return __builtin_##name(__VA_ARGS__); }
#define ONE(Real) (Real x)
#define TWO(Real) (Real x, Real y)
#define THREE(Real) (Real x, Real y, Real z)
#define UNARY(a, b, c, d) MATH(a, ONE, x) MATH(b, ONE, x) MATH(c, ONE, x) MATH(d, ONE, x)
#define BINARY(a, b, c) MATH(a, TWO, x, y) MATH(b, TWO, x, y) MATH(c, TWO, x, y)
UNARY(fabs, floor, ceil, trunc)
UNARY(rint, round, sqrt, cbrt)
UNARY(exp, exp2, expm1, erf)
UNARY(log, log2, log10, log1p)
UNARY(sin, cos, tan, erfc)
UNARY(asin, acos, atan, lgamma)
UNARY(sinh, cosh, tanh, tgamma)
UNARY(asinh, acosh, atanh, nearbyint)
BINARY(pow, fmod, hypot)
BINARY(atan2, copysign, nextafter)
BINARY(fmin, fmax, remainder)
MATH(fma, THREE, x, y, z)
#undef MATH
#undef ONE
#undef TWO
#undef THREE
#undef UNARY
#undef BINARY
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }
#define __expf(x) __builtin_expf(x)
#define __sinf(x) __builtin_sinf(x)
#define __cosf(x) __builtin_cosf(x)
#endif
