// The lender's memory, streams and events, as a driver.
#include <ATen/core/CachingHostAllocator.h>

#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/parts/borrow/borrow.h"
#include "runtime/graph.h"

namespace tp::borrowing {
namespace {

Callback describe_cards;  // () -> (the memory of each, whether the lender can tell what is free)
Callback pause_stream;    // (nanoseconds), in a Scope

struct LentEvent {
  c10::EventFlag flag;
  void* handle = nullptr;  // the lender makes it at the first record
};

struct Allocation {
  c10::DataPtr owner;
  size_t bytes;
};

class BorrowedDriver final : public Driver {
 public:
  BorrowedDriver(std::vector<int64_t> totals, bool knows_free)
      : totals_(std::move(totals)), knows_free_(knows_free) {
    // XPU has no default stream. Each thread begins on the same one.
    for (int device = 0; device < device_count(); device++)
      streams_.emplace(std::pair(device, nullptr), guard().getStream(lender_device(device)));
  }

  int device_count() override { return totals_.size(); }
  Properties properties(int device) override { return {{"total_memory", totals_.at(device)}}; }
  size_t free_memory(int device) override {
    return knows_free_ ? c10::getDeviceAllocator(lender_type)->getMemoryInfo(device).first : SIZE_MAX;
  }

  void* allocate(int device, size_t bytes) override {
    // The lender may hand out a cached block, which only the stream that it was cached for can use at once.
    const Scope scope(current_stream(device));
    try {
      return keep(allocate_segment(bytes), bytes);
    } catch (const c10::OutOfMemoryError&) {
      return nullptr;
    }
  }
  void release(int device, void* data, size_t) override {
    Allocation gone = forget(data);
    Lock lock;
    released_.push_back(std::move(gone.owner));
    if (any_capture_under_way()) return;  // waiting would spoil it
    for (const c10::DataPtr& block : std::exchange(released_, {})) synchronize_device(block.device().index());
    c10::getDeviceAllocator(lender_type)->emptyCache();
  }
  void* allocate_pinned(size_t bytes) override {
    const Scope scope;
    return keep(at::getHostAllocator(lender_type)->allocate(bytes), bytes);
  }
  void release_pinned(void* data) override {
    forget(data);
    if (!any_capture_under_way()) at::getHostAllocator(lender_type)->empty_cache();
  }

  void copy(Queue queue, void* to, const void* from, size_t bytes) override {
    const std::optional<c10::Device> target = place_of(to), source = place_of(from);
    const auto side = [&](const void* data, std::optional<c10::Device> place) {
      return bytes_at(data, bytes, place.value_or(c10::kCPU));
    };
    // Between devices, the lender also orders the copy with the target's current stream.
    if (target && !target->is_cpu() && target->index() != queue.device)
      follow(current_stream(target->index()).queue);
    const Scope scope(stream_with_handle(queue.device, queue.handle));
    // Both lenders have read pageable memory when they return, but XPU has not written it.
    copy_by_lender(side(to, target), side(from, source), /*non_blocking=*/target.has_value());
  }

  void* create_queue(int device, int priority) override {
    const c10::Stream first = stream_of({device, nullptr});
    c10::Stream stream = guard().getNewStream(lender_device(device), priority);
    if (stream == first) stream = guard().getNewStream(lender_device(device), priority);  // XPU's pool has it
    void* handle = guard().getStreamNativeHandle(stream);
    std::lock_guard lock(mutex_);
    streams_.insert_or_assign({device, handle}, stream);
    return handle;
  }
  bool query(Queue queue) override { return guard().queryStream(stream_of(queue)); }
  void synchronize(Queue queue) override { guard().synchronizeStream(stream_of(queue)); }
  void synchronize_device(int device) override { guard().synchronizeDevice(device); }
  void pause(Queue queue, int64_t nanoseconds) override {
    const Scope scope(stream_with_handle(queue.device, queue.handle));
    py::gil_scoped_acquire gil;
    pause_stream.handle(nanoseconds);
  }

