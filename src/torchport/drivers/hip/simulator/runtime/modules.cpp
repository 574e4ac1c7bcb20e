// HIP's modules, fat binaries and launches. loader.py reads the code.
#include <dlfcn.h>

#include <span>

#include "drivers/hip/simulator/runtime/kernel.h"

using namespace tp::simulator;

namespace {

// These enter Python, so they are called with no lock held. Each gives an address and a size.
struct Loader {
  using Call = hipError_t (*)(const void* subject, const char* name, u64 (&answers)[2]);
  Call load, kernel, variable;
};
Loader loader;
Cards& simulated = *new Cards{};

hipError_t ask(Loader::Call call, const void* subject, const char* name, void* address,
               size_t* bytes = nullptr) {
  REQUIRE(call, hipErrorNoDevice);
  REQUIRE(subject, hipErrorInvalidValue);
  u64 answers[2];
  const hipError_t status = call(subject, name, answers);
  REQUIRE(!status, status);
  if (address) memcpy(address, answers, sizeof(void*));
  if (bytes) *bytes = answers[1];
  return hipSuccess;
}

// What an extension has registered, by the address that stands for it on the host.
struct Registered {
  const void* bundle;
  std::string name;
};
auto& registered = *new std::map<const void*, Registered>;
auto& loaded = *new std::map<std::pair<const void*, int>, void*>;  // of bundles and kernels, on each device

hipError_t once_on_device(const void* key, void* result, auto find) {
  LOCKED;
  if (!loaded.contains({key, current_device})) {
    lock.unlock();
    void* found;
    TRY(find(&found));
    lock.lock();
    loaded.try_emplace({key, current_device}, found);
  }
  return memcpy(result, &loaded.at({key, current_device}), sizeof(void*)), hipSuccess;
}

hipError_t find_registered(const void* on_host, hipError_t if_missing, hipModule_t* module,
                           std::string* name) {
  LOCKED;
  REQUIRE(registered.contains(on_host), if_missing);
  const Registered found = registered.at(on_host);
  lock.unlock();
  *name = found.name;
  return once_on_device(found.bundle, module,
                        [&](void** made) { return ask(loader.load, found.bundle, "", made); });
}

hipError_t find_kernel(const void* on_host, hipFunction_t* function) {
  return once_on_device(on_host, function, [&](void** made) {
    hipModule_t module;
    std::string name;
    TRY(find_registered(on_host, hipErrorInvalidDeviceFunction, &module, &name));
    return hipModuleGetFunction(reinterpret_cast<hipFunction_t*>(made), module, name.c_str());
  });
}

hipError_t find_variable(const void* on_host, void** address, size_t* bytes) {
  hipModule_t module;
  std::string name;
  TRY(find_registered(on_host, hipErrorInvalidSymbol, &module, &name));
  return hipModuleGetGlobal(address, bytes, module, name.c_str());
}

hipError_t find_in_variable(const void* on_host, size_t offset, size_t count, void** address) {
  size_t bytes;
  TRY(find_variable(on_host, address, &bytes));
  REQUIRE(offset <= bytes && count <= bytes - offset, hipErrorInvalidValue);
  return *address = static_cast<char*>(*address) + offset, hipSuccess;
}

const Kernel& kernel_of(hipFunction_t function) { return *reinterpret_cast<const Kernel*>(function); }

int groups_in_multiprocessor(const Kernel& kernel, int threads, size_t dynamic_lds) {
  return std::min<size_t>(2048 / threads,
                          cards().lds_bytes / std::max<size_t>(kernel.lds_bytes + dynamic_lds, 1));
}

hipError_t launch(hipFunction_t function, dim3 groups, dim3 threads, size_t dynamic_lds, hipStream_t stream,
                  void** arguments, void** extra, bool is_cooperative, hipError_t if_misshapen) {
  REQUIRE(function, hipErrorInvalidHandle);
  const Kernel& kernel = kernel_of(function);
  const u64 count = u64(threads.x) * threads.y * threads.z;
  REQUIRE(groups.x && groups.y && groups.z && count && count <= kMaxThreads, if_misshapen);
  REQUIRE(u64(groups.x) * threads.x <= UINT32_MAX && groups.y <= 65536 && groups.z <= 65536,
          hipErrorInvalidConfiguration);
  REQUIRE(dynamic_lds <= cards().lds_bytes && kernel.lds_bytes + dynamic_lds <= cards().lds_bytes,
          hipErrorInvalidValue);
  REQUIRE(count <= kernel.max_threads, hipErrorLaunchFailure);
  const u64 at_once = u64(cards().multiprocessors) * groups_in_multiprocessor(kernel, count, dynamic_lds);
  REQUIRE(!is_cooperative || u64(groups.x) * groups.y * groups.z <= at_once,
          hipErrorCooperativeLaunchTooLarge);
  Launch made{&kernel,          groups,         threads,
              u32(dynamic_lds), is_cooperative, std::vector<u8>(kernel.argument_bytes)};
  if (extra) {
    REQUIRE(
        !arguments && extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE,
        hipErrorInvalidValue);
    memcpy(made.arguments.data(), extra[1], std::min(*static_cast<size_t*>(extra[3]), made.arguments.size()));
  }
  for (const Argument& each : std::span(kernel.arguments, extra ? 0 : kernel.argument_count)) {
    if (each.kind != Argument::kGiven) continue;
    REQUIRE(arguments && *arguments, hipErrorInvalidValue);
    memcpy(made.arguments.data() + each.offset, *arguments++, each.bytes);
  }
  return enqueue(stream, [made = std::move(made)] { execute(made); });
}

struct Configuration {
  dim3 groups, threads;
  size_t dynamic_lds;
  hipStream_t stream;
};
thread_local std::vector<Configuration> pushed;  // a launch's arguments may launch too

}  // namespace

