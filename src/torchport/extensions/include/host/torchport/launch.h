// What extensions/lowering turns `kernel<<<...>>>(...)` into, and the runtime calls that launch.
#pragma once

#include <cuda_runtime.h>
#include <torchport/threads.h>

#include <new>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace __tp {

// A __device__ or __constant__ variable.
struct alignas(64) Variable {
  void* data;
  size_t bytes;
  const char* name;  // unique within its file
  const struct Unit* unit;
  bool is_const;
};

template <class T>
constexpr bool kIsConst = std::is_const_v<std::remove_all_extents_t<T>>;

// A .cu file. Its text is kept, compressed, for the instrumented build of --check.
struct Unit {
  const char *source, *source_end;
  const Variable *variables, *variables_end;  // of the whole library
};

struct Site {
  const char *name, *file;
  int line;
  const Unit* unit;
};

struct Shape {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  bool cooperative = false;
  Shape(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};

struct Launch {
  Site site;
  Shape shape;
  const void* kernel;  // null if the name alone does not tell which
  void (*entry)();
  const char* entry_type;
  void* closure;
  size_t closure_bytes;
  void (*destroy)(void* closure);
};

struct Range {
  const void* data;
  size_t bytes;
  bool writes;
};

// A kernel's parameters.
struct Type {
  cudaError_t (*relaunch)(const Site&, const Shape&, const void* kernel, void** arguments);
  const size_t* sizes;
  size_t count;
};

#pragma GCC visibility push(default)
cudaError_t submit(const Launch&);
void remember_type(const void* kernel, const Type&, const Unit*);
// See Note [Nodes].
bool is_recorded(cudaStream_t);
void describe_node(const Site&, const Shape&, const void* kernel, const Type&, void** arguments);
// Runs a whole-device algorithm as one piece of work.
cudaError_t submit_algorithm(const char* name, cudaStream_t, const Range* ranges, size_t count, void* closure,
                             void (*run)(void*), void (*destroy)(void*));
#pragma GCC visibility pop

template <class Closure>
void destroy(void* closure) {
  delete static_cast<Closure*>(closure);
}

template <class Closure>
struct Entry {
  // A call of its own, as the compiler is told that blockIdx never changes.
  __attribute__((flatten, noinline)) static void run_row() {
    const Closure closure = *static_cast<const Closure*>(core.closure);
    if constexpr (kChecked) {
      do run_thread(closure);
      while (next_in_row());
    } else {
      unsigned x = threadIdx.x;
      do {
        const_cast<uint3&>(threadIdx).x = x;
        closure();
      } while (++x < core.row_end);
    }
  }
  __attribute__((flatten, noinline)) static void run_thread(const Closure closure) { closure(); }

  static void run() {
    if (kChecked) asm("# torchport kernel");
    for (;;) {
      run_row();
      if (Fiber* fiber = current_fiber()) {
        fiber->wave->exited |= fiber->bit;
        yield(fiber);
      } else if (!next_row()) {
        return;
      }
    }
  }
};

template <class Closure>
cudaError_t launch(const Site& site, const Shape& shape, const void* kernel, const Closure& closure) {
  // Zeroed, so that padding is never taken for a pointer.
  void* memory = __builtin_memset(::operator new(sizeof(Closure), std::align_val_t(64)), 0, sizeof(Closure));
  return submit({site, shape, kernel, Entry<Closure>::run, typeid(Entry<Closure>).name(),
                 new (memory) Closure(closure), sizeof(Closure), [](void* kept) {
                   static_cast<Closure*>(kept)->~Closure();
                   ::operator delete(kept, std::align_val_t(64));
                 }});
}

// Arguments are kept as they are, and converted for each thread. But a class that owns something
// and converts to a pointer or a number is converted now, as a copy of it might not be harmless.
template <class T, class = std::enable_if_t<std::is_class_v<T> && !std::is_trivially_destructible_v<T>>>
auto held(T& owner, int) -> std::enable_if_t<std::is_scalar_v<decltype(+owner)>, decltype(+owner)> {
  return +owner;
}
template <class T>
T& held(T& value, long) {
  return value;
}

template <class Call>
struct Launcher {
  Call call;
  const void* kernel;
  Site site;
  Shape shape;

  template <class... Arguments>
  void operator()(const Arguments&... arguments) const {
    keep(held(const_cast<Arguments&>(arguments), 0)...);
  }

 private:
  template <class... Values>
  void keep(Values... values) const {
    launch(site, shape, kernel, [call = call, values...] { call(const_cast<Values&>(values)...); });
  }
};

template <class Call>
Launcher<Call> launcher(Call call, const void* kernel, const Site& site, const Shape& shape) {
  return {call, kernel, site, shape};
}

struct AddressOf {
  template <class... Parameters>
  const void* operator()(void (*kernel)(Parameters...)) const {
    return (const void*)kernel;
  }
};

template <class Probe>
const void* address_if_known(const Probe& probe) {
  if constexpr (std::is_invocable_v<Probe, AddressOf>) return probe(AddressOf());
  return nullptr;
}

template <class... Parameters>
struct Typed {
  static constexpr size_t kSizes[] = {sizeof(Parameters)..., 0};
  static Type type() { return {relaunch, kSizes, sizeof...(Parameters)}; }

