// The virtual GPU's memory is the CPU's, and its work is done at once.
#include <cstring>

#include "extensions/cudart/own/device.h"

namespace __tp {

void copy_rows(Rows to, Rows from, size_t width, size_t height, cudaStream_t) {
  for (size_t row = 0; row < height; row++)
    std::memmove(to.data + row * to.pitch, from.data + row * from.pitch, width);
}
void fill_rows(Rows to, int value, size_t width, size_t height, cudaStream_t) {
  for (size_t row = 0; row < height; row++) std::memset(to.data + row * to.pitch, value, width);
}
cudaError_t open_stream(cudaStream_t* stream, unsigned, int) { return *stream = nullptr, cudaSuccess; }
cudaError_t free_foreign(void*) { return cudaErrorInvalidValue; }

void catch_up(cudaStream_t) {}
bool can_reach_peers() { return true; }

int allocate_managed(void** data, size_t bytes) {
  // The CPU may write it unseen.
  const int code = runtime().synchronize_stream(nullptr);
  return code ? code : runtime().allocate(data, bytes, nullptr);
}

}  // namespace __tp
