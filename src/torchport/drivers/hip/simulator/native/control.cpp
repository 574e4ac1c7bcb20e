// Steps that jump, wait, end a wave or reach its hardware registers.
#include <time.h>

#include "drivers/hip/simulator/native/lanes.h"

namespace tp::simulator {
namespace {

SMALL const Step* pause(Wave& w, const Step* next, Status status) {
  return w.resume = next, w.status = status, nullptr;
}

// A wave that loops lets the others run now and then, as it may be waiting for one of them.
SMALL const Step* jump(Wave& w, const Step* from, const Step* to) {
  return to > from || --w.jumps_left ? to : pause(w, to, Status::kReady);
}

u64 nanoseconds() {
  timespec now;
  return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec * u64(1000000000) + now.tv_nsec;
}

}  // namespace

STEP(branch, distance) { return jump(w, s, s + i32(distance)); }
STEP(branch_on_scc, distance, wanted) {
  return w.words[kScc] == wanted ? jump(w, s, s + i32(distance)) : s + 1;
}
STEP(branch_on_mask, distance, mask, wanted) {
  return bool(pair_at(w, mask) & kAllLanes) == wanted ? jump(w, s, s + i32(distance)) : s + 1;
}
STEP(get_address, to, offset) { return pair_at(w, to) = w.code_base + offset, s + 1; }
STEP(jump_to_address, from) {
  const Step* to = w.services->step_at(pair_at(w, from));
  if (!to) fail(w, Fault::kJump, pair_at(w, from));
  return jump(w, s, to);
}

STEP(barrier, unused) { return pause(w, s + 1, Status::kAtBarrier); }
// CDNA 2's barrier of a whole grid. `from` holds the number of waves, less one.
STEP(arrive_in_grid, from) {
  const u64 waves = row_at(w, from)[__builtin_ctzll(active_lanes(w) | u64(1) << (kLanes - 1))] + u64(1);
  return w.arrivals_awaited = (__atomic_fetch_add(w.arrivals, 1, __ATOMIC_SEQ_CST) / waves + 1) * waves,
         s + 1;
}
STEP(wait_for_grid, unused) {
  return __atomic_load_n(w.arrivals, __ATOMIC_SEQ_CST) >= w.arrivals_awaited ? s + 1
                                                                             : pause(w, s, Status::kAsleep);
}
STEP(sleep, unused) { return pause(w, s + 1, Status::kAsleep); }
STEP(end, unused) { return pause(w, s, Status::kEnded); }
STEP(fence, unused) { return __atomic_thread_fence(__ATOMIC_SEQ_CST), s + 1; }
STEP(stop, fault, detail) { fail(w, Fault(fault), detail); }

STEP(read_clock, to, nanoseconds_per_tick, shift, mask, words) {
  const u64 ticks = nanoseconds() / nanoseconds_per_tick >> shift;
  w.words[to] = ticks & mask;
  if (words == 2) w.words[to + 1] = ticks >> 32;
  return s + 1;
}
STEP(read_mode, to, low, mask) { return w.words[to] = w.mode >> low & mask, s + 1; }
STEP(write_mode, from, low, width) {
  w.mode = insert(w.mode, low, width, w.words[from]);
  if ((w.mode & 0xcf) != 0xc0) fail(w, Fault::kRounding, w.mode);  // only float32 may flush its denormals
  return s + 1;
}

}  // namespace tp::simulator
