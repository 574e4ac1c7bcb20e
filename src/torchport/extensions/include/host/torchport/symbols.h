// Where a __device__ variable is: on the virtual GPU, where the host sees it.
#pragma once

extern "C++" {
namespace __tp {
inline char* place_of(const void* symbol) { return (char*)symbol; }
}  // namespace __tp
}
