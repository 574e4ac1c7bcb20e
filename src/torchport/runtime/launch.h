// Every piece of device work passes through here, to be counted, captured, checked and traced.
#pragma once

#include "runtime/checker.h"
#include "runtime/ledger.h"
#include "runtime/stream.h"
#include "runtime/trace.h"

namespace tp {

// Does the work again on a queue, with the addresses and scalars that it had when it was captured.
using Replay = std::function<void(Queue)>;

extern std::atomic<int64_t>& device_calls;

// For a kernel whose code is not ours. Null outside a dry run: see Note [Skipping].
extern bool (*skips_work)(const Accesses&);

// If not, nobody needs to know what a launch touches.
inline bool is_watched(const Stream& stream) { return checker || trace::enabled || stream.capture; }

// For a watched stream. `op` must live for ever. `replay` is needed only in a capture.
void note_launch(Stream&, const char* op, Site, const Accesses&, const trace::Span&, Replay replay);
inline void note_launch(Stream& stream, const char* op, const Accesses& accesses, const trace::Span& span,
                        Replay replay) {
  note_launch(stream, op, current_site(), accesses, span, std::move(replay));
}

// Runs `work(queue)` now, or leaves it to the graph that is capturing. `work` is kept, so it
// must hold what it needs by value. `list_accesses()` is called only if somebody is watching.
template <class ListAccesses, class Work>
void launch(Stream& stream, const char* op, const ListAccesses& list_accesses, const Work& work) {
  check_not_in_bad_fork();
  raise_pending_error();
  device_calls.fetch_add(1, std::memory_order_relaxed);
  if (!is_watched(stream)) return work(stream.queue);
  const trace::Span span;
  if (!stream.capture) {
    work(stream.queue);
    return note_launch(stream, op, list_accesses(), span, nullptr);
  }
  note_launch(stream, op, list_accesses(), span, work);
  if (driver().has_graphs()) work(stream.queue);
}

}  // namespace tp
