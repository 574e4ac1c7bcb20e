// Floating-point formats as bits, and arithmetic on them that rounds in any direction. It needs no float64
// and no rounding mode of the hardware's, so every target has it.
#pragma once

#include <torchport/formats.h>

#if defined(__HIP__) || defined(__TP_SPIRV)
#define __TP_SELDOM inline
#else  // kernels inline all that they call
#define __TP_SELDOM inline __attribute__((noinline, const))
#endif

__TP_BEGIN_ANYWHERE
namespace __tp::soft {

using Word = unsigned long long;

struct Layout {
  int exponent_bits, fraction_bits;
  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr Word sign() const { return 1ull << (exponent_bits + fraction_bits); }
};

template <class Unsigned, int kExponentBits, int kFractionBits, bool kInfinite = true>
struct Format {
  using Bits = Unsigned;
  static constexpr Layout layout() { return {kExponentBits, kFractionBits}; }
  static constexpr bool kHasInfinity = kInfinite;
  static constexpr Bits kSign = Bits(1) << (kExponentBits + kFractionBits), kNaN = kSign - 1;
  static constexpr Bits kLeastNormal = Bits(1) << kFractionBits;
  static constexpr Bits kOne = (kSign >> 1) - kLeastNormal;
  static constexpr Bits kInfinity = kHasInfinity ? kSign - kLeastNormal : kNaN, kLargest = kInfinity - 1;

