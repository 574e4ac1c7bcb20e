// What torchport/intrinsics.h needs of the device.
#pragma once

#include <fenv.h>
#include <torchport/threads.h>

#include <limits>

__TP_BEGIN_ANYWHERE
namespace __tp {

// SPIR-V's arithmetic rounds to the nearest. `excess` has the sign of what that left out.
struct Sum {
  template <class T>
  static T excess(T sum, T a, T b) {
    return fabs(a) < fabs(b) ? a - (sum - b) : b - (sum - a);
  }
};
struct Difference {
  template <class T>
  static T excess(T difference, T a, T b) {
    return Sum::excess(difference, a, -b);
  }
};

// Within 0.5 and 1, so that no remainder is too small for its type.
template <class T>
T fraction_of(T x, int& exponent) {
  exponent = x == 0 || !__builtin_isfinite(x) ? 0 : ilogb(x) + 1;
  return ldexp(x, -exponent);
}

struct Product {
  template <class T>
  static T excess(T product, T a, T b) {
    int first, second;
    a = fraction_of(a, first), b = fraction_of(b, second);
    return fma(a, b, -ldexp(product, -first - second));
  }
};
struct Quotient {
  template <class T>
  static T excess(T quotient, T a, T b) {
    int first, second;
    a = fraction_of(a, first), b = fraction_of(b, second);
    return fma(-ldexp(quotient, second - first), b, a) * b;
  }
  template <class T>
  static T excess(T quotient, T x) {
    return excess(quotient, T(1), x);
  }
};
struct Root {
  template <class T>
  static T excess(T root, T x) {
    return -Product::excess(x, root, root);
  }
};
struct Fused {
  template <class T>
  static T excess(T, T, T, T) asm("a fused multiply-add that rounds up, down or towards zero");
};
struct Converted {
  template <class Result, class T>
  static int excess(Result result, T x) {
    if (std::is_integral_v<T> && result >= Result(std::numeric_limits<T>::max()) &&
        std::numeric_limits<T>::digits > std::numeric_limits<Result>::digits)
      return -1;
    return (x > T(result)) - (x < T(result));
  }
};

template <int kMode, class Result, class Kind, class Operation, class... Operands>
Result rounded(Operation operation, Operands... operands) {
  const Result nearest = operation(operands...);
  if constexpr (kMode == FE_TONEAREST) {
    return nearest;
  } else {
    const auto excess = Kind::excess(nearest, operands...);
    const bool goes_up = kMode == FE_UPWARD || (kMode == FE_TOWARDZERO && nearest < 0);
    const bool goes_down = kMode == FE_DOWNWARD || (kMode == FE_TOWARDZERO && nearest > 0);
    if (goes_up && excess > 0) return nextafter(nearest, Result(INFINITY));
    return goes_down && excess < 0 ? nextafter(nearest, -Result(INFINITY)) : nearest;
  }
}

long long high_product(long long, long long) asm("_Z6mul_hill");
unsigned long long high_product(unsigned long long, unsigned long long) asm("_Z6mul_himm");

}  // namespace __tp
__TP_END_ANYWHERE

__device__ long long clock64();  // not served, which is said if a kernel reaches it
