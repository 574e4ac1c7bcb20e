// Convolution and batch norm by MIOpen.
#include <array>
#include <climits>
#include <mutex>

#include "drivers/hip/libraries_api.h"
#include "drivers/hip/providers.h"
#include "drivers/library.h"

#define MIOPEN(name) TP_FUNCTION(miopen_.library(), name)
#define CALL_MIOPEN(name, ...) miopen_.check(#name, MIOPEN(name)(__VA_ARGS__))

namespace tp::hip {
namespace {

using Descriptor = std::unique_ptr<void, int (*)(void*)>;

const std::map<c10::ScalarType, int> kDnnTypes = {
    {c10::kFloat, miopenFloat}, {c10::kHalf, miopenHalf}, {c10::kBFloat16, miopenBFloat16}};
constexpr size_t kHandleMebibytes = 192;  // rocBLAS's largest workspace, and room for hipBLASLt's
float one = 1, zero = 0;  // MIOpen takes no other scales, and some of its calls want them writable

std::vector<int> as_ints(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }
int64_t elements_of(const Geometry& geometry) {
  int64_t count = 1;
  for (int64_t size : geometry.sizes) count *= size;
  return count;
}

// Any stride is right for a dimension of size 1, but MIOpen tells the layout by all of them.
Geometry packed(Geometry geometry, bool channels_last) {
  int64_t stride = 1;
  const auto place = [&](size_t dimension) {
    geometry.strides[dimension] = std::exchange(stride, stride * geometry.sizes[dimension]);
  };
  if (channels_last) place(1);
  for (size_t dimension = geometry.sizes.size() - 1; dimension > 1; dimension--) place(dimension);
  if (!channels_last) place(1);
  place(0);
  return geometry;
}
bool is_contiguous(const Geometry& geometry) {
  const Geometry plain = packed(geometry, false);
  for (size_t dimension = 0; dimension < geometry.sizes.size(); dimension++)
    if (geometry.sizes[dimension] > 1 && geometry.strides[dimension] != plain.strides[dimension])
      return false;
  return true;
}

// The library and its handles. Callers hold `mutex`.
class Miopen {
 public:
  Miopen(Driver& driver, std::string path) : driver(driver), path_(std::move(path)) {}

  void* library() { return library_ ? library_ : library_ = open_library(path_); }
  void check(const char* call, int status) {
    if (status == miopenStatusSuccess) return;
    throw_device_error(status,
                       c10::str("HIP error: ", MIOPEN(miopenGetErrorString)(status), " (in ", call,
                                "). To do without MIOpen, set torch.backends.cudnn.enabled = False."));
  }

  // A handle keeps what Find has found, so a device has one, and it moves from stream to stream.
  void* handle_on(Queue queue) {
    driver.make_current(queue.device);
    void*& handle = handles_[queue.device];
    if (!handle) {  // hipBLASLt, which it starts, ends the process if it cannot allocate
      TORCH_CHECK_WITH(OutOfMemoryError, driver.free_memory(queue.device) >= kHandleMebibytes << 20,
                       "HIP out of memory. MIOpen needs ", kHandleMebibytes, " MiB to start.");
      CALL_MIOPEN(miopenCreateWithStream, &handle, queue.handle);
    }
    CALL_MIOPEN(miopenSetStream, handle, queue.handle);
    return handle;
  }
  // Find runs and times kernels, which it must not do in a stream that may be capturing.
  Queue trial_queue(int device) {
    void*& queue = trial_queues_[device];
    if (!queue) queue = driver.create_queue(device, 0);
    return {device, queue};
  }

  Descriptor new_tensor() {
    void* tensor;
    CALL_MIOPEN(miopenCreateTensorDescriptor, &tensor);
    return {tensor, MIOPEN(miopenDestroyTensorDescriptor)};
  }
  Descriptor describe(const Geometry& geometry, c10::ScalarType type) {
    Descriptor tensor = new_tensor();
    CALL_MIOPEN(miopenSetTensorDescriptor, tensor.get(), kDnnTypes.at(type), geometry.sizes.size(),
                as_ints(geometry.sizes).data(), as_ints(geometry.strides).data());
    return tensor;
  }

  Driver& driver;
  std::mutex mutex;
  bool lacked_memory = false;  // for the last search, which is then tried once more

