// HIP as it is written for AMD's cards alone.
#include <hip/hip_runtime.h>

__global__ void count_lanes(int* results) {
  int sum = 1;
  for (int offset = warpSize / 2; offset; offset /= 2) sum += __shfl_xor(sum, offset);
#if defined(USE_ROCM) && defined(__HIP_PLATFORM_AMD__)
  results[0] = sum, results[1] = __popcll(__ballot(true)), results[2] = __builtin_amdgcn_wavefrontsize();
#endif
}

extern "C" int launch_count(int* results) {
  hipDeviceProp_t properties;
  if (hipGetDeviceProperties(&properties, 0)) return -1;
  hipLaunchKernelGGL(count_lanes, dim3(1), dim3(128), 0, nullptr, results);
  return hipGetLastError() ? -1 : properties.warpSize;
}

struct Rows {
  int count;
  const float* from;
};
static __global__ void twice(char, Rows rows, float* to) {
  if (threadIdx.x < rows.count) to[threadIdx.x] = 2 * rows.from[threadIdx.x];
}

extern "C" void launch_twice(const float* from, float* to, hipStream_t stream, size_t count) {
  twice<<<1, 64, 0, stream>>>(0, {int(count), from}, to);
}
