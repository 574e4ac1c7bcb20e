// Calls functions of tests/extensions/kernels/planted.cu on a real GPU: LIBRARY COUNT FUNCTION...
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

int main(int count, char** words) {
  void* const library = dlopen(words[1], RTLD_NOW);
  if (!library) return std::puts(dlerror()), 2;
  std::vector<float> values(std::atoi(words[2]));
  const size_t bytes = values.size() * sizeof(float);
  for (char** name = words + 3; name < words + count; name++) {
    float* tensors[2];
    for (float*& tensor : tensors) {
      for (float& value : values) value = drand48();
      if (const cudaError_t error = cudaMalloc(&tensor, bytes)) return std::puts(cudaGetErrorString(error)), 2;
      if (&tensor != tensors || !std::strstr(*name, "unwritten"))
        cudaMemcpy(tensor, values.data(), bytes, cudaMemcpyHostToDevice);
    }
    const auto function = reinterpret_cast<void (*)(float*, float*, int, cudaStream_t)>(dlsym(library, *name));
    function(tensors[0], tensors[1], values.size(), nullptr);
    std::printf("%s ended with %s\n", *name, cudaGetErrorName(cudaDeviceSynchronize()));
  }
}