 private:
  Miopen& miopen_ = *this;  // for the macros
  const std::string path_;
  void* library_ = nullptr;
  std::map<int, void*> handles_, trial_queues_;
};

class MiopenConvolution final : public Routine {
 public:
  MiopenConvolution(Miopen& miopen, const Convolution& problem) : miopen_(miopen), pass_(int(problem.which)) {
    const std::array geometries = {&problem.input, &problem.weight, &problem.output};
    const bool channels_last =
        !std::ranges::all_of(geometries, [](auto* each) { return is_contiguous(*each); });
    for (const Geometry* geometry : geometries) {
      tensors_.push_back(miopen_.describe(packed(*geometry, channels_last), problem.dtype));
      bytes_.push_back(elements_of(*geometry) * c10::elementSize(problem.dtype));
    }
    void* made;
    CALL_MIOPEN(miopenCreateConvolutionDescriptor, &made);
    convolution_ = {made, MIOPEN(miopenDestroyConvolutionDescriptor)};
    CALL_MIOPEN(miopenInitConvolutionNdDescriptor, made, problem.stride.size(),
                as_ints(problem.padding).data(), as_ints(problem.stride).data(),
                as_ints(problem.dilation).data(), miopenConvolution);
    CALL_MIOPEN(miopenSetConvolutionGroupCount, made, problem.groups);
    CALL_MIOPEN(miopenSetConvolutionAttribute, made, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC,
                problem.deterministic);
  }

  // MIOpen runs no convolution that it has not been asked to find first. False if it cannot.
  bool find(int device, bool exhaustive) {
    const Queue queue = miopen_.trial_queue(device);
    void* handle = miopen_.handle_on(queue);
    const auto [first, second, result] = kOrders[pass_];
    const std::array measure = {MIOPEN(miopenConvolutionForwardGetWorkSpaceSize),
                                MIOPEN(miopenConvolutionBackwardDataGetWorkSpaceSize),
                                MIOPEN(miopenConvolutionBackwardWeightsGetWorkSpaceSize)};
    const bool swapped = pass_ == int(ConvolutionPass::kForward);  // that one alone takes the weight first
    size_t room = 0;
    if (!is_served("asking for a workspace's size",
                   measure[pass_](handle, tensor(swapped ? second : first), tensor(swapped ? first : second),
                                  convolution_.get(), tensor(result), &room)))
      return false;

    const auto scratch = [&](size_t bytes) {
      const auto release = [this, device, bytes](void* data) {
        try {
          miopen_.driver.release(device, data, bytes);
        } catch (const c10::Error& error) {
          TORCH_WARN(error.what_without_backtrace());
        }
      };
      return std::unique_ptr<void, decltype(release)>(
          bytes ? miopen_.driver.allocate(device, bytes) : nullptr, release);
    };
    const std::array data = {scratch(bytes_[0]), scratch(bytes_[1]), scratch(bytes_[2])};
    const bool has_data = data[0] && data[1] && data[2];
    const auto workspace =
        scratch(has_data ? room : 0);  // without one, Find keeps to algorithms that need none
    const bool is_second_try = std::exchange(miopen_.lacked_memory, false);
    if (!has_data || (room && !workspace)) {
      const std::string lack =
          c10::str("MIOpen needs ", ((bytes_[0] + bytes_[1] + bytes_[2] + room) >> 20) + 1,
                   " MiB of free memory to search for a convolution's best algorithm");
      miopen_.lacked_memory = !is_second_try;
      TORCH_CHECK_WITH(OutOfMemoryError, is_second_try, lack);
      TORCH_WARN(lack, ", so ", has_data ? "a slower algorithm" : "torchport's own slower kernel",
                 " runs this shape from now on. Run it once while more memory is free.");
      if (!has_data) return false;
    }
    const std::array search = {MIOPEN(miopenFindConvolutionForwardAlgorithm),
                               MIOPEN(miopenFindConvolutionBackwardDataAlgorithm),
                               MIOPEN(miopenFindConvolutionBackwardWeightsAlgorithm)};
    int count = 0;
    const int status =
        search[pass_](handle, tensor(first), data[first].get(), tensor(second), data[second].get(),
                      convolution_.get(), tensor(result), data[result].get(), 1, &count, &algorithm_,
                      workspace.get(), workspace ? room : 0, exhaustive);
    miopen_.driver.synchronize(queue);
    if (status == miopenStatusUnknownError) {  // which is also how it says that no algorithm fits
      TORCH_WARN("MIOpen failed to find an algorithm for a convolution, so torchport's own kernel runs it.");
      return false;
    }
    return is_served("finding a convolution's algorithm", status) && count > 0;
  }

  size_t workspace_bytes() override { return algorithm_.workspace_bytes; }

  void run(Queue queue, c10::ArrayRef<void*> pointers, void* workspace) override {
    std::lock_guard lock(miopen_.mutex);
    const auto [first, second, result] = kOrders[pass_];
    const std::array convolve = {MIOPEN(miopenConvolutionForward), MIOPEN(miopenConvolutionBackwardData),
                                 MIOPEN(miopenConvolutionBackwardWeights)};
    miopen_.check("a convolution",
                  convolve[pass_](miopen_.handle_on(queue), &one, tensor(first), pointers[first],
                                  tensor(second), pointers[second], convolution_.get(), algorithm_.id, &zero,
                                  tensor(result), pointers[result], workspace, workspace_bytes()));
  }

