// The types of one 8-bit format. cuda_fp8.h includes this once for each, with __TP_FORMAT defined, and with
// __TP_FP8(count), which spells a type's name. Their conversions saturate.

#define __TP_ONE_FP8 __TP_FP8()
#define __TP_TWO_FP8 __TP_FP8(x2)
#define __TP_FOUR_FP8 __TP_FP8(x4)
#define __TP_MADE_BY(function) __x(function(x, __NV_SATFINITE, __TP_FORMAT))
#define __TP_ELEMENT(index) __tp::from_float8(__x >> 8 * index, __TP_FORMAT)
#if !defined(__CUDA_NO_FP8_CONVERSIONS__) && !defined(__CUDA_NO_FP8_CONVERSION_OPERATORS__)
#define __TP_HAS_OPERATORS
#endif

struct __TP_ONE_FP8 {
  __nv_fp8_storage_t __x;

  __TP_ONE_FP8() = default;
#ifndef __CUDA_NO_FP8_CONVERSIONS__
  explicit __TP_ONE_FP8(__half x) : __TP_MADE_BY(__nv_cvt_halfraw_to_fp8) {}
  explicit __TP_ONE_FP8(__nv_bfloat16 x) : __TP_MADE_BY(__nv_cvt_bfloat16raw_to_fp8) {}
  explicit __TP_ONE_FP8(float x) : __TP_MADE_BY(__nv_cvt_float_to_fp8) {}
  explicit __TP_ONE_FP8(double x) : __TP_MADE_BY(__nv_cvt_double_to_fp8) {}
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  explicit __TP_ONE_FP8(Integer x) : __TP_ONE_FP8(float(x)) {}
#endif
#ifdef __TP_HAS_OPERATORS
  explicit operator float() const { return __TP_ELEMENT(0); }
  explicit operator double() const { return __TP_ELEMENT(0); }
  explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, __TP_FORMAT); }
  explicit operator __nv_bfloat16() const { return __float2bfloat16(__TP_ELEMENT(0)); }
  explicit operator bool() const { return __x & 0x7f; }
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  explicit operator Integer() const {
    const float x = __TP_ELEMENT(0);
    return x != x && sizeof(Integer) == 8 ? Integer(1ull << 63) : __tp::saturate_narrow<Integer>(x);
  }
#endif
};

struct __TP_TWO_FP8 {
  __nv_fp8x2_storage_t __x;

  __TP_TWO_FP8() = default;
#ifndef __CUDA_NO_FP8_CONVERSIONS__
  explicit __TP_TWO_FP8(__half2 x) : __TP_MADE_BY(__nv_cvt_halfraw2_to_fp8x2) {}
  explicit __TP_TWO_FP8(__nv_bfloat162 x) : __TP_MADE_BY(__nv_cvt_bfloat16raw2_to_fp8x2) {}
  explicit __TP_TWO_FP8(float2 x) : __TP_MADE_BY(__nv_cvt_float2_to_fp8x2) {}
  explicit __TP_TWO_FP8(double2 x) : __TP_MADE_BY(__nv_cvt_double2_to_fp8x2) {}
#endif
#ifdef __TP_HAS_OPERATORS
  explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, __TP_FORMAT); }
  explicit operator float2() const { return make_float2(__TP_ELEMENT(0), __TP_ELEMENT(1)); }
#endif
};

struct __TP_FOUR_FP8 {
  __nv_fp8x4_storage_t __x;

  __TP_FOUR_FP8() = default;
#ifndef __CUDA_NO_FP8_CONVERSIONS__
  explicit __TP_FOUR_FP8(__half2 low, __half2 high) : __x(joined(low, high)) {}
  explicit __TP_FOUR_FP8(__nv_bfloat162 low, __nv_bfloat162 high) : __x(joined(low, high)) {}
  explicit __TP_FOUR_FP8(float4 x) : __x(joined(make_float2(x.x, x.y), make_float2(x.z, x.w))) {}
  explicit __TP_FOUR_FP8(double4 x) : __x(joined(make_double2(x.x, x.y), make_double2(x.z, x.w))) {}
#endif
#ifdef __TP_HAS_OPERATORS
  explicit operator float4() const {
    return make_float4(__TP_ELEMENT(0), __TP_ELEMENT(1), __TP_ELEMENT(2), __TP_ELEMENT(3));
  }
#endif

 private:
  template <class Two>
  static unsigned joined(Two low, Two high) {
    return __TP_TWO_FP8(low).__x | unsigned(__TP_TWO_FP8(high).__x) << 16;
  }
};

#undef __TP_FP8
#undef __TP_FORMAT