  static constexpr Bits size(Bits x) { return x & kNaN; }
  static constexpr bool is_finite(Bits x) { return size(x) <= kLargest; }
  static constexpr bool is_nan(Bits x) { return size(x) > kLargest + kHasInfinity; }
};
using E4M3 = Format<unsigned char, 4, 3, false>;
using E5M2 = Format<unsigned char, 5, 2>;
using Half = Format<unsigned short, 5, 10>;
using Brain = Format<unsigned short, 8, 7>;
using Single = Format<unsigned, 8, 23>;
using Double = Format<Word, 11, 52>;

// digits * 2^exponent. Where there are more digits than a format keeps, the last is set if any were lost.
struct Number {
  Word digits;
  int exponent;
  bool is_negative;
};

// Of a finite number.
inline Number unpack(Layout layout, Word bits) {
  const Word one = 1ull << layout.fraction_bits;
  const int field = (bits & (layout.sign() - 1)) >> layout.fraction_bits;
  return {(bits & (one - 1)) | (field ? one : 0), (field ? field : 1) - layout.bias() - layout.fraction_bits,
          (bits & layout.sign()) != 0};
}

inline Number normalised(Number x, int top_bit) {
  const int shift = __builtin_clzll(x.digits) - (63 - top_bit);
  return {x.digits << shift, x.exponent - shift, x.is_negative};
}

// The bits of its size, which may be past the format's largest.
__TP_SELDOM Word rounded_size(Layout layout, Number x, Rounding rounding) {
  if (!x.digits) return 0;
  const int top = 63 - __builtin_clzll(x.digits) + x.exponent, bias = layout.bias();
  if (top > bias + 1) return ~0ull;
  const int exponent = top < 1 - bias ? 1 - bias : top, lost = exponent - layout.fraction_bits - x.exponent;
  const Word base = Word(exponent + bias - 1) << layout.fraction_bits;
  if (lost <= 0) return base + (x.digits << -lost);
  const Word kept = lost < 64 ? x.digits >> lost : 0;
  const bool half = lost <= 64 && (x.digits >> (lost - 1) & 1);
  const bool rest = lost > 64 || (x.digits & ((1ull << (lost - 1)) - 1));
  const bool is_outwards = rounding == (x.is_negative ? kDown : kUp);
  return base + kept + (rounding == kNearest ? half && (rest || (kept & 1)) : is_outwards && (half || rest));
}

template <class Form>
typename Form::Bits pack(Number x, Rounding rounding, bool saturates = false) {
  const Word size = rounded_size(Form::layout(), x, rounding);
  const bool overflows = !saturates && (rounding == kNearest || rounding == (x.is_negative ? kDown : kUp));
  if (size > Form::kLargest && overflows && !Form::kHasInfinity) return Form::kNaN;
  return (x.is_negative ? Form::kSign : 0) | (size <= Form::kLargest ? size : Form::kLargest + overflows);
}

template <class To, class From>
typename To::Bits convert(typename From::Bits x, Rounding rounding = kNearest, bool saturates = false) {
  if (From::is_finite(x)) return pack<To>(unpack(From::layout(), x), rounding, saturates);
  if (From::is_nan(x) || !(saturates || To::kHasInfinity)) return To::kNaN;
  return (x & From::kSign ? To::kSign : 0) | (To::kLargest + !saturates);
}

struct Wide {
  Word high, low;
};

inline Wide wide_product(Word a, Word b) {
  const Word a0 = unsigned(a), a1 = a >> 32, b0 = unsigned(b), b1 = b >> 32;
  const Word middle = a1 * b0 + (a0 * b0 >> 32), other = a0 * b1 + unsigned(middle);
  return {a1 * b1 + (middle >> 32) + (other >> 32), a * b};
}

// What is shifted out sets the last bit.
inline Wide shifted_down(Wide x, int by) {
  if (by <= 0) return x;
  if (by >= 128) return {0, (x.high | x.low) != 0};
  if (by >= 64) return {0, x.high >> (by - 64) | (((x.high & ((1ull << (by - 64)) - 1)) | x.low) != 0)};
  return {x.high >> by, x.high << (64 - by) | x.low >> by | (x.low << (64 - by) != 0)};
}

// a * b + c
__TP_SELDOM Number fused_sum(Number a, Number b, Number c, Rounding rounding) {
  const bool is_negative = a.is_negative != b.is_negative;
  if (!a.digits || !b.digits)
    return c.digits || c.is_negative == is_negative ? c : Number{0, 0, rounding == kDown};
  a = normalised(a, 62), b = normalised(b, 62);
  Wide first = wide_product(a.digits, b.digits), second = {0, 0};
  int exponent = a.exponent + b.exponent;
  if (c.digits) {
    c = normalised(c, 60);
    const int excess = c.exponent - 64 - exponent;
    first = shifted_down(first, excess), second = shifted_down({c.digits, 0}, -excess);
    exponent += excess > 0 ? excess : 0;
  }
  const bool swaps = second.high > first.high || (second.high == first.high && second.low > first.low);
  const Wide large = swaps ? second : first, small = swaps ? first : second;
  Wide sum = {large.high - small.high - (large.low < small.low), large.low - small.low};
  if (c.is_negative == is_negative)
    sum = {large.high + small.high + (large.low + small.low < small.low), large.low + small.low};
  if (!(sum.high | sum.low)) return {0, 0, rounding == kDown};
  const int by = sum.high ? 64 - __builtin_clzll(sum.high) : 0;
  return {shifted_down(sum, by).low, exponent + by, swaps ? c.is_negative : is_negative};
}

// Neither is zero.
__TP_SELDOM Number quotient(Number a, Number b) {
  a = normalised(a, 61), b = normalised(b, 61);
  Word digits = 0, rest = a.digits;
  for (int step = 0; step < 60; step++) {
    const bool fits = rest >= b.digits;
    digits = digits << 1 | fits, rest = (fits ? rest - b.digits : rest) << 1;
  }
  return {digits | (rest != 0), a.exponent - b.exponent - 59, a.is_negative != b.is_negative};
}

// Of a number above zero.
__TP_SELDOM Number root(Number x) {
  x = normalised(x, 63);
  if (x.exponent & 1) x.digits >>= 1, x.exponent++;
  Word digits = 0, rest = 0;
  for (int step = 0; step < 58; step++, x.digits <<= 2) {
    rest = rest << 2 | x.digits >> 62;
    const Word trial = digits << 2 | 1;
    digits = digits << 1 | (rest >= trial), rest -= rest >= trial ? trial : 0;
  }
  return {digits | (rest != 0), x.exponent / 2 - 26, false};
}

// As a float, or for Double as a double.
template <class Form>
auto value_of(typename Form::Bits x) {
  if constexpr (sizeof x == 8)
    return __builtin_bit_cast(double, x);
  else if constexpr (sizeof x == 4)
    return __builtin_bit_cast(float, x);
  else if constexpr (sizeof x == 2)
    return Format16<Form::layout().exponent_bits>::to_float(x);
  else if constexpr (Form::kHasInfinity)
    return value_of<Half>(x << 8);
  else  // as a float16 it has the same digits, and is 256 times smaller
    return Form::is_nan(x) ? __builtin_nanf("") : value_of<Half>((x & 0x80) << 8 | (x & 0x7f) << 7) * 256;
}

// Rounds what `value_of` gives for the same format.
template <class Form, class Real>
typename Form::Bits nearest(Real x) {
  if constexpr (sizeof(typename Form::Bits) == 2)
    return Format16<Form::layout().exponent_bits>::from(x);
  else
    return __builtin_bit_cast(typename Form::Bits, x);
}

}  // namespace __tp::soft
__TP_END_ANYWHERE
