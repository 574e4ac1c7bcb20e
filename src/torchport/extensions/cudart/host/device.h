// The card that the virtual GPU stands for.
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

}  // namespace __tp
