// PTX's barriers: the block's sixteen named ones, and those in shared memory.
#pragma once

#include <torchport/ptx/warp.h>

namespace __ptx::barriers {

// A named barrier for only some of a block's threads is one word. As on NVIDIA, it counts whole warps.
constexpr u32 kWarp = 1, kVote = 1 << 6, kTally = 1 << 17, kRound = 1 << 28;

// Gives the barrier's word as the warp found it.
__TP_PTX u32 arrive_at(u32 name, u32 threads, bool vote) {
  sync_warp();
  const u32 present = ballot(__tp::wave::kEveryone, true), leader = __builtin_ctz(present);
  const u32 added = kWarp + kVote * __builtin_popcount(ballot(__tp::wave::kEveryone, vote));
  u32 found = 0;
  before_arriving();
  if (own_lane() == leader)
    found = change_named_barrier(name % 16, [=](u32 word) {
      word += added;
      return word % kVote * 32 < threads ? word : (word & -kRound) + kRound + word % kTally / kVote * kTally;
    });
  return from_lane(found, leader);
}

// Gives the number of votes.
__TP_PTX u32 pass(u32 name, u32 threads, bool vote) {
  const u32 round = arrive_at(name, threads, vote) / kRound;
  return await_named_barrier(name % 16, [=](u32 word) { return word / kRound != round; }) % kRound / kTally;
}

template <class Mods>
__TP_PTX void bar_sync(u32, __TP_AT) {
  __tp::barrier(file, line);
}
template <class Mods>
__TP_PTX void bar_sync(u32 name, u32 threads) {
  pass(name, threads, false);
}
template <class Mods>
__TP_PTX void bar_arrive(u32 name, u32 threads) {
  arrive_at(name, threads, false);
}
__TP_OF_T T bar_red(u32, bool vote, __TP_AT) {
  const u32 votes = count_in_block(vote != Mods::has(kAnd), file, line);
  return Mods::has(kAnd) ? !votes : votes;
}
__TP_OF_T T bar_red(u32 name, u32 threads, bool vote) {
  const u32 votes = pass(name, threads, vote != Mods::has(kAnd));
  return Mods::has(kAnd) ? !votes : votes;
}

// An mbarrier holds the arrivals that it still waits for, those of a whole phase, and its phase.
constexpr u64 kPending = 1, kExpected = 1 << 21, kPhase = 1ull << 42;

__TP_OF_T void init(char* barrier, u32 count) { *(u64*)barrier = count * (kPending + kExpected); }
__TP_OF_T void inval(char*) {}
__TP_OF_T u32 pending_count(u64 state) { return state % kExpected; }

__TP_OF_T u64 arrive(char* barrier, u32 count = 1) {
  before_arriving();
  return update<false>((u64*)barrier, [=](u64 state) {
    state -= count * (Mods::has(kArriveDrop) ? kPending + kExpected : kPending);
    return state % kExpected ? state : state + kPhase + state % kPhase / kExpected;
  });
}

// The copies are done by now. Without `.noinc`, their arrival is one that the barrier did not count on.
__TP_OF_T void arrive_after_copies(char* barrier) {
  memory::wait_all<Mods>();
  Mods::has(kNoinc) ? void(arrive<Mods, T>(barrier)) : ::__threadfence_block();
}

__TP_OF_T bool test_wait(char* barrier, u64 state_or_parity, u32 = 0) {
  const u64 phase = Mods::has(kParity) ? state_or_parity : state_or_parity / kPhase;
  const bool is_over = (load_afresh((u64*)barrier) / kPhase ^ phase) & 1;
  is_over ? after_acquiring<With<kCta>>() : after_failed_wait();
  return is_over;
}

}  // namespace __ptx::barriers
