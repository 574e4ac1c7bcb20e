// The card, where no vendor's CUDA runtime answers for it: on the virtual GPU and on OpenCL.
#pragma once

#include <cuda_runtime.h>

#include <optional>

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

// Describes the kernel that was just recorded: see Note [Nodes].
void record_call(cudaStream_t, const cudaKernelNodeParams&, bool is_cooperative, const char* file, int line);

// Supplied by host/ or opencl/.
std::optional<std::vector<size_t>> parameter_sizes(const void* kernel);  // if they are known
void catch_up(cudaStream_t queue);  // before the CPU does work in a stream's turn
bool can_reach_peers();
int allocate_managed(void** data, size_t bytes);

}  // namespace __tp
