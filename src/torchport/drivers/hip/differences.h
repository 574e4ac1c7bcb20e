// Where HIP differs from CUDA's driver API by more than a name. The translated `cuda` driver calls
// these functions in place of CUDA's: see the map in translation.py.
#pragma once

#include "drivers/hip/api.h"
#include "drivers/library.h"

// As TP_FUNCTION, but a function of this file is taken from here.
#define TP_HIP_FUNCTION(library, name)                                                               \
  [&] {                                                                                              \
    static const auto found = reinterpret_cast<decltype(&name)>(tp::hip::find_call(library, #name)); \
    return found;                                                                                    \
  }()
#define HIP(name) TP_FUNCTION(runtime, name)

namespace tp::hip {

inline void* runtime;  // libamdhip64

enum : int { kExternal = 1, kNoSuchAttribute = 0 };
constexpr bool kCapturesAllowNewHandles = false;  // see Note [Handles and captures]

// HIP's contexts are deprecated stubs, and hipCtxSynchronize always fails. A device is its own context.
inline int device_as_context(void** context, int device) {
  *context = reinterpret_cast<void*>(intptr_t{device});
  return hipSuccess;
}
inline int set_current_device(void* context) {
  return HIP(hipSetDevice)(reinterpret_cast<intptr_t>(context));
}

// The error would stay with the thread, where hipBLAS or an extension would take it for its own.
inline int allocate_on_device(void** data, size_t bytes) {
  const int status = HIP(hipMalloc)(data, bytes);
  if (status == hipErrorOutOfMemory) HIP(hipGetLastError)();
  return status;
}

// With pageable memory at either end it waits for the copy, as the driver's contract needs.
inline int copy_any_direction(void* to, const void* from, size_t bytes, void* stream) {
  return HIP(hipMemcpyAsync)(to, from, bytes, hipMemcpyDefault, stream);
}

// HIP 6 has no flag for an external event, so its node is added to the capture by hand.
inline int capture_event_node(void* stream, void* event, decltype(&hipGraphAddEventWaitNode) add_node) {
  int capturing;
  void *graph = nullptr, *node;
  void* const* last_nodes = nullptr;
  size_t count = 0;
  int status = HIP(hipStreamGetCaptureInfo_v2)(stream, &capturing, nullptr, &graph, &last_nodes, &count);
  if (status == hipSuccess) status = add_node(&node, graph, last_nodes, count, event);
  if (status != hipSuccess) return status;
  return HIP(hipStreamUpdateCaptureDependencies)(stream, &node, 1, hipStreamSetCaptureDependencies);
}
inline int record_event(void* event, void* stream, unsigned flags) {
  if (flags == kExternal) return capture_event_node(stream, event, HIP(hipGraphAddEventRecordNode));
  return HIP(hipEventRecord)(event, stream);
}
inline int wait_for_event(void* stream, void* event, unsigned flags) {
  if (flags == kExternal) return capture_event_node(stream, event, HIP(hipGraphAddEventWaitNode));
  return HIP(hipStreamWaitEvent)(stream, event, 0);
}

// When ending a capture fails, HIP leaves its streams capturing or invalid, and they run nothing more. Only
// an end that succeeds resets them. A query makes the capture invalid, and then an empty one may follow.
inline int end_stream_capture(void* stream, void** graph) {
  const int status = HIP(hipStreamEndCapture)(stream, graph);
  if (status == hipSuccess) return status;
  HIP(hipStreamQuery)(stream);
  if (HIP(hipStreamBeginCapture)(stream, hipStreamCaptureModeRelaxed) == hipSuccess) {
    void* empty;
    HIP(hipStreamUpdateCaptureDependencies)(stream, nullptr, 0, hipStreamSetCaptureDependencies);
    if (HIP(hipStreamEndCapture)(stream, &empty) == hipSuccess) HIP(hipGraphDestroy)(empty);
  }
  HIP(hipGetLastError)();
  return status;
}

// HIP 6 has no launch attributes. The only one in use is a hint: see Note [Early start].
struct LaunchAttribute {
  int id;
  int value[1];
};
struct LaunchConfig {
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};
inline int launch_kernel(const LaunchConfig* c, void* function, void** arguments, void** extra) {
  return HIP(hipModuleLaunchKernel)(function, c->grid_x, c->grid_y, c->grid_z, c->block_x, c->block_y,
                                    c->block_z, c->shared_bytes, c->stream, arguments, extra);
}

// A block has all of the shared memory without asking.
inline int set_kernel_attribute(void*, int, int) { return hipSuccess; }

// Kernels are compiled for this, such as "gfx942:sramecc+:xnack-". No attribute gives it.
inline std::string architecture_of(int device) {
  DeviceProperties properties;
  if (const int status = HIP(hipGetDevicePropertiesR0600)(&properties, device))
    throw_device_error(status, c10::str("HIP error ", status, " (in hipGetDeviceProperties)"));
  return properties.architecture;
}

inline void* find_call(void* library, const std::string& name) {
#define OURS(function) {#function, reinterpret_cast<void*>(&function)}
  static const std::map<std::string, void*> ours = {
      OURS(device_as_context),  OURS(set_current_device), OURS(allocate_on_device),
      OURS(copy_any_direction), OURS(record_event),       OURS(wait_for_event),
      OURS(end_stream_capture), OURS(launch_kernel),      OURS(set_kernel_attribute)};
#undef OURS
  runtime = library;
  const auto found = ours.find(name);
  return found != ours.end() ? found->second : find_symbol(library, name.c_str());
}

}  // namespace tp::hip
