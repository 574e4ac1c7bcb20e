// cuBLASLt: see Note [cuBLAS]. A descriptor is an array of 64-bit words, with one for each attribute.
#pragma once

#include <string.h>
#include <torchport/blas.h>

enum cublasLtOrder_t {
  CUBLASLT_ORDER_COL,
  CUBLASLT_ORDER_ROW,
  CUBLASLT_ORDER_COL32,
  CUBLASLT_ORDER_COL4_4R2_8C,
  CUBLASLT_ORDER_COL32_2R_4R4,
};
enum cublasLtBatchMode_t { CUBLASLT_BATCH_MODE_STRIDED, CUBLASLT_BATCH_MODE_POINTER_ARRAY };
enum cublasLtPointerMode_t {
  CUBLASLT_POINTER_MODE_HOST,
  CUBLASLT_POINTER_MODE_DEVICE,
  CUBLASLT_POINTER_MODE_DEVICE_VECTOR,
  CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO,
  CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST,
};
enum cublasLtEpilogue_t {
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_RELU_BIAS = 2 | 4,
  CUBLASLT_EPILOGUE_RELU_AUX = 2 | 128,
  CUBLASLT_EPILOGUE_RELU_AUX_BIAS = 2 | 4 | 128,
  CUBLASLT_EPILOGUE_DRELU = 8 | 128,
  CUBLASLT_EPILOGUE_DRELU_BGRAD = 8 | 16 | 128,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_EPILOGUE_GELU_BIAS = 32 | 4,
  CUBLASLT_EPILOGUE_GELU_AUX = 32 | 128,
  CUBLASLT_EPILOGUE_GELU_AUX_BIAS = 32 | 4 | 128,
  CUBLASLT_EPILOGUE_DGELU = 64 | 128,
  CUBLASLT_EPILOGUE_DGELU_BGRAD = 64 | 16 | 128,
  CUBLASLT_EPILOGUE_BGRADA = 256,
  CUBLASLT_EPILOGUE_BGRADB = 512,
};
enum cublasLtMatmulMatrixScale_t {
  CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
  CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3,
  CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
  CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
  CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
  CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
};
enum cublasLtReductionScheme_t {
  CUBLASLT_REDUCTION_SCHEME_NONE,
  CUBLASLT_REDUCTION_SCHEME_INPLACE,
  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
  CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE = 4,
  CUBLASLT_REDUCTION_SCHEME_MASK = 7,
};
enum cublasLtMatmulSearch_t { CUBLASLT_SEARCH_BEST_FIT, CUBLASLT_SEARCH_LIMITED_BY_ALGO_ID };

