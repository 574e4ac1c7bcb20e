// hipBLAS 2's products, checked as its documentation says and computed by plain loops.
#include <hipblas/hipblas.h>

#include <atomic>
#include <vector>

#include "rocblas.h"

namespace {

using Handle = RocblasHandle;

// A long sum is split. With atomics, its parts arrive in any order and are added in the result's precision.
constexpr int kLongSum = 1 << 14, kParts = 64;

struct Operand {
  const void* data;
  hipDataType type;
  bool transposed;
  int64_t rows, columns, leading, batch_stride;

  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
  bool is_valid(int batches) const {
    if (leading < std::max<int64_t>(1, transposed ? columns : rows)) return false;
    return !(rows && columns) ||
           is_device_memory(data, (index(batches - 1, rows - 1, columns - 1) + 1) * size_of(type));
  }
};

}  // namespace

const char* hipblasStatusToString(hipblasStatus_t status) {
  return status == HIPBLAS_STATUS_NOT_SUPPORTED ? "HIPBLAS_STATUS_NOT_SUPPORTED"
                                                : "HIPBLAS_STATUS_INVALID_VALUE";
}
hipblasStatus_t hipblasCreate(hipblasHandle_t* handle) {
  return *handle = new_rocblas_handle(), HIPBLAS_STATUS_SUCCESS;
}
hipblasStatus_t hipblasSetStream(hipblasHandle_t handle, hipStream_t stream) {
  return static_cast<Handle*>(handle)->stream = stream, HIPBLAS_STATUS_SUCCESS;
}
extern "C" int rocblas_set_workspace(void* handle, void* workspace, size_t bytes) {
  REQUIRE(!workspace || is_device_memory(workspace, bytes), 3);
  return static_cast<Handle*>(handle)->has_workspace = workspace, 0;
}

hipblasStatus_t hipblasGemmStridedBatchedEx_v2(hipblasHandle_t opaque, hipblasOperation_t op_a,
                                               hipblasOperation_t op_b, int m, int n, int k,
                                               const void* alpha, const void* a_data, hipDataType type,
                                               int lead_a, hipblasStride stride_a, const void* b_data,
                                               hipDataType type_b, int lead_b, hipblasStride stride_b,
                                               const void* beta, void* c_data, hipDataType type_c, int lead_c,
                                               hipblasStride stride_c, int batches,
                                               hipblasComputeType_t compute, hipblasGemmAlgo_t algorithm) {
  const auto& handle = *static_cast<Handle*>(opaque);
  const bool is_short = size_of(type) == 2, is_wide = type == HIP_R_64F || type == HIP_C_64F;
  REQUIRE(is_current(handle.device), HIPBLAS_STATUS_INVALID_VALUE);
  REQUIRE(handle.has_workspace || !is_capturing(handle.stream), HIPBLAS_STATUS_ALLOC_FAILED);
  REQUIRE(algorithm == HIPBLAS_GEMM_DEFAULT, HIPBLAS_STATUS_INVALID_ENUM);
  for (hipblasOperation_t op : {op_a, op_b})
    REQUIRE(op == HIPBLAS_OP_N || op == HIPBLAS_OP_T, HIPBLAS_STATUS_INVALID_ENUM);
  REQUIRE(type_b == type && (type_c == type || (is_short && type_c == HIP_R_32F)),
          HIPBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(compute == (is_wide ? HIPBLAS_COMPUTE_64F : HIPBLAS_COMPUTE_32F), HIPBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(m >= 0 && n >= 0 && k >= 0 && batches > 0, HIPBLAS_STATUS_INVALID_VALUE);
  const Operand a{a_data, type, op_a == HIPBLAS_OP_T, m, k, lead_a, stride_a};
  const Operand b{b_data, type, op_b == HIPBLAS_OP_T, k, n, lead_b, stride_b};
  const Operand c{c_data, type_c, false, m, n, lead_c, stride_c};
  REQUIRE(a.is_valid(batches) && b.is_valid(batches) && c.is_valid(batches), HIPBLAS_STATUS_INVALID_VALUE);

  load_kernels(handle.device);
  const bool is_split = handle.allows_atomics && type == HIP_R_32F && k >= kLongSum;
  const hipDataType scalar_type = is_short ? HIP_R_32F : type;
  const bool is_complex = type == HIP_C_32F || type == HIP_C_64F;
  const auto times = [is_complex](Number x, Number y) { return is_complex ? x * y : x.real() * y.real(); };
  const Number scale = load(alpha, scalar_type, 0), keep = load(beta, scalar_type, 0);
  const bool queued = run_in_order(handle.stream, [=] {
    static std::atomic<int> calls;
    const int parts = is_split ? kParts : 1, first = calls++;
    for (int batch = 0; batch < batches; batch++)
      for (int column = 0; column < n; column++)
        for (int row = 0; row < m; row++) {
          Number sum = 0;
          for (int arrived = 0; arrived < parts; arrived++) {
            for (int inner = (first + arrived) % parts; inner < k; inner += parts)
              sum += times(load(a.data, type, a.index(batch, row, inner)),
                           load(b.data, type, b.index(batch, inner, column)));
            if (is_split) sum = float(sum.real());
          }
          const int64_t at = c.index(batch, row, column);
          store(c_data, type_c, at,
                times(scale, sum) + (keep == 0.0 ? 0 : times(keep, load(c_data, type_c, at))));
        }
  });
  return queued ? HIPBLAS_STATUS_SUCCESS : HIPBLAS_STATUS_EXECUTION_FAILED;
}

hipblasStatus_t hipblasGemmEx_v2(hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b,
                                 int m, int n, int k, const void* alpha, const void* a, hipDataType type_a,
                                 int lead_a, const void* b, hipDataType type_b, int lead_b, const void* beta,
                                 void* c, hipDataType type_c, int lead_c, hipblasComputeType_t compute,
                                 hipblasGemmAlgo_t algorithm) {
  return hipblasGemmStridedBatchedEx_v2(handle, op_a, op_b, m, n, k, alpha, a, type_a, lead_a, 0, b, type_b,
                                        lead_b, 0, beta, c, type_c, lead_c, 0, 1, compute, algorithm);
}

#include "hipblas_solvers.h"
