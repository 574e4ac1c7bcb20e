#include "runtime/trace.h"

#include <charconv>
#include <chrono>
#include <set>

#include "runtime/ledger.h"

namespace tp::trace {

std::atomic<bool> enabled = false;
bool counts_waits = false;

namespace {

// An event's id holds the slot and the low bits of the time of its record, so that nothing has to be kept.
constexpr int kTimeBits = 48;  // 78 hours
constexpr uint64_t kTimeMask = (uint64_t(1) << kTimeBits) - 1;

// As Timeline.events in timeline.py reads it.
struct Entry {
  const char* kind;
  std::string_view name;
  int slot = -1;
  int64_t start = 0, duration = 0;
  Site site;
  int64_t first = 0, second = 0;  // the record's slot and time, or the allocated and the reserved bytes
};

auto& file_names = *new std::map<int, std::string>;
auto& named_files = *new std::set<int>;
auto& named_slots = *new std::set<int>;

void write_entry(const Entry& e) {
  static auto& text = *new std::string;
  text.assign(e.kind) += ' ';
  for (int64_t number : std::initializer_list<int64_t>{e.slot, e.start, e.duration, e.site.file, e.site.line,
                                                       e.first, e.second}) {
    char digits[24];
    text.append(digits, std::to_chars(digits, std::end(digits), number).ptr) += ' ';
  }
  ledger::append_to_trace(text += e.name);
}

void add(const Entry& entry, bool on_stream = true) {
  if (in_bad_fork()) return;  // it only frees its parent's tensors, and may still have its parent's ledger
  Lock lock;
  if (entry.site.file >= 0 && named_files.insert(entry.site.file).second)
    write_entry({.kind = "file", .name = file_names[entry.site.file], .site = entry.site});
  if (on_stream && named_slots.insert(entry.slot).second)
    write_entry({"stream", stream_name(entry.slot), entry.slot});
  write_entry(entry);
}

}  // namespace

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void launch(const Span& span, const Stream& stream, const char* op, Site site) {
  if (enabled) add({"launch", op, stream.slot, span.start, now() - span.start, site});
}

void host_wait(const Span& span, const char* caller, int slot) {
  if (!enabled && !counts_waits) return;
  const Site site = current_site();
  if (enabled) add({"host", caller, slot, span.start, now() - span.start, site}, false);
  if (!counts_waits) return;
  Lock lock;  // as report/memory.py reads it
  if (!ledger::has_room()) return void(ledger::counter(c10::str("wait ", caller, "\n0\n"))++);
  ledger::counter(c10::str("wait ", caller, "\n", site.line, "\n", file_names[site.file]))++;
}

int64_t record(const Stream& stream) {
  if (!enabled) return 0;
  const int64_t time = now();
  add({"record", "record event", stream.slot, time});
  return uint64_t(stream.slot + 1) << kTimeBits | (time & kTimeMask);
}

void wait(const Stream& stream, int64_t recorded) {
  if (!enabled) return;
  const int64_t time = now(), age = (time - uint64_t(recorded)) & kTimeMask;
  const int slot = int(uint64_t(recorded) >> kTimeBits) - 1;
  add({"wait", "wait for event", stream.slot, time, 0, {}, slot, time - age});
}

void memory(int device, int64_t allocated, int64_t reserved) {
  if (enabled) add({"memory", "memory", device, now(), 0, {}, allocated, reserved}, false);
}

void finding(const std::string& json, int slot) {
  if (enabled) add({"finding", json, slot, now()}, slot >= 0);
}

void name_file(int index, const std::string& name) {
  Lock lock;
  file_names[index] = name;
}

void restart() {
  Lock lock;
  named_files.clear();
  named_slots.clear();
}

}  // namespace tp::trace
