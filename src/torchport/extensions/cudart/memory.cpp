// Allocating, copying and filling.
#include "extensions/cudart/library.h"

using namespace __tp;

namespace {

bool is_on_device(const void* data) {
  const Block::Kind kind = runtime().find_block(data).kind;
  return kind == Block::kAllocated || kind == Block::kFree;
}

bool is_pageable(const void* data) { return runtime().find_block(data).kind == Block::kNone; }

Touch touch_of(Rows rows, size_t width, size_t height, bool writes) {
  return {rows.data, (height - 1) * rows.pitch + width, writes, height > 1 && rows.pitch != width};
}

cudaError_t copy(Rows to, Rows from, size_t width, size_t height, cudaStream_t stream, bool waits) {
  if (!width || !height) return cudaSuccess;
  if (!to.data || !from.data) return remember(cudaErrorInvalidValue);
  if (width > to.pitch || width > from.pitch) return remember(cudaErrorInvalidPitchValue);
  const int code = submit_work({"a copy"}, stream,
                               {touch_of(from, width, height, false), touch_of(to, width, height, true)},
                               [=](cudaStream_t queue) { copy_rows(to, from, width, height, queue); });
  if (code) return remember(code);
  // Even the asynchronous form returns only when pageable memory holds the result.
  tp::bridge::StreamInfo info{};
  runtime().describe_stream(queue_of(stream), &info);
  waits = waits ? !is_on_device(to.data) || !is_on_device(from.data)
                : !info.capture && is_pageable(to.data) && is_on_device(from.data);
  return waits ? cudaStreamSynchronize(stream) : cudaSuccess;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t stream) {
  const int code = runtime().allocate(data, bytes, queue_of(stream));
  if (!code && bytes) runtime().mark_unwritten(*data, bytes);
  return remember(code);
}
cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  // The block goes back to the stream that it came from, which need not be this one.
  tp::bridge::StreamInfo info{};
  runtime().describe_stream(queue_of(stream), &info);
  if (!info.capture) runtime().synchronize_stream(queue_of(stream));
  return remember(runtime().free(data));
}
cudaError_t cudaMalloc(void** data, size_t bytes) {
  // The block may have been a tensor's a moment ago, and any stream may use it from now on.
  const int code = capture_mode == cudaStreamCaptureModeRelaxed ? 0 : runtime().synchronize_stream(nullptr);
  return code ? remember(code) : cudaMallocAsync(data, bytes, nullptr);
}
cudaError_t cudaFree(void* data) {
  if (!data) return cudaSuccess;
  if (const int code = runtime().synchronize_device()) return remember(code);
  return remember(is_on_device(data) ? runtime().free(data) : free_foreign(data));
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t stream) {
  return copy({(char*)to, to_pitch}, {(char*)from, from_pitch}, width, height, stream, false);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind) {
  return copy({(char*)to, to_pitch}, {(char*)from, from_pitch}, width, height, nullptr, true);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind);
}
cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}
cudaError_t cudaMemcpyPeer(void* to, int, const void* from, int, size_t bytes) {
  const cudaError_t error = cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
  return error ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemset2DAsync(void* data, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  if (!width || !height) return cudaSuccess;
  if (!data || width > pitch) return remember(cudaErrorInvalidValue);
  const Rows rows{(char*)data, pitch};
  return remember(submit_work({"a fill"}, stream, {touch_of(rows, width, height, true)},
                              [=](cudaStream_t queue) { fill_rows(rows, value, width, height, queue); }));
}
cudaError_t cudaMemset2D(void* data, size_t pitch, int value, size_t width, size_t height) {
  return cudaMemset2DAsync(data, pitch, value, width, height, nullptr);
}
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(data, bytes, value, bytes, 1, stream);
}
cudaError_t cudaMemset(void* data, int value, size_t bytes) {
  return cudaMemsetAsync(data, value, bytes, nullptr);
}
}
#pragma GCC visibility pop
