// HIP's half, with what CUDA's has beyond it.
#pragma once

#include <cuda_runtime.h>
#include <hip/hip_fp16.h>

#ifdef __HIP__
namespace __tp {

// Updates two bytes through the word that holds them.
template <class T, class Update>
__device__ T update_two_bytes(T* address, Update update) {
  unsigned* const word = (unsigned*)(size_t(address) & ~size_t(3));
  const unsigned shift = size_t(address) & 2 ? 16 : 0;
  for (unsigned seen = *word;;) {
    const unsigned short old = seen >> shift, updated = update(old);
    const unsigned found = atomicCAS(word, seen, (seen & ~(0xffffu << shift)) | unsigned(updated) << shift);
    if (found == seen) return __builtin_bit_cast(T, old);
    seen = found;
  }
}

}  // namespace __tp

// HIP's are in a namespace without a name, where `::hexp` would miss them once bfloat16 has its own.
using ::h2cos, ::h2exp, ::h2exp2, ::h2log, ::h2log2, ::h2rcp, ::h2rsqrt, ::h2sin, ::h2sqrt;
using ::hcos, ::hexp, ::hexp2, ::hlog, ::hlog2, ::hrcp, ::hrsqrt, ::hsin, ::hsqrt;

__TP_SHUFFLES(__half)
__TP_SHUFFLES(__half2)

// Templates, so that a version of HIP, or a program, that has its own gets that.
#define __TP_IN_PTX(instruction, mode, ...)                                                        \
  __ushort_as_half([](auto... x) {                                                                 \
    return __ptx::real::instruction<__ptx::With<__ptx::mode>, __ptx::f16>(__half_as_ushort(x)...); \
  }(__VA_ARGS__))
#define __TP_FOR_PAIRS(pair, name)                                                                   \
  __TP_LACKED __half2 pair(__half2 a, __half2 b) {                                                   \
    return __halves2half2(name(__low2half(a), __low2half(b)), name(__high2half(a), __high2half(b))); \
  }
#define __TP_UNFUSED(name)                                                                       \
  __TP_LACKED __half __h##name##_rn(__half a, __half b) { return __TP_IN_PTX(name, kRn, a, b); } \
  __TP_FOR_PAIRS(__h##name##2_rn, __h##name##_rn)
#define __TP_MASK(name)                                               \
  __TP_LACKED unsigned __h##name##2_mask(__half2 a, __half2 b) {      \
    return __ptx::halves(-__h##name(__low2half(a), __low2half(b)),    \
                         -__h##name(__high2half(a), __high2half(b))); \
  }
#define __TP_BOTH_MASKS(name) __TP_MASK(name) __TP_MASK(name##u)
__TP_UNFUSED(add)
__TP_UNFUSED(sub)
__TP_UNFUSED(mul)
__TP_FOR_PAIRS(__hmax2, __hmax)
__TP_FOR_PAIRS(__hmin2, __hmin)
__TP_FOR_PAIRS(__hmax2_nan, __hmax_nan)
__TP_FOR_PAIRS(__hmin2_nan, __hmin_nan)
__TP_BOTH_MASKS(eq)
__TP_BOTH_MASKS(ne)
__TP_BOTH_MASKS(lt)
__TP_BOTH_MASKS(le)
__TP_BOTH_MASKS(gt)
__TP_BOTH_MASKS(ge)
__TP_LACKED __half __hfma_relu(__half a, __half b, __half c) { return __TP_IN_PTX(fma, kRelu, a, b, c); }
__TP_LACKED __half2 __hfma2_relu(__half2 a, __half2 b, __half2 c) {
  return __halves2half2(__hfma_relu(__low2half(a), __low2half(b), __low2half(c)),
                        __hfma_relu(__high2half(a), __high2half(b), __high2half(c)));
}
__TP_LACKED __half __double2half(double x) { return __ushort_as_half(__tp::Format16<5>::from(x)); }
__TP_LACKED __half htanh(__half x) { return __float2half(tanhf(__half2float(x))); }
__TP_LACKED __half2 h2tanh(__half2 x) { return __halves2half2(htanh(__low2half(x)), htanh(__high2half(x))); }

template <class = void>
__device__ __half atomicAdd(__half* address, __half value) {
  return __tp::update_two_bytes(
      address, [=](unsigned short old) { return __half_as_ushort(__hadd(__ushort_as_half(old), value)); });
}
template <class = void>
__device__ __half2 atomicAdd(__half2* address, __half2 value) {
  return __halves2half2(atomicAdd((__half*)address, __low2half(value)),
                        atomicAdd((__half*)address + 1, __high2half(value)));
}
template <class = void>
__device__ unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
  return __tp::update_two_bytes(address, [=](unsigned short old) { return old == expected ? value : old; });
}
#endif
