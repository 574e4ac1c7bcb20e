// Convolution by oneDNN: its GPU engine in our own queues, or its CPU engine on a CPU device's memory.
#include <array>

#include "drivers/opencl/dnn_api.h"
#include "drivers/opencl/queues.h"

#define TRY_DNN(name, ...) TP_FUNCTION(engines_.library, name)(__VA_ARGS__)
#define DNN(name, ...) engines_.check(#name, TRY_DNN(name, __VA_ARGS__))
// Owns a handle, which `destroy` ends.
#define OWNED(destroy, handle) Owned(handle, TP_FUNCTION(engines_.library, destroy))

namespace tp::opencl {
namespace {

using Owned = std::unique_ptr<void, int (*)(void*)>;

const std::map<c10::ScalarType, int> kDnnTypes = {
    {c10::kFloat, dnnl_f32}, {c10::kHalf, dnnl_f16}, {c10::kBFloat16, dnnl_bf16}, {c10::kDouble, dnnl_f64}};

// By pass: what oneDNN calls the input, the weight and the output.
constexpr int kRoles[3][3] = {{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                              {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
                              {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}};

// oneDNN gives the groups a dimension of their own.
Geometry split_into_groups(Geometry weight, int64_t groups) {
  if (groups == 1) return weight;
  weight.sizes[0] /= groups;
  weight.strides.insert(weight.strides.begin(), weight.sizes[0] * weight.strides[0]);
  weight.sizes.insert(weight.sizes.begin(), groups);
  return weight;
}

// oneDNN's engine for each of our devices, and its stream for each queue. Callers hold `mutex`.
class Engines {
 public:
  Engines(QueueOwner& driver, const std::string& path)
      : library(open_library(path)), driver(driver), session(driver.session()) {}

  void check(const char* call, int status) {
    if (status == dnnl_success) return;
    throw_device_error(status, c10::str("oneDNN error: ", TRY_DNN(dnnl_status2str, status), " (in ", call,
                                        "). To do without it, set torch.backends.cudnn.enabled = False."));
  }

  void* engine(int device) {
    void*& engine = by_device_[device];
    if (engine) return engine;
    if (session.is_gpu)
      DNN(dnnl_ocl_interop_engine_create, &engine, session.devices[device], session.context);
    else
      DNN(dnnl_engine_create, &engine, dnnl_cpu, 0);
    return engine;
  }

  void* stream(const CommandQueue& queue) {
    void*& stream = by_queue_[queue.handle];
    if (stream) return stream;
    if (session.is_gpu)
      DNN(dnnl_ocl_interop_stream_create, &stream, engine(queue.device), queue.handle);
    else
      DNN(dnnl_stream_create, &stream, engine(queue.device), dnnl_stream_in_order);
    return stream;
  }

  Owned wrap(int device, const void* layout, void* data) {
    void* memory;
    if (session.is_gpu)
      DNN(dnnl_ocl_interop_memory_create, &memory, layout, engine(device), dnnl_ocl_interop_usm, data);
    else
      DNN(dnnl_memory_create, &memory, layout, engine(device), data);
    return OWNED(dnnl_memory_destroy, memory);
  }

  void* const library;
  QueueOwner& driver;
  const Session& session;
  std::mutex mutex;

 private:
  Engines& engines_ = *this;  // for the macros
  std::map<int, void*> by_device_;
  std::map<void*, void*> by_queue_;
};

class OneDnnConvolution final : public Routine {
 public:
  OneDnnConvolution(Engines& engines, int device, const Convolution& problem)
      : engines_(engines),
        roles_(kRoles[int(problem.which)]),
        layouts_{layout_of(problem.input, problem.dtype),
                 layout_of(split_into_groups(problem.weight, problem.groups), problem.dtype),
                 layout_of(problem.output, problem.dtype)},
        plan_(plan(engines.engine(device), problem)) {
    if (!plan_ || is_reference()) return;
    void* primitive;
    DNN(dnnl_primitive_create, &primitive, plan_.get());
    primitive_ = OWNED(dnnl_primitive_destroy, primitive);
    scratch_layout_ = TRY_DNN(dnnl_primitive_desc_query_md, plan_.get(), dnnl_query_scratchpad_md, 0);
  }

  bool is_taken() const { return bool(primitive_); }
  size_t workspace_bytes() override { return TRY_DNN(dnnl_memory_desc_get_size, scratch_layout_); }

  void run(Queue stream, c10::ArrayRef<void*> pointers, void* workspace) override {
    CommandQueue& queue = engines_.driver.queue_of(stream);
    const bool on_cpu = !engines_.session.is_gpu;
    if (on_cpu) queue.finish();
    std::lock_guard lock(engines_.mutex);
    std::vector<Owned> memories;
    std::vector<Argument> arguments;
    const auto pass = [&](int role, const void* layout, void* data) {
      arguments.push_back({role, memories.emplace_back(engines_.wrap(stream.device, layout, data)).get()});
    };
    for (int index = 0; index < 3; index++) pass(roles_[index], layouts_[index].get(), pointers[index]);
    if (workspace_bytes()) pass(DNNL_ARG_SCRATCHPAD, scratch_layout_, workspace);
    DNN(dnnl_primitive_execute, primitive_.get(), engines_.stream(queue), arguments.size(), arguments.data());
    if (on_cpu)
      DNN(dnnl_stream_wait, engines_.stream(queue));
    else
      queue.count_command();
  }

 private:
  Owned layout_of(const Geometry& geometry, c10::ScalarType type) {
    void* layout;
    DNN(dnnl_memory_desc_create_with_strides, &layout, geometry.sizes.size(), geometry.sizes.data(),
        kDnnTypes.at(type), geometry.strides.data());
    return OWNED(dnnl_memory_desc_destroy, layout);
  }

  // Null if oneDNN has no kernel for the problem.
  Owned plan(void* engine, const Convolution& problem) {
    void* attributes;
    DNN(dnnl_primitive_attr_create, &attributes);
    const Owned owned_attributes = OWNED(dnnl_primitive_attr_destroy, attributes);
    DNN(dnnl_primitive_attr_set_scratchpad_mode, attributes, dnnl_scratchpad_mode_user);
    if (problem.deterministic) DNN(dnnl_primitive_attr_set_deterministic, attributes, 1);

    std::vector<int64_t> gaps = problem.dilation;  // oneDNN counts the elements that are skipped
    for (int64_t& gap : gaps) gap--;
    const int64_t *stride = problem.stride.data(), *padding = problem.padding.data();
    const void *input = layouts_[0].get(), *weight = layouts_[1].get(), *output = layouts_[2].get();
    const auto taken = [&](int status, void*& made) {
      if (status != dnnl_unimplemented) engines_.check("planning a convolution", status);
      return OWNED(dnnl_primitive_desc_destroy, status == dnnl_success ? made : nullptr);
    };
    void* made = nullptr;
    Owned forward = taken(TRY_DNN(dnnl_convolution_forward_primitive_desc_create, &made, engine,
                                  dnnl_forward_training, dnnl_convolution_direct, input, weight, nullptr,
                                  output, stride, gaps.data(), padding, padding, attributes),
                          made);
    if (!forward || problem.which == ConvolutionPass::kForward) return forward;
    if (problem.which == ConvolutionPass::kGradInput)
      return taken(TRY_DNN(dnnl_convolution_backward_data_primitive_desc_create, &made, engine,
                           dnnl_convolution_direct, input, weight, output, stride, gaps.data(), padding,
                           padding, forward.get(), attributes),
                   made);
    return taken(TRY_DNN(dnnl_convolution_backward_weights_primitive_desc_create, &made, engine,
                         dnnl_convolution_direct, input, weight, nullptr, output, stride, gaps.data(),
                         padding, padding, forward.get(), attributes),
                 made);
  }

  // On a GPU, oneDNN's last resort is a plain loop nest, where our own kernel is tiled.
  bool is_reference() {
    const char* implementation;
    DNN(dnnl_primitive_desc_query, plan_.get(), dnnl_query_impl_info_str, 0, &implementation);
    return std::string_view(implementation).starts_with("ocl:ref");
  }

  Engines& engines_;
  const int* roles_;
  const std::array<Owned, 3> layouts_;
  const Owned plan_;
  Owned primitive_{nullptr, nullptr};
  const void* scratch_layout_ = nullptr;
};

class OneDnn {
 public:
  OneDnn(QueueOwner& driver, const std::string& path) : engines_(driver, path) {}

  std::unique_ptr<Routine> convolution(int device, const Convolution& problem) {
    if (!kDnnTypes.contains(problem.dtype)) return nullptr;
    std::lock_guard lock(engines_.mutex);
    auto routine = std::make_unique<OneDnnConvolution>(engines_, device, problem);
    return routine->is_taken() ? std::move(routine) : nullptr;
  }

 private:
  Engines engines_;
};

}  // namespace
}  // namespace tp::opencl

tp::Providers tp::open_libraries(Driver& driver, const Options& options) {
  if (options.at("dnn").empty()) return {};
  const auto onednn =
      std::make_shared<opencl::OneDnn>(static_cast<opencl::QueueOwner&>(driver), options.at("dnn"));
  return {provider("oneDNN", onednn, &opencl::OneDnn::convolution)};
}
