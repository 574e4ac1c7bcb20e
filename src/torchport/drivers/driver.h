// What a vendor supplies. Each driver is a shared library that exports `torchport_open_driver`.
// Calls may come from any thread, and throw c10::AcceleratorError when they fail.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/Exception.h>

#include <map>
#include <string>
#include <variant>

#include "drivers/providers.h"

namespace tp {

using Options = std::map<std::string, std::string>;
using Properties = std::map<std::string, std::variant<int64_t, std::string>>;

// A kernel takes some device pointers, then one struct by value. It runs once for each item, in
// groups of `threads` that share local memory and barriers. `items` is a multiple of `threads`.
struct KernelCall {
  void* kernel;
  c10::ArrayRef<void*> pointers;
  c10::ArrayRef<int64_t> parameters;
  int64_t items;
  int threads;
};

// A kernel that another compiler made and loaded, as Triton does. `arguments` points at each of them.
struct ForeignCall {
  void* kernel;
  unsigned grid[3], threads, shared_bytes;
  void** arguments;
};

[[noreturn]] inline void throw_device_error(int code, const std::string& message) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, code, message);
}

class Driver {
 public:
  virtual ~Driver() = default;

  virtual int device_count() = 0;
  virtual Properties properties(int device) = 0;  // named as in PyTorch; has "total_memory"

  virtual void* allocate(int device, size_t bytes) = 0;            // null when the device is full
  virtual void release(int device, void* data, size_t bytes) = 0;  // after queued work has used it
  virtual void* allocate_pinned(size_t bytes) = 0;
  virtual void release_pinned(void* data) = 0;
  // Any direction. It is done with host memory that is not pinned by the time it returns.
  virtual void copy(Queue, void* to, const void* from, size_t bytes) = 0;

  virtual void* create_queue(int device, int priority) = 0;
  virtual bool query(Queue) = 0;
  virtual void synchronize(Queue) = 0;
  virtual void synchronize_device(int device) = 0;
  virtual void pause(Queue, int64_t nanoseconds) = 0;  // keeps the queue busy

  virtual void* create_event(int device, bool timing) = 0;
  virtual void destroy_event(int device, void* event) = 0;
  // In a capture, an external record or wait becomes a node instead of a dependency.
  virtual void record(Queue, void* event, bool external) = 0;
  virtual void wait(Queue, void* event, bool external) = 0;
  virtual bool query_event(int device, void* event) = 0;
  virtual void synchronize_event(int device, void* event) = 0;
  virtual double milliseconds_between(int device, void* start, void* end) = 0;

  // `image` is what the driver's compiler made.
  virtual void* load_kernel(int device, const std::string& image, const std::string& name) = 0;
  virtual void launch(Queue, const KernelCall&) = 0;

  // ---- Optional ----
  virtual bool cpu_can_address() { return false; }  // then PyTorch's CPU kernels run in place
  virtual size_t free_memory(int /*device*/) { return SIZE_MAX; }
  // The contents of these free bytes no longer matter.
  virtual void discard(void* /*data*/, size_t /*bytes*/) {}

  virtual void launch_foreign(Queue, const ForeignCall&) { TORCH_CHECK(false, "not on this driver"); }

  // Of library routines. Those of one kind are asked in this order.
  virtual c10::ArrayRef<Provider> providers() { return {}; }
  // Lets this thread call the vendor's libraries for `device`.
  virtual void make_current(int /*device*/) {}
  virtual bool may_create_handles() { return true; }  // now: see Note [Handles and captures]

  // Without graphs of its own, a driver gets the recorded launches again at each replay.
  virtual bool has_graphs() { return false; }
  virtual void begin_capture(Queue) {}
  virtual void* end_capture(Queue) { return nullptr; }  // null if the capture had failed
  virtual void* instantiate(int /*device*/, void* /*graph*/) { return nullptr; }
  virtual void launch_graph(Queue, void* /*executable*/) {}
  virtual void destroy_graph(int /*device*/, void* /*graph*/, void* /*executable*/) {}  // either may be null
};

// A driver that has libraries defines this apart from its runtime calls. It lists those that are installed.
Providers open_libraries(Driver&, const Options&);

}  // namespace tp

extern "C" [[gnu::visibility("default")]] tp::Driver* torchport_open_driver(const tp::Options&);
