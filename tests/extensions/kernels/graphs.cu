// Graphs that are built or changed node by node, and the runtime's calls that tune a launch.
#include "cases.h"

__global__ void add(int* values, long long amount) { values[threadIdx.x] += amount; }
template <int kFactor>
__global__ void scale(int* values, const int* unused) {
  values[threadIdx.x] *= kFactor + !!unused;
}

struct Stream {
  Stream() { cudaStreamCreate(&stream); }
  ~Stream() { cudaStreamDestroy(stream); }
  operator cudaStream_t() const { return stream; }
  cudaStream_t stream;
};

CASE(graph_built_node_by_node) {
  Buffer<int> values(4), copy(4);
  Stream stream;
  cudaGraph_t graph;
  cudaGraphNode_t fill, sum, product, copied, told;
  cudaGraphCreate(&graph, 0);
  int *data = values, *none = nullptr, calls = 0;
  long long amount = 2;
  void *sum_arguments[] = {&data, &amount}, *product_arguments[] = {&data, &none};
  cudaKernelNodeParams adding{(void*)add, 1, 4, 0, sum_arguments}, scaling{(void*)scale<3>, 1, 4, 0, product_arguments};
  const cudaMemsetParams filling{data, 0, 258, 4, 4, 1};
  const cudaHostNodeParams telling{[](void* calls) { ++*(int*)calls; }, &calls};
  // Not in the order in which they run.
  cudaGraphAddKernelNode(&product, graph, nullptr, 0, &scaling);
  cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &filling);
  cudaGraphAddKernelNode(&sum, graph, &fill, 1, &adding);
  cudaGraphAddDependencies(graph, &sum, &product, nullptr, 1);
  cudaGraphAddMemcpyNode1D(&copied, graph, &product, 1, copy, data, 16, cudaMemcpyDeviceToDevice);
  cudaGraphAddHostNode(&told, graph, &copied, 1, &telling);
  amount = 42;  // the node has its own copy
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph, 0);
  const auto result = [&] { return cudaGraphLaunch(executable, stream), cudaStreamSynchronize(stream), copy.read(); };
  REQUIRE(result() == Ints(4, 780) && calls == 1);
  cudaGraphExecKernelNodeSetParams(executable, sum, &adding);
  REQUIRE(result() == Ints(4, 900));
  cudaGraphNodeSetEnabled(executable, product, 0);
  REQUIRE(result() == Ints(4, 300) && calls == 3);
  cudaGraphExecDestroy(executable), cudaGraphDestroy(graph);
}

// As packages for inference do, to replay one graph with other tensors.
CASE(captured_graph_gets_new_arguments) {
  Buffer<int> first(Ints(4, 1)), second(Ints(4, 5));
  Stream stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  const short small = -3;  // which the launch converts
  add<<<1, 4, 0, stream>>>(first, small);
  cudaMemsetAsync(first, 0, sizeof(int), stream);
  scale<2><<<1, 4, 0, stream>>>(first, NULL);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphNode_t nodes[4];
  size_t count = 4;
  cudaGraphGetNodes(graph, nodes, &count);
  cudaGraphNodeType type;
  REQUIRE(count == 3 && !cudaGraphNodeGetType(nodes[1], &type) && type == cudaGraphNodeTypeMemset);
  cudaGraphLaunch(executable, stream), cudaStreamSynchronize(stream);
  REQUIRE(first.read() == (Ints{0, -4, -4, -4}));
  for (const int index : {0, 2}) {
    cudaKernelNodeParams parameters;
    if (cudaGraphKernelNodeGetParams(nodes[index], &parameters)) return;
    REQUIRE(parameters.blockDim.x == 4 && (index || *(long long*)parameters.kernelParams[1] == -3));
    *(int**)parameters.kernelParams[0] = second;
    cudaGraphExecKernelNodeSetParams(executable, nodes[index], &parameters);
  }
  cudaGraphLaunch(executable, stream), cudaStreamSynchronize(stream);
  REQUIRE(second.read() == Ints(4, 4) && first.read() == (Ints{0, -4, -4, -4}));
  cudaGraphExecDestroy(executable), cudaGraphDestroy(graph);
}

CASE(graph_is_updated_or_nested) {
  Buffer<int> values(4);
  Stream stream;
  cudaGraph_t graphs[3], parent;
  for (int index = 0; index < 3; index++) {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int launch = 0; launch <= index / 2; launch++) add<<<1, 4, 0, stream>>>(values, 10 + index);
    cudaStreamEndCapture(stream, &graphs[index]);
  }
  cudaGraphExec_t executable, outer;
  cudaGraphExecUpdateResultInfo outcome;
  cudaGraphInstantiate(&executable, graphs[0], 0);
  REQUIRE(!cudaGraphExecUpdate(executable, graphs[1], &outcome));
  REQUIRE(cudaGraphExecUpdate(executable, graphs[2], &outcome) == cudaErrorGraphExecUpdateFailure);
  REQUIRE(cudaGetLastError() && outcome.result == cudaGraphExecUpdateErrorTopologyChanged);
  cudaGraphNode_t child;
  cudaGraphCreate(&parent, 0), cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, graphs[2]);
  cudaGraphInstantiate(&outer, parent, 0);
  for (cudaGraph_t each : {graphs[0], graphs[1], graphs[2], parent}) cudaGraphDestroy(each);
  cudaGraphLaunch(executable, stream), cudaGraphLaunch(outer, stream), cudaStreamSynchronize(stream);
  REQUIRE(values.read() == Ints(4, 35));
  cudaGraphExecDestroy(executable), cudaGraphExecDestroy(outer);
}

__global__ void add_after_others(int* values) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  values[threadIdx.x]++;
}

CASE(hints_change_no_result) {
  Buffer<int> values(4);
  cudaLaunchAttribute attribute;
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 4, 0, nullptr, &attribute, 1};
  cudaLaunchKernelEx(&config, add_after_others, values.data);
  REQUIRE(values.read() == Ints(4, 1));
  cudaMemPool_t pool;
  unsigned long long threshold = -1;
  cudaDeviceGetDefaultMemPool(&pool, 0), cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  REQUIRE(mode == cudaStreamCaptureModeGlobal);
  cudaThreadExchangeStreamCaptureMode(&mode);
  REQUIRE(mode == cudaStreamCaptureModeRelaxed);
}

void only_compiles(void* data) {
  cudaIpcMemHandle_t handle;
  cudaIpcGetMemHandle(&handle, data);
  cudaMemAdvise(data, 4, cudaMemAdviseSetReadMostly, cudaMemLocation{});
  cudaStreamAttrValue value{};
  cudaStreamSetAttribute(nullptr, cudaStreamAttributeAccessPolicyWindow, &value);
  cudaGetDriverEntryPointByVersion("cuInit", &data, 12000, cudaEnableDefault);
  [[maybe_unused]] const struct { cudaDataType_t a; cudaRoundMode b; cudaTextureObject_t c; } types{CUDA_R_16F, cudaRoundZero};
  cudaDeviceReset();
}
