// `--check` under `overlay`.
//
// Note [Watching PyTorch's runtime]
// PyTorch does the work, and the checker is told what our own runtime would have told it. Each of PyTorch's
// streams has a `Stream` for its clock, and each capture a `Graph` for its nodes. Neither asks a driver.
//
//   Records, waits and synchronisations    c10's GPUTrace
//   Queries                                the device guard
//   Blocks                                 the caching allocator's trace, and its recordStream
//   Pinned blocks                          the host allocator
//   The bytes that an operator touches     RecordFunction
//   Captures and replays                   face/watching.py
//
// An access that is not seen can only hide a bug, but an order that is not seen makes a false alarm. So
// where it is unsure, the watcher leaves the access out or assumes the order.
#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/parts/watcher/memory.cpp"
#include "dispatch/csrc/parts/watcher/operators.cpp"
#include "dispatch/csrc/parts/watcher/streams.cpp"

TP_MODULE(watcher) {
  using namespace tp;
  using namespace tp::watcher;
  module.def("watch_pinned_memory", watch_pinned_memory);
  module.def("watch_device", [] {
    device_prefix = c10::DeviceTypeName(device_type, /*lower_case=*/true);
    device_count();  // opens the driver, which calls Python: no hook could
    watch_blocks();
    watch_streams();
    watch_operators();
  });
  module.def("describe_operators", describe_operators);
  module.def("hide_operators", [](bool hides) { return std::exchange(operators_are_hidden, hides); });
  module.def("pass_trace_to_python", [] { python_is_traced = true; });
  module.def("note_event_passed", [](uintptr_t event) { note_event_passed(event); });
  module.def("note_collectives_passed", note_collectives_passed);
  module.def("doubt_waits", [](py::object is_seen) { tells_if_wait_is_seen.set(std::move(is_seen)); });
  module.def("note_registered",
             [](uintptr_t data, size_t bytes) { pinned::register_range(as_pointer(data), bytes); });
  module.def("note_unregistered", [](uintptr_t data) { pinned::unregister_range(as_pointer(data)); });
  module.def("begin_capture", [] { return Held<Capture>{std::make_shared<Capture>()}; });
  module.def("end_capture", [](Held<Capture> capture) { capture->end(); });
  module.def("note_replay", [](Held<Capture> capture) { capture->note_replay(); });
}
