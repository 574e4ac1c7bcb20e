// One core's part in an inspection. The instrumented build calls it through hooks.cpp.
#pragma once

#include <cstring>

#include "extensions/cudart/host/inspection.h"

namespace __tp {

struct Access {
  const char* address;
  size_t bytes;
  Kind kind;
  const void* instruction;
  size_t alignment = 1;  // that a GPU needs
  bool loads = is_read(kind);
};

class Inspector {
 public:
  explicit Inspector(Inspection&);
  ~Inspector();

  // inspector.cpp: where an access goes
  template <unsigned kShift, Kind kKind>
  void watch(const char* address, const void* instruction);
  void access(const Access&);
  void check_range(const Access&);
  void check_alignment(const char* address, size_t alignment, bool is_member, const void* instruction);
  void own(Range stacks, Range fibers) { own_[0] = stacks, own_[1] = fibers; }
  Inspection& inspection() { return inspection_; }

  // races.cpp
  void update(Access&&);
  void swap(const Access&, uint64_t expected, uint64_t value);
  void narrow_scope() { threads_[thread()].has_block_scope = true; }
  void fence(bool across_blocks);
  void begin_copy(const char* to, const char* from, size_t bytes, size_t alignment, const void* instruction);
  void commit_copies() { threads_[thread()].batches++; }
  void await_copies(size_t batches_left);

  // meetings.cpp
  void begin_block(uint64_t block);
  void pass_turn(bool is_idle);
  void arrive_at_barrier(Place place) { threads_[thread()].barrier = place; }
  void leave_early() { has_returned_[thread()] = true; }
  void pass_barrier();
  void pass_named_barrier() { ordering_.acquire(thread(), ordering_.now()); }  // each arrival is a fence
  void pass_grid_barrier() { inspection_.timeline.grid_barrier = inspection_.timeline.tick(); }
  void arrive_at_warp_barrier() { waves_[wave()].syncing |= core.fiber->bit; }
  void meet_in_wave(unsigned wave, Lanes group, Lanes gone);
  uint64_t read_lane(unsigned source, const void* instruction);
  void report_outside_mask(const void* instruction);
  void report_deadlock(const Fiber&, const std::string& why);

 private:
  static constexpr size_t kRecentPages = 2048, kTimedInstructions = 512;
  struct Copy {
    const char* address;
    size_t bytes, batch;
  };
  struct Thread {
    Place barrier;
    bool has_block_scope = false;
    size_t batches = 0;
    std::vector<Copy> copies;
  };
  struct Lockstep {
    Lanes syncing = 0, synced = 0;  // the lanes at a __syncwarp, and those that have just left it
  };

