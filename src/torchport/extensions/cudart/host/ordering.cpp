#include "extensions/cudart/host/ordering.h"

namespace __tp {
namespace {

bool has_time_between(const std::vector<uint32_t>& times, uint32_t after, uint32_t until) {
  const auto next = std::upper_bound(times.begin(), times.end(), after);
  return next != times.end() && *next <= until;
}

}  // namespace

uint32_t Timeline::begin_turn(uint64_t block) {
  if (!has_run_out()) turns_.emplace_back(tick(), block);
  return now_;
}

uint64_t Timeline::block_at(uint32_t time) const {
  return std::prev(std::upper_bound(turns_.begin(), turns_.end(), std::pair(time, UINT64_MAX)))->second;
}

bool Timeline::is_fenced(uint32_t time, uint32_t until) const {
  if (fences_.empty()) return false;
  const auto fences = fences_.find(block_at(time));
  return fences != fences_.end() && has_time_between(fences->second, time, until);
}

// The other times that an earlier block left are too early to matter.
void Ordering::begin_block(uint64_t block) {
  block_ = block;
  resume();
  start_ = barrier_ = now_;
  if (acquired_by_any_) {
    for (Thread& thread : threads_) thread.acquired = 0;
    for (Warp& warp : warps_) warp.acquired = warp.acquired_by_any = 0;
  }
  acquired_ = acquired_by_any_ = 0;
  has_only_barriers_ = true;
  fences_.clear();
}

void Ordering::pass_barrier() {
  barrier_ = now_ = timeline_.tick();
  acquired_ = acquired_by_any_;
  if (timeline_.grid_barrier) has_only_barriers_ = false;
}

void Ordering::meet(unsigned index, uint64_t lanes, bool is_barrier) {
  now_ = timeline_.tick();
  Warp& warp = warps_[index];
  warp.acquired = warp.acquired_by_any;
  if (!is_barrier) return void(warp.met = now_);
  has_only_barriers_ = false;
  const unsigned width = 1 << lane_bits_;
  if (lanes == ~0ull >> (64 - width)) return void(warp.synced = now_);
  if (!warp.synced_with) warp.synced_with = std::make_unique<Clock[]>(width);
  Clock joined{};
  for (uint64_t left = lanes; left; left &= left - 1)
    for (unsigned other = 0; other < width; other++)
      joined[other] =
          lanes >> other & 1 ? now_ : std::max(joined[other], warp.synced_with[__builtin_ctzll(left)][other]);
  for (uint64_t left = lanes; left; left &= left - 1) warp.synced_with[__builtin_ctzll(left)] = joined;
}

void Ordering::fence(unsigned thread, bool across_blocks) {
  if (timeline_.has_run_out()) return;
  fences_.push_back(threads_[thread].fenced = now_ = timeline_.tick());
  if (across_blocks) timeline_.add_fence(block_);
}

void Ordering::acquire(unsigned thread, uint32_t time) {
  for (uint32_t* latest :
       {&threads_[thread].acquired, &warps_[thread >> lane_bits_].acquired_by_any, &acquired_by_any_})
    *latest = std::max(*latest, time);
  has_only_barriers_ = false;
}

Order Ordering::work_out(Use use, unsigned thread) const {
  const uint32_t time = use.time();
  if (time < timeline_.grid_barrier || timeline_.has_run_out()) return Order::kPromised;
  const Warp& warp = warps_[thread >> lane_bits_];
  const uint32_t acquired = this->acquired(thread);
  if (!is_in_block(use))
    return time < acquired && timeline_.is_fenced(time, acquired) ? Order::kPromised : Order::kNone;
  if (time < barrier_ || use.thread() == thread || has_time_between(fences_, time, acquired))
    return Order::kPromised;
  if (!is_same_warp(use.thread(), thread)) return Order::kNone;
  const unsigned lane = (1 << lane_bits_) - 1;
  if (time < warp.synced || (warp.synced_with && time < warp.synced_with[thread & lane][use.thread() & lane]))
    return Order::kPromised;
  return time < warp.met || time < threads_[use.thread()].fenced ? Order::kInPractice : Order::kNone;
}

}  // namespace __tp
