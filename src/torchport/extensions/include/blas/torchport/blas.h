// cuBLAS: see Note [cuBLAS].
#pragma once

#include <torchport/blas_types.h>

#define CUBLAS_API_H_
#define CUBLAS_V2_H_

#pragma GCC visibility push(hidden)

#define __TP_BLAS_NAME(name, code, text) \
  if (status == name) return #name;
#define __TP_BLAS_TEXT(name, code, text) \
  if (status == name) return text;
inline const char* cublasGetStatusName(cublasStatus_t status) {
  __TP_BLAS_STATUSES(__TP_BLAS_NAME)
  return "<unknown>";
}
inline const char* cublasGetStatusString(cublasStatus_t status) {
  __TP_BLAS_STATUSES(__TP_BLAS_TEXT)
  return "<unknown>";
}

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new cublasContext(), CUBLAS_STATUS_SUCCESS;
}
#define __TP_BLAS_WITH_HANDLE(...) \
  handle ? (__VA_ARGS__, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_NOT_INITIALIZED
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) { return __TP_BLAS_WITH_HANDLE(delete handle); }
inline cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
  return *version = CUBLAS_VERSION, CUBLAS_STATUS_SUCCESS;
}
// Scratch memory comes from PyTorch's allocator.
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void*, size_t) {
  return __TP_BLAS_WITH_HANDLE(void());
}
#define __TP_BLAS_SETTING(name, Type, member)                                 \
  inline cublasStatus_t cublasSet##name(cublasHandle_t handle, Type value) {  \
    return __TP_BLAS_WITH_HANDLE(handle->member = value);                     \
  }                                                                           \
  inline cublasStatus_t cublasGet##name(cublasHandle_t handle, Type* value) { \
    return __TP_BLAS_WITH_HANDLE(*value = handle->member);                    \
  }
__TP_BLAS_SETTING(Stream, cudaStream_t, stream)
__TP_BLAS_SETTING(PointerMode, cublasPointerMode_t, pointer_mode)
__TP_BLAS_SETTING(MathMode, cublasMath_t, math_mode)
__TP_BLAS_SETTING(AtomicsMode, cublasAtomicsMode_t, atomics_mode)
#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasGetVersion_v2 cublasGetVersion
#define cublasSetWorkspace_v2 cublasSetWorkspace
#define cublasSetStream_v2 cublasSetStream
#define cublasGetStream_v2 cublasGetStream
#define cublasSetPointerMode_v2 cublasSetPointerMode
#define cublasGetPointerMode_v2 cublasGetPointerMode

#define __TP_BLAS_COPIES(Set)                                                                                \
  inline cublasStatus_t cublas##Set##MatrixAsync(int rows, int columns, int bytes, const void* from,         \
                                                 int ld_from, void* to, int ld_to, cudaStream_t stream) {    \
    if (rows < 0 || columns < 0 || bytes <= 0 || ld_from <= 0 || ld_to <= 0)                                 \
      return CUBLAS_STATUS_INVALID_VALUE;                                                                    \
    const size_t size = bytes;                                                                               \
    return cudaMemcpy2DAsync(to, ld_to * size, from, ld_from * size, rows * size, columns,                   \
                             cudaMemcpyDefault, stream)                                                      \
               ? CUBLAS_STATUS_MAPPING_ERROR                                                                 \
               : CUBLAS_STATUS_SUCCESS;                                                                      \
  }                                                                                                          \
  inline cublasStatus_t cublas##Set##Matrix(int rows, int columns, int bytes, const void* from, int ld_from, \
                                            void* to, int ld_to) {                                           \
    const auto status = cublas##Set##MatrixAsync(rows, columns, bytes, from, ld_from, to, ld_to, nullptr);   \
    return !status && cudaStreamSynchronize(nullptr) ? CUBLAS_STATUS_MAPPING_ERROR : status;                 \
  }                                                                                                          \
  inline cublasStatus_t cublas##Set##VectorAsync(int n, int bytes, const void* x, int incx, void* y,         \
                                                 int incy, cudaStream_t stream) {                            \
    return cublas##Set##MatrixAsync(1, n, bytes, x, incx, y, incy, stream);                                  \
  }                                                                                                          \
  inline cublasStatus_t cublas##Set##Vector(int n, int bytes, const void* x, int incx, void* y, int incy) {  \
    return cublas##Set##Matrix(1, n, bytes, x, incx, y, incy);                                               \
  }