  void* create_event(int, bool timing) override {
    return new LentEvent{timing ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT};
  }
  void destroy_event(int device, void* event) override {
    guard().destroyEvent(lent(event).handle, device);
    delete &lent(event);
  }
  void record(Queue queue, void* event, bool external) override {
    refuse_if(external);
    guard().record(&lent(event).handle, stream_of(queue), queue.device, lent(event).flag);
  }
  void wait(Queue queue, void* event, bool external) override {
    refuse_if(external);
    guard().block(lent(event).handle, stream_of(queue));
  }
  bool query_event(int, void* event) override { return guard().queryEvent(lent(event).handle); }
  void synchronize_event(int, void* event) override { guard().synchronizeEvent(lent(event).handle); }
  double milliseconds_between(int device, void* start, void* end) override {
    return guard().elapsedTime(lent(start).handle, lent(end).handle, device);
  }

  void* load_kernel(int, const std::string&, const std::string&) override { refuse_kernels(); }
  void launch(Queue, const KernelCall&) override { refuse_kernels(); }
  void make_current(int device) override { follow(current_stream(device).queue); }

  // Before PyTorch 2.12 only Python can make the lender's graphs, so face/borrowing/graphs.py has them.
  bool has_graphs() override { return true; }
  void* end_capture(Queue) override { return this; }

  c10::Stream stream_of(Queue queue) {
    std::lock_guard lock(mutex_);
    const auto found = streams_.find({queue.device, queue.handle});
    TORCH_CHECK_NOT_IMPLEMENTED(found != streams_.end(),
                                "torchport: `--driver borrow` cannot work on a stream that another library "
                                "made. Make it with PyTorch, or use another --driver.");
    return found->second;
  }

 private:
  static LentEvent& lent(void* event) { return *static_cast<LentEvent*>(event); }
  static void refuse_if(bool external) {
    TORCH_CHECK_NOT_IMPLEMENTED(!external,
                                "torchport: `--driver borrow` cannot capture an external event. Record it or "
                                "wait for it outside the graph, or use another --driver.");
  }
  [[noreturn]] static void refuse_kernels() {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "torchport: `--driver borrow` runs only PyTorch's own kernels.");
  }

  void* keep(c10::DataPtr owner, size_t bytes) {
    char* data = static_cast<char*>(owner.get());
    std::lock_guard lock(mutex_);
    allocations_.emplace(data, Allocation{std::move(owner), bytes});
    return data;
  }
  Allocation forget(void* data) {
    std::lock_guard lock(mutex_);
    return std::move(allocations_.extract(static_cast<char*>(data)).mapped());
  }
  // The CPU for pinned memory, and nothing for pageable memory.
  std::optional<c10::Device> place_of(const void* address) {
    std::lock_guard lock(mutex_);
    auto after = allocations_.upper_bound(static_cast<const char*>(address));
    if (after == allocations_.begin()) return std::nullopt;
    const auto& [first, allocation] = *--after;
    return address < first + allocation.bytes ? std::optional(allocation.owner.device()) : std::nullopt;
  }

  const std::vector<int64_t> totals_;
  const bool knows_free_;
  std::mutex mutex_;
  std::map<std::pair<int, void*>, c10::Stream> streams_;
  std::map<const char*, Allocation> allocations_;
  std::vector<c10::DataPtr> released_;  // under the runtime's lock
};

Driver* open_lender() {
  py::gil_scoped_acquire gil;
  const Scope scope;
  auto [totals, knows_free] = describe_cards.handle().cast<std::pair<std::vector<int64_t>, bool>>();
  static std::once_flag shared;  // two threads may both open the driver
  if (!totals.empty()) std::call_once(shared, share_allocator);
  return new BorrowedDriver(std::move(totals), knows_free);
}

}  // namespace

c10::Stream stream_of(Queue queue) { return static_cast<BorrowedDriver&>(driver()).stream_of(queue); }

}  // namespace tp::borrowing
