// hipBLAS by cuBLAS, whose file is CUBLAS_LIBRARY. The two number their dtypes alike.
// Their headers define the same vector types, so cuBLAS is declared as the `cuda` driver declares it.
#include <hipblas/hipblas.h>

#include "drivers/cuda/blas_api.h"
#include "forward.h"

using namespace tp::cuda;

#define BLAS(name, ...) hipblasStatus_t(FORWARD(CUBLAS_LIBRARY, name)(__VA_ARGS__))

namespace {

int in_cuda(hipblasOperation_t operation) { return operation == HIPBLAS_OP_T ? CUBLAS_OP_T : CUBLAS_OP_N; }
int in_cuda(hipblasComputeType_t compute) {
  return compute == HIPBLAS_COMPUTE_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}

}  // namespace

const char* hipblasStatusToString(hipblasStatus_t status) {
  return FORWARD(CUBLAS_LIBRARY, cublasGetStatusString)(status);
}
hipblasStatus_t hipblasCreate(hipblasHandle_t* handle) { return BLAS(cublasCreate_v2, handle); }
hipblasStatus_t hipblasSetStream(hipblasHandle_t handle, hipStream_t stream) {
  return BLAS(cublasSetStream_v2, handle, stream);
}
extern "C" int rocblas_set_workspace(void* handle, void* workspace, size_t bytes) {
  return workspace ? BLAS(cublasSetWorkspace_v2, handle, workspace, bytes) : 0;
}
extern "C" int rocblas_set_atomics_mode(void*, int) { return 0; }  // cuBLAS's gemms use none

hipblasStatus_t hipblasGemmEx_v2(hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b,
                                 int m, int n, int k, const void* alpha, const void* a, hipDataType type_a,
                                 int lead_a, const void* b, hipDataType type_b, int lead_b, const void* beta,
                                 void* c, hipDataType type_c, int lead_c, hipblasComputeType_t compute,
                                 hipblasGemmAlgo_t) {
  return BLAS(cublasGemmEx, handle, in_cuda(op_a), in_cuda(op_b), m, n, k, alpha, a, type_a, lead_a, b,
              type_b, lead_b, beta, c, type_c, lead_c, in_cuda(compute), CUBLAS_GEMM_DEFAULT);
}
hipblasStatus_t hipblasGemmStridedBatchedEx_v2(
    hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a, hipDataType type_a, int lead_a, hipblasStride stride_a, const void* b,
    hipDataType type_b, int lead_b, hipblasStride stride_b, const void* beta, void* c, hipDataType type_c,
    int lead_c, hipblasStride stride_c, int batches, hipblasComputeType_t compute, hipblasGemmAlgo_t) {
  return BLAS(cublasGemmStridedBatchedEx, handle, in_cuda(op_a), in_cuda(op_b), m, n, k, alpha, a, type_a,
              lead_a, stride_a, b, type_b, lead_b, stride_b, beta, c, type_c, lead_c, stride_c, batches,
              in_cuda(compute), CUBLAS_GEMM_DEFAULT);
}
