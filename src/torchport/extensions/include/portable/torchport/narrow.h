// What __half and __nv_bfloat16 have in common. Each header includes this once, with these defined:
// __TP_T and __TP_T2, the type and its pair; __TP_RAW and __TP_RAW2; __TP_FORMAT; and __TP_NAMED(a, b),
// which spells a name around "half" or "bfloat16".

__TP_BEGIN_ANYWHERE
struct __TP_RAW {
  unsigned short x;
};
struct alignas(4) __TP_RAW2 {
  unsigned short x, y;
};

struct __TP_T {
  unsigned short __x;

  __TP_T() = default;
  constexpr __TP_T(const __TP_RAW& raw) : __x(raw.x) {}
  operator __TP_RAW() const { return {__x}; }
  operator __TP_RAW() const volatile { return {__x}; }
  __TP_T& operator=(const __TP_RAW& raw) { return __x = raw.x, *this; }
  volatile __TP_T& operator=(const __TP_RAW& raw) volatile { return __x = raw.x, *this; }
  volatile __TP_T& operator=(const volatile __TP_RAW& raw) volatile { return __x = raw.x, *this; }

#if __TP_CONVERSIONS
#define __TP_CONVERTS(Number)                                           \
  __TP_T(Number value) : __x(__TP_FORMAT::from(__tp::widest(value))) {} \
  __TP_T& operator=(Number value) { return *this = __TP_T(value); }
#define __TP_BECOMES(Integer) \
  operator Integer() const { return __tp::saturate_narrow<Integer>(__TP_FORMAT::to_float(__x)); }
#define __TP_BOTH_WAYS(Integer) __TP_CONVERTS(Integer) __TP_BECOMES(Integer)
  __TP_T(float value) : __x(__TP_FORMAT::from(value)) {}
  __TP_T& operator=(float value) { return *this = __TP_T(value); }
  operator float() const { return __TP_FORMAT::to_float(__x); }
  operator bool() const { return __x & 0x7fff; }
  // From the other 16-bit type. A template, as either may be declared first.
  template <class Other, class = decltype(Other::__x), class = decltype(float(std::declval<Other>()))>
  explicit __TP_T(const Other& other) : __TP_T(float(other)) {}
  __TP_CONVERTS(double)
  __TP_BOTH_WAYS(short)
  __TP_BOTH_WAYS(unsigned short)
  __TP_BOTH_WAYS(int)
  __TP_BOTH_WAYS(unsigned)
  __TP_BOTH_WAYS(long)
  __TP_BOTH_WAYS(unsigned long)
  __TP_BOTH_WAYS(long long)
  __TP_BOTH_WAYS(unsigned long long)
  __TP_BECOMES(char)
  __TP_BECOMES(signed char)
  __TP_BECOMES(unsigned char)
#undef __TP_CONVERTS
#undef __TP_BECOMES
#undef __TP_BOTH_WAYS
#endif
};

struct alignas(4) __TP_T2 {
  __TP_T x, y;

  __TP_T2() = default;
  constexpr __TP_T2(const __TP_T& x, const __TP_T& y) : x(x), y(y) {}
  constexpr __TP_T2(const __TP_RAW2& raw) : x(__TP_RAW{raw.x}), y(__TP_RAW{raw.y}) {}
  operator __TP_RAW2() const { return {x.__x, y.__x}; }
};

namespace __tp {
inline float wide(__TP_T x) { return __TP_FORMAT::to_float(x.__x); }
template <class Real>
__TP_T narrow(__TP_T /*like*/, Real x, Rounding rounding = kNearest) {
  return __TP_RAW{__TP_FORMAT::from(x, rounding)};
}
}  // namespace __tp

#define __TP_NARROW(...) __tp::narrow(__TP_T(), __VA_ARGS__)

