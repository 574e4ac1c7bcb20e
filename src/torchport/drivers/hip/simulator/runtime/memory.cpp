// HIP's allocations and copies.
#include <sys/mman.h>

#include "drivers/hip/simulator/runtime/state.h"

using namespace tp::simulator;

namespace {

hipError_t allocate(void** data, size_t bytes, int device) {
  LOCKED;
  if (!bytes) return *data = nullptr, hipSuccess;
  REQUIRE(bytes <= cards().memory_bytes - state.used[device], hipErrorOutOfMemory);
  // A page follows that is no allocation's, so that an overrun cannot reach the next one unnoticed.
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* mapped = mmap(nullptr, bytes + kPageBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  REQUIRE(mapped != MAP_FAILED, hipErrorOutOfMemory);
  memset(mapped, 0xff, std::min<size_t>(bytes, 2 << 20));  // NaN, for whoever reads before writing
  state.allocations[static_cast<char*>(mapped)] = {static_cast<char*>(mapped), bytes, device};
  state.used[device] += bytes;
  return *data = mapped, hipSuccess;
}

hipError_t release(void* data, bool pinned, bool is_mapped_by_us = true) {
  if (!data) return hipSuccess;
  finish_streams(std::nullopt);
  LOCKED;
  const auto found = allocation_at(data);
  REQUIRE(found && found->start == data && pinned == (found->device == kPinned) &&
              is_mapped_by_us == found->is_mapped_by_us,
          hipErrorInvalidValue);
  if (is_mapped_by_us) munmap(data, found->bytes + kPageBytes), state.used[found->device] -= found->bytes;
  state.allocations.erase(found->start);
  return hipSuccess;
}

}  // namespace

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  LOCKED;
  return *free = (*total = cards().memory_bytes) - state.used[current_device], hipSuccess;
}
hipError_t hipMalloc(void** data, size_t bytes) { return allocate(data, bytes, current_device); }
hipError_t hipMallocPitch(void** data, size_t* pitch, size_t width, size_t height) {
  return *pitch = (width + 255) / 256 * 256, hipMalloc(data, *pitch * height);
}
hipError_t hipMemPrefetchAsync(const void* data, size_t bytes, int, hipStream_t) {
  REQUIRE(bytes && bytes <= room_at(data), hipErrorInvalidValue);
  return hipSuccess;
}
hipError_t hipMallocManaged(void** data, size_t bytes, unsigned) { return hipMalloc(data, bytes); }
hipError_t hipMallocAsync(void** data, size_t bytes, hipStream_t) { return hipMalloc(data, bytes); }
hipError_t hipHostMalloc(void** data, size_t bytes, unsigned) { return allocate(data, bytes, kPinned); }
hipError_t hipHostAlloc(void** data, size_t bytes, unsigned) { return allocate(data, bytes, kPinned); }
hipError_t hipMallocHost(void** data, size_t bytes) { return allocate(data, bytes, kPinned); }
hipError_t hipFree(void* data) { return release(data, false); }
hipError_t hipFreeAsync(void* data, hipStream_t) { return hipFree(data); }
hipError_t hipHostFree(void* data) { return release(data, true); }
hipError_t hipFreeHost(void* data) { return release(data, true); }
hipError_t hipHostRegister(void* data, size_t bytes, unsigned) {
  LOCKED;
  REQUIRE(data && bytes && !room_at(data), hipErrorInvalidValue);
  return state.allocations[static_cast<char*>(data)] = {static_cast<char*>(data), bytes, kPinned, false},
         hipSuccess;
}
hipError_t hipHostUnregister(void* data) { return release(data, true, false); }
hipError_t hipHostGetDevicePointer(void** on_device, void* data, unsigned) {
  REQUIRE(room_at(data), hipErrorInvalidValue);
  return *on_device = data, hipSuccess;
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* start, size_t* bytes, hipDeviceptr_t address) {
  REQUIRE(room_at(address), hipErrorNotFound);
  const Allocation found = *allocation_at(address);
  return *start = found.start, *bytes = found.bytes, hipSuccess;
}
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* address) {
  *attributes = {};
  attributes->device = hipInvalidDeviceId;
  if (const auto found = allocation_at(address)) {
    const bool pinned = found->device == kPinned;
    attributes->type = pinned ? hipMemoryTypeHost : hipMemoryTypeDevice;
    attributes->device = pinned ? current_device : found->device;
    attributes->devicePointer = const_cast<void*>(address);
    if (pinned) attributes->hostPointer = const_cast<void*>(address);
  }
  return hipSuccess;
}
hipError_t hipPointerGetAttribute(void* answer, hipPointer_attribute attribute, hipDeviceptr_t address) {
  REQUIRE(attribute == HIP_POINTER_ATTRIBUTE_DEVICE_POINTER, hipErrorNotSupported);
  REQUIRE(allocation_at(address), hipErrorInvalidValue);
  return *static_cast<void**>(answer) = address, hipSuccess;
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                            size_t height, hipMemcpyKind, hipStream_t stream) {
  if (!width || !height) return hipSuccess;
  const size_t to_room = room_at(to), from_room = room_at(from);
  REQUIRE(to && from && width <= to_pitch && width <= from_pitch, hipErrorInvalidValue);
  REQUIRE(!to_room || to_pitch * (height - 1) + width <= to_room, hipErrorInvalidValue);
  REQUIRE(!from_room || from_pitch * (height - 1) + width <= from_room, hipErrorInvalidValue);
  TRY(enqueue(stream, [=] {
    for (size_t row = 0; row < height; row++)
      memmove(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch,
              width);
  }));
  if (!(to_room && from_room) && !resolve(stream)->capture) resolve(stream)->finish();  // pageable memory
  return fault_so_far();
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
hipError_t hipMemcpyWithStream(void* to, const void* from, size_t bytes, hipMemcpyKind kind,
                               hipStream_t stream) {
  TRY(hipMemcpyAsync(to, from, bytes, kind, stream));
  return hipStreamSynchronize(stream);
}
hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  return hipMemcpyWithStream(to, from, bytes, kind, nullptr);
}
hipError_t hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                       size_t height, hipMemcpyKind kind) {
  TRY(hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr));
  return hipStreamSynchronize(nullptr);
}
hipError_t hipMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, hipStream_t stream) {
  return hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream);
}
hipError_t hipMemsetAsync(void* data, int value, size_t bytes, hipStream_t stream) {
  REQUIRE(bytes <= room_at(data), hipErrorInvalidValue);
  return enqueue(stream, [=] { memset(data, value, bytes); });
}
hipError_t hipMemset2DAsync(void* data, size_t pitch, int value, size_t width, size_t height,
                            hipStream_t stream) {
  if (!width || !height) return hipSuccess;
  REQUIRE(width <= pitch && pitch * (height - 1) + width <= room_at(data), hipErrorInvalidValue);
  return enqueue(stream, [=] {
    for (size_t row = 0; row < height; row++) memset(static_cast<char*>(data) + row * pitch, value, width);
  });
}
// Unlike CUDA's, it spoils every capture, even that of a stream that does not block.
hipError_t hipMemset(void* data, int value, size_t bytes) {
  LOCKED;
  bool is_any_capturing = false;
  for (hipStream_t stream : state.streams)
    if (stream->capture) stream->capture->is_invalid = is_any_capturing = true;
  REQUIRE(!is_any_capturing, hipErrorStreamCaptureImplicit);
  return hipMemsetAsync(data, value, bytes, nullptr);
}
