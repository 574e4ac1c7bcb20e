// CUDA's 8-bit floating-point types. They have NVIDIA's formats on every target, gfx942 too.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <torchport/rounding.h>

#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

__TP_BEGIN_ANYWHERE
namespace __tp {

template <class From, class Number>
unsigned char to_float8(Number x, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) {
  typename From::Bits bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  const unsigned char sign = bits & From::kSign && !From::is_nan(bits) ? 0x80 : 0;
  return sign | (format == __NV_E4M3 ? soft::convert<soft::E4M3, From>(bits, kNearest, saturation)
                                     : soft::convert<soft::E5M2, From>(bits, kNearest, saturation));
}

inline float from_float8(unsigned char x, __nv_fp8_interpretation_t format) {
  return format == __NV_E4M3 ? soft::value_of<soft::E4M3>(x) : soft::value_of<soft::E5M2>(x);
}

}  // namespace __tp

#define __TP_TO_FLOAT8(name, T, pair, T2, From)                                              \
  inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(T x, __nv_saturation_t saturation,      \
                                                     __nv_fp8_interpretation_t format) {     \
    return __tp::to_float8<__tp::soft::From>(x, saturation, format);                         \
  }                                                                                          \
  inline __nv_fp8x2_storage_t __nv_cvt_##pair##_to_fp8x2(T2 x, __nv_saturation_t saturation, \
                                                         __nv_fp8_interpretation_t format) { \
    T two[2];                                                                                \
    __builtin_memcpy(two, &x, sizeof two);                                                   \
    return __nv_cvt_##name##_to_fp8(two[0], saturation, format) |                            \
           __nv_cvt_##name##_to_fp8(two[1], saturation, format) << 8;                        \
  }
__TP_TO_FLOAT8(double, double, double2, double2, Double)
__TP_TO_FLOAT8(float, float, float2, float2, Single)
__TP_TO_FLOAT8(halfraw, __half_raw, halfraw2, __half2_raw, Half)
__TP_TO_FLOAT8(bfloat16raw, __nv_bfloat16_raw, bfloat16raw2, __nv_bfloat162_raw, Brain)
#undef __TP_TO_FLOAT8

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  __half_raw result;
  result.x = __tp::soft::nearest<__tp::soft::Half>(__tp::from_float8(x, format));
  return result;
}
inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t format) {
  const __half_raw two[] = {__nv_cvt_fp8_to_halfraw(x, format), __nv_cvt_fp8_to_halfraw(x >> 8, format)};
  __half2_raw result;
  __builtin_memcpy((void*)&result, two, sizeof result);
  return result;
}

#define __TP_FP8(count) __nv_fp8##count##_e4m3
#define __TP_FORMAT __NV_E4M3
#include <torchport/float8.h>
#define __TP_FP8(count) __nv_fp8##count##_e5m2
#define __TP_FORMAT __NV_E5M2
#include <torchport/float8.h>
__TP_END_ANYWHERE
