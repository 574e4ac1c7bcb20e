// MIOpen's handles and tensor descriptors.
#pragma once

#include <miopen/miopen.h>

#include <set>
#include <vector>

#include "rocblas.h"

struct Handle : miopenHandle {
  int device;
  hipStream_t stream;
  std::set<std::vector<int>> found;  // the problems that Find has seen
};

struct Tensor : miopenTensorDescriptor {
  hipDataType type;
  std::vector<int> sizes, strides;

  int64_t elements() const {
    int64_t count = 1;
    for (int size : sizes) count *= size;
    return count;
  }
  bool is_at(const void* data) const { return is_device_memory(data, elements() * size_of(type)); }
  bool has_layout(bool channels_last) const {
    int64_t stride = channels_last ? sizes[1] : 1;
    for (size_t dimension = sizes.size() - 1; dimension > 1; stride *= sizes[dimension--])
      if (strides[dimension] != stride) return false;
    return strides[1] == (channels_last ? 1 : stride) && strides[0] == elements() / sizes[0];
  }
  bool operator==(const Tensor& other) const {
    return type == other.type && sizes == other.sizes && strides == other.strides;
  }
};

inline Handle& open(miopenHandle_t handle) { return *static_cast<Handle*>(handle); }
inline Tensor& open(miopenTensorDescriptor_t tensor) { return *static_cast<Tensor*>(tensor); }

inline bool overwrites(const void* alpha, const void* beta) {
  return *static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0;
}
inline miopenStatus_t compute(miopenHandle_t handle, std::function<void()> work) {
  REQUIRE(is_current(open(handle).device), miopenStatusBadParm);
  return run_in_order(open(handle).stream, std::move(work)) ? miopenStatusSuccess : miopenStatusUnknownError;
}