// ---- Conversions ----
inline float __TP_NAMED(__, 2float)(__TP_T x) { return __tp::wide(x); }
inline __TP_T __TP_NAMED(__float2, )(float x) { return __TP_NARROW(x); }
inline __TP_T __TP_NAMED(__double2, )(double x) { return __TP_NARROW(x); }
inline short __TP_NAMED(__, _as_short)(__TP_T x) { return x.__x; }
inline unsigned short __TP_NAMED(__, _as_ushort)(__TP_T x) { return x.__x; }
inline __TP_T __TP_NAMED(__short_as_, )(short bits) { return __TP_RAW{(unsigned short)bits}; }
inline __TP_T __TP_NAMED(__ushort_as_, )(unsigned short bits) { return __TP_RAW{bits}; }

#define __TP_WITH_INTEGER(name, Integer, suffix, rounding, whole) \
  inline Integer __TP_NAMED(__, 2##name##suffix)(__TP_T x) {      \
    return __tp::saturate_narrow<Integer>(whole(__tp::wide(x)));  \
  }                                                               \
  inline __TP_T __TP_NAMED(__##name##2, suffix)(Integer x) {      \
    return __TP_NARROW(__tp::widest(x), __tp::rounding);          \
  }
#define __TP_WITH_ROUNDING(suffix, rounding, whole)                                              \
  inline __TP_T __TP_NAMED(__float2, suffix)(float x) { return __TP_NARROW(x, __tp::rounding); } \
  __TP_WITH_INTEGER(short, short, suffix, rounding, whole)                                       \
  __TP_WITH_INTEGER(ushort, unsigned short, suffix, rounding, whole)                             \
  __TP_WITH_INTEGER(int, int, suffix, rounding, whole)                                           \
  __TP_WITH_INTEGER(uint, unsigned, suffix, rounding, whole)                                     \
  __TP_WITH_INTEGER(ll, long long, suffix, rounding, whole)                                      \
  __TP_WITH_INTEGER(ull, unsigned long long, suffix, rounding, whole)
__TP_WITH_ROUNDING(_rn, kNearest, nearbyintf)
__TP_WITH_ROUNDING(_rz, kToZero, truncf)
__TP_WITH_ROUNDING(_ru, kUp, ceilf)
__TP_WITH_ROUNDING(_rd, kDown, floorf)

inline __TP_T2 __TP_NAMED(make_, 2)(__TP_T x, __TP_T y) { return {x, y}; }
inline __TP_T2 __TP_NAMED(__halves2, 2)(__TP_T x, __TP_T y) { return {x, y}; }
inline __TP_T2 __TP_NAMED(__floats2, 2_rn)(float x, float y) { return {__TP_NARROW(x), __TP_NARROW(y)}; }
inline __TP_T2 __TP_NAMED(__float2, 2_rn)(float x) { return {__TP_NARROW(x), __TP_NARROW(x)}; }
inline __TP_T2 __TP_NAMED(__float22, 2_rn)(float2 x) { return {__TP_NARROW(x.x), __TP_NARROW(x.y)}; }
inline float2 __TP_NAMED(__, 22float2)(__TP_T2 x) { return {__tp::wide(x.x), __tp::wide(x.y)}; }
inline float __low2float(__TP_T2 x) { return __tp::wide(x.x); }
inline float __high2float(__TP_T2 x) { return __tp::wide(x.y); }
inline __TP_T __TP_NAMED(__low2, )(__TP_T2 x) { return x.x; }
inline __TP_T __TP_NAMED(__high2, )(__TP_T2 x) { return x.y; }
inline __TP_T2 __TP_NAMED(__low2, 2)(__TP_T2 x) { return {x.x, x.x}; }
inline __TP_T2 __TP_NAMED(__high2, 2)(__TP_T2 x) { return {x.y, x.y}; }
inline __TP_T2 __TP_NAMED(__lows2, 2)(__TP_T2 a, __TP_T2 b) { return {a.x, b.x}; }
inline __TP_T2 __TP_NAMED(__highs2, 2)(__TP_T2 a, __TP_T2 b) { return {a.y, b.y}; }
inline __TP_T2 __lowhigh2highlow(__TP_T2 x) { return {x.y, x.x}; }

