// The factors of `mma`.
//
// Note [Fragments of mma]
// Every shape has one layout. A warp is eight groups of four lanes. Along the depth lie chunks of four
// registers, one from each lane of a group. Group g holds column g of B, and rows g and g + 8 of A, whose
// registers take turns. Lane t of that group holds columns 2t and 2t + 1 of the same rows of the sums.
#pragma once

#include <torchport/ptx/warp.h>

namespace __ptx::matrix {

template <class T>
struct Factor {
  static constexpr bool kIsInteger =
      !std::is_base_of_v<f32, T> && !std::is_same_v<T, f64> && (std::is_integral_v<T> || kWidth<T> < 8);
  using Word = std::conditional_t<kWidth<T> == 64, u64, u32>;
  using Sum = std::conditional_t<kIsInteger, s32, std::conditional_t<kWidth<T> == 64, double, float>>;
  static constexpr int kCount = 8 * sizeof(Word) / kWidth<T>;  // in a register

  static __TP_PTX Sum at(Word word, int index) {
    if constexpr (kIsInteger)
      return part_of(word, index, kWidth<T>, kIsSigned<T>);
    else if constexpr (std::is_same_v<T, tf32>)  // the unit ignores the last 13 bits
      return soft::value_of<f32>(word & ~0x1fffu);
    else
      return soft::value_of<T>(word >> index * kWidth<T>);
  }
};

template <class Mods, class Sum>
__TP_PTX Sum multiply_add(Sum a, Sum b, Sum sum) {
  if constexpr (std::is_same_v<Sum, double>)
    return __builtin_fma(a, b, sum);
  else if constexpr (Mods::has(kXor))
    return sum + (a ^ b);
  else  // the product is exact
    return sum + a * b;
}

// Adds the product of two registers.
template <class Mods, class TypeA, class TypeB, class Word, class Sum>
__TP_PTX Sum dot(Word a, Word b, Sum sum) {
  if constexpr (kWidth<TypeA> == 1) {
    return sum + __builtin_popcount(Mods::has(kXor) ? a ^ b : a & b);
  } else {
    __TP_UNROLLED (int i = 0; i < Factor<TypeA>::kCount; i++)
      sum = multiply_add<Mods>(Factor<TypeA>::at(a, i), Factor<TypeB>::at(b, i), sum);
    return sum;
  }
}

// One lane's share of a product that has kRows times 8 rows.
template <class TypeA, int kRows, int kChunks>
struct Share {
  Vector<typename Factor<TypeA>::Word, kRows * kChunks> a;
  Vector<typename Factor<TypeA>::Word, kChunks> b;
  Vector<typename Factor<TypeA>::Sum, 2 * kRows> sums;
};

}  // namespace __ptx::matrix
