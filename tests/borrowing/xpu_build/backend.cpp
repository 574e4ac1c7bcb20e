// What libc10_xpu and libtorch_xpu register, on the CPU's memory. Work is done at once, by PyTorch's CPU
// kernels, and only a pause keeps a stream busy. As on XPU, there is no default stream, every thread begins
// on the first of a pool, and each record makes a new event.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <sys/mman.h>

#include <span>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;
using c10::IValue;

constexpr int kDevices = 2, kStreams = 32;
constexpr size_t kMemory = size_t(8) << 30;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::XPU);

c10::Device xpu(int index) { return {c10::kXPU, c10::DeviceIndex(index)}; }

struct Graph {
  std::vector<std::function<void()>> nodes, undone;
};
struct Queue {
  Clock::time_point idle_at;
  Graph* capture = nullptr;
} queues[kDevices][kStreams];
using Event = Queue;

thread_local int current_device = 0, current_ids[kDevices] = {};
thread_local void* queue_of_last_kernel;
std::atomic<int> handed_out = 0;
std::atomic<int64_t> allocated_bytes = 0;

int index_of(c10::Device device) {
  TORCH_CHECK(device.is_xpu(), "Expected a XPU device, but got ", device);
  return device.has_index() ? device.index() : current_device;
}
Queue& queue_of(c10::Stream stream) { return queues[index_of(stream.device())][stream.id()]; }
Queue& current_queue(int device = current_device) { return queues[device][current_ids[device]]; }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kXPU; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return xpu(current_device); }
  void setDevice(c10::Device device) const override { current_device = index_of(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { setDevice(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return xpu(std::exchange(current_device, index_of(device)));
  }
  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, xpu(index_of(device)), current_ids[index_of(device)]);
  }
  c10::Stream getNewStream(c10::Device device, int) const override {
    return c10::Stream(c10::Stream::UNSAFE, xpu(index_of(device)), handed_out++ % kStreams);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    return current_ids[stream.device_index()] = stream.id(), before;
  }
  void* getStreamNativeHandle(c10::Stream stream) const override { return &queue_of(stream); }
  bool queryStream(const c10::Stream& stream) const override { return queryEvent(&queue_of(stream)); }
  void synchronizeStream(const c10::Stream& stream) const override { synchronizeEvent(&queue_of(stream)); }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    for (Queue& queue : queues[device]) synchronizeEvent(&queue);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    destroyEvent(*event, 0);
    *event = new Event{std::max(queue_of(stream).idle_at, Clock::now()), queue_of(stream).capture};
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete (Event*)event; }
  void block(void* handle, const c10::Stream& stream) const override {
    if (!handle) return;
    Queue &queue = queue_of(stream), &event = *(Event*)handle;
    queue = {std::max(queue.idle_at, event.idle_at), event.capture ? event.capture : queue.capture};
  }
  bool queryEvent(void* event) const override { return !event || ((Event*)event)->idle_at <= Clock::now(); }
  void synchronizeEvent(void* event) const override {
    if (!event) return;
    TORCH_CHECK(!((Event*)event)->capture, "wait cannot be called for a queue which is recording");
    std::this_thread::sleep_until(((Event*)event)->idle_at);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(((Event*)end)->idle_at - ((Event*)start)->idle_at)
        .count();
  }
};

struct Allocator final : c10::DeviceAllocator {
  static constexpr size_t kHeader = 4096;
  static void free(void* data) {
    if (!data) return;
    size_t* header = (size_t*)((char*)data - kHeader);
    allocated_bytes -= *header;
    munmap(header, *header + kHeader);
  }
  c10::DataPtr allocate(size_t bytes) override {
    if (!bytes) return {nullptr, nullptr, free, xpu(current_device)};
    TORCH_CHECK_WITH(OutOfMemoryError, allocated_bytes + bytes <= kMemory, "XPU out of memory");
    void* header = mmap(nullptr, bytes + kHeader, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocated_bytes += *(size_t*)header = bytes;
    return {(char*)header + kHeader, (char*)header + kHeader, free, xpu(current_device)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free; }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override { return {}; }
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override {}
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
    return {kMemory - allocated_bytes, kMemory};
  }
};

struct HostAllocator final : at::HostAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = aligned_alloc(512, (bytes + 511) / 512 * 512);
    return {data, data, ::free, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
  bool record_event(void*, void*, c10::Stream) override { return false; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

struct Generator final : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};  // the seed and the offset

  explicit Generator(int device) : GeneratorImpl(xpu(device), kKeys) {}
  void set_current_seed(uint64_t seed) override { state[0] = seed, state[1] = 0; }
  uint64_t current_seed() const override { return state[0]; }
  uint64_t seed() override { return set_current_seed(c10::detail::getNonDeterministicRandom()), state[0]; }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }
  void set_state(const c10::TensorImpl& bytes) override { memcpy(state, bytes.data(), sizeof state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const auto bytes = at::detail::empty_cpu({sizeof state}, c10::kByte);
    return memcpy(bytes.mutable_data_ptr(), state, sizeof state), bytes.getIntrusivePtr();
  }
  Generator* clone_impl() const override {
    auto* copy = new Generator(device_.index());
    return memcpy(copy->state, state, sizeof state), copy;
  }
};

struct Hooks final : at::XPUHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasXPU(); }
  bool hasXPU() const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kDevices; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    static const auto* defaults = new at::Generator[]{getNewGenerator(0), getNewGenerator(1)};
    return defaults[index_of(xpu(device))];
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<Generator>(index_of(xpu(device)));
  }
};