 private:
  // By pass: in which order MIOpen takes the input (0), the weight (1) and the output (2).
  static constexpr int kOrders[3][3] = {{0, 1, 2}, {2, 1, 0}, {2, 0, 1}};

  void* tensor(int index) const { return tensors_[index].get(); }
  bool is_served(const char* call, int status) {
    if (status == miopenStatusNotImplemented || status == miopenStatusUnsupportedOp) return false;
    miopen_.check(call, status);
    return true;
  }

  Miopen& miopen_;
  const int pass_;  // a ConvolutionPass, as an index
  std::vector<Descriptor> tensors_;
  std::vector<size_t> bytes_;
  Descriptor convolution_{nullptr, nullptr};
  Algorithm algorithm_{};
};

class MiopenBatchNorm final : public Routine {
 public:
  MiopenBatchNorm(Miopen& miopen, const BatchNorm& problem)
      : miopen_(miopen),
        problem_(problem),
        input_(miopen.describe(packed(problem.input, false), problem.dtype)),
        channels_(miopen.new_tensor()) {
    CALL_MIOPEN(miopenDeriveBNTensorDescriptor, channels_.get(), input_.get(), miopenBNSpatial);
  }

  size_t workspace_bytes() override { return 0; }
  void run(Queue queue, c10::ArrayRef<void*> p, void*) override {
    std::lock_guard lock(miopen_.mutex);
    void *handle = miopen_.handle_on(queue), *x = input_.get(), *channels = channels_.get();
    if (problem_.which == BatchNormPass::kTraining)
      CALL_MIOPEN(miopenBatchNormalizationForwardTraining, handle, miopenBNSpatial, &one, &zero, x, p[0], x,
                  p[1], channels, p[2], p[3], problem_.momentum, p[4], p[5], problem_.epsilon, p[6], p[7]);
    else if (problem_.which == BatchNormPass::kInference)
      CALL_MIOPEN(miopenBatchNormalizationForwardInference, handle, miopenBNSpatial, &one, &zero, x, p[0], x,
                  p[1], channels, p[2], p[3], p[4], p[5], problem_.epsilon);
    else
      CALL_MIOPEN(miopenBatchNormalizationBackward, handle, miopenBNSpatial, &one, &zero, &one, &zero, x,
                  p[0], x, p[1], x, p[2], channels, p[3], p[4], p[5], problem_.epsilon, p[6], p[7]);
  }

 private:
  Miopen& miopen_;
  const BatchNorm problem_;
  const Descriptor input_, channels_;
};

class MiopenDnn {
 public:
  MiopenDnn(Driver& driver, const Options& options)
      : miopen_(driver, options.at("dnn")), takes_channels_last_(options.contains("channels_last")) {}

  void before_capture(int device) {
    std::lock_guard lock(miopen_.mutex);
    miopen_.handle_on(miopen_.trial_queue(device));
  }

  std::unique_ptr<Routine> convolution(int device, const Convolution& problem) {
    for (const Geometry* geometry : {&problem.input, &problem.weight, &problem.output})
      if (!takes(*geometry, problem.dtype) || !(takes_channels_last_ || is_contiguous(*geometry)))
        return nullptr;
    std::lock_guard lock(miopen_.mutex);
    auto routine = std::make_unique<MiopenConvolution>(miopen_, problem);
    return routine->find(device, problem.benchmark) ? std::move(routine) : nullptr;
  }

  // Within the limits that PyTorch's ROCm build keeps by default. Our own kernels take the rest.
  std::unique_ptr<Routine> batch_norm(int device, const BatchNorm& problem) {
    if (!takes(problem.input, problem.dtype) || !is_contiguous(problem.input)) return nullptr;
    std::lock_guard lock(miopen_.mutex);
    size_t major, minor, patch;
    CALL_MIOPEN(miopenGetVersion, &major, &minor, &patch);
    if (problem.dtype == c10::kBFloat16 && major * 100 + minor < 304) return nullptr;
    miopen_.handle_on(miopen_.trial_queue(device));  // now, while a lack of memory can be mended
    return std::make_unique<MiopenBatchNorm>(miopen_, problem);
  }

 private:
  static bool takes(const Geometry& geometry, c10::ScalarType type) {
    return kDnnTypes.contains(type) && elements_of(geometry) <= INT_MAX;
  }

  Miopen miopen_;
  const bool takes_channels_last_;
};

}  // namespace

void add_miopen(Providers& providers, Driver& driver, const Options& options) {
  if (options.at("dnn").empty()) return;
  const auto miopen = std::make_shared<MiopenDnn>(driver, options);
  providers.push_back(provider("MIOpen", miopen, &MiopenDnn::convolution));
  providers.push_back(provider("MIOpen", miopen, &MiopenDnn::batch_norm));
}

}  // namespace tp::hip
