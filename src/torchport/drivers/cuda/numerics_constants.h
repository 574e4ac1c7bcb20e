// What numerics_api.h needs and AMD defines otherwise, and the calls that only NVIDIA has.
#pragma once

#include "drivers/cuda/blas_api.h"

namespace tp::cuda {

using cufftHandle = int;
constexpr bool kFftKeepsItsInput = true;  // but for a transform to real numbers
constexpr auto kForbidAtomics = nullptr;  // a new handle uses none

enum : int {
  CUFFT_FORWARD = -1,
  CUFFT_INVERSE = 1,
  CUBLAS_FILL_MODE_LOWER = 0,
  CUBLAS_FILL_MODE_UPPER = 1,
  CUBLAS_SIDE_LEFT = 0,
  CUBLAS_SIDE_RIGHT = 1,
  CUBLAS_DIAG_NON_UNIT = 0,
  CUBLAS_DIAG_UNIT = 1,
  CUSOLVER_EIG_MODE_NOVECTOR = 0,
  CUSOLVER_EIG_MODE_VECTOR = 1,
  CUSPARSE_INDEX_32I = 2,
  CUSPARSE_INDEX_BASE_ZERO = 0,
  CUSPARSE_ORDER_ROW = 2,
  CUSPARSE_OPERATION_NON_TRANSPOSE = 0,
  CUSPARSE_OPERATION_TRANSPOSE = 1,
  CUSPARSE_SPMM_CSR_ALG2 = 6,
  CUSPARSE_SPMV_ALG_DEFAULT = 0,
  CUSPARSE_SDDMM_ALG_DEFAULT = 0,
  CUSPARSE_ACTION_NUMERIC = 1,
  CUSPARSE_CSR2CSC_ALG1 = 1,
};

int cusolverDnXsyevBatched_bufferSize(void* handle, void* options, int job, int half, int64_t n, int type,
                                      void* a, int64_t lead, int values_type, void* values, int compute,
                                      size_t* device_bytes, size_t* host_bytes, int64_t batches);
int cusolverDnXsyevBatched(void* handle, void* options, int job, int half, int64_t n, int type, void* a,
                           int64_t lead, int values_type, void* values, int compute, void* on_device,
                           size_t device_bytes, void* on_host, size_t host_bytes, void* info,
                           int64_t batches);

}  // namespace tp::cuda
