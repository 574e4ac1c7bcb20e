// MIOpen's convolution. As in the real one, a pass runs only after Find, with the workspace that it named.
#pragma once

#include <array>

#include "miopen_tensors.h"

struct Convolution : miopenConvolutionDescriptor {
  std::vector<int> padding, stride, dilation;
  int groups = 1;
};

namespace {

enum Operand { kInput, kWeight, kOutput };
constexpr int kAlgorithm = 1;  // "direct" in all three enums
constexpr size_t kWorkspaceBytes = 4096;

struct Problem {
  Operand written;
  Tensor x, w, y;
  Convolution convolution;

  Problem(Operand written, miopenTensorDescriptor_t x, miopenTensorDescriptor_t w, miopenTensorDescriptor_t y,
          miopenConvolutionDescriptor_t convolution)
      : written(written),
        x(open(x)),
        w(open(w)),
        y(open(y)),
        convolution(*static_cast<Convolution*>(convolution)) {}

  miopenStatus_t validate() const {
    const size_t rank = convolution.stride.size() + 2;
    const int groups = convolution.groups;
    REQUIRE(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank, miopenStatusBadParm);
    REQUIRE(x.type == w.type && x.type == y.type, miopenStatusBadParm);
    REQUIRE(x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * groups, miopenStatusBadParm);
    REQUIRE(y.sizes[1] == w.sizes[0] && w.sizes[0] % groups == 0, miopenStatusBadParm);
    for (size_t axis = 0; axis + 2 < rank; axis++) {
      const int reach = convolution.dilation[axis] * (w.sizes[axis + 2] - 1) + 1;
      const int padded = x.sizes[axis + 2] + 2 * convolution.padding[axis];
      REQUIRE(y.sizes[axis + 2] == (padded - reach) / convolution.stride[axis] + 1, miopenStatusBadParm);
    }
    const auto all_are = [&](bool last) {
      return x.has_layout(last) && w.has_layout(last) && y.has_layout(last);
    };
    REQUIRE(all_are(false) || all_are(true), miopenStatusBadParm);
    return miopenStatusSuccess;
  }

  std::vector<int> key() const {
    std::vector<int> key = {written, x.type, convolution.groups};
    for (const auto* part :
         {&x.sizes, &x.strides, &w.sizes, &convolution.padding, &convolution.stride, &convolution.dilation})
      key.insert(key.end(), part->begin(), part->end());
    return key;
  }

  // Calls `visit` with the offsets of every input, weight and output that meet in a product.
  template <class Visit>
  void for_each_term(Visit visit) const {
    const int64_t positions = y.elements() / y.sizes[0] / y.sizes[1],
                  taps = w.elements() / w.sizes[0] / w.sizes[1];
    for (int64_t position = 0; position < positions; position++)
      for (int64_t tap = 0; tap < taps; tap++) {
        std::array<int64_t, 3> at = {};
        bool inside = true;
        int64_t p = position, t = tap;
        for (size_t d = 2; d < x.sizes.size(); p /= y.sizes[d], t /= w.sizes[d], d++) {
          const int64_t source = p % y.sizes[d] * convolution.stride[d - 2] - convolution.padding[d - 2] +
                                 t % w.sizes[d] * convolution.dilation[d - 2];
          inside &= source >= 0 && source < x.sizes[d];
          at = {at[0] + source * x.strides[d], at[1] + t % w.sizes[d] * w.strides[d],
                at[2] + p % y.sizes[d] * y.strides[d]};
        }
        for (int image = 0; inside && image < x.sizes[0]; image++)
          for (int filter = 0; filter < w.sizes[0]; filter++) {
            const int first_channel = filter / (w.sizes[0] / convolution.groups) * w.sizes[1];
            for (int channel = 0; channel < w.sizes[1]; channel++)
              visit({at[0] + image * x.strides[0] + (first_channel + channel) * x.strides[1],
                     at[1] + filter * w.strides[0] + channel * w.strides[1],
                     at[2] + image * y.strides[0] + filter * y.strides[1]});
          }
      }
  }

