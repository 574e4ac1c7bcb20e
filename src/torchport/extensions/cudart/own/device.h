// The card, where no vendor's CUDA runtime answers for it: on the virtual GPU and on OpenCL.
#pragma once

#include "extensions/cudart/library.h"

namespace __tp {

struct Card {
  cudaDeviceProp properties;  // its warpSize is the logical one
  int wave_lanes;
  uint64_t max_threads_along_axis;
};
const Card& card(int device);
int current_device();

bool has_peer_access(int device, int peer);
size_t dynamic_shared_limit(const void* kernel);  // null for a kernel whose address is unknown

// Why CUDA would refuse a launch, if it would.
using Flaw = std::pair<cudaError_t, std::string>;
Flaw find_flaw(const Card&, const void* kernel, dim3 grid, dim3 block, size_t shared_bytes, bool cooperative);

// Supplied by host/ or opencl/.
void catch_up(cudaStream_t queue);  // before the CPU does work in a stream's turn
bool can_reach_peers();
int allocate_managed(void** data, size_t bytes);

}  // namespace __tp
