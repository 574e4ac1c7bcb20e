// A stand-in for libamdhip64. It refuses what AMD's runtime refuses, also where CUDA would not.
// The files of this folder are compiled as one, with another that defines `cards` and runs kernels.
#pragma once

#include <cstring>
#include <map>
#include <string>

#include "drivers/hip/simulator/runtime/streams.h"

#define LOCKED std::unique_lock lock(state.mutex)
#define REQUIRE(condition, error) \
  if (!(condition)) return last_error = error
#define TRY(call) \
  if (const hipError_t failure = call) return failure

namespace tp::simulator {

struct Cards {
  int count;
  std::string name, architecture;
  int major, minor, lanes, multiprocessors, lds_bytes;
  size_t memory_bytes;
  std::map<int, std::string> other_architectures;  // by device, where the cards differ
};
const Cards& cards();

constexpr int kPinned = -1;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kPageBytes = 4096;

struct Allocation {
  char* start;
  size_t bytes;
  int device;
  bool is_mapped_by_us = true;
};

struct State {
  std::recursive_mutex mutex;
  std::map<const char*, Allocation> allocations;
  std::map<int, size_t> used;
  std::map<int, hipStream_t> null_streams;
  std::vector<hipStream_t> streams;
  std::vector<hipStream_t> blocking_streams;
  // As on a card, a kernel's fault stays, and every later wait returns it.
  std::atomic<hipError_t> fault = hipSuccess;
  std::map<hipError_t, const std::string*> explanations;
};
inline State& state = *new State;  // never destroyed, as the streams' threads outlive main
inline thread_local int current_device = 0;
inline thread_local hipError_t last_error = hipSuccess;

// From now on this is the error's text.
inline hipError_t explained(hipError_t error, const std::string& text) {
  LOCKED;
  state.explanations[error] = new std::string(text);
  return last_error = error;
}

inline hipError_t fault_so_far() { return state.fault ? last_error = state.fault : hipSuccess; }

inline hipStream_t resolve(hipStream_t stream) {
  LOCKED;
  if (stream && stream != hipStreamPerThread) return stream;
  hipStream_t& null_stream = state.null_streams[current_device];
  if (!null_stream) null_stream = state.streams.emplace_back(new ihipStream_t(current_device, 0, 0));
  return null_stream;
}

inline void finish_streams(std::optional<int> device) {
  LOCKED;
  const auto streams = state.streams;
  lock.unlock();
  for (hipStream_t stream : streams)
    if (!device || stream->device == device) stream->finish();
}

// The null stream and the streams without hipStreamNonBlocking wait for each other.
inline void order_with_null_stream(hipStream_t stream) {
  if (state.blocking_streams.empty() || stream->flags == hipStreamNonBlocking) return;
  const hipStream_t null_stream = state.null_streams[stream->device];
  for (hipStream_t other : stream == null_stream ? state.blocking_streams : std::vector{null_stream})
    if (other && other->device == stream->device) stream->submit([moment = other->mark()] { moment.wait(); });
}

inline hipError_t enqueue(hipStream_t handle, Task task) {
  LOCKED;
  TRY(fault_so_far());
  hipStream_t stream = resolve(handle);
  if (!stream->capture) return order_with_null_stream(stream), stream->submit(std::move(task)), hipSuccess;
  REQUIRE(!stream->capture->is_invalid, hipErrorStreamCaptureInvalidated);
  for (hipGraphNode_t node : stream->last_nodes) node->may_be_unjoined = false;
  stream->last_nodes = {
      &stream->capture->nodes.emplace_back([task](hipStream_t on) { on->submit(task); }, true)};
  return hipSuccess;
}

inline void record(hipEvent_t event, hipStream_t stream) { event->moment = stream->mark(); }
inline void wait(hipEvent_t event, hipStream_t stream) {
  if (event->moment) stream->submit([moment = *event->moment] { moment.wait(); });
}

// The allocation whose pages hold this address.
inline std::optional<Allocation> allocation_at(const void* address) {
  LOCKED;
  const auto after = state.allocations.upper_bound(static_cast<const char*>(address));
  if (after == state.allocations.begin()) return std::nullopt;
  const Allocation& found = std::prev(after)->second;
  const uintptr_t last = reinterpret_cast<uintptr_t>(found.start + found.bytes - 1) | (kPageBytes - 1);
  return reinterpret_cast<uintptr_t>(address) <= last ? std::optional(found) : std::nullopt;
}

// How many bytes HIP knows of from `address` on.
inline size_t room_at(const void* address) {
  const auto found = allocation_at(address);
  return found ? std::max<ptrdiff_t>(found->start + found->bytes - static_cast<const char*>(address), 0) : 0;
}

}  // namespace tp::simulator
