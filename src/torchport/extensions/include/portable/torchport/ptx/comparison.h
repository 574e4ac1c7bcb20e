// PTX's comparisons and selections.
#pragma once

#include <torchport/ptx/real.h>

namespace __ptx::comparison {

template <class Mods, class Number>
__TP_PTX bool holds(Number a, Number b) {
  if (a != a || b != b) return Mods::has(kEqu, kNeu, kLtu, kLeu, kGtu, kGeu, kUnordered);
  return Mods::has(kEq, kEqu)        ? a == b
         : Mods::has(kNe, kNeu)      ? a != b
         : Mods::has(kLt, kLo, kLtu) ? a < b
         : Mods::has(kLe, kLs, kLeu) ? a <= b
         : Mods::has(kGt, kHi, kGtu) ? a > b
         : Mods::has(kGe, kHs, kGeu) ? a >= b
                                     : Mods::has(kNum);
}

__TP_OF_T auto number(Held<T> x) {
  if constexpr (std::is_integral_v<T>)
    return x;
  else
    return real::read<Mods, T>(x);
}

__TP_OF_T Pair<bool> setp(Held<T> a, Held<T> b, bool other = false) {
  const bool yes = holds<Mods>(number<Mods, T>(a), number<Mods, T>(b));
  return {combined<Mods>(yes, other), combined<Mods>(!yes, other)};
}

template <class Mods, class Result, class T>
__TP_PTX Held<Result> set(Held<T> a, Held<T> b, bool other = false) {
  if (!setp<Mods, T>(a, b, other).first) return 0;
  if constexpr (std::is_integral_v<Result>)
    return -1;
  else
    return Result::kOne;
}

__TP_OF_T Held<T> selp(Held<T> a, Held<T> b, bool takes_first) { return takes_first ? a : b; }

template <class Mods, class T, class Selector>
__TP_PTX Held<T> slct(Held<T> a, Held<T> b, Held<Selector> selector) {
  return number<Mods, Selector>(selector) >= 0 ? a : b;
}

}  // namespace __ptx::comparison
