// PyTorch's streams, events and graphs, followed on the checker's clocks.
#include <c10/core/impl/GPUTrace.h>
#include <torch/csrc/PyInterpreter.h>

#include "dispatch/csrc/parts/watcher/watcher.h"
#include "runtime/graph.h"

namespace tp::watcher {

// What an event stands for.
struct Mark {
  Clock clock;
  uint64_t capture_id = 0;  // of the capture in which it was last recorded
  CapturePoint capture_point;
};

auto& marks = *new std::unordered_map<uintptr_t, std::shared_ptr<Mark>>;  // by handle
auto& followers = *new std::map<std::pair<int, void*>, Stream*>;

// Every device's default stream has the null handle. Others are known by theirs alone.
Stream& follower_of(int device, void* handle) {
  Lock lock;
  Stream*& follower = followers[{handle ? -1 : device, handle}];
  return follower ? *follower : *(follower = &stream_with_handle(device, handle));
}

Stream& follower_of(c10::Stream stream) { return follower_of(stream.device_index(), stream.native_handle()); }

// PyTorch has made the stream's device current when it traces a call.
Stream& traced_stream(uintptr_t handle) {
  return follower_of(guard().getDevice().index(), as_pointer(handle));
}

void note_idle(const Stream& stream) {
  Lock lock;
  if (!stream.capture) checker->on_host_saw(stream.clock);
}

class Capture : public Graph {
 public:
  // On the current stream.
  Capture() {
    Stream& stream = follower_of(guard().getStream(guard().getDevice()));
    Lock lock;
    open(stream);
  }
  ~Capture() { end(); }

  void end() {
    Lock lock;
    close();
  }

  // Only an external event means anything at a replay. PyTorch does not say which are, so all are kept.
  void add_step(std::shared_ptr<Mark> mark, bool waits) {
    steps_.push_back({nodes().size(), std::move(mark), waits});
  }

  void note_replay() {
    Stream& stream = follower_of(guard().getStream(torch_device(device())));
    const Site site = current_site();
    {
      Lock lock;
      auto step = steps_.begin();
      for (size_t done = 0;; done++) {
        for (; step != steps_.end() && step->nodes_before == done; step++)
          step->waits ? stream.clock.merge(step->mark->clock) : step->mark->clock.merge(stream.clock);
        if (done == nodes().size()) break;
        const Node& node = nodes()[done];
        checker->on_replay(stream, site, node.op, node.site, node.accesses);
      }
    }
    checker->deliver_hazards();
  }

 private:
  struct Step {
    size_t nodes_before;
    std::shared_ptr<Mark> mark;
    bool waits;
  };
  std::vector<Step> steps_;
};

Capture* capture_of(const Stream& stream) { return static_cast<Capture*>(stream.capture.load()); }

const std::shared_ptr<Mark>& mark_of(uintptr_t event) {
  auto& mark = marks[event];
  return mark ? mark : mark = std::make_shared<Mark>();
}

void note_record(uintptr_t event, uintptr_t handle) {
  Stream& stream = traced_stream(handle);
  Lock lock;
  before_record(stream);
  const auto& mark = mark_of(event);
  Capture* capture = capture_of(stream);
  mark->capture_id = capture ? capture->capture_id() : 0;
  if (!capture) return void(mark->clock = stream.clock);
  mark->capture_point = stream.capture_point;
  capture->add_step(mark, /*waits=*/false);
}

void note_wait(uintptr_t event, uintptr_t handle) {
  Stream& stream = traced_stream(handle);
  Lock lock;
  before_wait(stream);
  const auto& mark = mark_of(event);
  Capture* own = capture_of(stream);
  if (Graph* recorded_in = find_capture(mark->capture_id)) {
    const bool is_legal = !stream.is_default() && (!own || own == recorded_in);  // else PyTorch raises
    if (is_legal) recorded_in->join(mark->capture_point, stream);
  } else if (own) {
    own->add_step(mark, /*waits=*/true);
  } else {
    stream.clock.merge(mark->clock);
  }
}

void note_event_passed(uintptr_t event) {
  Lock lock;
  before_host_wait();
  if (const auto found = marks.find(event); found != marks.end()) checker->on_host_saw(found->second->clock);
}

void forget_event(uintptr_t event) {
  Lock lock;
  marks.erase(event);
}

void note_stream_wait(uintptr_t handle) {
  const Stream& stream = traced_stream(handle);
  Lock lock;
  before_host_wait();
  note_idle(stream);
}

void note_device_wait() {
  const int device = guard().getDevice().index();
  Lock lock;
  before_host_wait();
  for (const auto& [key, stream] : followers)
    if (stream->device() == device) note_idle(*stream);
}

void ignore(uintptr_t) {}

// GPUTrace has room for one listener, so torch.cuda._sanitizer and its like hear through us.
std::atomic<bool> python_is_traced = false;
using Listener = c10::impl::PyInterpreterVTable;

template <auto note, auto method, class... Handles>
void listen(const void* listener, void (Listener::*)(c10::DeviceType, Handles...) const) {
  intercept(
      listener, method, +[](const Listener*, c10::DeviceType type, Handles... handles) {
        if (type == device_type) note(handles...);
        if (python_is_traced) ((**getPyInterpreter()).*method)(type, handles...);
      });
}

void listen_to_trace() {
  // Of the interpreter's many methods, GPUTrace calls only these.
  void* listener = new void*(*reinterpret_cast<void* const*>(&**getPyInterpreter()));
#define LISTEN(name, note) listen<note, &Listener::trace_gpu_##name>(listener, &Listener::trace_gpu_##name)
  LISTEN(event_record, note_record);
  LISTEN(event_wait, note_wait);
  LISTEN(event_deletion, forget_event);
  LISTEN(event_synchronization, note_event_passed);
  LISTEN(stream_synchronization, note_stream_wait);
  LISTEN(device_synchronization, note_device_wait);
  LISTEN(event_creation, ignore);
  LISTEN(stream_creation, ignore);
  LISTEN(memory_allocation, ignore);
  LISTEN(memory_deallocation, ignore);
#undef LISTEN
  using c10::impl::GPUTrace;
  if (GPUTrace::get_trace()) python_is_traced = true;
  const auto* interpreter = new c10::impl::PyInterpreter(static_cast<const Listener*>(listener));
  GPUTrace::set_trace(interpreter);  // only its first call counts
  GPUTrace::gpuTraceState = interpreter;
}

// The allocators ask the vendor's runtime directly, so what they learn by luck hides nothing.
void listen_to_queries() {
  using Guard = c10::impl::DeviceGuardImplInterface;
  static bool (*query_event)(const Guard*, void*);
  static bool (*query_stream)(const Guard*, const c10::Stream&);
  query_event = intercept(
      &guard(), &Guard::queryEvent, +[](const Guard* self, void* event) {
        const bool passed = query_event(self, event);
        if (passed) note_event_passed(reinterpret_cast<uintptr_t>(event));
        return passed;
      });
  query_stream = intercept(
      &guard(), &Guard::queryStream, +[](const Guard* self, const c10::Stream& stream) {
        const bool is_idle = query_stream(self, stream);
        if (is_idle) note_idle(follower_of(stream));
        return is_idle;
      });
}

void watch_streams() {
  listen_to_trace();
  listen_to_queries();
}

}  // namespace tp::watcher