  miopenStatus_t run(miopenHandle_t handle, std::array<const void*, 3> data) const {
    if (const miopenStatus_t status = validate()) return status;
    REQUIRE(x.is_at(data[0]) && w.is_at(data[1]) && y.is_at(data[2]), miopenStatusBadParm);
    return compute(handle, [*this, data] {
      const int first = (written + 1) % 3, second = (written + 2) % 3;
      std::vector<double> sums(std::array{&x, &w, &y}[written]->elements());
      for_each_term([&](std::array<int64_t, 3> at) {
        sums[at[written]] +=
            load(data[first], x.type, at[first]).real() * load(data[second], x.type, at[second]).real();
      });
      for (size_t index = 0; index < sums.size(); index++)
        store(const_cast<void*>(data[written]), x.type, index, sums[index]);
    });
  }

  miopenStatus_t measure(size_t* bytes) const { return *bytes = kWorkspaceBytes, validate(); }

  // It overwrites the result and waits for the stream, so it is for scratch memory outside a capture.
  miopenStatus_t find(miopenHandle_t handle, std::array<const void*, 3> data, int room, int* count,
                      miopenConvAlgoPerf_t* found, void* workspace, size_t bytes) const {
    REQUIRE(room >= 1 && (!bytes || is_device_memory(workspace, bytes)), miopenStatusBadParm);
    load_kernels(open(handle).device);  // it tries gemms too
    if (getenv("MIOPEN_ENABLE_LOGGING_CMD"))
      fprintf(stderr, "MIOpenDriver conv --in_layout %s\n", x.has_layout(false) ? "NCHW" : "NHWC");
    if (const miopenStatus_t status = run(handle, data)) return status;
    REQUIRE(hipStreamSynchronize(open(handle).stream) == hipSuccess, miopenStatusUnknownError);
    open(handle).found.insert(key());
    *count = 1;
    *found = {{miopenConvFwdAlgorithm_t(kAlgorithm)}, 0.1f, kWorkspaceBytes};
    return miopenStatusSuccess;
  }

  miopenStatus_t convolve(miopenHandle_t handle, const void* alpha, const void* beta,
                          std::array<const void*, 3> data, int algorithm, void* workspace,
                          size_t bytes) const {
    REQUIRE(overwrites(alpha, beta), miopenStatusNotImplemented);
    REQUIRE(open(handle).found.contains(key()) && algorithm == kAlgorithm, miopenStatusUnknownError);
    REQUIRE(bytes >= kWorkspaceBytes && is_device_memory(workspace, bytes), miopenStatusBadParm);
    return run(handle, data);
  }
};

}  // namespace

using Described = const miopenTensorDescriptor_t;
using Convolving = const miopenConvolutionDescriptor_t;

miopenStatus_t miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t* made) {
  return *made = new Convolution, miopenStatusSuccess;
}
miopenStatus_t miopenDestroyConvolutionDescriptor(Convolving convolution) {
  return delete static_cast<Convolution*>(convolution), miopenStatusSuccess;
}
miopenStatus_t miopenInitConvolutionNdDescriptor(Convolving convolution, int rank, const int* padding,
                                                 const int* stride, const int* dilation,
                                                 miopenConvolutionMode_t mode) {
  REQUIRE((rank == 2 || rank == 3) && mode == miopenConvolution, miopenStatusBadParm);
  for (int axis = 0; axis < rank; axis++)
    REQUIRE(padding[axis] >= 0 && stride[axis] >= 1 && dilation[axis] >= 1, miopenStatusBadParm);
  *static_cast<Convolution*>(convolution) = {
      {}, {padding, padding + rank}, {stride, stride + rank}, {dilation, dilation + rank}};
  return miopenStatusSuccess;
}
miopenStatus_t miopenSetConvolutionGroupCount(Convolving convolution, int groups) {
  REQUIRE(groups >= 1, miopenStatusBadParm);
  return static_cast<Convolution*>(convolution)->groups = groups, miopenStatusSuccess;
}
miopenStatus_t miopenSetConvolutionAttribute(Convolving, const miopenConvolutionAttrib_t attribute,
                                             int value) {
  REQUIRE(attribute == MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC && (value == 0 || value == 1),
          miopenStatusBadParm);
  return miopenStatusSuccess;
}