__TP_BLAS_COPIES(Set)
__TP_BLAS_COPIES(Get)

// A routine comes with 32-bit and with 64-bit sizes, and a classic one also under its name in the library.
namespace __tp_int {
using Int = int;
}
namespace __tp_int64_t {
using Int = int64_t;
}
#define __TP_BLAS_LIST(...) __VA_ARGS__
#define __TP_BLAS_FORM(name, Size, routine, parameters, ...)                       \
  namespace __tp_##Size {                                                          \
    inline cublasStatus_t name(cublasHandle_t handle, __TP_BLAS_LIST parameters) { \
      return __tp::blas(routine, handle, {__VA_ARGS__});                           \
    }                                                                              \
  }                                                                                \
  using __tp_##Size::name;
#define __TP_BLAS_ROUTINE(name, ...) \
  __TP_BLAS_FORM(name, int, __VA_ARGS__) __TP_BLAS_FORM(name##_64, int64_t, __VA_ARGS__)
#define __TP_BLAS_CLASSIC(name, ...) \
  __TP_BLAS_ROUTINE(name, __VA_ARGS__) __TP_BLAS_ROUTINE(name##_v2, __VA_ARGS__)

namespace __tp {
// CUDA 10 gave it as a data type.
struct ComputeType {
  ComputeType(cublasComputeType_t type) : type(type) {}
  ComputeType(cudaDataType data)
      : type(data == CUDA_R_16F                         ? CUBLAS_COMPUTE_16F
             : data == CUDA_R_32I                       ? CUBLAS_COMPUTE_32I
             : data == CUDA_R_64F || data == CUDA_C_64F ? CUBLAS_COMPUTE_64F
                                                        : CUBLAS_COMPUTE_32F) {}
  cublasComputeType_t type;
};
}  // namespace __tp
#define __TP_BLAS_READ(T, x) const T *x, Int step_##x
#define __TP_BLAS_WRITTEN(T, x) T *x, Int step_##x
#define __TP_BLAS_ANY(x) x, cudaDataType type_##x
#define __TP_BLAS_AT(x) x, step_##x  // a vector with its increment, or a matrix with its leading dimension
#define __TP_BLAS_SHAPE cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, Int k
#define __TP_BLAS_TRIANGLE \
  cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t op, cublasDiagType_t diagonal

// Every gemm is asked with a count, and strides or else arrays of pointers.
#define __TP_BLAS_GEMM(ta, tb, tc, stride_a, stride_b, stride_c, count, compute)                     \
  op_a, op_b, m, n, k, alpha, a, ta, step_a, stride_a, b, tb, step_b, stride_b, beta, c, tc, step_c, \
      stride_c, count, compute
#define __TP_BLAS_GEMMS(X, T, type, compute)                                                              \
  __TP_BLAS_CLASSIC(cublas##X##gemm, "gemm",                                                              \
                    (__TP_BLAS_SHAPE, const T* alpha, __TP_BLAS_READ(T, a), __TP_BLAS_READ(T, b),         \
                     const T* beta, __TP_BLAS_WRITTEN(T, c)),                                             \
                    __TP_BLAS_GEMM(type, type, type, 0, 0, 0, 1, compute))                                \
  __TP_BLAS_ROUTINE(                                                                                      \
      cublas##X##gemmStridedBatched, "gemm",                                                              \
      (__TP_BLAS_SHAPE, const T* alpha, __TP_BLAS_READ(T, a), long long stride_a, __TP_BLAS_READ(T, b),   \
       long long stride_b, const T* beta, __TP_BLAS_WRITTEN(T, c), long long stride_c, Int count),        \
      __TP_BLAS_GEMM(type, type, type, stride_a, stride_b, stride_c, count, compute))                     \
  __TP_BLAS_ROUTINE(cublas##X##gemmBatched, "gemmBatched",                                                \
                    (__TP_BLAS_SHAPE, const T* alpha, const T* const a[], Int step_a, const T* const b[], \
                     Int step_b, const T* beta, T* const c[], Int step_c, Int count),                     \
                    __TP_BLAS_GEMM(type, type, type, 0, 0, 0, count, compute))
__TP_BLAS_GEMMS(H, __half, CUDA_R_16F, CUBLAS_COMPUTE_16F)

#define __TP_BLAS_TYPED_GEMM(Scalar, stride_a, stride_b, stride_c, ...)                          \
  __TP_BLAS_SHAPE, const Scalar *alpha, const void __VA_ARGS__ __TP_BLAS_ANY(a),                 \
      Int step_a __TP_BLAS_LIST stride_a, const void __VA_ARGS__ __TP_BLAS_ANY(b),               \
      Int step_b __TP_BLAS_LIST stride_b, const Scalar *beta, void __VA_ARGS__ __TP_BLAS_ANY(c), \
      Int step_c __TP_BLAS_LIST stride_c
#define __TP_BLAS_HOW __tp::ComputeType compute, cublasGemmAlgo_t
__TP_BLAS_ROUTINE(cublasSgemmEx, "gemm", (__TP_BLAS_TYPED_GEMM(float, (), (), (), *)),
                  __TP_BLAS_GEMM(type_a, type_b, type_c, 0, 0, 0, 1, CUBLAS_COMPUTE_32F))
__TP_BLAS_ROUTINE(cublasGemmEx, "gemm", (__TP_BLAS_TYPED_GEMM(void, (), (), (), *), __TP_BLAS_HOW),
                  __TP_BLAS_GEMM(type_a, type_b, type_c, 0, 0, 0, 1, compute.type))
__TP_BLAS_ROUTINE(cublasGemmStridedBatchedEx, "gemm",
                  (__TP_BLAS_TYPED_GEMM(void, (, long long stride_a), (, long long stride_b),
                                        (, long long stride_c), *),
                   Int count, __TP_BLAS_HOW),
                  __TP_BLAS_GEMM(type_a, type_b, type_c, stride_a, stride_b, stride_c, count, compute.type))
__TP_BLAS_ROUTINE(cublasGemmBatchedEx, "gemmBatched",
                  (__TP_BLAS_TYPED_GEMM(void, (), (), (), * const*), Int count, __TP_BLAS_HOW),
                  __TP_BLAS_GEMM(type_a, type_b, type_c, 0, 0, 0, count, compute.type))

__TP_BLAS_ROUTINE(cublasAxpyEx, "axpy",
                  (Int n, const void* __TP_BLAS_ANY(alpha), const void* __TP_BLAS_ANY(x), Int step_x,
                   void* __TP_BLAS_ANY(y), Int step_y, cudaDataType),
                  n, alpha, type_alpha, __TP_BLAS_AT(x), type_x, __TP_BLAS_AT(y), type_y)
__TP_BLAS_ROUTINE(cublasScalEx, "scal",
                  (Int n, const void* __TP_BLAS_ANY(alpha), void* __TP_BLAS_ANY(x), Int step_x, cudaDataType),
                  n, alpha, type_alpha, __TP_BLAS_AT(x), type_x)
__TP_BLAS_ROUTINE(cublasNrm2Ex, "nrm2",
                  (Int n, const void* __TP_BLAS_ANY(x), Int step_x, void* __TP_BLAS_ANY(result),
                   cudaDataType),
                  n, __TP_BLAS_AT(x), type_x, result, type_result)
#define __TP_BLAS_DOT_EX(name, conjugates)                                                          \
  __TP_BLAS_ROUTINE(name, "dot",                                                                    \
                    (Int n, const void* __TP_BLAS_ANY(x), Int step_x, const void* __TP_BLAS_ANY(y), \
                     Int step_y, void* __TP_BLAS_ANY(result), cudaDataType),                        \
                    n, __TP_BLAS_AT(x), type_x, __TP_BLAS_AT(y), type_y, result, type_result, conjugates)
__TP_BLAS_DOT_EX(cublasDotEx, false)
__TP_BLAS_DOT_EX(cublasDotcEx, true)

// Those that have a plain form and a conjugating one.
#define __TP_BLAS_PAIRED(dot, ger, T, type, conjugates)                                                    \
  __TP_BLAS_CLASSIC(dot, "dot", (Int n, __TP_BLAS_READ(T, x), __TP_BLAS_READ(T, y), T * result), n,        \
                    __TP_BLAS_AT(x), type, __TP_BLAS_AT(y), type, result, type, conjugates)                \
  __TP_BLAS_CLASSIC(                                                                                       \
      ger, "ger",                                                                                          \
      (Int m, Int n, const T* alpha, __TP_BLAS_READ(T, x), __TP_BLAS_READ(T, y), __TP_BLAS_WRITTEN(T, a)), \
      type, m, n, alpha, __TP_BLAS_AT(x), __TP_BLAS_AT(y), __TP_BLAS_AT(a), conjugates)
__TP_BLAS_PAIRED(cublasSdot, cublasSger, float, CUDA_R_32F, false)
__TP_BLAS_PAIRED(cublasDdot, cublasDger, double, CUDA_R_64F, false)
__TP_BLAS_PAIRED(cublasCdotu, cublasCgeru, cuComplex, CUDA_C_32F, false)
__TP_BLAS_PAIRED(cublasCdotc, cublasCgerc, cuComplex, CUDA_C_32F, true)
__TP_BLAS_PAIRED(cublasZdotu, cublasZgeru, cuDoubleComplex, CUDA_C_64F, false)
__TP_BLAS_PAIRED(cublasZdotc, cublasZgerc, cuDoubleComplex, CUDA_C_64F, true)

#define __TP_BLAS_FAMILY(X, lower, Norm, T, type, Real, real, compute)                                      \
  __TP_BLAS_GEMMS(X, T, type, compute)                                                                      \
  __TP_BLAS_CLASSIC(cublas##X##axpy, "axpy",                                                                \
                    (Int n, const T* alpha, __TP_BLAS_READ(T, x), __TP_BLAS_WRITTEN(T, y)), n, alpha, type, \
                    __TP_BLAS_AT(x), type, __TP_BLAS_AT(y), type)                                           \
  __TP_BLAS_CLASSIC(cublas##X##scal, "scal", (Int n, const T* alpha, __TP_BLAS_WRITTEN(T, x)), n, alpha,    \
                    type, __TP_BLAS_AT(x), type)                                                            \
  __TP_BLAS_CLASSIC(cublas##X##copy, "copy", (Int n, __TP_BLAS_READ(T, x), __TP_BLAS_WRITTEN(T, y)), type,  \
                    n, __TP_BLAS_AT(x), __TP_BLAS_AT(y))                                                    \
  __TP_BLAS_CLASSIC(cublas##X##swap, "swap", (Int n, __TP_BLAS_WRITTEN(T, x), __TP_BLAS_WRITTEN(T, y)),     \
                    type, n, __TP_BLAS_AT(x), __TP_BLAS_AT(y))                                              \
  __TP_BLAS_CLASSIC(cublas##Norm##nrm2, "nrm2", (Int n, __TP_BLAS_READ(T, x), Real * result), n,            \
                    __TP_BLAS_AT(x), type, result, real)                                                    \
  __TP_BLAS_CLASSIC(cublas##Norm##asum, "asum", (Int n, __TP_BLAS_READ(T, x), Real * result), n,            \
                    __TP_BLAS_AT(x), type, result, real)                                                    \
  __TP_BLAS_CLASSIC(cublasI##lower##amax, "iamax", (Int n, __TP_BLAS_READ(T, x), Int * result), n,          \
                    __TP_BLAS_AT(x), type, result, int(sizeof(Int)), true)                                  \
  __TP_BLAS_CLASSIC(cublasI##lower##amin, "iamax", (Int n, __TP_BLAS_READ(T, x), Int * result), n,          \
                    __TP_BLAS_AT(x), type, result, int(sizeof(Int)), false)                                 \
  __TP_BLAS_CLASSIC(cublas##X##gemv, "gemv",                                                                \
                    (cublasOperation_t op, Int m, Int n, const T* alpha, __TP_BLAS_READ(T, a),              \
                     __TP_BLAS_READ(T, x), const T* beta, __TP_BLAS_WRITTEN(T, y)),                         \
                    type, op, m, n, alpha, __TP_BLAS_AT(a), __TP_BLAS_AT(x), beta, __TP_BLAS_AT(y))         \
  __TP_BLAS_ROUTINE(cublas##X##geam, "geam",                                                                \
                    (cublasOperation_t op_a, cublasOperation_t op_b, Int m, Int n, const T* alpha,          \
                     __TP_BLAS_READ(T, a), const T* beta, __TP_BLAS_READ(T, b), __TP_BLAS_WRITTEN(T, c)),   \
                    type, op_a, op_b, m, n, alpha, __TP_BLAS_AT(a), beta, __TP_BLAS_AT(b), __TP_BLAS_AT(c)) \
  __TP_BLAS_ROUTINE(cublas##X##dgmm, "dgmm",                                                                \
                    (cublasSideMode_t side, Int m, Int n, __TP_BLAS_READ(T, a), __TP_BLAS_READ(T, x),       \
                     __TP_BLAS_WRITTEN(T, c)),                                                              \
                    type, side, m, n, __TP_BLAS_AT(a), __TP_BLAS_AT(x), __TP_BLAS_AT(c))                    \
  __TP_BLAS_CLASSIC(cublas##X##syrk, "syrk",                                                                \
                    (cublasFillMode_t fill, cublasOperation_t op, Int n, Int k, const T* alpha,             \
                     __TP_BLAS_READ(T, a), const T* beta, __TP_BLAS_WRITTEN(T, c)),                         \
                    type, fill, op, n, k, alpha, __TP_BLAS_AT(a), beta, __TP_BLAS_AT(c))                    \
  __TP_BLAS_CLASSIC(                                                                                        \
      cublas##X##trsm, "trsm",                                                                              \
      (__TP_BLAS_TRIANGLE, Int m, Int n, const T* alpha, __TP_BLAS_READ(T, a), __TP_BLAS_WRITTEN(T, b)),    \
      type, side, fill, op, diagonal, m, n, alpha, __TP_BLAS_AT(a), __TP_BLAS_AT(b))                        \
  __TP_BLAS_ROUTINE(cublas##X##trsmBatched, "trsmBatched",                                                  \
                    (__TP_BLAS_TRIANGLE, Int m, Int n, const T* alpha, const T* const a[], Int step_a,      \
                     T* const b[], Int step_b, Int count),                                                  \
                    type, side, fill, op, diagonal, m, n, alpha, __TP_BLAS_AT(a), __TP_BLAS_AT(b), count)   \
  __TP_BLAS_FORM(cublas##X##getrfBatched, int, "getrfBatched",                                              \
                 (int n, T* const a[], int step_a, int* pivots, int* info, int count), type, n,             \
                 __TP_BLAS_AT(a), pivots, info, count)                                                      \
  __TP_BLAS_FORM(cublas##X##getriBatched, int, "getriBatched",                                              \
                 (int n, const T* const a[], int step_a, const int* pivots, T* const c[], int step_c,       \
                  int* info, int count),                                                                    \
                 type, n, __TP_BLAS_AT(a), pivots, __TP_BLAS_AT(c), info, count)                            \
  __TP_BLAS_FORM(cublas##X##getrsBatched, int, "getrsBatched",                                              \
                 (cublasOperation_t op, int n, int columns, const T* const a[], int step_a,                 \
                  const int* pivots, T* const b[], int step_b, int* info, int count),                       \
                 type, op, n, columns, __TP_BLAS_AT(a), pivots, __TP_BLAS_AT(b), info, count)
__TP_BLAS_FAMILY(S, s, S, float, CUDA_R_32F, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
__TP_BLAS_FAMILY(D, d, D, double, CUDA_R_64F, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
__TP_BLAS_FAMILY(C, c, Sc, cuComplex, CUDA_C_32F, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
__TP_BLAS_FAMILY(Z, z, Dz, cuDoubleComplex, CUDA_C_64F, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)

#pragma GCC visibility pop
