// What torchport/intrinsics.h needs of the CPU.
#pragma once

#include <fenv.h>
#include <torchport/threads.h>

namespace __tp {

struct Sum;
struct Difference;
struct Product;
struct Quotient;
struct Root;
struct Fused;
struct Converted;

template <class T>
__TP_INLINE T pinned_down(T value) {
  asm volatile("" : "+m"(value) : : "memory");
  return value;
}

// The operation is held between the two changes of mode, and kept out of any fused multiply-add.
template <int kMode, class Result, class Kind, class Operation, class... Operands>
Result rounded(Operation operation, Operands... operands) {
  if (kMode == FE_TONEAREST) return pinned_down<Result>(operation(operands...));
  fesetround(kMode);
  const Result result = pinned_down<Result>(operation(pinned_down(operands)...));
  fesetround(FE_TONEAREST);
  return result;
}

inline long long high_product(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long high_product(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

}  // namespace __tp

inline long long clock64() { return __builtin_ia32_rdtsc(); }
