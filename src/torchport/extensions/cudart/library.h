// The library that is shipped beside each extension: CUDA's runtime API over Note [The bridge].
// The files of this folder serve every driver. vendor/ adds a GPU that has a CUDA or HIP runtime. Without
// one, own/ stands in for it, with host/ for the virtual GPU or opencl/ for an OpenCL device.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "runtime/bridge.h"

namespace __tp {

using tp::bridge::Block;
using tp::bridge::Touch;

const tp::bridge::Table& runtime();
std::string ask(const char* question, std::string_view text = "", int64_t number = 0);

cudaError_t remember(int code);  // as this thread's last error
// A launch that was refused, which cudaGetLastError clears, and a kernel that went wrong, which it does not.
cudaError_t refuse_launch(cudaError_t, const std::string& why);
void record_fault(cudaError_t, const std::string& why);
cudaError_t after_waiting(int code);  // a wait is where a fault comes to light

inline void* queue_of(cudaStream_t stream) { return uintptr_t(stream) <= 2 ? nullptr : stream; }

inline thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// See Note [Nodes]. A vendor's runtime records nothing here.
using Again = std::function<int(cudaStream_t)>;
__attribute__((visibility("default"))) bool is_recorded(cudaStream_t);
void record(const tp::bridge::Work&, cudaStream_t, Again);  // just before it is submitted

// Gives `run(queue)` to a stream. It is kept if a graph is capturing.
// `run(queue, touches)` may add what it learns by running.
template <class Run>
int submit_work(tp::bridge::Work work, cudaStream_t stream, std::vector<Touch> touches, Run run) {
  if (is_recorded(stream))
    record(work, stream, [=](cudaStream_t again) { return submit_work(work, again, touches, run); });
  using State = std::pair<Run, std::vector<Touch>>;
  work.state = new State(std::move(run), std::move(touches));
  work.run = [](void* state, void* queue) {
    auto& [run, touches] = *static_cast<State*>(state);
    if constexpr (std::is_invocable_v<Run, cudaStream_t>)
      run(cudaStream_t(queue));
    else
      run(cudaStream_t(queue), touches);
  };
  work.footprint = [](void* state, const Touch** touches) {
    *touches = static_cast<State*>(state)->second.data();
    return static_cast<State*>(state)->second.size();
  };
  work.release = [](void* state) { delete static_cast<State*>(state); };
  return runtime().submit(queue_of(stream), &work);
}

// What a kernel may touch, when all that is known is the bytes of its arguments.
std::vector<Block> blocks_named_in(const void* arguments, size_t bytes);
std::vector<Touch> possible_touches(const std::vector<Block>&);

// Supplied by the other folders.
struct Rows {
  char* data;
  size_t pitch;
};
void copy_rows(Rows to, Rows from, size_t width, size_t height, cudaStream_t);
void fill_rows(Rows to, int value, size_t width, size_t height, cudaStream_t);
cudaError_t open_stream(cudaStream_t*, unsigned flags, int priority);  // null leaves it to the runtime
cudaError_t close_stream(cudaStream_t);
void select_device(int device);
cudaError_t free_foreign(void* data);  // memory that is not from the runtime's allocator
cudaError_t vendor_error(bool clear);

}  // namespace __tp
