// The part of cuDNN that runs recurrent layers, declared as in api.h.
#pragma once

#include <cstddef>

namespace tp::cuda {

enum : int {
  CUDNN_RNN_ALGO_PERSIST_STATIC = 1,
  CUDNN_RNN_RELU = 0,
  CUDNN_RNN_TANH = 1,
  CUDNN_LSTM = 2,
  CUDNN_GRU = 3,
  CUDNN_RNN_DOUBLE_BIAS = 2,
  CUDNN_UNIDIRECTIONAL = 0,
  CUDNN_LINEAR_INPUT = 0,
  CUDNN_TENSOR_OP_MATH = 1,
  CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED = 1,
  CUDNN_FWD_MODE_INFERENCE = 0,
  CUDNN_FWD_MODE_TRAINING = 1,
  CUDNN_WGRAD_MODE_ADD = 0,
};

int cudnnCreateRNNDescriptor(void** layer);
int cudnnDestroyRNNDescriptor(void* layer);
int cudnnSetRNNDescriptor_v8(void* layer, int algorithm, int cell, int biases, int directions, int input,
                             int type, int compute, int math, int features, int width, int projected,
                             int layers, void* dropout, unsigned flags);
int cudnnCreateRNNDataDescriptor(void** sequence);
int cudnnDestroyRNNDataDescriptor(void* sequence);
int cudnnSetRNNDataDescriptor(void* sequence, int type, int layout, int steps, int rows, int features,
                              const int* lengths, void* padding);
int cudnnCreateTensorDescriptor(void** tensor);
int cudnnDestroyTensorDescriptor(void* tensor);
int cudnnSetTensorNdDescriptor(void* tensor, int type, int rank, const int* sizes, const int* strides);
int cudnnGetRNNWeightSpaceSize(void* handle, void* layer, size_t* bytes);
int cudnnGetRNNWeightParams(void* handle, void* layer, int number, size_t bytes, void* weights, int gate,
                            void* matrix, void** matrix_at, void* bias, void** bias_at);
int cudnnGetRNNTempSpaceSizes(void* handle, void* layer, int mode, void* input, size_t* work,
                              size_t* reserve);
int cudnnRNNForward(void* handle, void* layer, int mode, void* lengths, void* x_shape, void* x, void* y_shape,
                    void* y, void* h_shape, void* h, void* last_h, void* c_shape, void* c, void* last_c,
                    size_t weight_bytes, void* weights, size_t work_bytes, void* work, size_t reserve_bytes,
                    void* reserve);
int cudnnRNNBackwardData_v8(void* handle, void* layer, void* lengths, void* y_shape, void* y, void* grad_y,
                            void* x_shape, void* grad_x, void* h_shape, void* h, void* grad_last_h,
                            void* grad_h, void* c_shape, void* c, void* grad_last_c, void* grad_c,
                            size_t weight_bytes, void* weights, size_t work_bytes, void* work,
                            size_t reserve_bytes, void* reserve);
int cudnnRNNBackwardWeights_v8(void* handle, void* layer, int mode, void* lengths, void* x_shape, void* x,
                               void* h_shape, void* h, void* y_shape, void* y, size_t weight_bytes,
                               void* grad_weights, size_t work_bytes, void* work, size_t reserve_bytes,
                               void* reserve);

}  // namespace tp::cuda
