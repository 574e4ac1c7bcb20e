#include "drivers/hip/simulator/native/matrices.h"

namespace tp::simulator {
namespace {

constexpr u32 kMostElements = 2048;

template <u32 kWidth>
SMALL void gather(const u32* rows, const u16* places, u32 count, auto* to, auto decode) {
  for (u32 index = 0; index < count; index++) {
    const u32 bit = places[index] / kLanes * kWidth;
    const u32* word = rows + bit / 32 * kLanes + places[index] % kLanes;
    if constexpr (kWidth == 64)
      to[index] = decode(u64(word[kLanes]) << 32 | *word);
    else
      to[index] = decode(*word >> bit % 32 & (~0u >> (32 - kWidth)));
  }
}

template <class T>
void read(Wave& w, const u32* rows, Element element, bool is_signed, const u16* places, u32 count, T* to) {
  const auto extended = [&](u32 width) {
    return [=](u32 x) { return is_signed ? i64(tp_signext_from_bit(i32(x), width)) : i64(x); };
  };
  switch (element) {
    case Element::kF64:
      return gather<64>(rows, places, count, to, [](u64 x) { return real(x); });
    case Element::kF32:
      return gather<32>(rows, places, count, to, [](u32 x) { return real(x); });
    case Element::kXF32:
      return gather<32>(rows, places, count, to, [](u32 x) { return real(x & ~0x1fffu); });
    case Element::kF16:
      return gather<16>(rows, places, count, to, [&](u32 x) { return f16_from_bits(w, x); });
    case Element::kBF16:
      return gather<16>(rows, places, count, to, [&](u32 x) { return bf16_from_bits(w, x); });
    case Element::kFP8:
      return gather<8>(rows, places, count, to, [&](u32 x) { return fp8_from_bits(w, x); });
    case Element::kBF8:
      return gather<8>(rows, places, count, to, [&](u32 x) { return bf8_from_bits(w, x); });
    case Element::kI32:
      return gather<32>(rows, places, count, to, extended(32));
    case Element::kI8:
      return gather<8>(rows, places, count, to, extended(8));
    case Element::kI4:
      return gather<4>(rows, places, count, to, extended(4));
  }
}

template <class T>
void write(Wave& w, u32* rows, Element element, bool clamps, const u16* places, u32 count, const T* from) {
  for (u32 index = 0; index < count; index++) {
    const u32 item = places[index] / kLanes, lane = places[index] % kLanes;
    const T value = from[index];
    if constexpr (__is_same(T, i64)) {
      rows[places[index]] = clamps ? within<i64>(value, INT32_MIN, INT32_MAX) : value;
    } else if constexpr (__is_same(T, double)) {
      rows[2 * item * kLanes + lane] = bits(value), rows[(2 * item + 1) * kLanes + lane] = bits(value) >> 32;
    } else if (element == Element::kF32) {
      rows[places[index]] = bits(value);
    } else {
      u32& word = rows[item / 2 * kLanes + lane];
      word = insert(word, item % 2 * 16, 16,
                    element == Element::kF16 ? bits_of_f16(w, value) : bits_of_bf16(w, value));
    }
  }
}

SMALL i64 tp_fma(i64 a, i64 b, i64 c) { return a * b + c; }
using simulator::tp_fma;

template <class T>
void multiply_in(Wave& w, const Product& p, u32* d, const u32* a, const u32* b, const u32* c, u32 signs,
                 bool clamps) {
  T left[kMostElements], right[kMostElements], sums[kMostElements];
  read(w, a, p.a, signs & 1, p.a_places, p.blocks * p.m * p.k, left);
  read(w, b, p.b, signs & 2, p.b_places, p.blocks * p.k * p.n, right);
  read(w, c, p.d, true, p.d_places, p.blocks * p.m * p.n, sums);
  for (u64 row = 0; row < p.blocks * p.m; row++)
    for (u64 k = 0; k < p.k; k++) {
      const T factor = left[row * p.k + k], *from = right + (row / p.m * p.k + k) * p.n;
      for (u64 column = 0; column < p.n; column++)
        sums[row * p.n + column] = tp_fma(factor, from[column], sums[row * p.n + column]);
    }
  write(w, d, p.d, clamps, p.d_places, p.blocks * p.m * p.n, sums);
}

}  // namespace

// It runs in every lane, whatever EXEC holds. The bits of `signs` tell whether A and B are signed.
STEP(multiply, product, d, a, b, c, signs, clamps) {
  const Product& p = kProducts[product];
  const auto run = p.d == Element::kF64   ? multiply_in<double>
                   : p.d == Element::kI32 ? multiply_in<i64>
                                          : multiply_in<float>;
  return run(w, p, row_at(w, d), row_at(w, a), row_at(w, b), row_at(w, c), signs, clamps), s + 1;
}

}  // namespace tp::simulator
