// MIOpen 3.0 by plain loops.
#include <miopen/version.h>

#include "miopen_batch_norm.h"
#include "miopen_convolution.h"

const char* miopenGetErrorString(miopenStatus_t status) {
  return status == miopenStatusBadParm ? "miopenStatusBadParm" : "miopenStatusUnknownError";
}
miopenStatus_t miopenGetVersion(size_t* major, size_t* minor, size_t* patch) {
  *major = MIOPEN_VERSION_MAJOR, *minor = MIOPEN_VERSION_MINOR, *patch = MIOPEN_VERSION_PATCH;
  return miopenStatusSuccess;
}
miopenStatus_t miopenCreateWithStream(miopenHandle_t* handle, hipStream_t stream) {
  start_hipblaslt();
  hipGetDevice(&open(*handle = new Handle).device);
  return miopenSetStream(*handle, stream);
}
miopenStatus_t miopenSetStream(miopenHandle_t handle, hipStream_t stream) {
  return open(handle).stream = stream, miopenStatusSuccess;
}

miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t* tensor) {
  return *tensor = new Tensor, miopenStatusSuccess;
}
miopenStatus_t miopenDestroyTensorDescriptor(miopenTensorDescriptor_t tensor) {
  return delete &open(tensor), miopenStatusSuccess;
}
miopenStatus_t miopenSetTensorDescriptor(miopenTensorDescriptor_t tensor, miopenDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  REQUIRE(type == miopenFloat || type == miopenHalf || type == miopenBFloat16, miopenStatusNotImplemented);
  REQUIRE(rank >= 1 && rank <= 5, miopenStatusBadParm);
  for (int dimension = 0; dimension < rank; dimension++)
    REQUIRE(sizes[dimension] > 0 && strides[dimension] > 0, miopenStatusBadParm);
  const hipDataType element = type == miopenFloat ? HIP_R_32F : type == miopenHalf ? HIP_R_16F : HIP_R_16BF;
  open(tensor) = {{}, element, {sizes, sizes + rank}, {strides, strides + rank}};
  return miopenStatusSuccess;
}