const Cards& tp::simulator::cards() { return simulated; }

extern "C" {

void torchport_simulate(const Loader* calls, int count, const char* name, const char* architecture, int major,
                        int minor, int lanes, int multiprocessors, int lds_bytes, size_t memory_bytes) {
  loader = *calls;
  simulated = {count, name, architecture, major, minor, lanes, multiprocessors, lds_bytes, memory_bytes};
}
void torchport_explain(hipError_t error, const char* text) { explained(error, text); }

const void* __hipRegisterFatBinary(const void* const* wrapper) { return wrapper[1]; }
void __hipUnregisterFatBinary(const void*) {}
void __hipRegisterFunction(const void* bundle, const void* on_host, const char*, const char* name) {
  LOCKED;
  registered.try_emplace(on_host, bundle, name);
}
void __hipRegisterVar(const void* bundle, const void* on_host, const char* alias, const char* name) {
  __hipRegisterFunction(bundle, on_host, alias, name);
}

hipError_t hipGetProcAddress(const char* name, void** function, int, uint64_t, int* is_missing) {
  Dl_info ours;
  dladdr(reinterpret_cast<void*>(&torchport_simulate), &ours);
  const std::string versioned = name + std::string(strcmp(name, "hipGetDeviceProperties") ? "" : "R0600");
  *function = dlsym(dlopen(ours.dli_fname, RTLD_NOW | RTLD_NOLOAD), versioned.c_str());
  if (is_missing) *is_missing = !*function;
  REQUIRE(*function, hipErrorInvalidValue);
  return hipSuccess;
}

// For clusters of groups, which none of these cards has. Triton does not start without it.
hipError_t hipDrvLaunchKernelEx(const void*, hipFunction_t, void**, void**) {
  return last_error = hipErrorNotSupported;
}

}  // extern "C"

// ---- Modules ----

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return ask(loader.load, image, "", module);
}
hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned, hipJitOption*, void**) {
  return hipModuleLoadData(module, image);
}
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }  // it stays, as a graph may hold its kernels
hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* bytes, hipModule_t module, const char* name) {
  return ask(loader.variable, module, name, address, bytes);
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  TRY(ask(loader.kernel, module, name, function));
  LOCKED;
  for (Program* program : {kernel_of(*function).code, kernel_of(*function).functions})
    if (const auto* handlers = program ? std::exchange(program->handlers, nullptr) : nullptr)
      for (Step& step : std::span(program->steps, program->step_count)) step.run = handlers[u64(step.run)];
  return hipSuccess;
}

const char* hipKernelNameRefByPtr(const void* on_host, hipStream_t) {
  LOCKED;
  return registered.contains(on_host) ? registered.at(on_host).name.c_str() : nullptr;
}
hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
  const Kernel& kernel = kernel_of(function);
  const std::map<hipFunction_attribute, u32> known = {
      {HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.max_threads},
      {HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.lds_bytes},
      {HIP_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, 0},
      {HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel.scratch_bytes},
      {HIP_FUNC_ATTRIBUTE_NUM_REGS, kernel.registers},
      {HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, cards().lds_bytes - kernel.lds_bytes}};
  REQUIRE(known.contains(attribute), hipErrorInvalidValue);
  return *value = known.at(attribute), hipSuccess;
}
hipError_t hipFuncGetAttributes(hipFuncAttributes* all, const void* on_host) {
  hipFunction_t function;
  TRY(find_kernel(on_host, &function));
  const Kernel& kernel = kernel_of(function);
  *all = {};
  all->binaryVersion = all->ptxVersion = 10 * cards().major + cards().minor;
  all->maxThreadsPerBlock = kernel.max_threads, all->numRegs = kernel.registers;
  all->sharedSizeBytes = kernel.lds_bytes, all->localSizeBytes = kernel.scratch_bytes;
  return all->maxDynamicSharedSizeBytes = cards().lds_bytes - kernel.lds_bytes, hipSuccess;
}
// These are hints, which AMD's runtime 6 takes and ignores too.
hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int) { return hipSuccess; }
hipError_t hipFuncSetCacheConfig(const void*, hipFuncCache_t) { return hipSuccess; }

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* groups, hipFunction_t function,
                                                              int threads, size_t dynamic_lds) {
  REQUIRE(threads > 0, hipErrorInvalidValue);
  return *groups = groups_in_multiprocessor(kernel_of(function), threads, dynamic_lds), hipSuccess;
}
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* groups, const void* on_host, int threads,
                                                        size_t dynamic_lds) {
  hipFunction_t function;
  TRY(find_kernel(on_host, &function));
  return hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(groups, function, threads, dynamic_lds);
}
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* groups, const void* on_host,
                                                                 int threads, size_t dynamic_lds, unsigned) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(groups, on_host, threads, dynamic_lds);
}
hipError_t hipOccupancyMaxPotentialBlockSize(int* groups, int* threads, const void* on_host,
                                             size_t dynamic_lds, int limit) {
  hipFunction_t function;
  TRY(find_kernel(on_host, &function));
  *threads = std::min<u32>(kernel_of(function).max_threads, limit > 0 ? limit : kMaxThreads);
  *groups = cards().multiprocessors * groups_in_multiprocessor(kernel_of(function), *threads, dynamic_lds);
  return hipSuccess;
}

