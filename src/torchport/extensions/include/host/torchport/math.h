// CUDA's mathematical functions beyond C's.
#pragma once

#include <host_defines.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <torchport/c_math.h>

#include <cmath>
#include <new>

__TP_BEGIN_ANYWHERE
#define __TP_EXTREMES(Result, A, B)                                     \
  inline Result min(A a, B b) { return (Result)b < (Result)a ? b : a; } \
  inline Result max(A a, B b) { return (Result)b > (Result)a ? b : a; }
#define __TP_INTEGER_EXTREMES(T)                    \
  __TP_EXTREMES(T, T, T)                            \
  __TP_EXTREMES(unsigned T, unsigned T, unsigned T) \
  __TP_EXTREMES(unsigned T, T, unsigned T)          \
  __TP_EXTREMES(unsigned T, unsigned T, T)
#define __TP_REAL_EXTREMES(Result, A, B)                          \
  inline Result min(A a, B b) { return a != a || b < a ? b : a; } \
  inline Result max(A a, B b) { return a != a || b > a ? b : a; }
__TP_INTEGER_EXTREMES(int)
__TP_INTEGER_EXTREMES(long)
__TP_INTEGER_EXTREMES(long long)
__TP_REAL_EXTREMES(float, float, float)
__TP_REAL_EXTREMES(double, double, double)
__TP_REAL_EXTREMES(double, float, double)
__TP_REAL_EXTREMES(double, double, float)
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

namespace __tp {

// C's are calls into a library. extensions/lowering renames them.
inline float fminf(float a, float b) { return ::min(a, b); }
inline float fmaxf(float a, float b) { return ::max(a, b); }

inline double erfcx(double x) {
  if (x < 25) return ::exp(x * x) * ::erfc(x);
  const double r = 1 / (2 * x * x);
  return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))) / (x * ::sqrt(M_PI));
}

// By Newton's method on the logarithm, which converges from the right for every argument.
inline double erfcinv(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  const double sign = y > 1 ? -1 : 1;
  if (y > 1) y = 2 - y;
  double x = ::sqrt(-::log(y));
  for (int step = 0; step < 8; step++)
    x += (::log(erfcx(x)) - x * x - ::log(y)) * erfcx(x) * ::sqrt(M_PI) / 2;
  return sign * x;
}

inline double erfinv(double y) {
  if (!(::fabs(y) < 0.5)) return ::copysign(erfcinv(1 - ::fabs(y)), y);
  double x = y;
  for (int step = 0; step < 6; step++) x -= (::erf(x) - y) * ::exp(x * x) * ::sqrt(M_PI) / 2;
  return x;
}

inline double sinpi(double x) {
  const double turn = ::remainder(x, 2);
  return ::sin(M_PI * (::fabs(turn) > 0.5 ? ::copysign(1, turn) - turn : turn));
}
inline double cospi(double x) { return sinpi(0.5 - ::fabs(::remainder(x, 2))); }

}  // namespace __tp

#define __TP_REAL_FUNCTION(name, value)                              \
  inline double name(double x) noexcept { return value; }            \
  inline float name##f(float x) noexcept { return name(double(x)); } \
  inline float name(float x) noexcept { return name##f(x); }
__TP_REAL_FUNCTION(rcbrt, 1 / cbrt(x))
__TP_REAL_FUNCTION(erfcx, __tp::erfcx(x))
__TP_REAL_FUNCTION(erfinv, __tp::erfinv(x))
__TP_REAL_FUNCTION(erfcinv, __tp::erfcinv(x))
__TP_REAL_FUNCTION(normcdf, erfc(-x* M_SQRT1_2) / 2)
__TP_REAL_FUNCTION(normcdfinv, -M_SQRT2* __tp::erfcinv(2 * x))
__TP_REAL_FUNCTION(cyl_bessel_i0, std::cyl_bessel_i(0, fabs(x)))
__TP_REAL_FUNCTION(cyl_bessel_i1, copysign(std::cyl_bessel_i(1, fabs(x)), x))

// C23 has these, so newer C libraries do.
#if !__GLIBC_PREREQ(2, 41)
inline double sinpi(double x) noexcept { return __tp::sinpi(x); }
inline double cospi(double x) noexcept { return __tp::cospi(x); }
#ifdef __TP_SPIRV  // OpenCL has them, with no need of float64
extern "C" float sinpif(float) noexcept, cospif(float) noexcept;
#else
inline float sinpif(float x) noexcept { return sinpi(x); }
inline float cospif(float x) noexcept { return cospi(x); }
#endif
#endif
#if !__GLIBC_PREREQ(2, 42)
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
#endif
inline float rsqrt(float x) { return rsqrtf(x); }
inline float sinpi(float x) { return sinpif(x); }
inline float cospi(float x) { return cospif(x); }
inline float exp10(float x) { return exp10f(x); }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }

#define __TP_GEOMETRY(T, f)                                                                  \
  inline void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); } \
  inline T rhypot##f(T a, T b) { return 1 / hypot(a, b); }                                   \
  inline T norm3d##f(T a, T b, T c) { return hypot(hypot(a, b), c); }                        \
  inline T norm4d##f(T a, T b, T c, T d) { return hypot(hypot(a, b), hypot(c, d)); }         \
  inline T rnorm3d##f(T a, T b, T c) { return 1 / norm3d##f(a, b, c); }                      \
  inline T rnorm4d##f(T a, T b, T c, T d) { return 1 / norm4d##f(a, b, c, d); }              \
  inline T norm##f(int count, const T* values) {                                             \
    T length = 0;                                                                            \
    for (int index = 0; index < count; index++) length = hypot(length, values[index]);       \
    return length;                                                                           \
  }                                                                                          \
  inline T rnorm##f(int count, const T* values) { return 1 / norm##f(count, values); }
__TP_GEOMETRY(float, f)
__TP_GEOMETRY(double, )

// CUDA's fast forms are as exact as the others here. glibc declares these names but does not export them.
extern "C" {
#define __TP_FAST extern inline __attribute__((gnu_inline, always_inline))
__TP_FAST float __expf(float x) noexcept { return expf(x); }
__TP_FAST float __exp10f(float x) noexcept { return exp10f(x); }
__TP_FAST float __logf(float x) noexcept { return logf(x); }
__TP_FAST float __log2f(float x) noexcept { return log2f(x); }
__TP_FAST float __log10f(float x) noexcept { return log10f(x); }
__TP_FAST float __sinf(float x) noexcept { return sinf(x); }
__TP_FAST float __cosf(float x) noexcept { return cosf(x); }
__TP_FAST float __tanf(float x) noexcept { return tanf(x); }
__TP_FAST float __tanhf(float x) noexcept { return tanhf(x); }
__TP_FAST float __powf(float x, float y) noexcept { return exp2f(y * log2f(x)); }  // NaN for a negative x
__TP_FAST void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }
#undef __TP_FAST
}
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? x < 1 ? x : 1 : 0; }
__TP_END_ANYWHERE
