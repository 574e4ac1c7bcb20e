// See Note [Overlay headers].
#pragma once

#include <ATen/Tensor.h>
#include <c10/cuda/CUDACachingAllocator.h>

#pragma GCC visibility push(default)
extern "C" {
int torchport_begin_capture(void* stream, int mode);
int torchport_end_capture(void* stream, void** graph);
int torchport_launch_graph(void* graph, void* stream);
int torchport_destroy_graph(void* graph);
}
#pragma GCC visibility pop

namespace at::cuda {
inline namespace overlay {

// Each has a memory pool of its own.
class CUDAGraph {
 public:
  CUDAGraph(bool = false) {}
  CUDAGraph(const CUDAGraph&) = delete;
  ~CUDAGraph() { reset(); }

  void capture_begin(MempoolId_t pool = {0, 0}, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
    TORCH_CHECK(!graph_, "This CUDAGraph instance already owns a captured graph.");
    TORCH_CHECK(pool == MempoolId_t(),
                "torchport's graphs share pools only in Python. Use torch.cuda.graph.");
    C10_CUDA_CHECK(torchport_begin_capture(getCurrentCUDAStream().stream(), mode));
  }
  void capture_end() { C10_CUDA_CHECK(torchport_end_capture(getCurrentCUDAStream().stream(), &graph_)); }
  void instantiate() {
    TORCH_CHECK(graph_, "capture_end() must have been called before calling instantiate");
  }
  void replay() {
    TORCH_CHECK(graph_, "Called CUDAGraph::replay without a preceding successful capture.");
    C10_CUDA_CHECK(torchport_launch_graph(graph_, getCurrentCUDAStream().stream()));
  }
  void reset() {
    if (graph_) C10_CUDA_CHECK_WARN(torchport_destroy_graph(std::exchange(graph_, nullptr)));
  }

 private:
  void* graph_ = nullptr;
};

}  // namespace overlay
}  // namespace at::cuda