// ---- Variables ----

hipError_t hipGetSymbolAddress(void** address, const void* on_host) {
  return find_variable(on_host, address, nullptr);
}
hipError_t hipGetSymbolSize(size_t* bytes, const void* on_host) {
  return find_variable(on_host, nullptr, bytes);
}
hipError_t hipMemcpyToSymbolAsync(const void* on_host, const void* from, size_t bytes, size_t offset,
                                  hipMemcpyKind kind, hipStream_t stream) {
  void* to;
  TRY(find_in_variable(on_host, offset, bytes, &to));
  return hipMemcpyAsync(to, from, bytes, kind, stream);
}
hipError_t hipMemcpyFromSymbolAsync(void* to, const void* on_host, size_t bytes, size_t offset,
                                    hipMemcpyKind kind, hipStream_t stream) {
  void* from;
  TRY(find_in_variable(on_host, offset, bytes, &from));
  return hipMemcpyAsync(to, from, bytes, kind, stream);
}
hipError_t hipMemcpyToSymbol(const void* on_host, const void* from, size_t bytes, size_t offset,
                             hipMemcpyKind kind) {
  TRY(hipMemcpyToSymbolAsync(on_host, from, bytes, offset, kind, nullptr));
  return hipStreamSynchronize(nullptr);
}
hipError_t hipMemcpyFromSymbol(void* to, const void* on_host, size_t bytes, size_t offset,
                               hipMemcpyKind kind) {
  TRY(hipMemcpyFromSymbolAsync(to, on_host, bytes, offset, kind, nullptr));
  return hipStreamSynchronize(nullptr);
}

// ---- Launches ----

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_lds,
                                 hipStream_t stream, void** arguments, void** extra) {
  return launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_lds, stream,
                arguments, extra, false, hipErrorInvalidValue);
}
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                            unsigned grid_z, unsigned block_x, unsigned block_y,
                                            unsigned block_z, unsigned dynamic_lds, hipStream_t stream,
                                            void** arguments) {
  return launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_lds, stream,
                arguments, nullptr, true, hipErrorInvalidValue);
}
hipError_t hipLaunchKernel(const void* on_host, dim3 groups, dim3 threads, void** arguments,
                           size_t dynamic_lds, hipStream_t stream) {
  hipFunction_t function;
  TRY(find_kernel(on_host, &function));
  return launch(function, groups, threads, dynamic_lds, stream, arguments, nullptr, false,
                hipErrorInvalidConfiguration);
}
hipError_t hipLaunchCooperativeKernel(const void* on_host, dim3 groups, dim3 threads, void** arguments,
                                      unsigned dynamic_lds, hipStream_t stream) {
  hipFunction_t function;
  TRY(find_kernel(on_host, &function));
  return launch(function, groups, threads, dynamic_lds, stream, arguments, nullptr, true,
                hipErrorInvalidConfiguration);
}
hipError_t __hipPushCallConfiguration(dim3 groups, dim3 threads, size_t dynamic_lds, hipStream_t stream) {
  return pushed.push_back({groups, threads, dynamic_lds, stream}), hipSuccess;
}
hipError_t __hipPopCallConfiguration(dim3* groups, dim3* threads, size_t* dynamic_lds, hipStream_t* stream) {
  REQUIRE(!pushed.empty(), hipErrorMissingConfiguration);
  const Configuration last = pushed.back();
  *groups = last.groups, *threads = last.threads, *dynamic_lds = last.dynamic_lds, *stream = last.stream;
  return pushed.pop_back(), hipSuccess;
}
