// OpenCL devices with addressable memory. Graphs are the runtime's recorded launches.
#include <bitset>
#include <sstream>
#include <unordered_map>

#include "drivers/opencl/memory.h"
#include "drivers/opencl/queues.h"
#include "drivers/opencl/spirv.h"

namespace tp::opencl {
namespace {

constexpr size_t kMaxStagedBytes = 64 << 10;  // a larger upload from pageable memory waits for the queue
constexpr size_t kTransferBytes = 16 << 20;   // of a copy between cards, at a time

// They come as options named "number DEVICE NAME" and "text DEVICE NAME".
std::vector<Properties> read_properties(const Options& options, size_t devices) {
  std::vector<Properties> all(devices);
  for (const auto& [key, value] : options) {
    std::string kind, name;
    size_t device;
    if (!(std::istringstream(key) >> kind >> device >> name)) continue;
    if (kind == "text")
      all[device][name] = value;
    else
      all[device][name] = int64_t{std::stoll(value)};
  }
  return all;
}

class OpenClDriver final : public QueueOwner {
 public:
  explicit OpenClDriver(const Options& options)
      : session_(options),
        memory_(session_),
        spirv_(*this, session_, memory_, options),
        properties_(read_properties(options, device_count())) {
    if (session_.devices.empty()) return;
    build_flags_ = options.at("flags");
    has_priorities_ = options.at("priorities") == "1";
    for (int device = 0; device < device_count(); device++)
      default_queues_.push_back(static_cast<CommandQueue*>(create_queue(device, 0)));
    providers_ = open_libraries(*this, options);
  }

  int device_count() override { return session_.devices.size(); }
  Properties properties(int device) override { return properties_[device]; }

  void* allocate(int device, size_t bytes) override {
    return memory_.allocate(device, bytes, largest(device));
  }
  void release(int, void* data, size_t) override {
    for (CommandQueue* queue : all_queues()) queue->finish();  // another device may be copying from it
    memory_.release(data);
  }
  void* allocate_pinned(size_t bytes) override { return memory_.allocate(Memory::kHost, bytes, largest(0)); }
  void release_pinned(void* data) override { release(Memory::kHost, data, 0); }

  void copy(Queue stream, void* to, const void* from, size_t bytes) override {
    if (!bytes || to == from) return;  // OpenCL refuses both
    CommandQueue& queue = queue_of(stream);
    if (memory_.device_of(to, queue.device) != queue.device ||
        memory_.device_of(from, queue.device) != queue.device)
      return copy_through_host(queue, static_cast<char*>(to), static_cast<const char*>(from), bytes);
    const bool to_ours = memory_.owns(to), from_ours = memory_.owns(from);
    if (to_ours && !from_ours && bytes <= kMaxStagedBytes) {
      std::vector<char> staged(static_cast<const char*>(from), static_cast<const char*>(from) + bytes);
      void* copied;
      memory_.copy(queue.handle, /*blocks=*/false, to, staged.data(), bytes, &copied);
      queue.keep_until(std::make_shared<Marker>(session_, copied), std::move(staged));
    } else {
      memory_.copy(queue.handle, /*blocks=*/!(to_ours && from_ours), to, from, bytes, nullptr);
    }
    queue.count_command();
    if (!to_ours) spirv_.raise_fault();
  }

  void* create_queue(int device, int priority) override {
    std::lock_guard lock(mutex_);
    return queues_.emplace_back(new CommandQueue(session_, device, has_priorities_ && priority < 0));
  }
  bool query(Queue stream) override { return queue_of(stream).is_idle(); }
  void synchronize(Queue stream) override { queue_of(stream).finish(), spirv_.raise_fault(); }
  void synchronize_device(int device) override {
    for (CommandQueue* queue : all_queues())
      if (queue->device == device) queue->finish();
    spirv_.raise_fault();
  }
  void pause(Queue stream, int64_t nanoseconds) override {
    CommandQueue& queue = queue_of(stream);
    const SharedMarker reached = queue.mark();
    const auto over = std::make_shared<Marker>(session_, CREATE(clCreateUserEvent, session_.context));
    queue.hold_for(*over);
    std::thread([this, reached, over, nanoseconds] {
      TRY(clWaitForEvents, 1, reached->list());  // whoever waits for the queue hears of a failure
      std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds));
      TRY(clSetUserEventStatus, *over->list(), CL_COMPLETE);
    }).detach();
  }

