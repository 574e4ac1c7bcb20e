#include "runtime/launch.h"

#include "runtime/graph.h"

namespace tp {

std::atomic<int64_t>& device_calls = ledger::counter("device");
Checker* checker = nullptr;
bool (*skips_work)(const Accesses&) = nullptr;
Site (*current_site)() = [] { return Site{}; };

void note_launch(Stream& stream, const char* op, Site site, const Accesses& accesses, const trace::Span& span,
                 Replay replay) {
  {
    Lock lock;
    if (Graph* graph = stream.capture)
      graph->add_node(stream, op, site, accesses, replay);
    else
      trace::launch(span, stream, op, site);
    if (checker) checker->on_launch(stream, op, site, accesses);
  }
  if (checker) checker->deliver_hazards();
}

}  // namespace tp