  static cudaError_t relaunch(const Site& site, const Shape& shape, const void* kernel, void** arguments) {
    return Typed{site, shape, (void (*)(Parameters...))kernel}.unpack(
        arguments, std::index_sequence_for<Parameters...>());
  }
  template <size_t... kIndex>
  cudaError_t unpack(void** arguments, std::index_sequence<kIndex...>) const {
    return (*this)(*static_cast<Parameters*>(arguments[kIndex])...);
  }
  cudaError_t operator()(Parameters... values) const {
    const cudaError_t error =
        launch(site, shape, (const void*)kernel, [kernel = kernel, values...] { kernel(values...); });
    if (!error && is_recorded(shape.stream)) describe(values...);
    return error;
  }
  void describe(Parameters... values) const {
    void* addresses[] = {(void*)__builtin_addressof(values)..., nullptr};
    describe_node(site, shape, (const void*)kernel, type(), addresses);
  }

  const Site& site;
  const Shape& shape;
  void (*kernel)(Parameters...);
};

struct TypeOf {
  template <class... Parameters>
  Typed<Parameters...> operator()(void (*kernel)(Parameters...)) const {
    return {site, shape, kernel};
  }
  const Site& site;
  const Shape& shape;
};

// In a file that reads a captured graph's nodes, a launch also tells its kernel and its converted arguments.
template <class Launcher, class Probe, class Describe>
auto described(const Probe& probe, const Describe& describe, const Launcher& launcher) {
  return [&](const auto&... arguments) {
    launcher(arguments...);
    if constexpr (std::is_invocable_v<Probe, TypeOf>)
      if constexpr (std::is_invocable_v<
                        Describe, std::invoke_result_t<Probe, TypeOf>,
                        std::remove_const_t<std::remove_reference_t<decltype(arguments)>>&...>)
        if (is_recorded(launcher.shape.stream) && !cudaPeekAtLastError())
          describe(
              probe(TypeOf{launcher.site, launcher.shape}),
              const_cast<std::remove_const_t<std::remove_reference_t<decltype(arguments)>>&>(arguments)...);
  };
}

// The runtime's launch calls. Each gets its site as a first argument.
template <class... Parameters>
cudaError_t cudaLaunchKernel(const Site& site, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                             void** arguments, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  return Typed<Parameters...>::relaunch(site, {grid, block, shared_bytes, stream}, (void*)kernel, arguments);
}

template <class... Parameters>
cudaError_t cudaLaunchCooperativeKernel(const Site& site, void (*kernel)(Parameters...), dim3 grid,
                                        dim3 block, void** arguments, size_t shared_bytes = 0,
                                        cudaStream_t stream = nullptr) {
  Shape shape(grid, block, shared_bytes, stream);
  shape.cooperative = true;
  return Typed<Parameters...>::relaunch(site, shape, (void*)kernel, arguments);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const Site& site, const cudaLaunchConfig_t* config,
                               void (*kernel)(Parameters...), Arguments&&... arguments) {
  Shape shape(config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream);
  if (const cudaError_t error = read_attributes(*config, &shape.cooperative)) return error;
  return Typed<Parameters...>{site, shape, kernel}(std::forward<Arguments>(arguments)...);
}

inline cudaError_t cudaLaunchKernel(const Site& site, const void* kernel, dim3 grid, dim3 block,
                                    void** arguments, size_t shared_bytes = 0,
                                    cudaStream_t stream = nullptr) {
  return ::cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream, site.file, site.line);
}
inline cudaError_t cudaLaunchCooperativeKernel(const Site& site, const void* kernel, dim3 grid, dim3 block,
                                               void** arguments, size_t shared_bytes = 0,
                                               cudaStream_t stream = nullptr) {
  return launch_untyped(kernel, grid, block, arguments, shared_bytes, stream, true, site.file, site.line);
}

}  // namespace __tp

namespace {
extern const __tp::Unit __tp_unit;  // extensions/targets/host.py defines it, at the end of the file

// A cast of a kernel to void* goes through this, so that a later launch can know its parameters.
struct __tp_untyped {
  template <class... Parameters>
  __tp_untyped(void (*kernel)(Parameters...)) : address((void*)kernel) {
    __tp::remember_type(address, __tp::Typed<Parameters...>::type(), &__tp_unit);
  }
  operator void*() const { return address; }
  void* address;
};

// The same for a kernel that only other files launch, unless its name has several meanings.
template <class Probe>
bool __tp_list(Probe probe) {
  if constexpr (std::is_invocable_v<Probe, __tp::AddressOf>) probe([](__tp_untyped) {});
  return true;
}
}  // namespace
extern "C" {
extern __attribute__((visibility("hidden"), weak)) const __tp::Variable __start_tp_variables[],
    __stop_tp_variables[];
}
