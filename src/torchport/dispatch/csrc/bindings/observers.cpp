// The ledger and the trace, and how the user's line is found.
#include "dispatch/csrc/bindings/bindings.h"
#include "runtime/launch.h"
#include "runtime/ledger.h"

namespace tp {
namespace {

Callback classify_file;  // (file name) -> (its index, its rank)

// A site is the innermost frame of the best rank: the user's code, else a library's.
constexpr int kUserRank = 2;
constexpr size_t kMaxRememberedFiles = 10'000;  // `exec` in a loop makes a new name each time

auto& known_files = *new std::unordered_map<PyObject*, std::pair<int, int>>;

std::pair<int, int> classify(PyObject* file_name) {
  if (const auto found = known_files.find(file_name); found != known_files.end()) return found->second;
  const auto answer = classify_file.handle(py::handle(file_name)).cast<std::pair<int, int>>();
  if (known_files.size() < kMaxRememberedFiles) known_files[Py_NewRef(file_name)] = answer;
  return answer;
}

Site site_from_python_stack() {
  if (!Py_IsInitialized()) return {};
  py::gil_scoped_acquire gil;
  Site best;
  int best_rank = 0;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && best_rank < kUserRank) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const auto code = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const auto [file, rank] = classify(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    if (rank > best_rank) {
      std::tie(best.file, best.line, best_rank) = std::tuple(file, PyFrame_GetLineNumber(raw), rank);
      if (rank < kUserRank) best.library_file = file, best.library_line = best.line;
    }
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return best;
}

void move_ledger(int file, std::string address, std::string request) {
  Lock lock;
  ledger::move_to(file, std::move(address), std::move(request));
  trace::restart();
}

}  // namespace

void bind_observers(Module& module) {
  module.def("locate_with", [](py::object classifier) {
    classify_file.set(std::move(classifier));
    current_site = site_from_python_stack;
  });
  module.def("forget_files", [] {
    for (const auto& [file_name, answer] : std::exchange(known_files, {})) Py_DECREF(file_name);
  });
  module.def("start_tracing", [] { trace::enabled = true; });
  module.def("count_waits", [] { trace::counts_waits = true; });
  module.def("trace_finding", trace::finding);
  module.def("name_file", trace::name_file);
  module.def("move_ledger", move_ledger);
  module.def("read_counts", ledger::counts);
  module.def("note_loss", [] {
    Lock lock;
    ledger::counter("lost")++;
  });
}

}  // namespace tp