  // One of our events holds the marker of its latest record.
  void* create_event(int, bool) override { return new SharedMarker; }
  void destroy_event(int, void* event) override { delete static_cast<SharedMarker*>(event); }
  void record(Queue stream, void* event, bool) override {
    SharedMarker fresh = queue_of(stream).mark();
    std::lock_guard lock(mutex_);
    static_cast<SharedMarker*>(event)->swap(fresh);
  }
  void wait(Queue stream, void* event, bool) override {
    if (const SharedMarker marker = marker_of(event)) queue_of(stream).hold_for(*marker);
  }
  bool query_event(int, void* event) override {
    const SharedMarker marker = marker_of(event);
    return !marker || marker->is_done();
  }
  void synchronize_event(int, void* event) override {
    if (const SharedMarker marker = marker_of(event)) marker->wait();
    spirv_.raise_fault();
  }
  double milliseconds_between(int, void* start, void* end) override {
    const SharedMarker first = marker_of(start), last = marker_of(end);
    TORCH_CHECK(first && last, "Both events must be recorded before calculating elapsed time.");
    return (last->nanoseconds() - first->nanoseconds()) / 1e6;
  }

  void* load_kernel(int device, const std::string& image, const std::string& name) override {
    const char* binary = image.data();
    const size_t bytes = image.size();
    void* const* target = &session_.devices[device];
    void* program = CREATE(clCreateProgramWithBinary, session_.context, 1, target, &bytes, &binary, nullptr);
    CALL(clBuildProgram, program, 1, target, build_flags_.c_str(), nullptr, nullptr);
    return new Kernel{program, name};
  }
  void launch(Queue stream, const KernelCall& call) override {
    CommandQueue& queue = queue_of(stream);
    const size_t items = call.items, threads = call.threads;
    std::lock_guard lock(launch_mutex_);  // arguments are state of the kernel
    Kernel& loaded = *static_cast<Kernel*>(call.kernel);
    Kernel::Nulls nulls;
    for (size_t index = 0; index < call.pointers.size(); index++) nulls[index] = !call.pointers[index];
    void*& kernel = loaded.objects[nulls];
    if (!kernel) kernel = CREATE(clCreateKernel, loaded.program, loaded.name.c_str());
    memory_.set_arguments(kernel, call.pointers);
    CALL(clSetKernelArg, kernel, call.pointers.size(), call.parameters.size() * sizeof(int64_t),
         call.parameters.data());
    CALL(clEnqueueNDRangeKernel, queue.handle, kernel, 1, nullptr, &items, &threads, 0, nullptr, nullptr);
    queue.count_command();
  }

  c10::ArrayRef<Provider> providers() override { return providers_; }

  const Session& session() const override { return session_; }
  CommandQueue& queue_of(Queue stream) override {
    if (!stream.handle) return *default_queues_[stream.device];
    std::lock_guard lock(mutex_);
    TORCH_CHECK(std::ranges::find(queues_, stream.handle) != queues_.end(),
                "The `opencl` driver cannot use another library's stream. Make one with torch.Stream().");
    return *static_cast<CommandQueue*>(stream.handle);
  }

 private:
  // NVIDIA's driver refuses a null argument where the same kernel object once had a pointer. So each
  // pattern of null pointers has an object of its own.
  struct Kernel {
    using Nulls = std::bitset<128>;
    void* program;
    std::string name;
    std::unordered_map<Nulls, void*> objects;
  };

  size_t largest(int device) const { return std::get<int64_t>(properties_[device].at("largest_allocation")); }

  // A queue cannot reach another card's memory. Each side gets a queue that nothing else is in.
  void copy_through_host(CommandQueue& queue, char* to, const char* from, size_t bytes) {
    queue.finish();
    std::lock_guard lock(transfer_mutex_);
    while (transfer_queues_.size() < session_.devices.size())
      transfer_queues_.push_back(new CommandQueue(session_, transfer_queues_.size(), false));
    void* reading = transfer_queues_[memory_.device_of(from, queue.device)]->handle;
    void* writing = transfer_queues_[memory_.device_of(to, queue.device)]->handle;
    std::vector<char> staged(std::min(bytes, kTransferBytes));
    for (size_t done = 0; done < bytes; done += staged.size()) {
      const size_t part = std::min(staged.size(), bytes - done);
      memory_.copy(reading, /*blocks=*/true, staged.data(), from + done, part, nullptr);
      memory_.copy(writing, /*blocks=*/true, to + done, staged.data(), part, nullptr);
    }
  }

  SharedMarker marker_of(void* event) {
    std::lock_guard lock(mutex_);
    return *static_cast<SharedMarker*>(event);
  }
  std::vector<CommandQueue*> all_queues() {
    std::lock_guard lock(mutex_);
    return queues_;
  }

  const Session session_;
  Memory memory_;
  Spirv spirv_;
  const std::vector<Properties> properties_;
  std::string build_flags_;
  bool has_priorities_ = false;
  std::mutex mutex_, launch_mutex_, transfer_mutex_;
  std::vector<CommandQueue*> queues_, default_queues_, transfer_queues_;
  Providers providers_;
};

}  // namespace
}  // namespace tp::opencl

tp::Driver* torchport_open_driver(const tp::Options& options) {
  return new tp::opencl::OpenClDriver(options);
}