// ---- Arithmetic: in a wider type, then rounded once ----
#define __TP_ONE(name, pair, value)      \
  inline __TP_T name(__TP_T operand) {   \
    const float x = __tp::wide(operand); \
    return __TP_NARROW(float(value));    \
  }                                      \
  inline __TP_T2 pair(__TP_T2 x) { return {name(x.x), name(x.y)}; }
#define __TP_TWO(name, pair, value)                            \
  inline __TP_T name(__TP_T first, __TP_T second) {            \
    const float a = __tp::wide(first), b = __tp::wide(second); \
    return __TP_NARROW(float(value));                          \
  }                                                            \
  inline __TP_T2 pair(__TP_T2 a, __TP_T2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define __TP_THREE(name, pair, value)                                        \
  inline __TP_T name(__TP_T a, __TP_T b, __TP_T c) {                         \
    const auto x = __tp::fused(__tp::wide(a), __tp::wide(b), __tp::wide(c)); \
    return __TP_NARROW(value);                                               \
  }                                                                          \
  inline __TP_T2 pair(__TP_T2 a, __TP_T2 b, __TP_T2 c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
#define __TP_ARITHMETIC(name, op)                   \
  __TP_TWO(__h##name, __h##name##2, a op b)         \
  __TP_TWO(__h##name##_rn, __h##name##2_rn, a op b) \
  __TP_TWO(__h##name##_sat, __h##name##2_sat, __tp::unit_interval(a op b))
#define __TP_MATH(name, value) __TP_ONE(h##name, h2##name, value)

__TP_ARITHMETIC(add, +)
__TP_ARITHMETIC(sub, -)
__TP_ARITHMETIC(mul, *)
__TP_TWO(__hdiv, __h2div, a / b)
__TP_TWO(__hmax, __hmax2, fmaxf(a, b))
__TP_TWO(__hmin, __hmin2, fminf(a, b))
__TP_TWO(__hmax_nan, __hmax2_nan, a != a || a > b ? a : b)
__TP_TWO(__hmin_nan, __hmin2_nan, a != a || a < b ? a : b)
__TP_THREE(__hfma, __hfma2, x)
__TP_THREE(__hfma_sat, __hfma2_sat, __tp::unit_interval(x))
__TP_THREE(__hfma_relu, __hfma2_relu, x < 0 ? 0 : x)
__TP_ONE(__hneg, __hneg2, -x)
__TP_ONE(__habs, __habs2, fabsf(x))
__TP_MATH(ceil, ceilf(x))
__TP_MATH(floor, floorf(x))
__TP_MATH(trunc, truncf(x))
__TP_MATH(rint, nearbyintf(x))
__TP_MATH(sqrt, sqrtf(x))
__TP_MATH(rsqrt, 1 / sqrtf(x))
__TP_MATH(rcp, 1 / x)
__TP_MATH(exp, expf(x))
__TP_MATH(exp2, exp2f(x))
__TP_MATH(exp10, exp10f(x))
__TP_MATH(log, logf(x))
__TP_MATH(log2, log2f(x))
__TP_MATH(log10, log10f(x))
__TP_MATH(sin, sinf(x))
__TP_MATH(cos, cosf(x))
__TP_MATH(tanh, tanhf(x))

// ---- Comparisons. Those that end in `u` are true for NaN ----
#define __TP_TEST(name, value)                                                                           \
  inline bool __h##name(__TP_T first, __TP_T second) {                                                   \
    const float a = __tp::wide(first), b = __tp::wide(second);                                           \
    return value;                                                                                        \
  }                                                                                                      \
  inline bool __hb##name##2(__TP_T2 a, __TP_T2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline __TP_T2 __h##name##2(__TP_T2 a, __TP_T2 b) {                                                    \
    return {__TP_NARROW(float(__h##name(a.x, b.x))), __TP_NARROW(float(__h##name(a.y, b.y)))};           \
  }                                                                                                      \
  inline unsigned __h##name##2_mask(__TP_T2 a, __TP_T2 b) {                                              \
    return 0xffffu * __h##name(a.x, b.x) | 0xffff0000u * __h##name(a.y, b.y);                            \
  }
#define __TP_TESTS(name, value) __TP_TEST(name, value) __TP_TEST(name##u, a != a || b != b || (value))
__TP_TESTS(eq, a == b)
__TP_TESTS(ne, a<b || a> b)
__TP_TESTS(lt, a < b)
__TP_TESTS(le, a <= b)
__TP_TESTS(gt, a > b)
__TP_TESTS(ge, a >= b)
inline bool __hisnan(__TP_T x) { return __hneu(x, x); }
inline __TP_T2 __hisnan2(__TP_T2 x) { return __hneu2(x, x); }
inline int __hisinf(__TP_T x) { return __builtin_isinf_sign(__tp::wide(x)); }

#define __TP_OPERATOR(T, op, function)                                    \
  inline T operator op(const T& a, const T& b) { return function(a, b); } \
  inline T& operator op##=(T & a, const T & b) { return a = function(a, b); }
#define __TP_RELATION(T, op, function) \
  inline bool operator op(const T& a, const T& b) { return function(a, b); }
#define __TP_OPERATORS(T, two, both, divide, one)           \
  __TP_OPERATOR(T, +, __hadd##two)                          \
  __TP_OPERATOR(T, -, __hsub##two)                          \
  __TP_OPERATOR(T, *, __hmul##two)                          \
  __TP_OPERATOR(T, /, divide)                               \
  __TP_RELATION(T, ==, __h##both##eq##two)                  \
  __TP_RELATION(T, !=, __h##both##neu##two)                 \
  __TP_RELATION(T, <, __h##both##lt##two)                   \
  __TP_RELATION(T, <=, __h##both##le##two)                  \
  __TP_RELATION(T, >, __h##both##gt##two)                   \
  __TP_RELATION(T, >=, __h##both##ge##two)                  \
  inline T operator+(const T& x) { return x; }              \
  inline T operator-(const T& x) { return __hneg##two(x); } \
  inline T& operator++(T& x) { return x += one; }           \
  inline T& operator--(T& x) { return x -= one; }           \
  inline T operator++(T& x, int) {                          \
    const T old = x;                                        \
    return ++x, old;                                        \
  }                                                         \
  inline T operator--(T& x, int) {                          \
    const T old = x;                                        \
    return --x, old;                                        \
  }
#if __TP_SCALAR_OPERATORS
__TP_OPERATORS(__TP_T, , , __hdiv, __TP_NARROW(1.f))
#endif
#if __TP_PAIR_OPERATORS
__TP_OPERATORS(__TP_T2, 2, b, __h2div, __TP_NAMED(__float2, 2_rn)(1))
#endif

__TP_END_ANYWHERE

#if defined(__TORCHPORT_KERNELS__) || defined(__HIP__)
__TP_SHUFFLES(__TP_T)
__TP_SHUFFLES(__TP_T2)
__device__ inline __TP_T atomicAdd(__TP_T* address, __TP_T value) {
  return __TP_RAW{__tp::update_two_bytes(
      &address->__x, [=](unsigned short old) { return __hadd(__TP_T(__TP_RAW{old}), value).__x; })};
}
__device__ inline __TP_T2 atomicAdd(__TP_T2* address, __TP_T2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
#endif

#undef __TP_T
#undef __TP_T2
#undef __TP_RAW
#undef __TP_RAW2
#undef __TP_FORMAT
#undef __TP_NAMED
#undef __TP_CONVERSIONS
#undef __TP_SCALAR_OPERATORS
#undef __TP_PAIR_OPERATORS