at::Tensor like(const at::Tensor& tensor, c10::Storage storage) {
  const auto keys = storage.device().is_cpu() ? c10::DispatchKeySet(c10::DispatchKey::CPU) : kKeys;
  at::Tensor made = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, tensor.dtype());
  made.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  made._set_conj(tensor.is_conj()), made._set_neg(tensor.is_neg());
  return made;
}

c10::Storage upload(const c10::Storage& cpu) {
  c10::Storage made(c10::Storage::use_byte_size_t(), cpu.nbytes(), c10::GetAllocator(c10::kXPU), true);
  if (cpu.nbytes()) memcpy(made.mutable_data(), cpu.data(), cpu.nbytes());
  return made;
}

template <class Map>
IValue mapped(const IValue& value, Map map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(mapped(item, map));
  return list;
}

c10::Stack compute(const c10::OperatorHandle& op, c10::Stack stack, int device) {
  const auto draw = [](const at::Generator& generator) {
    TORCH_CHECK(generator.device().is_xpu(), "Expected a 'xpu' device type for generator");
    uint64_t* state = generator.get<Generator>()->state;
    return state[0] * 7919 + (state[1] += 4);
  };
  at::Generator cpu_default = at::detail::getDefaultCPUGenerator();
  std::optional<at::Tensor> cpu_state;
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    const auto given = std::ranges::find_if(stack, &IValue::isGenerator);
    cpu_state = cpu_default.get_state();
    cpu_default.set_current_seed(draw(given == stack.end()
                                          ? at::detail::getXPUHooks().getDefaultGenerator(device)
                                          : std::exchange(*given, IValue()).toGenerator()));
  }
  if (op.operator_name().name == "aten::_softmax" || op.operator_name().name == "aten::_log_softmax")
    TORCH_CHECK(!stack[2].toBool(), "the mock has no half_to_float");
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  if (cpu_state) cpu_default.set_state(*cpu_state);
  return stack;
}

