// The calls of the FFT, solver and sparse libraries, declared as in api.h. AMD's have the same signatures,
// so the `hip` driver translates this file and those that use it.
#pragma once

#include "drivers/cuda/numerics_constants.h"
#include "drivers/lazy_library.h"

namespace tp::cuda {

inline int data_type_of(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return dtype == c10::kComplexFloat ? CUDA_C_32F : CUDA_C_64F;
  return dtype == c10::kFloat ? CUDA_R_32F : CUDA_R_64F;
}

int cufftCreate(cufftHandle* plan);
int cufftDestroy(cufftHandle plan);
int cufftSetAutoAllocation(cufftHandle plan, int allocates);
int cufftSetStream(cufftHandle plan, void* stream);
int cufftSetWorkArea(cufftHandle plan, void* workspace);
int cufftXtMakePlanMany(cufftHandle plan, int rank, long long* lengths, long long* input_sizes,
                        long long input_step, long long input_distance, int input_type,
                        long long* output_sizes, long long output_step, long long output_distance,
                        int output_type, long long batches, size_t* workspace_bytes, int compute);
int cufftXtExec(cufftHandle plan, void* input, void* output, int direction);

int cusolverDnCreate(void** handle);
int cusolverDnSetStream(void* handle, void* stream);
int cusolverDnCreateSyevjInfo(void** options);
int cusolverDnDestroySyevjInfo(void* options);
int cusolverDnCreateGesvdjInfo(void** options);
int cusolverDnDestroyGesvdjInfo(void* options);
int cusolverDnXgesvdjSetTolerance(void* options, double tolerance);
int cusolverDnXgesvdjSetMaxSweeps(void* options, int sweeps);
// `room` counts the elements of `work`. A table holds the address of each matrix.
TP_BY_DTYPE(kPotrfRoom, int(void* handle, int half, int n, void* a, int lead, int* room),
            cusolverDnSpotrf_bufferSize, cusolverDnDpotrf_bufferSize, cusolverDnCpotrf_bufferSize,
            cusolverDnZpotrf_bufferSize);
TP_BY_DTYPE(kPotrf, int(void* handle, int half, int n, void* a, int lead, void* work, int room, void* info),
            cusolverDnSpotrf, cusolverDnDpotrf, cusolverDnCpotrf, cusolverDnZpotrf);
TP_BY_DTYPE(kPotrfBatched, int(void* handle, int half, int n, void* table, int lead, void* info, int batches),
            cusolverDnSpotrfBatched, cusolverDnDpotrfBatched, cusolverDnCpotrfBatched,
            cusolverDnZpotrfBatched);
TP_BY_DTYPE(kGetrfRoom, int(void* handle, int m, int n, void* a, int lead, int* room),
            cusolverDnSgetrf_bufferSize, cusolverDnDgetrf_bufferSize, cusolverDnCgetrf_bufferSize,
            cusolverDnZgetrf_bufferSize);
TP_BY_DTYPE(kGetrf, int(void* handle, int m, int n, void* a, int lead, void* work, void* pivots, void* info),
            cusolverDnSgetrf, cusolverDnDgetrf, cusolverDnCgetrf, cusolverDnZgetrf);
TP_BY_DTYPE(kGeqrfRoom, int(void* handle, int m, int n, void* a, int lead, int* room),
            cusolverDnSgeqrf_bufferSize, cusolverDnDgeqrf_bufferSize, cusolverDnCgeqrf_bufferSize,
            cusolverDnZgeqrf_bufferSize);
TP_BY_DTYPE(kGeqrf,
            int(void* handle, int m, int n, void* a, int lead, void* tau, void* work, int room, void* info),
            cusolverDnSgeqrf, cusolverDnDgeqrf, cusolverDnCgeqrf, cusolverDnZgeqrf);
TP_BY_DTYPE(kSyevdRoom,
            int(void* handle, int job, int half, int n, void* a, int lead, void* values, int* room),
            cusolverDnSsyevd_bufferSize, cusolverDnDsyevd_bufferSize, cusolverDnCheevd_bufferSize,
            cusolverDnZheevd_bufferSize);
TP_BY_DTYPE(kSyevd,
            int(void* handle, int job, int half, int n, void* a, int lead, void* values, void* work, int room,
                void* info),
            cusolverDnSsyevd, cusolverDnDsyevd, cusolverDnCheevd, cusolverDnZheevd);
TP_BY_DTYPE(kSyevjBatchedRoom,
            int(void* handle, int job, int half, int n, void* a, int lead, void* values, int* room,
                void* options, int batches),
            cusolverDnSsyevjBatched_bufferSize, cusolverDnDsyevjBatched_bufferSize,
            cusolverDnCheevjBatched_bufferSize, cusolverDnZheevjBatched_bufferSize);
TP_BY_DTYPE(kSyevjBatched,
            int(void* handle, int job, int half, int n, void* a, int lead, void* values, void* work, int room,
                void* info, void* options, int batches),
            cusolverDnSsyevjBatched, cusolverDnDsyevjBatched, cusolverDnCheevjBatched,
            cusolverDnZheevjBatched);
TP_BY_DTYPE(kGesvdRoom, int(void* handle, int m, int n, int* room), cusolverDnSgesvd_bufferSize,
            cusolverDnDgesvd_bufferSize, cusolverDnCgesvd_bufferSize, cusolverDnZgesvd_bufferSize);
TP_BY_DTYPE(kGesvd,
            int(void* handle, signed char job_u, signed char job_v, int m, int n, void* a, int lead,
                void* values, void* u, int lead_u, void* v, int lead_v, void* work, int room, void* real_work,
                void* info),
            cusolverDnSgesvd, cusolverDnDgesvd, cusolverDnCgesvd, cusolverDnZgesvd);
TP_BY_DTYPE(kGesvdjRoom,
            int(void* handle, int job, int is_reduced, int m, int n, void* a, int lead, void* values, void* u,
                int lead_u, void* v, int lead_v, int* room, void* options),
            cusolverDnSgesvdj_bufferSize, cusolverDnDgesvdj_bufferSize, cusolverDnCgesvdj_bufferSize,
            cusolverDnZgesvdj_bufferSize);
TP_BY_DTYPE(kGesvdj,
            int(void* handle, int job, int is_reduced, int m, int n, void* a, int lead, void* values, void* u,
                int lead_u, void* v, int lead_v, void* work, int room, void* info, void* options),
            cusolverDnSgesvdj, cusolverDnDgesvdj, cusolverDnCgesvdj, cusolverDnZgesvdj);
TP_BY_DTYPE(kGesvdjBatchedRoom,
            int(void* handle, int job, int m, int n, void* a, int lead, void* values, void* u, int lead_u,
                void* v, int lead_v, int* room, void* options, int batches),
            cusolverDnSgesvdjBatched_bufferSize, cusolverDnDgesvdjBatched_bufferSize,
            cusolverDnCgesvdjBatched_bufferSize, cusolverDnZgesvdjBatched_bufferSize);
TP_BY_DTYPE(kGesvdjBatched,
            int(void* handle, int job, int m, int n, void* a, int lead, void* values, void* u, int lead_u,
                void* v, int lead_v, void* work, int room, void* info, void* options, int batches),
            cusolverDnSgesvdjBatched, cusolverDnDgesvdjBatched, cusolverDnCgesvdjBatched,
            cusolverDnZgesvdjBatched);
TP_BY_DTYPE(kTrsm,
            int(void* handle, int side, int half, int operation, int diagonal, int m, int n,
                const void* alpha, void* a, int lead_a, void* b, int lead_b),
            cublasStrsm_v2, cublasDtrsm_v2, cublasCtrsm_v2, cublasZtrsm_v2);
TP_BY_DTYPE(kTrsmBatched,
            int(void* handle, int side, int half, int operation, int diagonal, int m, int n,
                const void* alpha, void* a, int lead_a, void* b, int lead_b, int batches),
            cublasStrsmBatched, cublasDtrsmBatched, cublasCtrsmBatched, cublasZtrsmBatched);
TP_BY_DTYPE(kGetrfBatched,
            int(void* handle, int n, void* table, int lead, void* pivots, void* info, int batches),
            cublasSgetrfBatched, cublasDgetrfBatched, cublasCgetrfBatched, cublasZgetrfBatched);
TP_BY_DTYPE(kGeqrfBatched,
            int(void* handle, int m, int n, void* table, int lead, void* tau_table, int* info, int batches),
            cublasSgeqrfBatched, cublasDgeqrfBatched, cublasCgeqrfBatched, cublasZgeqrfBatched);

int cusparseCreate(void** handle);
int cusparseSetStream(void* handle, void* stream);
int cusparseCreateCsr(void** matrix, int64_t rows, int64_t columns, int64_t entries, void* starts,
                      void* indices, void* values, int starts_type, int indices_type, int base, int type);
int cusparseCreateDnMat(void** matrix, int64_t rows, int64_t columns, int64_t lead, void* values, int type,
                        int order);
int cusparseCreateDnVec(void** vector, int64_t size, void* values, int type);
int cusparseDestroySpMat(void* matrix);
int cusparseDestroyDnMat(void* matrix);
int cusparseDestroyDnVec(void* vector);
int cusparseSpMM_bufferSize(void* handle, int op_a, int op_b, const void* alpha, void* a, void* b,
                            const void* beta, void* c, int type, int algorithm, size_t* bytes);
int cusparseSpMM(void* handle, int op_a, int op_b, const void* alpha, void* a, void* b, const void* beta,
                 void* c, int type, int algorithm, void* workspace);
int cusparseSpMV_bufferSize(void* handle, int op_a, const void* alpha, void* a, void* x, const void* beta,
                            void* y, int type, int algorithm, size_t* bytes);
int cusparseSpMV(void* handle, int op_a, const void* alpha, void* a, void* x, const void* beta, void* y,
                 int type, int algorithm, void* workspace);
int cusparseSDDMM_bufferSize(void* handle, int op_a, int op_b, const void* alpha, void* a, void* b,
                             const void* beta, void* c, int type, int algorithm, size_t* bytes);
int cusparseSDDMM_preprocess(void* handle, int op_a, int op_b, const void* alpha, void* a, void* b,
                             const void* beta, void* c, int type, int algorithm, void* workspace);
int cusparseSDDMM(void* handle, int op_a, int op_b, const void* alpha, void* a, void* b, const void* beta,
                  void* c, int type, int algorithm, void* workspace);
int cusparseCsr2cscEx2_bufferSize(void* handle, int rows, int columns, int entries, void* values,
                                  void* starts, void* indices, void* new_values, void* new_starts,
                                  void* new_indices, int type, int action, int base, int algorithm,
                                  size_t* bytes);
int cusparseCsr2cscEx2(void* handle, int rows, int columns, int entries, void* values, void* starts,
                       void* indices, void* new_values, void* new_starts, void* new_indices, int type,
                       int action, int base, int algorithm, void* workspace);

}  // namespace tp::cuda
