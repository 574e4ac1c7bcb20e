// One run of a kernel, which the cores share.
#pragma once

#include <torchport/launch.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "extensions/cudart/own/device.h"

namespace __tp {

class Inspection;

struct Span {
  uint64_t first, end;  // blocks, numbered with x running fastest
};

class Grid {
 public:
  Grid(const Launch&, const Card&, Inspection*);
  void run();

  const Launch& launch;
  const Card& card;
  Inspection* const inspection;  // null unless it is checked
  const uint64_t blocks;
  const unsigned threads;
  void (*entry)();
  const void* closure;

  Span take_blocks();
  // For a block that may be waiting for one that has not begun. `unstarted` is the rest of its own span.
  bool add_core(Span& unstarted);
  // The cores of a checked kernel take turns, in a fixed order. Returns whether another had one.
  bool pass_turn(bool is_idle);

  void fail(cudaError_t, const std::string& why);
  std::atomic<cudaError_t> error = cudaSuccess;
  std::string why;

  std::atomic<uint64_t> progress = 0;  // grows while blocks that are fibers get anywhere
  std::atomic<int> working = 0, spinning = 0;
  std::atomic<uint64_t> arrivals = 0;  // at grid-wide barriers

 private:
  using Seat = std::list<std::condition_variable>::iterator;
  void work_in_turn(Seat, Span first);

  std::list<std::condition_variable> seats_;  // the first has its turn
  uint64_t idle_turns_ = 0, progress_seen_ = 0;
  uint64_t span_ = 1;
  std::atomic<uint64_t> next_block_ = 0;
  std::mutex mutex_;
  std::vector<std::thread> added_cores_;
};

// Runs blocks on this thread until there are none left. In worker.cpp.
void work_on(Grid&, Span first, bool alone);
bool is_in_kernel();
std::string name_thread();

// Ends the kernel, from within one of its threads.
[[noreturn]] void abandon(cudaError_t, const std::string& why);
const Fiber& abandon_after_signal(const void* address, bool is_misaligned);  // returns where to go on

void catch_faults();  // for this thread. In faults.cpp

}  // namespace __tp