void run(const c10::OperatorHandle& op, c10::Stack* stack) {
  TORCH_CHECK(at::getAccelerator() == c10::kXPU, "an XPU kernel runs, and the accelerator is another");
  const auto& formals = op.schema().arguments();
  c10::Stack arguments = torch::jit::pop(*stack, formals.size());
  struct Pair {
    at::Tensor own, cpu;
    bool written;
  };
  std::vector<Pair> pairs;
  int device = -1;
  for (size_t i = 0; i < formals.size(); i++) {
    if (arguments[i].isDevice())
      device = index_of(arguments[i].toDevice()), arguments[i] = c10::Device(c10::kCPU);
    const bool written = formals[i].alias_info() && formals[i].alias_info()->isWrite();
    arguments[i] = mapped(arguments[i], [&](const at::Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      device = index_of(tensor.device());
      c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                           {tensor.storage().mutable_data(), c10::kCPU}, c10::GetCPUAllocator(), true);
      for (const Pair& pair : pairs) {
        if (pair.own.is_same(tensor)) return pairs.emplace_back(tensor, at::Tensor(pair.cpu), written).cpu;
        if (pair.own.is_alias_of(tensor)) storage = pair.cpu.storage();
      }
      return pairs.emplace_back(tensor, like(tensor, storage), written).cpu;
    });
  }
  const c10::DeviceGuard guard(xpu(device < 0 ? current_device : device));
  queue_of_last_kernel = &current_queue();
  Graph* graph = current_queue().capture;
  // A capture computes too, for the shapes of its results. When it ends, what it wrote is put back.
  for (size_t i = 0; graph && i < formals.size(); i++)
    if (formals[i].alias_info() && formals[i].alias_info()->isWrite())
      mapped(arguments[i], [&](const at::Tensor& tensor) {
        if (tensor.numel())
          graph->undone.push_back([tensor, before = tensor.clone()] { tensor.copy_(before); });
        return tensor;
      });

  std::vector<at::Tensor> fresh;
  for (const IValue& value : compute(op, arguments, current_device)) {
    for (const auto& [own, cpu, written] : pairs) {
      if (!written) continue;
      if (cpu.storage().data() != own.storage().data()) {  // it has grown
        own.storage().set_data_ptr_noswap(upload(cpu.storage()).set_data_ptr({}));
        own.storage().set_nbytes(cpu.storage().nbytes());
        cpu.storage().set_data_ptr_noswap({own.storage().mutable_data(), c10::kCPU});
      }
      own.unsafeGetTensorImpl()->set_sizes_and_strides(cpu.sizes(), cpu.strides(), cpu.storage_offset());
    }
    stack->push_back(mapped(value, [&](const at::Tensor& result) {
      for (const Pair& pair : pairs)
        if (pair.cpu.is_same(result)) return pair.own;
      for (const Pair& pair : pairs)
        if (pair.cpu.is_alias_of(result)) return like(result, pair.own.storage());
      if (std::ranges::any_of(
              arguments, [&](auto& given) { return given.isTensor() && given.toTensor().is_same(result); }))
        return result;
      const at::Tensor own = like(result, upload(result.storage()));
      fresh.push_back(like(own, {{}, own.storage().nbytes(), {own.storage().mutable_data(), c10::kCPU}}));
      return own;
    }));
  }
  if (!graph) return;
  graph->nodes.push_back([op, arguments, fresh, device = current_device] {
    auto target = fresh.begin();
    for (const IValue& value :
         fresh.empty() ? (compute(op, arguments, device), c10::Stack()) : compute(op, arguments, device))
      mapped(value, [&](const at::Tensor& result) {
        return target == fresh.end() ? result : (*target++).copy_(result);
      });
  });
}

// oneDNN's, which has no gradient.
void choose_attention(const c10::OperatorHandle&, c10::Stack* stack) {
  const c10::Stack given = torch::jit::pop(*stack, 8);
  const bool learns = at::GradMode::is_enabled() && given[0].toTensor().requires_grad();
  TORCH_CHECK(given[0].toTensor().is_xpu() && at::globalContext().userEnabledMathSDP(),
              "No available kernel.");
  stack->push_back(int64_t(learns ? at::SDPBackend::math : at::SDPBackend::overrideable));
}

}  // namespace

extern "C" {

void install() {
  c10::impl::registerDeviceGuard(c10::kXPU, new Guard);
  c10::SetAllocator(c10::kXPU, new Allocator);
  at::setHostAllocator(c10::kXPU, new HostAllocator);
  new (const_cast<at::XPUHooksInterface*>(&at::detail::getXPUHooks())) Hooks;
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) at::CUDAHooksInterface;
}

void add_kernel(const char* name, const char* overload) {
  const bool chooses = name == std::string_view("aten::_fused_sdp_choice");
  new auto(c10::Dispatcher::singleton().registerImpl(
      {name, overload}, c10::DispatchKey::XPU,
      chooses ? c10::KernelFunction::makeFromBoxedFunction<choose_attention>()
              : c10::KernelFunction::makeFromBoxedFunction<run>(),
      std::nullopt, nullptr, "registered at backend.cpp:1"));
}

int device() { return current_device; }
int exchange_device(int device) { return std::exchange(current_device, device); }
void* last_queue() { return queue_of_last_kernel; }
int64_t allocated() { return allocated_bytes; }
void pause_for(int64_t nanoseconds) {
  Queue& queue = current_queue();
  if (!queue.capture)
    queue.idle_at = std::max(queue.idle_at, Clock::now()) + std::chrono::nanoseconds(nanoseconds);
}

Graph* begin_capture() { return current_queue().capture = new Graph; }
void end_capture(Graph* graph) {
  for (auto& row : queues)
    for (Queue& queue : row)
      if (queue.capture == graph) queue.capture = nullptr;
  const c10::InferenceMode unseen;
  for (; !graph->undone.empty(); graph->undone.pop_back()) graph->undone.back()();
}
void replay(Graph* graph) {
  const c10::InferenceMode unseen;
  queue_of_last_kernel = &current_queue();
  for (const auto& node : graph->nodes) node();
}
}