miopenStatus_t miopenConvolutionForwardGetWorkSpaceSize(miopenHandle_t, Described w, Described x,
                                                        Convolving how, Described y, size_t* bytes) {
  return Problem(kOutput, x, w, y, how).measure(bytes);
}
miopenStatus_t miopenConvolutionBackwardDataGetWorkSpaceSize(miopenHandle_t, Described dy, Described w,
                                                             Convolving how, Described dx, size_t* bytes) {
  return Problem(kInput, dx, w, dy, how).measure(bytes);
}
miopenStatus_t miopenConvolutionBackwardWeightsGetWorkSpaceSize(miopenHandle_t, Described dy, Described x,
                                                                Convolving how, Described dw, size_t* bytes) {
  return Problem(kWeight, x, dw, dy, how).measure(bytes);
}

miopenStatus_t miopenFindConvolutionForwardAlgorithm(miopenHandle_t handle, Described x, const void* x_data,
                                                     Described w, const void* w_data, Convolving how,
                                                     Described y, void* y_data, const int room, int* count,
                                                     miopenConvAlgoPerf_t* found, void* workspace,
                                                     size_t bytes, bool) {
  return Problem(kOutput, x, w, y, how)
      .find(handle, {x_data, w_data, y_data}, room, count, found, workspace, bytes);
}
miopenStatus_t miopenFindConvolutionBackwardDataAlgorithm(miopenHandle_t handle, Described dy,
                                                          const void* dy_data, Described w,
                                                          const void* w_data, Convolving how, Described dx,
                                                          void* dx_data, const int room, int* count,
                                                          miopenConvAlgoPerf_t* found, void* workspace,
                                                          size_t bytes, bool) {
  return Problem(kInput, dx, w, dy, how)
      .find(handle, {dx_data, w_data, dy_data}, room, count, found, workspace, bytes);
}
miopenStatus_t miopenFindConvolutionBackwardWeightsAlgorithm(miopenHandle_t handle, Described dy,
                                                             const void* dy_data, Described x,
                                                             const void* x_data, Convolving how, Described dw,
                                                             void* dw_data, const int room, int* count,
                                                             miopenConvAlgoPerf_t* found, void* workspace,
                                                             size_t bytes, bool) {
  return Problem(kWeight, x, dw, dy, how)
      .find(handle, {x_data, dw_data, dy_data}, room, count, found, workspace, bytes);
}

miopenStatus_t miopenConvolutionForward(miopenHandle_t handle, const void* alpha, Described x,
                                        const void* x_data, Described w, const void* w_data, Convolving how,
                                        miopenConvFwdAlgorithm_t algorithm, const void* beta, Described y,
                                        void* y_data, void* workspace, size_t bytes) {
  return Problem(kOutput, x, w, y, how)
      .convolve(handle, alpha, beta, {x_data, w_data, y_data}, algorithm, workspace, bytes);
}
miopenStatus_t miopenConvolutionBackwardData(miopenHandle_t handle, const void* alpha, Described dy,
                                             const void* dy_data, Described w, const void* w_data,
                                             Convolving how, miopenConvBwdDataAlgorithm_t algorithm,
                                             const void* beta, Described dx, void* dx_data, void* workspace,
                                             size_t bytes) {
  return Problem(kInput, dx, w, dy, how)
      .convolve(handle, alpha, beta, {dx_data, w_data, dy_data}, algorithm, workspace, bytes);
}
miopenStatus_t miopenConvolutionBackwardWeights(miopenHandle_t handle, const void* alpha, Described dy,
                                                const void* dy_data, Described x, const void* x_data,
                                                Convolving how, miopenConvBwdWeightsAlgorithm_t algorithm,
                                                const void* beta, Described dw, void* dw_data,
                                                void* workspace, size_t bytes) {
  return Problem(kWeight, x, dw, dy, how)
      .convolve(handle, alpha, beta, {x_data, dw_data, dy_data}, algorithm, workspace, bytes);
}
