// Where a __device__ variable is. The host has only a name for it.
#pragma once

extern "C++" {
namespace __tp {
__attribute__((visibility("default"))) char* place_of(const void* symbol);  // null if there is none
}
}
