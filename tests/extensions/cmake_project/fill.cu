__global__ void count(float* values) { values[threadIdx.x] = threadIdx.x; }

extern "C" void fill(float* values, int size) { count<<<1, size>>>(values); }
