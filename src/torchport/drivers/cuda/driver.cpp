// NVIDIA GPUs, through libcuda.
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>

#include "drivers/cuda/api.h"
#include "drivers/library.h"

#define TRY(name, ...) TP_FUNCTION(library_, name)(__VA_ARGS__)
#define CALL(name, ...) check(#name, TRY(name, __VA_ARGS__))

namespace tp::cuda {
namespace {

constexpr std::pair<const char*, int> kAttributes[] = {
    {"major", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {"minor", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {"multi_processor_count", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {"warp_size", CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {"is_integrated", CU_DEVICE_ATTRIBUTE_INTEGRATED},
    {"is_multi_gpu_board", CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD},
    {"max_threads_per_block", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {"max_threads_per_multi_processor", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {"regs_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {"shared_memory_per_block", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {"shared_memory_per_block_optin", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {"shared_memory_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {"L2_cache_size", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {"clock_rate", CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
    {"memory_clock_rate", CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
    {"memory_bus_width", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    {"pci_bus_id", CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
    {"pci_device_id", CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID},
    {"pci_domain_id", CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID},
};

// An image that needs dynamic shared memory ends with the amount and these words. See `compile_for`.
constexpr std::string_view kSharedBytes = " bytes of dynamic shared memory";
struct Kernel {
  void* function;
  unsigned shared_bytes = 0;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(const Options& options) : library_(open_library(options.at("library"))) {
    int count = 0;
    if (const int status = TRY(cuInit, 0); status != CUDA_ERROR_NO_DEVICE) {
      check("cuInit. Check `nvidia-smi`, or use `--driver host`", status);
      CALL(cuDeviceGetCount, &count);
    }
    contexts_ = std::vector<Context>(count);
    providers_ = open_libraries(*this, options);
  }

  int device_count() override { return contexts_.size(); }

  Properties properties(int device) override {
    char name[256];
    unsigned char uuid[16];
    size_t total;
    CALL(cuDeviceGetName, name, sizeof name, handle_of(device));
    CALL(cuDeviceGetUuid_v2, uuid, handle_of(device));
    CALL(cuDeviceTotalMem_v2, &total, handle_of(device));
    std::string hex;
    for (unsigned char byte : uuid) hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    Properties properties{
        {"name", name}, {"gcnArchName", name}, {"uuid", hex}, {"total_memory", int64_t(total)}};
    for (const auto& [key, attribute] : kAttributes) {
      int value;
      CALL(cuDeviceGetAttribute, &value, attribute, handle_of(device));
      properties[key] = int64_t{value};
    }
    return properties;
  }

  size_t free_memory(int device) override {
    size_t free, total;
    bind(device);
    CALL(cuMemGetInfo_v2, &free, &total);
    return free;
  }
  void* allocate(int device, size_t bytes) override {
    void* data = nullptr;
    bind(device);
    const int status = TRY(cuMemAlloc_v2, &data, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check("cuMemAlloc", status);
    return data;
  }
  void release(int device, void* data, size_t) override {
    bind(device);
    CALL(cuMemFree_v2, data);
  }
  void* allocate_pinned(size_t bytes) override {
    void* data = nullptr;
    bind(0);
    const int status = TRY(cuMemHostAlloc, &data, bytes, CU_MEMHOSTALLOC_PORTABLE);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check("cuMemHostAlloc", status);
    return data;
  }
  void release_pinned(void* data) override {
    bind(0);
    CALL(cuMemFreeHost, data);
  }
  void copy(Queue queue, void* to, const void* from, size_t bytes) override {
    CALL(cuMemcpyAsync, to, from, bytes, bind(queue));
  }

  void* create_queue(int device, int priority) override {
    void* stream;
    bind(device);
    CALL(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority);
    return stream;
  }
  bool query(Queue queue) override { return finished("cuStreamQuery", TRY(cuStreamQuery, bind(queue))); }
  void synchronize(Queue queue) override { CALL(cuStreamSynchronize, bind(queue)); }
  void synchronize_device(int device) override {
    bind(device);
    CALL(cuCtxSynchronize);
  }
  void pause(Queue queue, int64_t nanoseconds) override {
    const auto sleep = [](void* time) {
      std::this_thread::sleep_for(std::chrono::nanoseconds(reinterpret_cast<int64_t>(time)));
    };
    CALL(cuLaunchHostFunc, bind(queue), sleep, reinterpret_cast<void*>(nanoseconds));
  }

  void* create_event(int device, bool timing) override {
    void* event;
    bind(device);
    CALL(cuEventCreate, &event, timing ? 0 : CU_EVENT_DISABLE_TIMING);
    return event;
  }
  void destroy_event(int device, void* event) override {
    bind(device);
    CALL(cuEventDestroy_v2, event);
  }
  void record(Queue queue, void* event, bool external) override {
    CALL(cuEventRecordWithFlags, event, bind(queue), external ? CU_EVENT_RECORD_EXTERNAL : 0);
  }
  void wait(Queue queue, void* event, bool external) override {
    CALL(cuStreamWaitEvent, bind(queue), event, external ? CU_EVENT_WAIT_EXTERNAL : 0);
  }
  bool query_event(int device, void* event) override {
    bind(device);
    return finished("cuEventQuery", TRY(cuEventQuery, event));
  }
  void synchronize_event(int device, void* event) override {
    bind(device);
    CALL(cuEventSynchronize, event);
  }
  double milliseconds_between(int device, void* start, void* end) override {
    float milliseconds;
    bind(device);
    CALL(cuEventElapsedTime, &milliseconds, start, end);
    return milliseconds;
  }

  void* load_kernel(int device, const std::string& image, const std::string& name) override {
    void* module;
    Kernel kernel;
    bind(device);
    CALL(cuModuleLoadData, &module, image.c_str());
    CALL(cuModuleGetFunction, &kernel.function, module, name.c_str());
    if (image.ends_with(kSharedBytes)) {
      const char* number = image.data() + image.size() - kSharedBytes.size() - sizeof kernel.shared_bytes;
      std::memcpy(&kernel.shared_bytes, number, sizeof kernel.shared_bytes);
      CALL(cuFuncSetAttribute, kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
           kernel.shared_bytes);
    }
    return new Kernel(kernel);
  }
  void launch(Queue queue, const KernelCall& call) override {
    c10::SmallVector<void*, 8> arguments;
    for (void* const& pointer : call.pointers) arguments.push_back(const_cast<void**>(&pointer));
    arguments.push_back(const_cast<int64_t*>(call.parameters.data()));
    const unsigned threads = call.threads, blocks = call.items / threads;
    void* stream = bind(queue);
    LaunchAttribute early_start{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    const unsigned attributes = captures_ > 0 && contexts_[queue.device].starts_kernels_early;
    const auto& [function, shared_bytes] = *static_cast<Kernel*>(call.kernel);
    const LaunchConfig config{blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &early_start, attributes};
    CALL(cuLaunchKernelEx, &config, function, arguments.data(), nullptr);
  }
  void launch_foreign(Queue queue, const ForeignCall& call) override {
    const auto [x, y, z] = call.grid;
    const LaunchConfig config{x, y, z, call.threads, 1, 1, call.shared_bytes, bind(queue), nullptr, 0};
    CALL(cuLaunchKernelEx, &config, call.kernel, call.arguments, nullptr);
  }

  c10::ArrayRef<Provider> providers() override { return providers_; }
  void make_current(int device) override { bind(device); }
  bool may_create_handles() override { return kCapturesAllowNewHandles || captures_ == 0; }

  bool has_graphs() override { return true; }
  // Relaxed, because the runtime enforces the error modes and must itself allocate and load kernels.
  void begin_capture(Queue queue) override {
    void* stream = bind(queue);
    const bool is_first = captures_++ == 0;  // from here on, no other thread makes a handle
    auto failed = c10::make_scope_exit([&] { captures_--; });
    for (const Provider& provider : providers_)
      if (!kCapturesAllowNewHandles && is_first && provider.before_capture)
        provider.before_capture(queue.device);
    CALL(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    failed.release();
  }
  void* end_capture(Queue queue) override {
    void* graph = nullptr;
    const auto ended = c10::make_scope_exit([&] { captures_--; });
    return TRY(cuStreamEndCapture, bind(queue), &graph) == CUDA_SUCCESS ? graph : nullptr;
  }
  void* instantiate(int device, void* graph) override {
    void* executable;
    bind(device);
    CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
    return executable;
  }
  void launch_graph(Queue queue, void* executable) override { CALL(cuGraphLaunch, executable, bind(queue)); }
  void destroy_graph(int device, void* graph, void* executable) override {
    bind(device);
    if (executable) CALL(cuGraphExecDestroy, executable);
    if (graph) CALL(cuGraphDestroy, graph);
  }

 private:
  struct Context {
    std::once_flag retained;
    void* handle = nullptr;
    bool starts_kernels_early = false;  // see Note [Early start] in prelude.inc
  };

  void check(const char* call, int status) {
    if (status == CUDA_SUCCESS) return;
    const char* text = nullptr;
    TRY(cuGetErrorString, status, &text);
    throw_device_error(status, c10::str("CUDA error: ", text ? text : "unknown error", " (in ", call, ")"));
  }
  bool finished(const char* call, int status) {
    if (status != CUDA_ERROR_NOT_READY) check(call, status);
    return status == CUDA_SUCCESS;
  }

  int handle_of(int device) {
    int handle;
    CALL(cuDeviceGet, &handle, device);
    return handle;
  }
  // The current context is per thread and other libraries may change it, so every call sets it.
  void bind(int device) {
    Context& context = contexts_[device];
    std::call_once(context.retained, [&] {
      int version;
      CALL(cuDriverGetVersion, &version);
      CALL(cuDevicePrimaryCtxRetain, &context.handle, handle_of(device));
      context.starts_kernels_early =
          version >= 12030 && std::get<int64_t>(properties(device).at("major")) >= 9;
    });
    CALL(cuCtxSetCurrent, context.handle);
  }
  void* bind(Queue queue) {
    bind(queue.device);
    return queue.handle;
  }

  void* const library_;
  std::vector<Context> contexts_;
  std::atomic<int> captures_ = 0;
  Providers providers_;
};

}  // namespace
}  // namespace tp::cuda

tp::Driver* torchport_open_driver(const tp::Options& options) { return new tp::cuda::CudaDriver(options); }
