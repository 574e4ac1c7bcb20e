// See Note [Overlay headers].
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDADataType.h>
#include <cublasLt.h>

#include <memory>

#define CUDABLAS_GEMM_ARGTYPES_AND_C_DTYPE(T, Out)                                                 \
  char transa, char transb, int64_t m, int64_t n, int64_t k, at::opmath_type<T> alpha, const T *a, \
      int64_t lda, const T *b, int64_t ldb, at::opmath_type<T> beta, Out *c, int64_t ldc
#define CUDABLAS_GEMM_ARGTYPES(T) CUDABLAS_GEMM_ARGTYPES_AND_C_DTYPE(T, T)
#define CUDABLAS_GEMM_ARGS(T) transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc

namespace at::cuda::blas {
inline namespace overlay {

class PointerModeGuard {
 public:
  PointerModeGuard(cublasHandle_t handle, cublasPointerMode_t mode) : handle_(handle) {
    TORCH_CUDABLAS_CHECK(cublasGetPointerMode(handle, &previous_));
    TORCH_CUDABLAS_CHECK(cublasSetPointerMode(handle, mode));
  }
  ~PointerModeGuard() { cublasSetPointerMode(handle_, previous_); }

 private:
  cublasHandle_t handle_;
  cublasPointerMode_t previous_;
};

inline cublasOperation_t torchport_operation(char letter) {
  const char lower = letter | ' ';
  TORCH_CHECK(lower == 'n' || lower == 't' || lower == 'c', "a transposition is 'n', 't' or 'c', not ",
              letter);
  return lower == 'n' ? CUBLAS_OP_N : lower == 't' ? CUBLAS_OP_T : CUBLAS_OP_C;
}

template <class T>
constexpr cublasComputeType_t kComputeType =
    sizeof(typename c10::scalar_value_type<T>::type) == 8 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;

template <class T, class Out = T>
void bgemm(char transa, char transb, int64_t m, int64_t n, int64_t k, opmath_type<T> alpha, const T* a,
           int64_t lda, int64_t stride_a, const T* b, int64_t ldb, int64_t stride_b, opmath_type<T> beta,
           Out* c, int64_t ldc, int64_t stride_c, int64_t count) {
  const cublasOperation_t op_a = torchport_operation(transa), op_b = torchport_operation(transb);
  // A matrix of one column may come with any leading dimension.
  const auto least = [](int64_t ld, bool is_plain, int64_t rows, int64_t columns) {
    return (is_plain ? columns : rows) > 1 ? ld : std::max<int64_t>(is_plain ? rows : columns, 1);
  };
  lda = least(lda, op_a == CUBLAS_OP_N, m, k), ldb = least(ldb, op_b == CUBLAS_OP_N, k, n);
  ldc = least(ldc, true, m, n);
  TORCH_CHECK(std::max({m, n, k, lda, ldb, ldc, count}) <= INT_MAX,
              "a size of at::cuda::blas is over INT_MAX");
  const cudaDataType type = getCudaDataType<T>();
  TORCH_CUDABLAS_CHECK(cublasGemmStridedBatchedEx(
      getCurrentCUDABlasHandle(), op_a, op_b, m, n, k, &alpha, a, type, lda, stride_a, b, type, ldb, stride_b,
      &beta, c, getCudaDataType<Out>(), ldc, stride_c, count, kComputeType<T>, CUBLAS_GEMM_DEFAULT));
}

template <class T, class Out = T>
void gemm(CUDABLAS_GEMM_ARGTYPES_AND_C_DTYPE(T, Out)) {
  bgemm<T, Out>(transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

// Each vector is a matrix of one row.
template <class T>
void gemv(char trans, int64_t m, int64_t n, T alpha, const T* a, int64_t lda, const T* x, int64_t incx,
          T beta, T* y, int64_t incy) {
  const cublasOperation_t op = torchport_operation(trans);
  if (op == CUBLAS_OP_N) return gemm<T>('n', 't', 1, m, n, alpha, x, incx, a, lda, beta, y, incy);
  TORCH_CHECK(op == CUBLAS_OP_T || !c10::is_complex<T>() || incy == 1,
              "a conjugating gemv needs a dense result");
  if (incy == 1) return gemm<T>(trans, 't', n, 1, m, alpha, a, lda, x, incx, beta, y, n);
  gemm<T>('n', 'n', 1, n, m, alpha, x, incx, a, lda, beta, y, incy);
}

#define __TP_DOT(name, routine)                                                                    \
  template <class T>                                                                               \
  void name(cublasHandle_t handle, int n, const T* x, int incx, const T* y, int incy, T* result) { \
    const cudaDataType type = getCudaDataType<T>(), inside = getCudaDataType<opmath_type<T>>();    \
    TORCH_CUDABLAS_CHECK(routine(handle, n, x, type, incx, y, type, incy, result, type, inside));  \
  }
__TP_DOT(dot, cublasDotEx)
__TP_DOT(vdot, cublasDotcEx)

inline void int8_gemm(bool transposes_a, bool transposes_b, int64_t m, int64_t n, int64_t k, const int8_t* a,
                      int64_t lda, const int8_t* b, int64_t ldb, int32_t* c, int64_t ldc) {
  const int32_t one = 1, zero = 0;
  TORCH_CUDABLAS_CHECK(cublasGemmEx(getCurrentCUDABlasHandle(), cublasOperation_t(transposes_a),
                                    cublasOperation_t(transposes_b), m, n, k, &one, a, CUDA_R_8I, lda, b,
                                    CUDA_R_8I, ldb, &zero, c, CUDA_R_32I, ldc, CUBLAS_COMPUTE_32I,
                                    CUBLAS_GEMM_DEFAULT));
}

enum GEMMAndBiasActivationEpilogue { None, RELU, GELU };

template <class T, class Out = T>
bool gemm_and_bias(bool transposes_a, bool transposes_b, int64_t m, int64_t n, int64_t k,
                   opmath_type<T> alpha, const T* a, int64_t lda, const T* b, int64_t ldb, const T* bias,
                   Out* c, int64_t ldc, GEMMAndBiasActivationEpilogue activation = None) {
  cublasLtMatmulDescOpaque_t matmul;
  cublasLtMatrixLayoutOpaque_t of_a, of_b, of_c;
  const cudaDataType type = getCudaDataType<T>();
  TORCH_CUDABLAS_CHECK(cublasLtMatmulDescInit(&matmul, kComputeType<T>, getCudaDataType<opmath_type<T>>()));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    TORCH_CUDABLAS_CHECK(cublasLtMatmulDescSetAttribute(&matmul, attribute, &value, sizeof value));
  };
  const int activates = activation == RELU   ? CUBLASLT_EPILOGUE_RELU
                        : activation == GELU ? CUBLASLT_EPILOGUE_GELU
                                             : 0;
  const int epilogue = activates | (bias ? CUBLASLT_EPILOGUE_BIAS : 0);
  set(CUBLASLT_MATMUL_DESC_TRANSA, int(transposes_a)), set(CUBLASLT_MATMUL_DESC_TRANSB, int(transposes_b));
  if (epilogue) set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias), set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, int(type));
  TORCH_CUDABLAS_CHECK(
      cublasLtMatrixLayoutInit(&of_a, type, transposes_a ? k : m, transposes_a ? m : k, lda));
  TORCH_CUDABLAS_CHECK(
      cublasLtMatrixLayoutInit(&of_b, type, transposes_b ? n : k, transposes_b ? k : n, ldb));
  TORCH_CUDABLAS_CHECK(cublasLtMatrixLayoutInit(&of_c, getCudaDataType<Out>(), m, n, ldc));
  const opmath_type<T> beta = 0;
  TORCH_CUDABLAS_CHECK(cublasLtMatmul(getCurrentCUDABlasLtHandle(), &matmul, &alpha, a, &of_a, b, &of_b,
                                      &beta, c, &of_c, c, &of_c, nullptr, nullptr, 0,
                                      getCurrentCUDAStream()));
  return true;
}

}  // namespace overlay
}  // namespace at::cuda::blas
