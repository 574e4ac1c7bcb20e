// What the translation of cuda/numerics_api.h needs.
#pragma once

#include "drivers/hip/libraries_api.h"
#include "drivers/lazy_library.h"

namespace tp::hip {

using hipfftHandle = void*;
constexpr bool kFftKeepsItsInput = false;  // rocFFT may use it as scratch
// As ROCm 7 does by itself. A handle of hipBLAS or hipSOLVER is one of rocBLAS, to which they link.
constexpr auto kForbidAtomics = [](LazyLibrary& library, void* handle) {
  TP_CALL(library, rocblas_set_atomics_mode, handle, rocblas_atomics_not_allowed);
};

enum : int {
  HIPFFT_FORWARD = -1,
  HIPFFT_BACKWARD = 1,
  HIPBLAS_FILL_MODE_LOWER = 122,
  HIPBLAS_FILL_MODE_UPPER = 121,
  HIPBLAS_SIDE_LEFT = 141,
  HIPBLAS_SIDE_RIGHT = 142,
  HIPBLAS_DIAG_NON_UNIT = 131,
  HIPBLAS_DIAG_UNIT = 132,
  HIPSOLVER_EIG_MODE_NOVECTOR = 201,
  HIPSOLVER_EIG_MODE_VECTOR = 202,
  HIPSPARSE_INDEX_32I = 2,
  HIPSPARSE_INDEX_BASE_ZERO = 0,
  HIPSPARSE_ORDER_ROW = 2,
  HIPSPARSE_OPERATION_NON_TRANSPOSE = 0,
  HIPSPARSE_OPERATION_TRANSPOSE = 1,
  HIPSPARSE_SPMM_CSR_ALG2 = 6,
  HIPSPARSE_SPMV_ALG_DEFAULT = 0,
  HIPSPARSE_SDDMM_ALG_DEFAULT = 0,
  HIPSPARSE_ACTION_NUMERIC = 1,
  HIPSPARSE_CSR2CSC_ALG1 = 1,
};

}  // namespace tp::hip
