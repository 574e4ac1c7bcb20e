// Streams, events, graphs and errors.
#include <cstring>

#include "cases.h"

__global__ void add(int* values, int amount) { values[threadIdx.x] += amount; }

CASE(streams_and_events) {
  Buffer<int> values(4);
  cudaStream_t first, second;
  cudaEvent_t start, done;
  int* pinned;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaStreamCreate(&second);
  cudaEventCreate(&start), cudaEventCreate(&done);
  cudaMallocHost(&pinned, 4 * sizeof(int));
  cudaEventRecord(start, first);
  cudaMemsetAsync(values, 0, 4 * sizeof(int), first);
  add<<<1, 4, 0, first>>>(values, 2);
  cudaEventRecord(done, first);
  cudaStreamWaitEvent(second, done, 0);
  add<<<1, 2, 0, second>>>(values, 3);
  add<<<1, 1>>>(values, 4);  // the default stream takes turns with a blocking one
  cudaMemcpyAsync(pinned, values, 4 * sizeof(int), cudaMemcpyDeviceToHost, second);
  cudaStreamSynchronize(second);
  float milliseconds = -1;
  REQUIRE(cudaEventQuery(done) == cudaSuccess && cudaEventElapsedTime(&milliseconds, start, done) == cudaSuccess);
  REQUIRE(Ints(pinned, pinned + 4) == Ints{9, 5, 2, 2} && milliseconds >= 0);
  cudaFreeHost(pinned), cudaEventDestroy(start), cudaEventDestroy(done), cudaStreamDestroy(first), cudaStreamDestroy(second);
}

CASE(graphs) {
  Buffer<int> values(2), copy(2);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCaptureStatus status;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add<<<1, 2, 0, stream>>>(values, 5);
  cudaMemcpyAsync(copy, values, sizeof(int), cudaMemcpyDeviceToDevice, stream);
  cudaStreamIsCapturing(stream, &status);
  cudaStreamEndCapture(stream, &graph);
  REQUIRE(status == cudaStreamCaptureStatusActive && values.read() == Ints{0, 0});
  cudaGraphInstantiateWithFlags(&executable, graph, 0);
  cudaGraphDestroy(graph);
  for (int replay = 0; replay < 3; replay++) cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  REQUIRE(values.read() == Ints{15, 15} && copy.read() == Ints{15, 0});
  cudaGraphExecDestroy(executable);
}

CASE(rows) {
  Buffer<int> table(Ints{1, 2, 3, 4, 5, 6});
  int column[2];
  cudaMemset2D(table, 3 * sizeof(int), 0, sizeof(int), 2);
  cudaMemcpy2D(column, sizeof(int), table + 1, 3 * sizeof(int), sizeof(int), 2, cudaMemcpyDeviceToHost);
  REQUIRE(column[1] == 5 && table.read() == Ints{0, 2, 3, 0, 5, 6});
}

__global__ void __launch_bounds__(64) bounded(int* values) { values[0] = 1; }
__global__ void roomy() {}
__global__ void cramped() {}

CASE(bad_launches_return_errors_and_run_nothing) {
  Buffer<int> values(2048);
  const dim3 shapes[][2] = {{1, 2048}, {0, 1}, {1, 0}, {dim3(1, 70000), 1}, {1, dim3(64, 32)}};
  for (const auto& shape : shapes) {
    add<<<shape[0], shape[1]>>>(values, 1);
    REQUIRE(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess && !cudaGetLastError());
  }
  bounded<<<1, 128>>>(values);
  REQUIRE(cudaGetLastError() != cudaSuccess && values.read() == Ints(2048));
}

CASE(limits_of_shared_memory) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  const int most = card.sharedMemPerBlockOptin;
  REQUIRE(cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, most + 1) == cudaErrorInvalidValue);
  REQUIRE(cudaGetLastError() && !cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  roomy<<<1, 1, most>>>();
  REQUIRE(!cudaGetLastError());
  cramped<<<1, 1, card.sharedMemPerBlock + 1>>>();
  REQUIRE(cudaGetLastError() == cudaErrorInvalidValue);
}

#ifndef FEWER_PROCESSORS
#define FEWER_PROCESSORS 50
#endif

CASE(devices) {
  int count, processors;
  void* too_much;
  cudaDeviceProp card;
  cudaGetDeviceCount(&count), cudaGetDeviceProperties(&card, 0);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
  REQUIRE(processors == card.multiProcessorCount && processors > FEWER_PROCESSORS && card.maxThreadsPerBlock == 1024);
  REQUIRE(cudaSetDevice(count) == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
  REQUIRE(cudaMalloc(&too_much, size_t(1) << 50) == cudaErrorMemoryAllocation && cudaGetLastError());
  REQUIRE(!std::strcmp(cudaGetErrorName(cudaErrorNotReady), "cudaErrorNotReady"));
}
