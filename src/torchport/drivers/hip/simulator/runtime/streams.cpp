// HIP's streams and events.
#include "drivers/hip/simulator/runtime/state.h"

using namespace tp::simulator;

namespace {

hipError_t refuse_in_capture(hipStream_t stream, hipError_t error) {
  LOCKED;
  if (!stream || !resolve(stream)->capture) return hipSuccess;
  stream->capture->is_invalid = true;
  return last_error = error;
}

std::optional<Moment> moment_of(hipEvent_t event) {
  LOCKED;
  return event->moment;
}
bool has_come(const Moment& moment) {
  return moment.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority) {
  LOCKED;
  REQUIRE(flags == hipStreamDefault || flags == hipStreamNonBlocking, hipErrorInvalidValue);
  *stream = state.streams.emplace_back(new ihipStream_t(current_device, flags, priority));
  if (flags == hipStreamDefault) state.blocking_streams.push_back(*stream);
  return hipSuccess;
}
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return hipStreamCreateWithPriority(stream, flags, 0);
}
hipError_t hipStreamCreate(hipStream_t* stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }
hipError_t hipStreamDestroy(hipStream_t stream) {
  REQUIRE(stream && stream == resolve(stream), hipErrorInvalidHandle);
  stream->close();
  LOCKED;
  return std::erase(state.blocking_streams, stream), std::erase(state.streams, stream), hipSuccess;
}
int hipGetStreamDeviceId(hipStream_t stream) { return resolve(stream)->device; }
hipError_t hipStreamGetFlags(hipStream_t stream, unsigned* flags) {
  return *flags = resolve(stream)->flags, hipSuccess;
}
hipError_t hipStreamGetPriority(hipStream_t stream, int* priority) {
  return *priority = resolve(stream)->priority, hipSuccess;
}
hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 1, *greatest = -1, hipSuccess;
}
hipError_t hipStreamQuery(hipStream_t stream) {
  TRY(refuse_in_capture(stream, hipErrorStreamCaptureUnsupported));
  return resolve(stream)->is_idle() ? fault_so_far() : hipErrorNotReady;
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
  TRY(refuse_in_capture(stream, hipErrorStreamCaptureUnsupported));
  LOCKED;
  order_with_null_stream(resolve(stream));
  lock.unlock();
  return resolve(stream)->finish(), fault_so_far();
}
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* argument) {
  return enqueue(stream, [=] { function(argument); });
}
hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void* argument,
                                unsigned flags) {
  REQUIRE(callback && !flags, hipErrorInvalidValue);
  return enqueue(stream, [=] { callback(stream, hipSuccess, argument); });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return *event = new ihipEvent_t{current_device, !(flags & hipEventDisableTiming)}, hipSuccess;
}
hipError_t hipEventCreate(hipEvent_t* event) { return hipEventCreateWithFlags(event, 0); }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t handle) {
  LOCKED;
  hipStream_t stream = event->stream = resolve(handle);
  event->is_captured = stream->capture;
  event->after = stream->last_nodes;
  if (stream->capture) return hipSuccess;
  REQUIRE(event->device == stream->device, hipErrorInvalidHandle);
  return order_with_null_stream(stream), record(event, stream), hipSuccess;
}
hipError_t hipStreamWaitEvent(hipStream_t handle, hipEvent_t event, unsigned flags) {
  LOCKED;
  hipStream_t stream = resolve(handle);
  const hipGraph_t capture = event->stream ? event->stream->capture : nullptr;
  if (capture && event->is_captured) {
    stream->capture = capture;
    stream->last_nodes.insert(stream->last_nodes.end(), event->after.begin(), event->after.end());
    return hipSuccess;
  }
  REQUIRE(flags == 0, hipErrorInvalidValue);
  REQUIRE(!capture, hipErrorStreamCaptureIsolation);
  return wait(event, stream), hipSuccess;
}
hipError_t hipEventQuery(hipEvent_t event) {
  TRY(refuse_in_capture(event->stream, hipErrorCapturedEvent));
  const auto moment = moment_of(event);
  return !moment || has_come(*moment) ? fault_so_far() : hipErrorNotReady;
}
hipError_t hipEventSynchronize(hipEvent_t event) {
  TRY(refuse_in_capture(event->stream, hipErrorCapturedEvent));
  if (const auto moment = moment_of(event)) moment->wait();
  return fault_so_far();
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  const auto first = moment_of(start), last = moment_of(end);
  REQUIRE(start->timing && end->timing && first && last, hipErrorInvalidHandle);
  REQUIRE(has_come(*first) && has_come(*last), hipErrorNotReady);
  return *milliseconds = std::chrono::duration<float, std::milli>(last->get() - first->get()).count(),
         hipSuccess;
}
