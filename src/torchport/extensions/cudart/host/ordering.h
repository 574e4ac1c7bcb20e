// What puts two accesses of one kernel in order.
//
// Note [Order]
// A checked kernel runs one thread at a time, so that every run is the same. One clock ticks whenever a
// block takes its turn and at each barrier, meeting of a warp and fence. An earlier access precedes a later
// one if something that both threads took part in lies between their times. That one merely ran first plays
// no part.
//
// A thread that reads a flag atomically learns the time at which it was written. All that a block did before
// a fence of its own, up to that time, then precedes what the thread does. This asks neither which thread
// fenced nor which flag was meant, so it may miss a race, and it cannot invent one.
#pragma once

#include <array>
#include <unordered_map>

#include "extensions/cudart/host/shadow.h"

namespace __tp {

enum class Order { kPromised, kInPractice, kNone };

// The whole grid's part.
class Timeline {
 public:
  uint32_t tick() { return now_ += now_ < Use::kLastTime; }
  bool has_run_out() const { return now_ == Use::kLastTime; }
  uint32_t begin_turn(uint64_t block);
  uint64_t block_at(uint32_t time) const;
  void add_fence(uint64_t block) { fences_[block].push_back(now_); }
  bool is_fenced(uint32_t time, uint32_t until) const;

  uint32_t grid_barrier = 0;

 private:
  uint32_t now_ = 0;
  std::vector<std::pair<uint32_t, uint64_t>> turns_;
  std::unordered_map<uint64_t, std::vector<uint32_t>> fences_;
};

// One block's part.
class Ordering {
 public:
  Ordering(Timeline& timeline, unsigned threads, unsigned lanes)
      : timeline_(timeline), lane_bits_(__builtin_ctz(lanes)), threads_(threads) {}

  uint32_t now() const { return now_; }
  uint64_t block() const { return block_; }
  void begin_block(uint64_t block);
  void resume() { now_ = turn_ = timeline_.begin_turn(block_); }
  void pass_barrier();
  void meet(unsigned warp, uint64_t lanes, bool is_barrier);
  void fence(unsigned thread, bool across_blocks);
  void acquire(unsigned thread, uint32_t time);

  bool has_fenced(unsigned thread) const { return threads_[thread].fenced >= barrier_; }
  uint32_t acquired(unsigned thread) const {
    return std::max({acquired_, warps_[thread >> lane_bits_].acquired, threads_[thread].acquired});
  }
  __TP_INLINE bool is_in_block(Use use) const {
    return use.time() >= turn_ || (use.time() >= start_ && timeline_.block_at(use.time()) == block_);
  }
  bool is_same_warp(unsigned a, unsigned b) const { return (a ^ b) >> lane_bits_ == 0; }

  // The commonest cases of kPromised, which are all of them as long as `has_only_barriers`.
  __TP_INLINE bool plainly_precedes(Use use, unsigned thread) const {
    return !use || (use.time() >= turn_ && (use.time() < barrier_ || use.thread() == thread));
  }
  bool has_only_barriers() const { return has_only_barriers_; }
  __TP_INLINE Order of(Use use, unsigned thread) const {
    return plainly_precedes(use, thread) ? Order::kPromised : work_out(use, thread);
  }

 private:
  struct Thread {
    uint32_t fenced = 0, acquired = 0;
  };
  using Clock = std::array<uint32_t, 64>;
  struct Warp {
    uint32_t met = 0, synced = 0;
    uint32_t acquired = 0, acquired_by_any = 0;
    std::unique_ptr<Clock[]> synced_with;  // for each lane, once only some have met at a barrier
  };
  Order work_out(Use, unsigned thread) const;

  Timeline& timeline_;
  const unsigned lane_bits_;
  uint64_t block_ = 0;
  uint32_t now_ = 0, start_ = 0, turn_ = 0, barrier_ = 0, acquired_ = 0, acquired_by_any_ = 0;
  bool has_only_barriers_ = true;
  std::vector<uint32_t> fences_;
  std::vector<Thread> threads_;
  Warp warps_[32];
};

}  // namespace __tp
