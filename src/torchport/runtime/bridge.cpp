#include "runtime/bridge.h"

#include <c10/util/FunctionRef.h>

#include <cstring>

#include "runtime/graph.h"
#include "runtime/pinned.h"

namespace at {
TORCH_API int get_num_threads();
}

namespace tp::bridge {
namespace {

using SharedGraph = std::shared_ptr<Graph>;
struct LazyEvent {
  bool timing;
  std::shared_ptr<Event> event;  // made when it is first recorded
};

extern Table table;
thread_local std::string message;
std::atomic<int64_t>& extension_launches = ledger::counter("extension");
auto& streams_that_follow_default = *new std::set<Stream*>;
auto& open_captures = *new std::map<Stream*, SharedGraph>;

// An extension's own calls leave a pending error for it, or for PyTorch, to find.
int run_guarded(c10::function_ref<int()> call) noexcept {
  PendingError pending = take_pending_error();
  int code = 0;
  try {
    if (!is_initialized()) table.ask("initialize", "", 0, 0, std::array<char, kAnswerBytes>().data());
    code = call();
    if (code) message.clear();
  } catch (const c10::AcceleratorError& error) {
    code = error.get_error_code(), message = error.msg();
  } catch (const c10::OutOfMemoryError& error) {
    code = int(Failure::kOutOfMemory), message = error.msg();
  } catch (const c10::Error& error) {
    code = int(Failure::kInvalidValue), message = error.msg();
  } catch (const std::exception& error) {
    code = int(Failure::kUnknown), message = error.what();
  }
  if (pending.code && !has_pending_error) set_pending_error(std::move(pending));
  return code;
}

template <class Call>
int guarded(Call call) noexcept {
  return run_guarded([&] {
    if constexpr (std::is_void_v<decltype(call())>)
      return call(), 0;
    else
      return int(call());
  });
}

Failure unless(bool holds, Failure failure) { return holds ? Failure{} : failure; }

Stream& stream_of(void* handle) {
  if (Stream* known = handle ? find_stream(handle) : nullptr) return *known;
  return stream_with_handle(current_device(), handle);
}

LazyEvent& event_of(void* handle) {
  if (!handle) fail(Failure::kInvalidHandle, "invalid resource handle: this event was never created");
  return *static_cast<LazyEvent*>(handle);
}

Graph& graph_of(void* handle) {
  if (!handle) fail(Failure::kInvalidValue, "invalid argument: this graph was never captured");
  return **static_cast<SharedGraph*>(handle);
}

// Graphs work on the current stream.
struct StreamScope {
  explicit StreamScope(Stream& stream)
      : device(stream.device()), index(stream.device()), previous(current_stream_id(index)) {
    set_current_stream(index, stream.id());
  }
  ~StreamScope() { set_current_stream(index, previous); }
  DeviceScope device;
  const int index;
  const int64_t previous;
};

// A stream made without the non-blocking flag takes turns with its device's default stream. A real
// GPU sees to that itself, and the virtual one does all work at once, so only the checker is told.
template <class Call>
void in_turn(Stream& stream, Call call) {
  const bool follows = checker && !stream.capture && (Lock(), streams_that_follow_default.contains(&stream));
  if (follows) Lock(), stream.clock.merge(default_stream(stream.device()).clock);
  call();
  if (follows) Lock(), default_stream(stream.device()).clock.merge(stream.clock);
}

Site site_of(const Work& work) {
  if (!work.file) return current_site();
  char index[kAnswerBytes];
  table.ask("file index", work.file, std::strlen(work.file), 0, index);
  return {std::atoi(index), work.line};
}

Accesses accesses_of(const Work& work) {
  const Touch* touches = nullptr;
  const size_t count = work.footprint(work.state, &touches);
  Accesses accesses;
  for (const Touch& touch : c10::ArrayRef(touches, count))
    accesses.push_back({Region(touch.data, touch.bytes), touch.writes, touch.partly});
  return accesses;
}

void check_choice_of_stream(const Stream& stream, const Work& work) {
  const Stream& current = current_stream(current_device());
  if (stream.device() != current.device()) {
    if (checker) checker->on_stray_launch("foreign-stream", work.name, site_of(work), stream, current);
    fail(Failure::kInvalidHandle,
         c10::str("invalid resource handle: ", work.name, " is launched on ", stream_name(stream.slot),
                  " while the current device is ", current.device()));
  } else if (checker && current.capture && !stream.capture) {
    checker->on_stray_launch("uncaptured-launch", work.name, site_of(work), stream, current);
  }
}

void submit_work(void* handle, const Work& given) {
  const std::shared_ptr<Work> work(new Work(given), [](Work* work) {
    work->release(work->state);
    delete work;
  });
  check_not_in_bad_fork();
  Stream& stream = stream_of(handle);
  if (work->is_kernel || stream.device() == current_device()) check_choice_of_stream(stream, *work);
  const auto run = [work](Queue queue) {
    driver().make_current(queue.device);
    if (!skips_work || !skips_work(accesses_of(*work))) work->run(work->state, queue.handle);
    extension_launches += work->is_kernel;
  };
  in_turn(stream, [&] {
    const trace::Span span;
    if (!stream.capture) run(stream.queue);
    if (!is_watched(stream)) return;
    note_launch(stream, work->name, site_of(*work), accesses_of(*work), span, run);
    if (stream.capture && driver().has_graphs()) run(stream.queue);
  });
}

Block block_around(const void* address) {
  Lock lock;
  if (const auto segment = segment_at(reinterpret_cast<uintptr_t>(address))) {
    const auto* block = allocator(segment->device).block_at(*segment, address);
    const bool is_free = block->is_free();
    return {is_free ? Block::kFree : Block::kAllocated, segment->device, block->data,
            is_free ? block->bytes : block->requested, block->bytes};
  }
  const auto [data, bytes] = pinned::range_around(address);
  return {data ? Block::kPinned : Block::kNone, -1, data, bytes, bytes};
}

Table table = {
    .bytes = sizeof(Table),
    .last_message = [] { return message.c_str(); },
    .attach = [] { CachingAllocator::pads_blocks = checker; },
    .is_checking = [] { return checker != nullptr; },
    .cpu_threads = at::get_num_threads,
    .set_pending_error = [](int code, const char* text) { set_pending_error({code, text}); },
    .pending_error =
        [] {
          PendingError pending = take_pending_error();
          if (pending.code) message = pending.message, set_pending_error(pending);
          return pending.code;
        },

    .device_count = [](int* count) { return guarded([&] { *count = device_count(); }); },
    .get_device = [](int* device) { return *device = current_device(), 0; },
    .set_device = [](int device) { return guarded([&] { set_current_device(device); }); },
    .synchronize_device = [] { return guarded([] { synchronize_device(current_device()); }); },

    .allocate =
        [](void** data, size_t bytes, void* handle) {
          return guarded([&] {
            Stream& stream = stream_of(handle);
            *data = bytes ? allocator(stream.device()).allocate(bytes, stream) : nullptr;
          });
        },
    .free =
        [](void* data) {
          return guarded(
              [&] { return unless(!data || CachingAllocator::free(data), Failure::kInvalidValue); });
        },
    .allocate_pinned =
        [](void** data, size_t bytes) {
          return guarded([&] { *data = bytes ? pinned::allocate(bytes) : nullptr; });
        },
    .free_pinned =
        [](void* data) {
          return guarded([&] {
            if (data && pinned::range_around(data).first != data) return Failure::kInvalidValue;
            if (data) pinned::free(data);
            return Failure{};
          });
        },
    .register_pinned =
        [](void* data, size_t bytes) {
          return guarded([&] {
            return bytes ? unless(pinned::register_range(data, bytes), Failure::kAlreadyRegistered)
                         : unless(pinned::unregister_range(data), Failure::kNotRegistered);
          });
        },
    .memory_info =
        [](size_t* free, size_t* total) {
          return guarded([&] { std::tie(*free, *total) = allocator(current_device()).free_and_total(); });
        },
    .find_block = block_around,

    .create_stream =
        [](void** handle, int priority, bool follows_default) {
          return guarded([&] {
            // A handle that is given already is a stream of the vendor's runtime.
            Stream& stream = *handle ? stream_of(*handle) : new_stream(current_device(), priority);
            *handle = stream.queue.handle;
            Lock lock;
            streams_that_follow_default.erase(&stream);
            if (follows_default) streams_that_follow_default.insert(&stream);
          });
        },
    .describe_stream =
        [](void* handle, StreamInfo* info) {
          return guarded([&] {
            const Stream& stream = stream_of(handle);
            const Graph* graph = stream.capture;
            *info = {stream.device(), stream.priority, stream.id(), graph ? graph->capture_id() : 0};
          });
        },
    .query_stream =
        [](void* handle) {
          return guarded([&] { return unless(query(stream_of(handle)), Failure::kNotReady); });
        },
    .synchronize_stream = [](void* handle) { return guarded([&] { synchronize(stream_of(handle)); }); },
    .submit = [](void* handle, const Work* work) { return guarded([&] { submit_work(handle, *work); }); },

    .create_event = [](void** event, bool timing) { return *event = new LazyEvent{timing}, 0; },
    .destroy_event = [](void* event) { return guarded([&] { delete &event_of(event); }); },
    .record_event =
        [](void* event, void* handle) {
          return guarded([&] {
            Stream& stream = stream_of(handle);
            LazyEvent& lazy = event_of(event);
            if (!lazy.event) lazy.event = std::make_shared<Event>(stream.device(), lazy.timing);
            in_turn(stream, [&] { lazy.event->record(stream); });
          });
        },
    .wait_for_event =
        [](void* event, void* handle) {
          return guarded([&] {
            if (const auto& recorded = event_of(event).event) recorded->make_wait(stream_of(handle));
          });
        },
    .query_event =
        [](void* event) {
          return guarded([&] {
            const auto& recorded = event_of(event).event;
            return unless(!recorded || recorded->query(), Failure::kNotReady);
          });
        },
    .synchronize_event =
        [](void* event) {
          return guarded([&] {
            if (const auto& recorded = event_of(event).event) recorded->synchronize();
          });
        },
    .milliseconds_between =
        [](float* milliseconds, void* first, void* second) {
          return guarded([&] {
            const LazyEvent &start = event_of(first), &end = event_of(second);
            if (!start.event || !end.event || !start.timing || !end.timing) return Failure::kInvalidHandle;
            if (!start.event->query() || !end.event->query()) return Failure::kNotReady;
            *milliseconds = start.event->milliseconds_until(*end.event);
            return Failure{};
          });
        },

    .begin_capture =
        [](void* handle, int mode) {
          return guarded([&] {
            Stream& stream = stream_of(handle);
            if (stream.is_default()) return Failure::kCaptureUnsupported;
            const StreamScope scope(stream);
            const auto graph = std::make_shared<Graph>();
            graph->begin_capture({}, CaptureMode(mode));
            Lock lock;
            open_captures[&stream] = graph;
            return Failure{};
          });
        },
    .end_capture =
        [](void* handle, void** graph) {
          return guarded([&] {
            Stream& stream = stream_of(handle);
            *graph = nullptr;
            const auto open = (Lock(), open_captures.extract(&stream));
            if (!open) return Failure::kIllegalState;
            const StreamScope scope(stream);
            open.mapped()->end_capture();
            *graph = new SharedGraph(open.mapped());
            return Failure{};
          });
        },
    .share_graph =
        [](void* graph, void** another) {
          return guarded([&] {
            if (!graph_of(graph).is_instantiated()) graph_of(graph).instantiate();
            *another = new SharedGraph(*static_cast<SharedGraph*>(graph));
          });
        },
    .launch_graph =
        [](void* graph, void* handle) {
          return guarded([&] {
            Stream& stream = stream_of(handle);
            const StreamScope scope(stream);
            in_turn(stream, [&] { graph_of(graph).replay(); });
          });
        },
    .count_nodes = [](void* graph,
                      size_t* count) { return guarded([&] { *count = graph_of(graph).nodes().size(); }); },
    .destroy_graph = [](void* graph) { return guarded([&] { delete static_cast<SharedGraph*>(graph); }); },

    .written_bytes = [](const void* data) { return checker ? checker->written_bytes(data) : nullptr; },
    .marks_own_writes = [] { checker ? checker->on_own_marks() : void(); },
    .mark_unwritten = [](const void* data,
                         size_t bytes) { checker ? checker->on_empty(data, bytes) : void(); },

    .current_stream =
        [](int device, void** handle) {
          return guarded([&] {
            const DeviceScope scope(device < 0 ? current_device() : device);
            *handle = current_stream(current_device()).queue.handle;
          });
        },
    .set_current_stream =
        [](void* handle) {
          return guarded([&] { set_current_stream(stream_of(handle).device(), stream_of(handle).id()); });
        },
    .pooled_stream =
        [](void** handle, bool is_high) {
          return guarded(
              [&] { *handle = pooled_stream(current_device(), is_high * kHighestPriority).queue.handle; });
        },
    .captured_nodes =
        [](void* handle) {
          const Graph* graph = stream_of(handle).capture;
          return graph ? (Lock(), graph->nodes().size()) : 0;
        },
};

}  // namespace
}  // namespace tp::bridge

// For face/extensions, through ctypes.
extern "C" [[gnu::visibility("default")]] const void* torchport_open_bridge(
    decltype(tp::bridge::Table::ask) ask) {
  tp::bridge::table.ask = ask;
  return &tp::bridge::table;
}
