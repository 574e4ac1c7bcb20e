// PTX's instructions on integers and bits.
#pragma once

#include <torchport/ptx/types.h>

// T is the instruction's type, and Mods its modifiers.
#define __TP_OF_T                \
  template <class Mods, class T> \
  __TP_PTX

namespace __ptx::integer {

template <class T>
using Unsigned = std::make_unsigned_t<T>;
template <class T>
using Twice = std::conditional_t<sizeof(T) == 2, std::conditional_t<kIsSigned<T>, s32, u32>,
                                 std::conditional_t<kIsSigned<T>, s64, u64>>;
template <class Mods, class T>
using Product = std::conditional_t<Mods::has(kWide), Twice<T>, T>;

template <class T>
__TP_PTX Unsigned<T> low_bits(u32 count) {
  return count < kWidth<T> ? (Unsigned<T>(1) << count) - 1 : ~Unsigned<T>(0);
}

__TP_OF_T T add(T a, T b) { return Mods::has(kSat) ? clamp_to_bits(s64(a) + b, 32, true) : a + b; }
__TP_OF_T T sub(T a, T b) { return Mods::has(kSat) ? clamp_to_bits(s64(a) - b, 32, true) : a - b; }

__TP_OF_T Product<Mods, T> mul(T a, T b) {
  if constexpr (sizeof(T) < 8)
    return Twice<T>(a) * Twice<T>(b) >> (Mods::has(kHi) ? kWidth<T> : 0);
  else
    return Mods::has(kHi) ? soft::wide_product(a, b).high - (a < 0 ? b : 0) - (b < 0 ? a : 0) : a * b;
}
__TP_OF_T Product<Mods, T> mad(T a, T b, Product<Mods, T> c) {
  return add<Mods, Product<Mods, T>>(mul<Mods, T>(a, b), c);
}

__TP_OF_T T with_carry(bool& carry, T first, T second) {
  const Unsigned<T> a = first, b = second, extra = Mods::has(kCarryIn) && carry;
  if (Mods::has(kCc)) carry = Mods::has(kSub) ? a < b || a - b < extra : a + b < a || a + b + extra < extra;
  return Mods::has(kSub) ? a - b - extra : a + b + extra;
}
__TP_OF_T T with_carry(bool& carry, T a, T b, T c) {
  return with_carry<Mods, T>(carry, mul<Mods, T>(a, b), c);
}

__TP_OF_T T mul24(T a, T b) {
  return part_of(u32(a), 0, 24, kIsSigned<T>) * part_of(u32(b), 0, 24, kIsSigned<T>) >>
         (Mods::has(kHi) ? 16 : 0);
}
__TP_OF_T T mad24(T a, T b, T c) { return add<Mods, T>(mul24<Mods, T>(a, b), c); }
__TP_OF_T T sad(T a, T b, T c) { return c + (a < b ? b - a : a - b); }

// PTX leaves division by zero to the machine. NVIDIA's gives all bits set.
__TP_OF_T T div(T a, T b) { return !b ? T(-1) : kIsSigned<T> && b == T(-1) ? T(-a) : T(a / b); }
__TP_OF_T T rem(T a, T b) { return !b ? T(-1) : kIsSigned<T> && b == T(-1) ? T(0) : T(a % b); }
__TP_OF_T T abs(T a) { return a < 0 ? -a : a; }
__TP_OF_T T neg(T a) { return -a; }
__TP_OF_T T rectified(T a) { return Mods::has(kRelu) && a < 0 ? 0 : a; }
__TP_OF_T T min(T a, T b) { return rectified<Mods, T>(a < b ? a : b); }
__TP_OF_T T max(T a, T b) { return rectified<Mods, T>(a > b ? a : b); }

__TP_OF_T u32 popc(T a) { return sizeof a == 8 ? __builtin_popcountll(a) : __builtin_popcount(a); }
__TP_OF_T u32 clz(T a) { return !a ? kWidth<T> : sizeof a == 8 ? __builtin_clzll(a) : __builtin_clz(a); }
__TP_OF_T u32 bfind(T a) {
  const u32 zeros = clz<Mods, Unsigned<T>>(a < 0 ? ~a : a);
  return zeros == kWidth<T> ? ~0u : Mods::has(kShiftamt) ? zeros : kWidth<T> - 1 - zeros;
}
__TP_OF_T u32 fns(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return mask >> (base & 31) & 1 ? base : ~0u;
  for (const int step = offset > 0 ? 1 : -1; base < 32; base += step)
    if (mask >> base & 1 && (offset -= step) == 0) return base;
  return ~0u;
}
__TP_OF_T T brev(T a) {
  __TP_UNROLLED (int by = kWidth<T> / 2; by; by /= 2) {
    const T low = T(~T(0)) / ((T(1) << by) + 1);
    a = (a & low) << by | (a >> by & low);
  }
  return a;
}

__TP_OF_T T shl(T a, u32 by) { return by < kWidth<T> ? a << by : 0; }
__TP_OF_T T shr(T a, u32 by) { return by < kWidth<T> ? T(a >> by) : T(a < 0 ? -1 : 0); }
__TP_OF_T T shf(T low, T high, u32 by) {
  const u64 both = u64(high) << 32 | low;
  by = Mods::has(kWrap) ? by & 31 : by < 32 ? by : 32;
  return Mods::has(kL) ? both << by >> 32 : both >> by;
}

__TP_OF_T T bfe(T a, u32 start, u32 length) {
  start &= 0xff, length &= 0xff;
  const T field = shr<Mods, T>(a, start), mask = low_bits<T>(length);
  return kIsSigned<T> && length && (shr<Mods, T>(field, length - 1) & 1) ? field | ~mask : field & mask;
}
__TP_OF_T T bfi(T field, T base, u32 start, u32 length) {
  const T mask = shl<Mods, T>(low_bits<T>(length & 0xff), start & 0xff);
  return (shl<Mods, T>(field, start & 0xff) & mask) | (base & ~mask);
}
__TP_OF_T T szext(T a, u32 bits) {
  return Mods::has(kClamp) && bits > 31 ? a : bfe<Mods, T>(a, 0, bits & 31);
}
__TP_OF_T T bmsk(u32 start, u32 length) {
  return Mods::has(kWrap) ? low_bits<T>(length & 31) << (start & 31)
                          : shl<Mods, T>(low_bits<T>(length), start);
}

template <class Mods, class TypeA, class TypeB>
__TP_PTX u32 dp4a(u32 a, u32 b, u32 sum) {
  __TP_UNROLLED (int i = 0; i < 4; i++)
    sum += s32(part_of(a, i, 8, kIsSigned<TypeA>)) * s32(part_of(b, i, 8, kIsSigned<TypeB>));
  return sum;
}
template <class Mods, class TypeA, class TypeB>
__TP_PTX u32 dp2a(u32 a, u32 b, u32 sum) {
  __TP_UNROLLED (int i = 0; i < 2; i++)
    sum += s32(part_of(a, i, 16, kIsSigned<TypeA>)) *
           s32(part_of(b, i + 2 * Mods::has(kHi), 8, kIsSigned<TypeB>));
  return sum;
}

__TP_OF_T T and_(T a, T b) { return a & b; }
__TP_OF_T T or_(T a, T b) { return a | b; }
__TP_OF_T T xor_(T a, T b) { return a ^ b; }
__TP_OF_T T not_(T a) { return a ^ T(-1); }
__TP_OF_T T cnot(T a) { return !a; }
__TP_OF_T Held<T> mov(Held<T> a) { return a; }

// The table is a constant, so the compiler keeps only the terms that it has.
__TP_OF_T T lop3(T a, T b, T c, u32 table) {
  const auto choose = [](T by, T yes, T no) { return (by & yes) | (~by & no); };
  const auto of_c = [=](u32 bits) { return choose(c, -(bits >> 1 & 1), -(bits & 1)); };
  return choose(a, choose(b, of_c(table >> 6), of_c(table >> 4)), choose(b, of_c(table >> 2), of_c(table)));
}
__TP_OF_T Pair<T> lop3(T a, T b, T c, u32 table, bool other) {
  const T result = lop3<Mods, T>(a, b, c, table);
  return {result, combined<Mods>(result != 0, other)};
}

__TP_OF_T T prmt(T low, T high, u32 selector) {
  // For each mode, what its four selectors stand for.
  constexpr u64 kModes = Mods::has(kF4e)    ? 0x6543'5432'4321'3210
                         : Mods::has(kB4e)  ? 0x0123'7012'6701'5670
                         : Mods::has(kRc8)  ? 0x3333'2222'1111'0000
                         : Mods::has(kEcl)  ? 0x3333'3222'3211'3210
                         : Mods::has(kEcr)  ? 0x3210'2210'1110'0000
                         : Mods::has(kRc16) ? 0x3232'1010'3232'1010
                                            : 0;
  if (kModes) selector = kModes >> 16 * (selector & 3);
  T result = 0;
  __TP_UNROLLED (int i = 0; i < 4; i++, selector >>= 4) {
    const s8 byte = (selector & 4 ? high : low) >> 8 * (selector & 3);
    result |= T(u8(selector & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

}  // namespace __ptx::integer
