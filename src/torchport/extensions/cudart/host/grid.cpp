// Spreading a kernel's blocks over the cores.
#include "extensions/cudart/host/grid.h"

#include <algorithm>
#include <system_error>

namespace __tp {
namespace {

constexpr uint64_t kThreadsWorthACore = 4096;
constexpr size_t kMaxAddedCores = 2048;
constexpr uint64_t kIdleRoundsUntilMoreCores = 16;

// Threads that sleep between kernels, as each has its stacks and its shared memory.
class Crew {
 public:
  void run(int helpers, const std::function<void()>& job) {
    std::unique_lock lock(mutex_);
    for (; hired_ < helpers; hired_++) std::thread([this] { serve(); }).detach();
    job_ = &job, wanted_ = helpers;
    lock.unlock();
    called_.notify_all();
    job();
    lock.lock();
    wanted_ = 0;
    done_.wait(lock, [&] { return busy_ == 0; });
  }

 private:
  void serve() {
    for (std::unique_lock lock(mutex_);;) {
      called_.wait(lock, [&] { return wanted_ > 0; });
      wanted_--, busy_++;
      lock.unlock();
      (*job_)();
      lock.lock();
      if (--busy_ == 0) done_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable called_, done_;
  const std::function<void()>* job_ = nullptr;
  int hired_ = 0, wanted_ = 0, busy_ = 0;
};

uint64_t volume(dim3 size) { return uint64_t(size.x) * size.y * size.z; }

}  // namespace

Grid::Grid(const Launch& launch, const Card& card, Inspection* inspection)
    : launch(launch),
      card(card),
      inspection(inspection),
      blocks(volume(launch.shape.grid)),
      threads(volume(launch.shape.block)),
      entry(launch.entry),
      closure(launch.closure) {}

void Grid::run() {
  static Crew& crew = *new Crew;
  static std::mutex& one_at_a_time = *new std::mutex;  // so a core that is alone needs no locked atomics
  const bool is_small = blocks < kThreadsWorthACore / threads;
  const int cores = is_small ? 1 : std::min<uint64_t>(blocks, std::max(runtime().cpu_threads(), 1));
  span_ = std::clamp<uint64_t>(blocks / (16 * cores), 1, 256);
  std::lock_guard lock(one_at_a_time);
  if (launch.shape.cooperative || inspection) {
    span_ = 1;
    const Seat seat = seats_.emplace(seats_.end());
    Span none{}, first = take_blocks();
    while (launch.shape.cooperative && add_core(none)) continue;
    work_in_turn(seat, first);
  } else if (cores == 1) {
    work_on(*this, {}, true);
  } else {
    crew.run(cores - 1, [this] { work_on(*this, {}, false); });
  }
  for (std::unique_lock added(mutex_); !added_cores_.empty(); added.lock()) {
    std::thread last = std::move(added_cores_.back());
    added_cores_.pop_back();
    added.unlock();
    last.join();
  }
}

Span Grid::take_blocks() {
  if (error || next_block_ >= blocks) return {};
  const uint64_t first = std::min(next_block_.fetch_add(span_), blocks);
  return {first, std::min(first + span_, blocks)};
}

bool Grid::add_core(Span& unstarted) {
  std::lock_guard lock(mutex_);
  if (added_cores_.size() >= kMaxAddedCores && !launch.shape.cooperative) return false;
  const Span span = unstarted.first < unstarted.end ? std::exchange(unstarted, {}) : take_blocks();
  if (span.first == span.end) return false;
  try {
    added_cores_.emplace_back(
        [this, span, seat = seats_.emplace(seats_.end())] { work_in_turn(seat, span); });
  } catch (const std::system_error&) {
    seats_.pop_back();
    error = cudaErrorLaunchOutOfResources;
    why = "needs all its blocks to run at once, and the system allows no more threads";
    return false;
  }
  return true;
}

void Grid::work_in_turn(Seat seat, Span first) {
  if (!inspection) return work_on(*this, first, false);
  std::unique_lock lock(mutex_);
  seat->wait(lock, [&] { return seat == seats_.begin(); });
  lock.unlock();
  work_on(*this, first, false);
  progress++;
  lock.lock();
  seats_.pop_front();
  if (!seats_.empty()) seats_.front().notify_one();
}

bool Grid::pass_turn(bool is_idle) {
  if (std::exchange(progress_seen_, progress) != progress) idle_turns_ = 0;
  if (is_idle && ++idle_turns_ > kIdleRoundsUntilMoreCores * seats_.size()) {
    Span none{};
    for (size_t wanted = seats_.size(); wanted && add_core(none); wanted--) idle_turns_ = 0;
  }
  std::unique_lock lock(mutex_);
  if (seats_.size() == 1) return false;
  const Seat seat = seats_.begin();
  seats_.splice(seats_.end(), seats_, seat);
  seats_.front().notify_one();
  seat->wait(lock, [&] { return seat == seats_.begin(); });
  return true;
}

void Grid::fail(cudaError_t code, const std::string& reason) {
  std::lock_guard lock(mutex_);
  if (!error) why = reason, error = code;
}

}  // namespace __tp
