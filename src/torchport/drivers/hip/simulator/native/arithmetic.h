// The numbers of AMD's pseudocode. Most functions have no branch, so that loops over lanes are vectorised.
#pragma once

#include "drivers/hip/simulator/native/machine.h"

#define INLINED __attribute__((always_inline))
#define SMALL inline INLINED

namespace tp::simulator {

using u128 = unsigned __int128;
using i128 = __int128;
#ifdef __x86_64__
using Quadruple = __float128;
#else
using Quadruple = long double;
#endif

extern const u64 kTwoOverPi[];  // its bits after the point

template <class T>
SMALL T shift_left(T value, u32 by) {
  return by < 8 * sizeof(T) ? value << by : 0;
}
template <class T>
SMALL T shift_right(T value, u32 by) {
  return by < 8 * sizeof(T) ? value >> by : value < 0 ? -1 : 0;
}
template <class T>
SMALL T insert(T whole, u32 low, u32 width, T part) {
  const T mask = shift_left(shift_left(T(1), width) - 1, low);
  return (whole & ~mask) | (shift_left(part, low) & mask);
}
template <class T>
SMALL T within(T value, T lowest, T highest) {
  return value < lowest ? lowest : value > highest ? highest : value;
}
SMALL u32 reversed(u32 x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
SMALL u64 reversed(u64 x) { return u64(reversed(u32(x))) << 32 | reversed(u32(x >> 32)); }
template <class T>
SMALL T tp_signext_from_bit(T value, u32 width) {
  const u32 spare = width < 8 * sizeof(T) ? 8 * sizeof(T) - width : 0;
  return shift_right(shift_left(value, spare), spare);
}
SMALL i32 tp_s_ff1_i32_b64(u64 x) { return __builtin_ffsll(x) - 1; }
SMALL i32 tp_s_ff1_i32_b32(u32 x) { return __builtin_ffs(x) - 1; }

// ---- Formats ----

SMALL u32 bits(float x) { return __builtin_bit_cast(u32, x); }
SMALL u64 bits(double x) { return __builtin_bit_cast(u64, x); }
SMALL float real(u32 x) { return __builtin_bit_cast(float, x); }
SMALL double real(u64 x) { return __builtin_bit_cast(double, x); }

// Rounds to odd, so that rounding once more gives what rounding once would.
SMALL float narrowed(float x) { return x; }
SMALL float narrowed(double x) {
  const float near = float(x);
  if (near == x || x != x) return near;
  return real((bits(near) - (__builtin_fabs(near) > __builtin_fabs(x))) | 1);
}

// The code of the nearest number in a format with no largest one. `magnitude` has a float's bits.
template <int kMantissa, int kBias>
SMALL u32 nearest_code(u32 magnitude) {
  constexpr u32 kDropped = 23 - kMantissa, kRebias = (127 - kBias) << 23;
  constexpr u32 kAligner = (127 - kBias + 1 + kDropped) << 23;  // its last bit is the least denormal
  const u32 denormal = bits(real(magnitude) + real(kAligner)) - kAligner;
  const u32 normal =
      (magnitude - kRebias + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  return magnitude < kRebias + (1 << 23) ? denormal : normal;
}
template <int kMantissa, int kBias>
SMALL u32 magnitude_of(u32 code) {
  const float denormal = float(i32(code)) * real(u32(127 - kBias + 1 - kMantissa) << 23);
  return code >> kMantissa ? (code << (23 - kMantissa)) + ((127 - kBias) << 23) : bits(denormal);
}

constexpr u32 kInfinity = 0x7f800000, kQuietNan = 0x7fc00000, kMagnitude = 0x7fffffff;
SMALL bool clamps_overflow(const Wave& w, u32 magnitude) {
  return (w.mode >> 23 & 1) & (magnitude < kInfinity);
}

SMALL u32 bits_of_f32(const Wave&, float x) { return bits(x); }
SMALL u64 bits_of_f64(const Wave&, double x) { return bits(x); }
SMALL float f32_from_bits(const Wave&, u32 x) { return real(x); }
SMALL double f64_from_bits(const Wave&, u64 x) { return real(x); }

SMALL u32 bits_of_f16(const Wave& w, auto number) {
  const u32 all = bits(narrowed(number)), magnitude = all & kMagnitude, payload = magnitude >> 13 & 0x3ff;
  const u32 code = within<u32>(nearest_code<10, 15>(magnitude), 0, 0x7c00 - clamps_overflow(w, magnitude));
  return (all >> 31 << 15) | (magnitude > kInfinity ? 0x7c00 | (payload ? payload : 0x200) : code);
}
SMALL float f16_from_bits(const Wave&, u32 x) {
  const u32 code = x & 0x7fff;
  return real((x & 0x8000) << 16 | (code >= 0x7c00 ? kInfinity | code << 13 : magnitude_of<10, 15>(code)));
}
SMALL float tp_half_toward_zero(float x) {
  const u32 magnitude = bits(x) & kMagnitude;
  const float denormal = __builtin_truncf(x * 0x1p24f) * 0x1p-24f;
  const float normal = within(real(bits(x) & ~0x1fffu), -65504.0f, 65504.0f);
  return magnitude >= kInfinity ? x : magnitude < bits(0x1p-14f) ? denormal : normal;
}

SMALL u32 bits_of_bf16(const Wave&, auto number) {
  const u32 all = bits(narrowed(number));
  return (all & kMagnitude) > kInfinity ? all >> 16 | 0x40 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
}
SMALL float bf16_from_bits(const Wave&, u32 x) { return real(x << 16); }

// gfx942's formats, FNUZ, have a larger bias than OCP's, no infinity, and their one NaN in place of -0.
template <int kMantissa, int kOcpBias, u32 kOcpLargest>
inline u32 bits_of_byte(const Wave& w, float number) {
  const u32 magnitude = bits(number) & kMagnitude, sign = bits(number) >> 31 << 7;
  if (!w.has_ocp_fp8) {
    const u32 code = nearest_code<kMantissa, kOcpBias + 1>(magnitude);
    return code > 0x7f ? (clamps_overflow(w, magnitude) ? sign | 0x7f : 0x80) : code ? sign | code : 0;
  }
  const u32 code = nearest_code<kMantissa, kOcpBias>(magnitude);
  return sign |
         (magnitude > kInfinity ? 0x7f : within<u32>(code, 0, kOcpLargest + !clamps_overflow(w, magnitude)));
}
template <int kMantissa, int kOcpBias, u32 kOcpLargest>
inline float byte_from_bits(const Wave& w, u32 x) {
  const u32 code = x & 0x7f, sign = (x & 0x80) << 24;
  if (!w.has_ocp_fp8) return real(x == 0x80 ? kQuietNan : sign | magnitude_of<kMantissa, kOcpBias + 1>(code));
  if (code > kOcpLargest) return real(sign | (code == 0x7c ? kInfinity : kQuietNan));
  return real(sign | magnitude_of<kMantissa, kOcpBias>(code));
}
inline u32 bits_of_fp8(const Wave& w, auto x) { return bits_of_byte<3, 7, 0x7e>(w, narrowed(x)); }
inline u32 bits_of_bf8(const Wave& w, auto x) { return bits_of_byte<2, 15, 0x7b>(w, narrowed(x)); }
inline float fp8_from_bits(const Wave& w, u32 x) { return byte_from_bits<3, 7, 0x7e>(w, x); }
inline float bf8_from_bits(const Wave& w, u32 x) { return byte_from_bits<2, 15, 0x7b>(w, x); }
inline u32 bits_of_fp4(const Wave&, auto x) {
  const u32 all = bits(narrowed(x));
  return all >> 31 << 3 | within<u32>(nearest_code<1, 1>(all & kMagnitude), 0, 7);
}
inline float fp4_from_bits(const Wave&, u32 x) { return real((x & 8) << 28 | magnitude_of<1, 1>(x & 7)); }

inline double scaled(double x, u32 biased_exponent, i32 direction) {
  return biased_exponent == 0xff ? real(kQuietNan)
                                 : __builtin_ldexp(x, direction * (i32(biased_exponent) - 127));
}

// It saturates, and a NaN gives zero.
template <class T, class Real>
SMALL T truncated(Real x) {
  constexpr Real kLowest = T(-1) < 0 ? -0x1p31 : 0, kEnd = kLowest + 0x1p32;
  const T inside = T(x > kLowest && x < kEnd ? x : 0);
  return x >= kEnd ? T(i64(kEnd) - 1) : x <= kLowest ? T(kLowest) : inside;
}

// ---- Functions ----

#define FROM_LIBM(ours, name)                                       \
  SMALL float tp_##ours(float x) { return __builtin_##name##f(x); } \
  SMALL double tp_##ours(double x) { return __builtin_##name(x); }
FROM_LIBM(abs, fabs)
FROM_LIBM(floor, floor)
FROM_LIBM(trunc, trunc)
FROM_LIBM(rint, rint)
FROM_LIBM(sqrt, sqrt)
FROM_LIBM(log2, log2)
FROM_LIBM(exp2, exp2)
#undef FROM_LIBM
SMALL float tp_fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SMALL double tp_fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
SMALL double tp_ldexp(double x, i32 by) { return __builtin_ldexp(x, by); }
SMALL float tp_ldexp(float x, i32 by) { return x * real(u64(1023 + within(by, -400, 400)) << 52); }
SMALL auto tp_from_int(auto like, i32 number) { return decltype(like)(number); }

SMALL bool is_quiet(float x) { return bits(x) >> 22 & 1; }
SMALL bool is_quiet(double x) { return bits(x) >> 51 & 1; }
SMALL bool tp_isNAN(auto x) { return x != x; }
SMALL bool tp_isQuietNAN(auto x) { return (x != x) & is_quiet(x); }
SMALL bool tp_isSignalNAN(auto x) { return (x != x) & !is_quiet(x); }
SMALL float tp_cvtToQuietNAN(float x) { return real(bits(x) | 1 << 22); }
SMALL double tp_cvtToQuietNAN(double x) { return real(bits(x) | u64(1) << 51); }
SMALL bool tp_sign(auto x) { return bits(x) >> (8 * sizeof x - 1); }
SMALL float tp_flush(float x) { return real(bits(x) & kInfinity ? bits(x) : bits(x) & ~kMagnitude); }

inline auto tp_mantissa(auto x) {
  int exponent;
  return decltype(x)(__builtin_frexp(x, &exponent));
}
inline i32 tp_frexp_exponent(double x) {
  int exponent;
  return __builtin_frexp(x, &exponent), exponent;
}

// Whole turns are taken off first, which is exact.
inline double tp_sin_of_turns(double x) {
  const double part = x - tp_rint(x);
  return x == 0 ? x : tp_abs(part) == 0.5 ? 0 : __builtin_sin(part * 0x1.921fb54442d18p2);
}
inline double tp_cos_of_turns(double x) { return tp_sin_of_turns(0.25 - tp_abs(x - tp_rint(x))); }

// Whether the quotient is under the least normal number.
SMALL bool tp_underflows(float dividend, float divisor) {
  return tp_abs(double(dividend)) < tp_abs(divisor) * 0x1p-126;
}
SMALL bool tp_underflows(double dividend, double divisor) {
  return tp_abs(dividend) * 0x1p1022 < tp_abs(divisor);
}

// The last step of a division, which rounds once. The quotient was scaled towards one.
SMALL float tp_scaled_fma(float a, float b, float quotient, bool was_scaled) {
  const double scale = tp_abs(quotient) >= 2 ? 0x1p64 : 0x1p-64;
  return was_scaled ? float((double(a) * b + quotient) * scale) : tp_fma(a, b, quotient);
}
inline double tp_scaled_fma(double a, double b, double quotient, bool was_scaled) {
  if (!was_scaled) return tp_fma(a, b, quotient);
  return (Quadruple(a) * b + quotient) * (tp_abs(quotient) >= 2 ? 0x1p128 : 0x1p-128);
}

// 53 bits of 2 / pi, from where they matter to x's sine.
inline double tp_segment_of_two_over_pi(double x, u32 segment) {
  const i32 exponent = bits(x) >> 52 & 0x7ff,
            skipped = 53 * segment + (exponent > 1077 ? exponent - 1077 : 0);
  const u128 window = u128(kTwoOverPi[skipped / 64]) << 64 | kTwoOverPi[skipped / 64 + 1];
  return tp_ldexp(double(u64(window << skipped % 64 >> 75)), -53 - skipped + (exponent >= 1968 ? 128 : 0));
}

}  // namespace tp::simulator