  __TP_INLINE static unsigned thread() {
    if (!(threadIdx.y | threadIdx.z)) return threadIdx.x;
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  unsigned wave() const { return thread() / inspection_.grid.card.wave_lanes; }
  static bool may_hold_pointer(const char* address, size_t bytes);
  __TP_INLINE Page*& recent(const char* address) {
    return recent_pages_[(uintptr_t(address) / Page::kBytes ^
                          uintptr_t(address) / Page::kBytes / kRecentPages) %
                         kRecentPages];
  }
  __TP_INLINE uint16_t& step_of(const void* instruction) {
    return instruction_steps_[(uintptr_t(instruction) - 1) / 4 % kTimedInstructions];
  }
  bool once(const char* rule, const void* instruction) { return reported_.emplace(rule, instruction).second; }
  bool is_own(const char* address) const;
  template <Kind kKind>
  bool record_quickly(Page&, unsigned cell, const void* instruction);

  [[gnu::noinline]] void check_value(const char* address, size_t bytes, Kind, const void* instruction);
  Region* region_of(const Access&);
  Region* shared_variable_near(const char* address);
  Region* global_region_of(const Access&);
  Region* within_bounds(Region&, const Access&);
  void report_stray(const Access&, const char* what);
  void follow_pointers(const char* address, size_t bytes);
  void admit(const Block&, const char* pointer);

  void check(Page&, const char* first, size_t bytes, const Access&);
  size_t count_unwritten(Page&, const char* first, size_t bytes, const Access&);
  void doubt_unwritten(const Access&, Space, bool is_whole);
  void disguise_contested(Page&, const Access&);
  void drop_disguise();
  void compare(Use earlier, Use now, const Access&, const Page&, unsigned cell, bool may_be_idle);
  void note_lead_up(const Access&, std::set<const void*>& reads);
  void settle_write();
  void report(const Race&);
  template <class Change>
  void change_shared_writes(const char* address, size_t bytes, Change);

  Inspection& inspection_;
  const char* const code_;
  const uint64_t max_steps_;
  Ordering ordering_;
  Range own_[3] = {};  // memory that no other thread sees
  Page* recent_pages_[kRecentPages];
  Region* recent_regions_[2] = {};
  std::set<std::pair<const char*, const void*>> reported_;
  std::set<uintptr_t> static_pages_;
  std::pair<const char*, const void*> last_stray_read_;  // its address and its instruction

  char* const static_shared_;
  size_t static_shared_bytes_ = 0;
  std::map<const char*, Region> shared_;

  // A write that races unless it stores what is there already, which shows afterwards.
  std::vector<Race> doubtful_races_;
  const char* doubtful_address_ = nullptr;
  std::string doubtful_bytes_;

  std::vector<std::pair<char*, std::string>> disguised_;  // with their true bytes

  std::vector<Thread> threads_;
  uint64_t polls_ = 0;
  bool has_copied_ = false;
  bool has_returned_[1024] = {};
  Lockstep waves_[32];
  // Counts of shared accesses since the barrier, which tell the later of two that race.
  uint16_t thread_steps_[1024] = {}, instruction_steps_[kTimedInstructions] = {};
};

extern __TP_PER_CORE Inspector* inspector;

inline const char* verb(Kind kind) {
  return is_read(kind)                                          ? "reads"
         : kind == Kind::kWrite || kind == Kind::kVolatileWrite ? "writes"
                                                                : "updates";
}

inline bool Inspector::may_hold_pointer(const char* address, size_t bytes) {
  for (size_t offset = 0; offset + sizeof(void*) <= bytes; offset += sizeof(void*)) {
    uintptr_t word;
    std::memcpy(&word, address + offset, sizeof word);
    if (word >> 40 && word >> 47 == 0) return true;
  }
  return false;
}

__TP_INLINE bool Inspector::is_own(const char* address) const {
  for (const Range& range : own_)
    if (size_t(address - (const char*)range.data) < range.bytes) return true;
  return false;
}

// Nearly every access is to one cell of a recent page, and races with nothing.
template <unsigned kShift, Kind kKind>
__TP_INLINE void Inspector::watch(const char* address, const void* instruction) {
  constexpr size_t kBytes = 1 << kShift;
  Page& page = *recent(address);
  if (!page.holds(address, kBytes)) {
    if (is_own(address)) return;
  } else if (page.quick_shift == kShift && uintptr_t(address) % kBytes == 0 &&
             !(kKind == Kind::kRead && may_hold_pointer(address, kBytes)) &&
             record_quickly<kKind>(page, uintptr_t(address) % Page::kBytes >> kShift, instruction)) {
    return;
  }
  check_value(address, kBytes, kKind, instruction);
}

template <Kind kKind>
__TP_INLINE bool Inspector::record_quickly(Page& page, unsigned cell, const void* instruction) {
  const unsigned me = thread();
  const Use write = page.slots[kWriteSlot][cell], read = page.slots[kReadSlot][cell];
  if (write ? !ordering_.plainly_precedes(write, me) || write.kind() == Kind::kCopy
            : kKind == Kind::kRead && page.written_before)
    return false;
  const bool follows_read = ordering_.plainly_precedes(read, me);
  const Slot slot = kKind == Kind::kWrite ? kWriteSlot : follows_read ? kReadSlot : kOtherReadSlot;
  if (kKind == Kind::kRead ? !follows_read && !ordering_.has_only_barriers()
                           : !follows_read || doubtful_address_ ||
                                 !ordering_.plainly_precedes(page.slots[kOtherReadSlot][cell], me))
    return false;
  if (!page.has(slot)) return false;
  page.slots[slot][cell] = Use(ordering_.now(), me, instruction, kKind);
  kKind == Kind::kRead ? page.reads += !read : page.writes += !write;
  if (page.space == Space::kShared) step_of(instruction) = thread_steps_[me]++;
  return true;
}

}  // namespace __tp