// Each attribute with its number and its size in bytes.
// clang-format off
#define __TP_BLAS_LAYOUT_ATTRIBUTES(X, P) \
  X(P##TYPE, 0, 4) X(P##ORDER, 1, 4) X(P##ROWS, 2, 8) X(P##COLS, 3, 8) X(P##LD, 4, 8) X(P##BATCH_COUNT, 5, 4) \
  X(P##STRIDED_BATCH_OFFSET, 6, 8) X(P##PLANE_OFFSET, 7, 8) X(P##BATCH_MODE, 8, 4)
#define __TP_BLAS_MATMUL_ATTRIBUTES(X, P) \
  X(P##COMPUTE_TYPE, 0, 4) X(P##SCALE_TYPE, 1, 4) X(P##POINTER_MODE, 2, 4) X(P##TRANSA, 3, 4) \
  X(P##TRANSB, 4, 4) X(P##TRANSC, 5, 4) X(P##FILL_MODE, 6, 4) X(P##EPILOGUE, 7, 4) X(P##BIAS_POINTER, 8, 8) \
  X(P##BIAS_BATCH_STRIDE, 10, 8) X(P##EPILOGUE_AUX_POINTER, 11, 8) X(P##EPILOGUE_AUX_LD, 12, 8) \
  X(P##EPILOGUE_AUX_BATCH_STRIDE, 13, 8) X(P##ALPHA_VECTOR_BATCH_STRIDE, 14, 8) X(P##SM_COUNT_TARGET, 15, 4) \
  X(P##A_SCALE_POINTER, 17, 8) X(P##B_SCALE_POINTER, 18, 8) X(P##C_SCALE_POINTER, 19, 8) \
  X(P##D_SCALE_POINTER, 20, 8) X(P##AMAX_D_POINTER, 21, 8) X(P##EPILOGUE_AUX_DATA_TYPE, 22, 4) \
  X(P##EPILOGUE_AUX_SCALE_POINTER, 23, 8) X(P##EPILOGUE_AUX_AMAX_POINTER, 24, 8) X(P##FAST_ACCUM, 25, 1) \
  X(P##BIAS_DATA_TYPE, 26, 4) X(P##A_SCALE_MODE, 31, 4) X(P##B_SCALE_MODE, 32, 4)
#define __TP_BLAS_TRANSFORM_ATTRIBUTES(X, P) \
  X(P##SCALE_TYPE, 0, 4) X(P##POINTER_MODE, 1, 4) X(P##TRANSA, 2, 4) X(P##TRANSB, 3, 4)
#define __TP_BLAS_PREFERENCE_ATTRIBUTES(X, P) \
  X(P##SEARCH_MODE, 0, 4) X(P##MAX_WORKSPACE_BYTES, 1, 8) X(P##REDUCTION_SCHEME_MASK, 3, 4) \
  X(P##MIN_ALIGNMENT_A_BYTES, 5, 4) X(P##MIN_ALIGNMENT_B_BYTES, 6, 4) X(P##MIN_ALIGNMENT_C_BYTES, 7, 4) \
  X(P##MIN_ALIGNMENT_D_BYTES, 8, 4) X(P##MAX_WAVES_COUNT, 9, 4) X(P##IMPL_MASK, 12, 8)
// clang-format on

#pragma GCC visibility push(hidden)

#define __TP_BLAS_ATTRIBUTE_NUMBER(name, number, bytes) name = number,
#define __TP_BLAS_ATTRIBUTE_SIZE(name, number, bytes) attribute == name ? bytes:
#define __TP_BLAS_DESCRIPTOR(Name, Attribute, ATTRIBUTES, prefix, count, parameters, ...)                 \
  enum Attribute { ATTRIBUTES(__TP_BLAS_ATTRIBUTE_NUMBER, prefix) };                                      \
  typedef struct Name##Opaque_t {                                                                         \
    int64_t data[count];                                                                                  \
    static size_t size_of(Attribute attribute) { return ATTRIBUTES(__TP_BLAS_ATTRIBUTE_SIZE, prefix) 0; } \
  }* Name##_t;                                                                                            \
  inline cublasStatus_t Name##Init(Name##_t descriptor __TP_BLAS_LIST parameters) {                       \
    int64_t* const data = (*descriptor = {}).data;                                                        \
    return __VA_ARGS__, CUBLAS_STATUS_SUCCESS;                                                            \
  }                                                                                                       \
  inline cublasStatus_t Name##Create(Name##_t* descriptor __TP_BLAS_LIST parameters) {                    \
    int64_t* const data = (*descriptor = new Name##Opaque_t())->data;                                     \
    return __VA_ARGS__, CUBLAS_STATUS_SUCCESS;                                                            \
  }                                                                                                       \
  inline cublasStatus_t Name##Destroy(Name##_t descriptor) {                                              \
    return delete descriptor, CUBLAS_STATUS_SUCCESS;                                                      \
  }                                                                                                       \
  inline cublasStatus_t Name##SetAttribute(Name##_t descriptor, Attribute attribute, const void* value,   \
                                           size_t bytes) {                                                \
    if (!descriptor || !value || !bytes || bytes != descriptor->size_of(attribute))                       \
      return CUBLAS_STATUS_INVALID_VALUE;                                                                 \
    int64_t word = 0;                                                                                     \
    memcpy(&word, value, bytes);                                                                          \
    descriptor->data[attribute] = bytes == 4 ? int32_t(word) : word;                                      \
    return CUBLAS_STATUS_SUCCESS;                                                                         \
  }                                                                                                       \
  inline cublasStatus_t Name##GetAttribute(Name##_t descriptor, Attribute attribute, void* value,         \
                                           size_t bytes, size_t* written) {                               \
    const size_t size = descriptor ? descriptor->size_of(attribute) : 0;                                  \
    if (!size || (bytes ? bytes != size || !value : !written)) return CUBLAS_STATUS_INVALID_VALUE;        \
    if (bytes) memcpy(value, &descriptor->data[attribute], bytes);                                        \
    if (written) *written = size;                                                                         \
    return CUBLAS_STATUS_SUCCESS;                                                                         \
  }

__TP_BLAS_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t, __TP_BLAS_LAYOUT_ATTRIBUTES,
                     CUBLASLT_MATRIX_LAYOUT_, 9,
                     (, cudaDataType type, uint64_t rows, uint64_t columns, int64_t ld),
                     data[CUBLASLT_MATRIX_LAYOUT_TYPE] = type, data[CUBLASLT_MATRIX_LAYOUT_ROWS] = rows,
                     data[CUBLASLT_MATRIX_LAYOUT_COLS] = columns, data[CUBLASLT_MATRIX_LAYOUT_LD] = ld,
                     data[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1)
__TP_BLAS_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t, __TP_BLAS_MATMUL_ATTRIBUTES,
                     CUBLASLT_MATMUL_DESC_, 33, (, cublasComputeType_t compute, cudaDataType scale),
                     data[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = compute,
                     data[CUBLASLT_MATMUL_DESC_SCALE_TYPE] = scale,
                     data[CUBLASLT_MATMUL_DESC_FILL_MODE] = CUBLAS_FILL_MODE_FULL,
                     data[CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT,
                     data[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE] = -1,
                     data[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE] = -1)
__TP_BLAS_DESCRIPTOR(cublasLtMatrixTransformDesc, cublasLtMatrixTransformDescAttributes_t,
                     __TP_BLAS_TRANSFORM_ATTRIBUTES, CUBLASLT_MATRIX_TRANSFORM_DESC_, 4,
                     (, cudaDataType scale), data[CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE] = scale)
__TP_BLAS_DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t,
                     __TP_BLAS_PREFERENCE_ATTRIBUTES, CUBLASLT_MATMUL_PREF_, 13, (),
                     data[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] = CUBLASLT_REDUCTION_SCHEME_MASK)

// Programs pass a cuBLAS handle for it too. Nothing of it is read.
typedef struct cublasLtContext* cublasLtHandle_t;
inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return cublasCreate((cublasHandle_t*)handle);
}
inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return cublasDestroy((cublasHandle_t)handle);
}
inline size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
inline size_t cublasLtGetCudartVersion() { return CUDART_VERSION; }
inline const char* cublasLtGetStatusName(cublasStatus_t status) { return cublasGetStatusName(status); }
inline const char* cublasLtGetStatusString(cublasStatus_t status) { return cublasGetStatusString(status); }

// There is one algorithm: the route that the product takes.
struct cublasLtMatmulAlgo_t {
  uint64_t data[8];
};
struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  cublasStatus_t state;
  float wavesCount;
  int reserved[4];
};

#define __TP_BLAS_PROBLEM                                                                                   \
  cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, \
      cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d
inline cublasStatus_t cublasLtMatmulAlgoCheck(__TP_BLAS_PROBLEM, const cublasLtMatmulAlgo_t*,
                                              cublasLtMatmulHeuristicResult_t* result) {
  const cublasContext context{};
  *result = {};
  result->wavesCount = 1;
  return result->state = __tp::blas("ltCheck", handle ? &context : nullptr, {matmul, a, b, c, d});
}
inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(__TP_BLAS_PROBLEM, cublasLtMatmulPreference_t,
                                                     int wanted, cublasLtMatmulHeuristicResult_t results[],
                                                     int* count) {
  if (wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  const cublasStatus_t status = cublasLtMatmulAlgoCheck(handle, matmul, a, b, c, d, nullptr, results);
  return *count = !status, status;
}

#define __TP_BLAS_LAID_OUT(x) void *x, cublasLtMatrixLayout_t layout_##x
inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, const void* alpha,
                                     const __TP_BLAS_LAID_OUT(a), const __TP_BLAS_LAID_OUT(b),
                                     const void* beta, const __TP_BLAS_LAID_OUT(c), __TP_BLAS_LAID_OUT(d),
                                     const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  const cublasContext context{stream};
  return __tp::blas("ltMatmul", handle ? &context : nullptr,
                    {matmul, alpha, a, layout_a, b, layout_b, beta, c, layout_c, d, layout_d});
}
inline cublasStatus_t cublasLtMatrixTransform(cublasLtHandle_t handle,
                                              cublasLtMatrixTransformDesc_t transform, const void* alpha,
                                              const __TP_BLAS_LAID_OUT(a), const void* beta,
                                              const __TP_BLAS_LAID_OUT(b), __TP_BLAS_LAID_OUT(c),
                                              cudaStream_t stream) {
  const cublasContext context{stream};
  return __tp::blas("ltTransform", handle ? &context : nullptr,
                    {transform, alpha, a, layout_a, beta, b, layout_b, c, layout_c});
}

#pragma GCC visibility pop
