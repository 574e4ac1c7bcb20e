#include <cublas_v2.h>

extern "C" int total(const float* values, int size) {
  cublasHandle_t handle;
  float sum = -1;
  cublasCreate(&handle), cublasSasum(handle, size, values, 1, &sum), cublasDestroy(handle);
  return sum;
}
