// The part of hipBLAS 2 and 3, rocBLAS and MIOpen 3 that we call. Handles are `void*` and enums `int`.
// tests/drivers/test_headers.py compares these declarations with AMD's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tp::hip {

enum : int {
  HIP_R_32F = 0,
  HIP_R_64F = 1,
  HIP_R_16F = 2,
  HIP_C_32F = 4,
  HIP_C_64F = 5,
  HIP_R_16BF = 14,
  HIPBLAS_OP_N = 111,
  HIPBLAS_OP_T = 112,
  HIPBLAS_COMPUTE_32F = 2,
  HIPBLAS_COMPUTE_64F = 7,
  HIPBLAS_GEMM_DEFAULT = 160,
  rocblas_atomics_not_allowed = 0,
  rocblas_atomics_allowed = 1,
  miopenStatusSuccess = 0,
  miopenStatusNotImplemented = 6,
  miopenStatusUnknownError = 7,
  miopenStatusUnsupportedOp = 8,
  miopenHalf = 0,
  miopenFloat = 1,
  miopenBFloat16 = 5,
  miopenConvolution = 0,
  miopenBNSpatial = 1,
  MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC = 1,
};

struct Algorithm {  // miopenConvAlgoPerf_t
  int id;
  float milliseconds;
  size_t workspace_bytes;
};

const char* hipblasStatusToString(int status);
int hipblasCreate(void** handle);
int hipblasSetStream(void* handle, void* stream);
int hipblasGemmEx_v2(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha, const void* a,
                     int type_a, int lead_a, const void* b, int type_b, int lead_b, const void* beta, void* c,
                     int type_c, int lead_c, int compute, int algorithm);
int hipblasGemmStridedBatchedEx_v2(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                                   const void* a, int type_a, int lead_a, int64_t stride_a, const void* b,
                                   int type_b, int lead_b, int64_t stride_b, const void* beta, void* c,
                                   int type_c, int lead_c, int64_t stride_c, int batches, int compute,
                                   int algorithm);
int rocblas_set_workspace(void* handle, void* workspace, size_t bytes);
int rocblas_set_atomics_mode(void* handle, int mode);

const char* miopenGetErrorString(int status);
int miopenGetVersion(size_t* major, size_t* minor, size_t* patch);
int miopenCreateWithStream(void** handle, void* stream);
int miopenSetStream(void* handle, void* stream);
int miopenCreateTensorDescriptor(void** tensor);
int miopenSetTensorDescriptor(void* tensor, int type, int rank, const int* sizes, const int* strides);
int miopenDeriveBNTensorDescriptor(void* derived, void* input, int mode);
int miopenDestroyTensorDescriptor(void* tensor);
int miopenCreateConvolutionDescriptor(void** convolution);
int miopenInitConvolutionNdDescriptor(void* convolution, int rank, const int* padding, const int* stride,
                                      const int* dilation, int mode);
int miopenSetConvolutionGroupCount(void* convolution, int groups);
int miopenSetConvolutionAttribute(void* convolution, int attribute, int value);
int miopenDestroyConvolutionDescriptor(void* convolution);
int miopenConvolutionForwardGetWorkSpaceSize(void* handle, void* w, void* x, void* convolution, void* y,
                                             size_t* bytes);
int miopenConvolutionBackwardDataGetWorkSpaceSize(void* handle, void* dy, void* w, void* convolution,
                                                  void* dx, size_t* bytes);
int miopenConvolutionBackwardWeightsGetWorkSpaceSize(void* handle, void* dy, void* x, void* convolution,
                                                     void* dw, size_t* bytes);
int miopenFindConvolutionForwardAlgorithm(void* handle, void* x, const void* x_data, void* w,
                                          const void* w_data, void* convolution, void* y, void* y_data,
                                          int room, int* count, Algorithm* found, void* workspace,
                                          size_t bytes, bool exhaustive);
int miopenFindConvolutionBackwardDataAlgorithm(void* handle, void* dy, const void* dy_data, void* w,
                                               const void* w_data, void* convolution, void* dx, void* dx_data,
                                               int room, int* count, Algorithm* found, void* workspace,
                                               size_t bytes, bool exhaustive);
int miopenFindConvolutionBackwardWeightsAlgorithm(void* handle, void* dy, const void* dy_data, void* x,
                                                  const void* x_data, void* convolution, void* dw,
                                                  void* dw_data, int room, int* count, Algorithm* found,
                                                  void* workspace, size_t bytes, bool exhaustive);
int miopenConvolutionForward(void* handle, const void* alpha, void* x, const void* x_data, void* w,
                             const void* w_data, void* convolution, int algorithm, const void* beta, void* y,
                             void* y_data, void* workspace, size_t bytes);
int miopenConvolutionBackwardData(void* handle, const void* alpha, void* dy, const void* dy_data, void* w,
                                  const void* w_data, void* convolution, int algorithm, const void* beta,
                                  void* dx, void* dx_data, void* workspace, size_t bytes);
int miopenConvolutionBackwardWeights(void* handle, const void* alpha, void* dy, const void* dy_data, void* x,
                                     const void* x_data, void* convolution, int algorithm, const void* beta,
                                     void* dw, void* dw_data, void* workspace, size_t bytes);
int miopenBatchNormalizationForwardTraining(void* handle, int mode, void* alpha, void* beta, void* x,
                                            const void* x_data, void* y, void* y_data, void* channels,
                                            void* weight, void* bias, double momentum, void* running_mean,
                                            void* running_variance, double epsilon, void* mean,
                                            void* inverse_deviation);
int miopenBatchNormalizationForwardInference(void* handle, int mode, void* alpha, void* beta, void* x,
                                             const void* x_data, void* y, void* y_data, void* channels,
                                             void* weight, void* bias, void* running_mean,
                                             void* running_variance, double epsilon);
int miopenBatchNormalizationBackward(void* handle, int mode, const void* alpha, const void* beta,
                                     const void* weight_alpha, const void* weight_beta, void* x,
                                     const void* x_data, void* dy, const void* dy_data, void* dx,
                                     void* dx_data, void* channels, const void* weight, void* weight_gradient,
                                     void* bias_gradient, double epsilon, const void* mean,
                                     const void* inverse_deviation);

}  // namespace tp::hip
