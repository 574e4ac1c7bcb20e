// Converting to and from the 16-bit floating-point formats.
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include <limits>
#include <type_traits>
#include <utility>

#ifdef __HIP__
#define __TP_BEGIN_ANYWHERE _Pragma("clang force_cuda_host_device begin")
#define __TP_END_ANYWHERE _Pragma("clang force_cuda_host_device end")
#elif !defined(__TP_BEGIN_ANYWHERE)
#define __TP_BEGIN_ANYWHERE
#define __TP_END_ANYWHERE
#endif
#if defined(__HIP_DEVICE_COMPILE__) || (defined(__TP_SPIRV) && defined(__CUDA_ARCH__))
#define __TP_HAS_FLOAT16
#endif

__TP_BEGIN_ANYWHERE
namespace __tp {

enum Rounding { kNearest, kToZero, kUp, kDown };

// Each gives a number that rounds to 16 bits as the exact one would.
#ifdef __TP_SPIRV
// The device may lack float64. A float serves if its last bit is set when something was left out.
template <class Number>
auto widest(Number x) {
  if constexpr (std::is_floating_point_v<Number>) {
    return x;
  } else {
    unsigned long long size = x < 0 ? 0ull - x : x;
    const unsigned long long rest = size >> 24 ? ~0ull >> (__builtin_clzll(size) + 24) : 0;
    if (size & rest) size = (size & ~rest) | (rest + 1);
    return x < 0 ? -float(size) : float(size);
  }
}
inline float fused(float a, float b, float c) {
#pragma clang fp contract(off)
  const float product = a * b, sum = product + c, part = sum - product;
  const float lost = (product - (sum - part)) + (c - part);
  const int bits = __builtin_bit_cast(int, sum);
  if (!__builtin_isfinite(sum)) return fmaf(a, b, c);
  return lost == 0 || bits & 1 ? sum : __builtin_bit_cast(float, bits + ((lost > 0) == (sum > 0) ? 1 : -1));
}
#else
#ifdef __HIP__
using Widest = double;
#else
using Widest = long double;  // holds any integer
#endif
template <class Number>
auto widest(Number x) {
  return std::conditional_t < std::is_integral_v<Number> && sizeof(Number) == 8, Widest, double > (x);
}
inline double fused(float a, float b, float c) { return double(a) * b + c; }
#endif

template <int kExponentBits>
struct Format16 {
  static constexpr int kFraction = 15 - kExponentBits, kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr unsigned short kInfinity = 0x7fff >> kFraction << kFraction, kNaN = 0x7fff;

  static float to_float(unsigned short bits) {
    if (kExponentBits == 8) return __builtin_bit_cast(float, unsigned(bits) << 16);
#if defined(__F16C__) && !defined(__clang__)
    return __builtin_ia32_vcvtph2ps(short8{short(bits)})[0];
#elif defined(__TP_HAS_FLOAT16)
    return __builtin_bit_cast(_Float16, bits);
#else
    const int exponent = (bits & 0x7fff) >> kFraction, fraction = bits & ((1 << kFraction) - 1);
    const float size = (bits & 0x7fff) >= kInfinity ? fraction ? NAN : INFINITY
                       : exponent ? ldexpf(fraction | 1 << kFraction, exponent - kBias - kFraction)
                                  : ldexpf(fraction, 1 - kBias - kFraction);
    return bits >> 15 ? -size : size;
#endif
  }

  template <class Real>
  static unsigned short from(Real x, Rounding rounding = kNearest) {
    if (x != x) return kNaN;
    if constexpr (sizeof(Real) == 4) {
      const unsigned bits = __builtin_bit_cast(unsigned, x);
      if (rounding == kNearest && kExponentBits == 8) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#if defined(__F16C__) && !defined(__clang__)
      if (rounding == kNearest) return __builtin_ia32_vcvtps2ph(float4{x}, 0)[0];
#elif defined(__TP_HAS_FLOAT16)
      if (rounding == kNearest) return __builtin_bit_cast(unsigned short, _Float16(x));
#endif
    }
    const bool negative = __builtin_signbit(x), outwards = rounding == (negative ? kDown : kUp);
    const Real size = fabs(x);
    if (size == 0 || __builtin_isinf(size)) return negative << 15 | (size == 0 ? 0 : kInfinity);
    const int exponent = ilogb(size) < 1 - kBias ? 1 - kBias : ilogb(size);
    const Real steps = ldexp(size, kFraction - exponent);
    const int whole = rounding == kNearest ? nearbyint(steps) : outwards ? ceil(steps) : trunc(steps);
    const int bits = ((exponent + kBias - 1) << kFraction) + whole;
    return negative << 15 | (bits < kInfinity                   ? bits
                             : rounding == kNearest || outwards ? kInfinity
                                                                : kInfinity - 1);
  }

 private:
  typedef short short8 __attribute__((vector_size(16)));
  typedef float float4 __attribute__((vector_size(16)));
};

template <class Integer>
Integer saturate_narrow(float x) {
  using Limits = std::numeric_limits<Integer>;
  return x != x                      ? 0
         : x <= float(Limits::min()) ? Limits::min()
         : x >= float(Limits::max()) ? Limits::max()
                                     : Integer(x);
}

template <class Real>
Real unit_interval(Real x) {
  return x > 0 ? x < 1 ? x : 1 : 0;
}

}  // namespace __tp
__TP_END_ANYWHERE
