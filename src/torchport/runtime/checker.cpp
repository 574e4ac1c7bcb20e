#include "runtime/checker.h"

#include <set>

#include "runtime/graph.h"
#include "runtime/unwritten.h"

namespace tp {
namespace {

using Party = Checker::Party;
using Hazard = Checker::Hazard;

// Past this many views of one allocation that may all be in flight, the oldest are forgotten.
constexpr size_t kMaxUses = 1024;

struct Use {
  Access access;
  Party party;
  uint64_t time;       // on its stream's clock
  uint64_t capture;    // uses are compared only within one capture, or outside all captures
  bool stale = false;  // made through an allocation that has since been freed
};

// An allocation, or what is left of a freed one: its uses stay until the bytes are reused.
struct Extent {
  uintptr_t end;
  uint64_t allocation;  // 0 once freed
  int home_slot;
  bool in_private_pool;
  std::vector<Use> uses;
};

struct Memory {
  std::map<uintptr_t, Extent> extents;  // by first address; they never overlap
  uint64_t allocations = 0;
  Clock host;  // all that the host has waited for, which so precedes whatever is launched later
  std::set<std::tuple<std::string_view, Site, Site, std::string_view>> reported;
  std::vector<Hazard> undelivered;
  std::atomic<bool> has_undelivered = false;
};
Memory& known = *new Memory;

// A copy between devices shows that the code means to work on both from this stream's block.
thread_local bool copied_between_devices = false;

// See Note [Unwritten bytes]. Both are of the work that this thread is doing.
thread_local bool in_operator = false, marks_own_writes = false;

void mark_writes(const Accesses& accesses) {
  if (std::exchange(marks_own_writes, false) || in_operator || !unwritten::records) return;
  for (const Access& access : accesses) {
    if (access.indexed)  // a kernel that only has a pointer, and may do anything with it
      unwritten::mark_block_written(access.region);
    else if (access.writes)
      unwritten::mark_written(access.region);
  }
}

void report(const Hazard& hazard) {
  // Each origin counts, as the user may have silenced another.
  const Party& earlier = hazard.earlier;
  if (!known.reported.emplace(hazard.kind, hazard.later.site, earlier.site, earlier.op).second) return;
  known.undelivered.push_back(hazard);
  known.has_undelivered = true;
}

auto first_extent_after(uintptr_t address) {
  auto found = known.extents.upper_bound(address);
  return found != known.extents.begin() && std::prev(found)->second.end > address ? std::prev(found) : found;
}

auto extent_at(uintptr_t address) {
  const auto found = first_extent_after(address);
  return found != known.extents.end() && found->first <= address ? found : known.extents.end();
}

bool is_finished(const Use& use) {
  return use.capture ? !find_capture(use.capture) : use.time <= known.host.at(use.party.slot);
}

// An indexed access certainly meets another only if that one covers all it could have touched.
bool conflict(const Access& a, const Access& b) {
  if (!a.writes && !b.writes) return false;
  if (a.indexed) return !b.indexed && b.region.covers(a.region);
  return b.indexed ? a.region.covers(b.region) : a.region.overlaps(b.region);
}

// Compares a use with the earlier ones, and forgets those that it stands for from now on:
// whatever would race with one of them also races with it.
void add_use(uintptr_t begin, Extent& extent, const Use& use, const Clock& clock) {
  const Access& access = use.access;
  const bool covers_all =
      access.region.dense() && access.region.begin() <= begin && access.region.end() >= extent.end;
  std::erase_if(extent.uses, [&](const Use& earlier) {
    if (is_finished(earlier)) return true;
    if (earlier.capture != use.capture) return false;
    if (earlier.time > clock.at(earlier.party.slot)) {
      if (!conflict(access, earlier.access)) return false;
      report({earlier.stale ? "reuse" : "race", use.party, earlier.party, extent.home_slot});
      unwritten::mark_block_written(access.region);  // whatever it holds now, this finding explains it
      return earlier.stale && covers_all;            // one finding for each reuse is enough
    }
    if (access.indexed && !earlier.access.indexed) return false;
    return (access.writes || !earlier.access.writes) &&
           (covers_all || access.region.covers(earlier.access.region));
  });
  if (extent.uses.size() >= kMaxUses)
    extent.uses.erase(extent.uses.begin(), extent.uses.begin() + kMaxUses / 2);
  extent.uses.push_back(use);
}

void add_use(const Use& use, const Clock& clock) {
  if (use.access.region.empty()) return;
  const auto found = extent_at(use.access.region.begin());
  if (found != known.extents.end()) add_use(found->first, found->second, use, clock);
}

// Removes the extents between two addresses, and returns their unfinished uses there.
std::vector<Use> carve(uintptr_t begin, uintptr_t end) {
  std::vector<Use> inside;
  for (auto next = first_extent_after(begin); next != known.extents.end() && next->first < end;) {
    const uintptr_t first = next->first;
    Extent old = std::move(next->second);
    next = known.extents.erase(next);
    std::erase_if(old.uses, is_finished);
    const auto uses_between = [&](uintptr_t from, uintptr_t to, std::vector<Use>& found) {
      for (const Use& use : old.uses)
        if (use.access.region.begin() < to && use.access.region.end() > from) found.push_back(use);
    };
    const auto keep = [&](uintptr_t from, uintptr_t to) {
      if (from >= to) return;
      Extent rest{to, 0, old.home_slot, old.in_private_pool, {}};
      uses_between(from, to, rest.uses);
      if (!rest.uses.empty() || rest.in_private_pool) known.extents.emplace(from, std::move(rest));
    };
    uses_between(begin, end, inside);
    keep(first, begin);
    keep(end, old.end);
  }
  return inside;
}

// Inside `with stream(s)`, work for another device goes to that device's default stream, not to s.
void check_device_of_launch(const Stream& stream, const Party& party) {
  if (stream.device() == current_device() || !stream.is_default()) return;
  const Stream& chosen = current_stream(current_device());
  if (chosen.capture)
    report({"outside-capture", party, {"", {}, chosen.slot, false}});
  else if (!chosen.is_default() && !copied_between_devices)
    report({"outside-stream", party, {"", {}, chosen.slot, false}});
}

class VectorClockChecker : public Checker {
 protected:
  virtual void deliver(const Hazard&) = 0;

