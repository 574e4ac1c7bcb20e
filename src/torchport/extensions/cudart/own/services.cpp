// Pinned and managed memory, callbacks and graphs.
#include "extensions/cudart/own/device.h"

using namespace __tp;

cudaError_t cudaMallocManaged(void** data, size_t bytes, unsigned) {
  return remember(allocate_managed(data, bytes));
}
cudaError_t cudaMallocPitch(void** data, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(data, *pitch * height);
}
cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return remember(runtime().allocate_pinned(data, bytes));
}
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return cudaMallocHost(data, bytes); }
cudaError_t cudaFreeHost(void* data) {
  const int code = runtime().synchronize_device();
  return remember(code ? code : runtime().free_pinned(data));
}
cudaError_t cudaHostRegister(void* data, size_t bytes, unsigned) {
  return remember(bytes ? runtime().register_pinned(data, bytes) : cudaErrorInvalidValue);
}
cudaError_t cudaHostUnregister(void* data) { return remember(runtime().register_pinned(data, 0)); }
cudaError_t cudaHostGetDevicePointer(void** device_data, void* data, unsigned) {
  *device_data = data;
  return remember(runtime().find_block(data).kind == Block::kPinned ? cudaSuccess : cudaErrorInvalidValue);
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return remember(runtime().memory_info(free, total));
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Block block = runtime().find_block(address);
  void* const data = const_cast<void*>(address);
  if (block.kind == Block::kNone)
    *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, data};
  else if (block.kind == Block::kPinned)
    *attributes = {cudaMemoryTypeHost, 0, data, data};
  else
    *attributes = {cudaMemoryTypeDevice, block.device, data, nullptr};
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return remember(submit_work({"a host function"}, stream, {},
                              [=](cudaStream_t queue) { catch_up(queue), function(data); }));
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  return remember(submit_work({"a callback"}, stream, {}, [=](cudaStream_t queue) {
    catch_up(queue), callback(stream, cudaSuccess, data);
  }));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  tp::bridge::StreamInfo info{};
  const int code = runtime().describe_stream(queue_of(stream), &info);
  return *priority = info.priority, remember(code);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  tp::bridge::StreamInfo info{};
  const int code = runtime().describe_stream(queue_of(stream), &info);
  *status = info.capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (id) *id = info.capture;
  return remember(code);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return remember(runtime().begin_capture(queue_of(stream), mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return remember(runtime().end_capture(queue_of(stream), (void**)graph));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return remember(runtime().share_graph(graph, (void**)executable));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return remember(nodes ? cudaErrorNotSupported : runtime().count_nodes(graph, count));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return remember(runtime().launch_graph(executable, queue_of(stream)));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return remember(runtime().destroy_graph(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return remember(runtime().destroy_graph(executable));
}
