// hipBLAS's triangular solves, and its batched LU and QR.
#pragma once

#include "lapack.h"

namespace {

hipblasStatus_t queued(hipblasHandle_t opaque, std::function<void()> work) {
  const auto& handle = *static_cast<Handle*>(opaque);
  REQUIRE(is_current(handle.device), HIPBLAS_STATUS_INVALID_VALUE);
  return run_in_order(handle.stream, std::move(work)) ? HIPBLAS_STATUS_SUCCESS
                                                      : HIPBLAS_STATUS_EXECUTION_FAILED;
}

// With no `batches`, a and b are matrices, and else tables of them.
hipblasStatus_t trsm(hipDataType type, hipblasHandle_t handle, int side, int half, int operation,
                     int diagonal, int m, int n, const void* alpha, const void* a, int lead_a, const void* b,
                     int lead_b, int batches) {
  REQUIRE(side == HIPBLAS_SIDE_LEFT || side == HIPBLAS_SIDE_RIGHT, HIPBLAS_STATUS_INVALID_ENUM);
  REQUIRE(half == HIPBLAS_FILL_MODE_LOWER || half == HIPBLAS_FILL_MODE_UPPER, HIPBLAS_STATUS_INVALID_ENUM);
  REQUIRE(operation == HIPBLAS_OP_N || operation == HIPBLAS_OP_T, HIPBLAS_STATUS_INVALID_ENUM);
  REQUIRE(diagonal == HIPBLAS_DIAG_UNIT || diagonal == HIPBLAS_DIAG_NON_UNIT, HIPBLAS_STATUS_INVALID_ENUM);
  const int size = side == HIPBLAS_SIDE_LEFT ? m : n;
  const Matrix triangle{a, type, size, size, lead_a}, unknowns{b, type, m, n, lead_b};
  REQUIRE(lead_a >= size && lead_b >= m, HIPBLAS_STATUS_INVALID_VALUE);
  REQUIRE(batches ? is_device_memory(a, 8 * batches) && is_device_memory(b, 8 * batches)
                  : triangle.is_valid() && unknowns.is_valid(),
          HIPBLAS_STATUS_INVALID_VALUE);
  const Number scale = load(alpha, type, 0);
  return queued(handle, [=] {
    for (int i = 0; i < std::max(batches, 1); i++) {
      const auto member = [&](Matrix x) { return batches ? x.at(static_cast<void* const*>(x.data)[i]) : x; };
      auto values = member(unknowns).read();
      lapack("ztrsm_", side == HIPBLAS_SIDE_LEFT ? "L" : "R", half == HIPBLAS_FILL_MODE_LOWER ? "L" : "U",
             operation == HIPBLAS_OP_N ? "N" : "T", diagonal == HIPBLAS_DIAG_UNIT ? "U" : "N", m, n, scale,
             member(triangle).read().data(), size, values.data(), m);
      member(unknowns).write(values);
    }
  });
}

}  // namespace

#define SOLVERS(letter, T, type)                                                                            \
  hipblasStatus_t hipblas##letter##trsm(                                                                    \
      hipblasHandle_t handle, hipblasSideMode_t side, hipblasFillMode_t half, hipblasOperation_t operation, \
      hipblasDiagType_t diagonal, int m, int n, const T* alpha, const T* a, int lead_a, T* b, int lead_b) { \
    return trsm(type, handle, side, half, operation, diagonal, m, n, alpha, a, lead_a, b, lead_b, 0);       \
  }                                                                                                         \
  hipblasStatus_t hipblas##letter##trsmBatched(                                                             \
      hipblasHandle_t handle, hipblasSideMode_t side, hipblasFillMode_t half, hipblasOperation_t operation, \
      hipblasDiagType_t diagonal, int m, int n, const T* alpha, const T* const a[], int lead_a,             \
      T* const b[], int lead_b, int batches) {                                                              \
    return trsm(type, handle, side, half, operation, diagonal, m, n, alpha, a, lead_a, b, lead_b, batches); \
  }                                                                                                         \
  hipblasStatus_t hipblas##letter##getrfBatched(hipblasHandle_t handle, int n, T* const a[], int lead,      \
                                                int* pivots, int* info, int batches) {                      \
    REQUIRE(is_device_memory(a, 8 * batches) && is_device_memory(info, 4 * batches),                        \
            HIPBLAS_STATUS_INVALID_VALUE);                                                                  \
    return queued(handle, [=] {                                                                             \
      for (int i = 0; i < batches; i++) factor_lu({a[i], type, n, n, lead}, pivots + i * n, info + i);      \
    });                                                                                                     \
  }                                                                                                         \
  hipblasStatus_t hipblas##letter##geqrfBatched(hipblasHandle_t handle, int m, int n, T* const a[],         \
                                                int lead, T* const tau[], int* info, int batches) {         \
    REQUIRE(is_device_memory(a, 8 * batches) && is_device_memory(tau, 8 * batches),                         \
            HIPBLAS_STATUS_INVALID_VALUE);                                                                  \
    *info = 0;                                                                                              \
    return queued(handle, [=] {                                                                             \
      for (int i = 0; i < batches; i++) factor_qr({a[i], type, m, n, lead}, tau[i]);                        \
    });                                                                                                     \
  }
SOLVERS(S, float, HIP_R_32F)
SOLVERS(D, double, HIP_R_64F)
SOLVERS(C, hipblasComplex, HIP_C_32F)
SOLVERS(Z, hipblasDoubleComplex, HIP_C_64F)
