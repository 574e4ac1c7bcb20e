// A launch: its shape is checked at once, and its kernel runs now or at each replay of a graph.
#include <cuda_runtime.h>

#include <cstdio>
#include <memory>

#include "extensions/cudart/host/inspection.h"

namespace __tp {
namespace {

std::string name_of(const Site& site) {
  return std::string(site.name) + ", launched at " + site.file + ":" + std::to_string(site.line) + ", ";
}

std::mutex types_mutex;
auto& known_types = *new std::map<const void*, std::pair<Type, const Unit*>>;

struct Kernel {
  Kernel(const Launch& launch, int device) : launch(launch), device(device) {}
  ~Kernel() { launch.destroy(launch.closure); }

  void run() {
    if (const auto inspection =
            runtime().is_checking() ? Inspection::of({launch, device, given, is_captured}) : nullptr) {
      touches = inspection->conclude();
      return finish(inspection->grid);
    }
    Grid grid(launch, card(device), nullptr);
    grid.run();
    finish(grid);
  }

  void finish(const Grid& grid) {
    std::fflush(stdout);
    if (grid.error == cudaErrorLaunchOutOfResources)
      refuse_launch(grid.error, name_of(launch.site) + grid.why);
    else if (grid.error)
      record_fault(grid.error, name_of(launch.site) + grid.why);
  }

  const Launch launch;
  const int device;
  bool is_captured = false;
  std::vector<Block> given;  // as they were at the launch: a graph's temporaries are freed by the replay
  std::vector<Touch> touches;
};

int enqueue(std::shared_ptr<Kernel> kernel, cudaStream_t stream) {
  using State = std::shared_ptr<Kernel>;
  const Site& site = kernel->launch.site;
  const tp::bridge::Work work{site.name,
                              site.file,
                              site.line,
                              true,
                              new State(kernel),
                              [](void* state, void*) { (*static_cast<State*>(state))->run(); },
                              [](void* state, const Touch** touches) {
                                const Kernel& kernel = **static_cast<State*>(state);
                                return *touches = kernel.touches.data(), kernel.touches.size();
                              },
                              [](void* state) { delete static_cast<State*>(state); }};
  if (is_recorded(stream)) record(work, stream, [=](cudaStream_t again) { return enqueue(kernel, again); });
  return runtime().submit(queue_of(stream), &work);
}

}  // namespace

cudaError_t submit(const Launch& launch) {
  if (is_in_kernel())
    abandon(cudaErrorNotSupported, "launches a kernel itself, which the virtual GPU cannot do");
  auto kernel = std::make_shared<Kernel>(launch, current_device());
  tp::bridge::StreamInfo stream{};
  if (const int code = runtime().describe_stream(queue_of(launch.shape.stream), &stream))
    return refuse_launch(cudaError_t(code), runtime().last_message());
  const Shape& shape = launch.shape;
  if (const auto [error, why] = find_flaw(card(kernel->device), launch.kernel, shape.grid, shape.block,
                                          shape.shared_bytes, shape.cooperative);
      error)
    return refuse_launch(error, name_of(launch.site) + why);
  kernel->is_captured = stream.capture;
  static const bool is_dry = !ask("is a dry run").empty();  // which skips a kernel by what it is given
  if (stream.capture || is_dry || runtime().is_checking()) {
    kernel->given = blocks_named_in(launch.closure, launch.closure_bytes);
    kernel->touches = possible_touches(kernel->given);
  }
  const int code = enqueue(kernel, launch.shape.stream);
  return code ? refuse_launch(cudaError_t(code), runtime().last_message()) : cudaSuccess;
}

void remember_type(const void* kernel, const Type& type, const Unit* unit) {
  std::lock_guard lock(types_mutex);
  known_types[kernel] = {type, unit};
}

std::optional<std::vector<size_t>> parameter_sizes(const void* kernel) {
  std::lock_guard lock(types_mutex);
  const Type& type = known_types[kernel].first;
  return type.relaunch ? std::optional(std::vector(type.sizes, type.sizes + type.count)) : std::nullopt;
}

void describe_node(const Site& site, const Shape& shape, const void* kernel, const Type& type,
                   void** arguments) {
  remember_type(kernel, type, site.unit);
  record_call(shape.stream, {(void*)kernel, shape.grid, shape.block, unsigned(shape.shared_bytes), arguments},
              shape.cooperative, site.file, site.line);
}

cudaError_t launch_untyped(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                           cudaStream_t stream, bool cooperative, const char* file, int line) {
  std::unique_lock lock(types_mutex);
  const auto [type, unit] = known_types[kernel];
  lock.unlock();
  const Site site{"a kernel", file, line, unit};
  if (!type.relaunch)
    return refuse_launch(cudaErrorInvalidDeviceFunction,
                         name_of(site) + "has lost its type. Cast the kernel by its own name, in a .cu file");
  Shape shape(grid, block, shared_bytes, stream);
  shape.cooperative = cooperative;
  return type.relaunch(site, shape, kernel, arguments);
}

cudaError_t submit_algorithm(const char* name, cudaStream_t stream, const Range* ranges, size_t count,
                             void* closure, void (*run)(void*), void (*destroy)(void*)) {
  std::vector<Touch> touches;
  for (const Range* range = ranges; range < ranges + count; range++)
    if (range->data) touches.push_back({range->data, range->bytes, range->writes, false});
  const std::shared_ptr<void> kept(closure, destroy);
  return remember(
      submit_work({name, nullptr, 0, true}, stream, touches, [=](cudaStream_t) { run(kept.get()); }));
}

}  // namespace __tp