 public:
  void deliver_hazards() override {
    if (!known.has_undelivered) return;
    std::vector<Hazard> hazards;
    {
      Lock lock;
      hazards.swap(known.undelivered);
      known.has_undelivered = false;
    }
    for (const Hazard& hazard : hazards) deliver(hazard);
  }

  void on_host_saw(const Clock& finished) override {
    Lock lock;
    known.host.merge(finished);
  }

  bool is_in_flight(const void* pinned) override {
    Lock lock;
    const auto found = extent_at(reinterpret_cast<uintptr_t>(pinned));
    return found != known.extents.end() && !std::ranges::all_of(found->second.uses, is_finished);
  }

  void on_host_access(const char* op, const Access& access) override {
    if (access.region.empty()) return;
    const Party party{op, current_site(), kHostSlot, access.writes};
    {
      Lock lock;
      const auto found = extent_at(access.region.begin());
      if (found == known.extents.end()) return;
      // The host's access is over when its call returns, so nothing later can race with it.
      for (const Use& use : found->second.uses)
        if (!use.capture && !is_finished(use) && conflict(access, use.access))
          report({"race", party, use.party});
    }
    deliver_hazards();
  }

  void on_stream_switch() override { copied_between_devices = false; }
  void on_peer_copy() override { copied_between_devices = true; }

  void on_mixed_devices(const char* op, int device, int other) override {
    const Site site = current_site();
    {
      Lock lock;
      report({"mixed-devices", {op, site, device, false}, {op, site, other, false}});
    }
    deliver_hazards();
  }

  void on_stray_launch(const char* kind, const char* op, Site site, const Stream& chosen,
                       const Stream& current) override {
    {
      Lock lock;
      report({kind, {op, site, chosen.slot, false}, {op, site, current.slot, false}});
    }
    deliver_hazards();
  }

  void on_empty(const void* data, size_t bytes) override {
    if (!bytes || in_operator || !driver().cpu_can_address() || any_capture_under_way()) return;
    const Site site = current_site();
    Lock lock;
    unwritten::start(data, bytes, site);
  }

  unsigned char* written_bytes(const void* data) override {
    if (!unwritten::records) return nullptr;
    Lock lock;
    return unwritten::lend_map(data);
  }

  void on_own_marks() override { marks_own_writes = true; }

  void on_launch(Stream& stream, const char* op, Site site, const Accesses& accesses) override {
    mark_writes(accesses);
    check_device_of_launch(stream, {op, site, stream.slot, false});
    const Graph* graph = stream.capture;
    if (!graph) stream.clock.tick(stream.slot);  // a capture keeps its own time
    const Clock& clock = graph ? stream.capture_point.clock : stream.clock;
    for (const Access& access : accesses)
      add_use({access,
               {op, site, stream.slot, access.writes},
               clock.at(stream.slot),
               graph ? graph->capture_id() : 0},
              clock);
  }

  void on_allocate(const void* data, size_t bytes, int home_slot, bool in_private_pool) override {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    std::vector<Use> inherited = carve(begin, begin + bytes);
    known.extents[begin] = {begin + bytes, ++known.allocations, home_slot, in_private_pool,
                            std::move(inherited)};
  }

  void on_free(const void* data, c10::ArrayRef<Stream*> recorded_streams) override {
    unwritten::end(data);
    const auto found = known.extents.find(reinterpret_cast<uintptr_t>(data));
    if (found == known.extents.end()) return;
    Extent& extent = found->second;
    // The allocator holds the block back until the recorded streams have done all that they were given.
    std::erase_if(extent.uses, [&](const Use& use) {
      return is_finished(use) || std::ranges::any_of(recorded_streams, [&](const Stream* stream) {
               return use.capture ? stream->slot == use.party.slot
                                  : use.time <= stream->clock.at(use.party.slot);
             });
    });
    for (Use& use : extent.uses) use.stale = true;
    extent.allocation = 0;
    if (extent.uses.empty() && !extent.in_private_pool) known.extents.erase(found);
  }

  void on_release(const void* data, size_t bytes) override {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    carve(begin, begin + bytes);
  }

  CapturedAccess capture(const Access& access) override {
    const auto found = extent_at(access.region.begin());
    if (access.region.empty() || found == known.extents.end()) return {access, 0, false};
    return {access, found->second.allocation, found->second.in_private_pool};
  }

  void on_replay(Stream& stream, Site replay_site, const char* op, Site capture_site,
                 c10::ArrayRef<CapturedAccess> accesses) override {
    marks_own_writes = false;  // a graph's writes were marked as it was captured
    const uint64_t time = stream.clock.tick(stream.slot);
    for (const auto& [access, allocation, in_private_pool] : accesses) {
      const Party party{op, replay_site, stream.slot, access.writes};
      // A graph's own temporaries are freed by design: its pool keeps them from other code.
      if (!in_private_pool && capture(access).allocation != allocation)
        report({"replay-after-free", party, {op, capture_site, stream.slot, access.writes}});
      else
        add_use({access, party, time, 0}, stream.clock);
    }
  }
};

}  // namespace
}  // namespace tp
