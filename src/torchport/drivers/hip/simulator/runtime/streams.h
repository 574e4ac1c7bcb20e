// Streams that really run behind the caller's back: each has a thread.
#pragma once

#include <hip/hip_runtime_api.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

using Task = std::function<void()>;
using Moment = std::shared_future<std::chrono::steady_clock::time_point>;

struct ihipStream_t {
  ihipStream_t(int device, unsigned flags, int priority) : device(device), flags(flags), priority(priority) {
    std::thread([this] { serve(); }).detach();
  }

  void submit(Task task, Task when_done = {}) {
    std::lock_guard lock(mutex_);
    tasks_.emplace_back(std::move(task), std::move(when_done));
    changed_.notify_all();
  }
  // Whoever sees that the moment has come also sees the stream past it.
  Moment mark() {
    auto reached = std::make_shared<std::promise<std::chrono::steady_clock::time_point>>();
    submit([] {}, [reached] { reached->set_value(std::chrono::steady_clock::now()); });
    return reached->get_future().share();
  }
  bool is_idle() {
    std::lock_guard lock(mutex_);
    return tasks_.empty();
  }
  void finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return tasks_.empty(); });
  }
  // Ends its thread. The rest stays, as events may still name it.
  void close() {
    submit([] {}, [this] { is_closed_ = true; });
    finish();
  }

  const int device;
  const unsigned flags;
  const int priority;
  hipGraph_t capture = nullptr;
  std::vector<hipGraphNode_t> last_nodes;

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_closed_) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const auto& [task, when_done] = tasks_.front();
      lock.unlock();
      task();
      lock.lock();
      if (when_done) when_done();
      tasks_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Task, Task>> tasks_;
  bool is_closed_ = false;
};

struct ihipEvent_t {
  int device;
  bool timing;
  std::optional<Moment> moment;
  hipStream_t stream = nullptr;  // of its latest record
  bool is_captured = false;
  std::vector<hipGraphNode_t> after;
};

// Nodes are made after those that they depend on, so replaying them in order is right.
struct hipGraphNode {
  std::function<void(hipStream_t)> replay;
  bool may_be_unjoined = false;  // it was captured, and nothing has followed it
};
struct ihipGraph {
  std::deque<hipGraphNode> nodes;
  hipStream_t origin;
  bool is_invalid = false;
};
struct hipGraphExec {
  std::deque<hipGraphNode> nodes;
};
