// CUDA's C-style complex numbers.
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <vector_types.h>

#define __TP_COMPLEX(Complex, Pair, T, f)                                                                   \
  typedef Pair Complex;                                                                                     \
  inline Complex make_##Complex(T real, T imaginary) { return {real, imaginary}; }                          \
  inline T cuCreal##f(Complex a) { return a.x; }                                                            \
  inline T cuCimag##f(Complex a) { return a.y; }                                                            \
  inline T cuCabs##f(Complex a) { return hypot##f(a.x, a.y); }                                              \
  inline Complex cuConj##f(Complex a) { return {a.x, -a.y}; }                                               \
  inline Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }                         \
  inline Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }                         \
  inline Complex cuCmul##f(Complex a, Complex b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  inline Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); }       \
  inline Complex cuCdiv##f(Complex a, Complex b) {                                                          \
    const T size = cuCabs##f(b);                                                                            \
    return cuCmul##f({a.x / size, a.y / size}, {b.x / size, -b.y / size});                                  \
  }
__TP_BEGIN_ANYWHERE
__TP_COMPLEX(cuFloatComplex, float2, float, f)
__TP_COMPLEX(cuDoubleComplex, double2, double, )

typedef cuFloatComplex cuComplex;
inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {float(a.x), float(a.y)}; }
__TP_END_ANYWHERE
