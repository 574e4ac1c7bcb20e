// cuBLAS's types and constants, with cuBLAS's values, and the way to torchport.
//
// Note [cuBLAS]
// A routine only passes on its name and its arguments, each as 64 bits. face/blas lays tensors over the
// addresses and calls PyTorch's operators, so a product takes the routes of any other, on every driver, and
// takes part in graphs and checks. Built extensions keep these names, the order of the arguments and the
// layout of the descriptors: see Note [The bridge].
#pragma once

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <library_types.h>
#include <stdint.h>
#include <torchport/version.h>

#include <initializer_list>

#define CUBLAS_VER_MAJOR (__TP_CUDA_VERSION / 1000)
#define CUBLAS_VER_MINOR (__TP_CUDA_VERSION % 1000 / 10)
#define CUBLAS_VER_PATCH 0
#define CUBLAS_VER_BUILD 0
#define CUBLAS_VERSION (CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100)
#define CUBLASAPI
#define CUBLASWINAPI

#define __TP_BLAS_STATUSES(X)                                                \
  X(CUBLAS_STATUS_SUCCESS, 0, "success")                                     \
  X(CUBLAS_STATUS_NOT_INITIALIZED, 1, "the handle was never created")        \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3, "out of memory")                          \
  X(CUBLAS_STATUS_INVALID_VALUE, 7, "an argument is invalid")                \
  X(CUBLAS_STATUS_ARCH_MISMATCH, 8, "the device lacks a feature")            \
  X(CUBLAS_STATUS_MAPPING_ERROR, 11, "the device's memory was out of reach") \
  X(CUBLAS_STATUS_EXECUTION_FAILED, 13, "the routine failed to run")         \
  X(CUBLAS_STATUS_INTERNAL_ERROR, 14, "an internal error")                   \
  X(CUBLAS_STATUS_NOT_SUPPORTED, 15, "the call is not supported")            \
  X(CUBLAS_STATUS_LICENSE_ERROR, 16, "a licence is missing")
#define __TP_BLAS_ENUMERATOR(name, code, text) name = code,
enum cublasStatus_t { __TP_BLAS_STATUSES(__TP_BLAS_ENUMERATOR) };

enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C, CUBLAS_OP_HERMITAN = 2, CUBLAS_OP_CONJG };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER, CUBLAS_FILL_MODE_FULL };
enum cublasDiagType_t { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT };
enum cublasSideMode_t { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasAtomicsMode_t { CUBLAS_ATOMICS_NOT_ALLOWED, CUBLAS_ATOMICS_ALLOWED };
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH,
  CUBLAS_TENSOR_OP_MATH,
  CUBLAS_PEDANTIC_MATH,
  CUBLAS_TF32_TENSOR_OP_MATH,
  CUBLAS_FP32_EMULATED_BF16X9_MATH,
  CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH = 8,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_16F_PEDANTIC,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_64F_PEDANTIC,
  CUBLAS_COMPUTE_32I,
  CUBLAS_COMPUTE_32I_PEDANTIC,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
  CUBLAS_COMPUTE_32F_EMULATED_16BFX9,
  CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT,
};

#define __TP_BLAS_ALGOS(X) \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define __TP_BLAS_ALGO(number) CUBLAS_GEMM_ALGO##number = number,
#define __TP_BLAS_TENSOR_ALGO(number) CUBLAS_GEMM_ALGO##number##_TENSOR_OP = 100 + number,
// clang-format off
enum cublasGemmAlgo_t {
  CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99, CUBLAS_GEMM_AUTOTUNE = 999,
  __TP_BLAS_ALGOS(__TP_BLAS_ALGO) __TP_BLAS_ALGOS(__TP_BLAS_TENSOR_ALGO)
  __TP_BLAS_ALGO(16) __TP_BLAS_ALGO(17) __TP_BLAS_ALGO(18) __TP_BLAS_ALGO(19) __TP_BLAS_ALGO(20) __TP_BLAS_ALGO(21) __TP_BLAS_ALGO(22) __TP_BLAS_ALGO(23)
};
// clang-format on
typedef cudaDataType cublasDataType_t;

typedef struct cublasContext {
  cudaStream_t stream;
  cublasPointerMode_t pointer_mode;
  cublasMath_t math_mode;
  cublasAtomicsMode_t atomics_mode;
}* cublasHandle_t;

// `modes` are the stream, the pointer mode and the math mode.
extern "C" __attribute__((visibility("default"))) int torchport_blas(const char* routine,
                                                                     const int64_t modes[3],
                                                                     const int64_t* arguments, size_t count);

namespace __tp {

struct Word {
  Word(int64_t number) : bits(number) {}
  template <class T>
  Word(T* address) : bits(int64_t(address)) {}
  int64_t bits;
};

inline cublasStatus_t blas(const char* routine, const cublasContext* handle,
                           std::initializer_list<Word> arguments) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const int64_t modes[] = {int64_t(handle->stream), handle->pointer_mode, handle->math_mode};
  return cublasStatus_t(torchport_blas(routine, modes, &arguments.begin()->bits, arguments.size()));
}

}  // namespace __tp
