// Pinned and managed memory, callbacks and the state of captures.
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
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), cudaSuccess;
}

static cudaError_t refuse_sharing() {
  ask("say once", "warning: torchport lacks cudaIpc calls. Share tensors through torch.multiprocessing.");
  return remember(cudaErrorNotSupported);
}
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t*, void*) { return refuse_sharing(); }
cudaError_t cudaIpcOpenMemHandle(void**, cudaIpcMemHandle_t, unsigned) { return refuse_sharing(); }
cudaError_t cudaIpcCloseMemHandle(void*) { return refuse_sharing(); }
