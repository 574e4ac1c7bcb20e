// Copies, fills and streams, in the driver's queues.
#include <atomic>

#include "extensions/cudart/opencl/image.h"

namespace __tp {

const tp::opencl::SpirvTable& driver() {
  static std::atomic<uintptr_t> address;  // no lock may be held while Python is asked
  if (!address) address = std::stoull(ask("SPIR-V table"));
  return *reinterpret_cast<const tp::opencl::SpirvTable*>(address.load());
}

void copy_rows(Rows to, Rows from, size_t width, size_t height, cudaStream_t queue) {
  if (to.pitch == width && from.pitch == width) width *= height, height = 1;
  for (size_t row = 0; row < height; row++)
    driver().copy(current_device(), queue, to.data + row * to.pitch, from.data + row * from.pitch, width);
}

void fill_rows(Rows to, int value, size_t width, size_t height, cudaStream_t queue) {
  if (to.pitch == width) width *= height, height = 1;
  for (size_t row = 0; row < height; row++)
    driver().fill(current_device(), queue, to.data + row * to.pitch, value, width);
}

cudaError_t open_stream(cudaStream_t* stream, unsigned flags, int priority) {
  *stream = cudaStream_t(driver().create_queue(current_device(), priority, !(flags & cudaStreamNonBlocking)));
  return cudaSuccess;
}

void catch_up(cudaStream_t queue) { driver().finish(current_device(), queue); }
bool can_reach_peers() { return false; }

// Both sides can reach pinned memory.
int allocate_managed(void** data, size_t bytes) { return runtime().allocate_pinned(data, bytes); }
cudaError_t free_foreign(void* data) { return cudaError_t(runtime().free_pinned(data)); }

}  // namespace __tp
