// A large library that few programs need, and so is loaded at its first call.
#pragma once

#include <mutex>
#include <optional>

#include "drivers/handles.h"
#include "drivers/library.h"

// Calls the function `name`, which some header has declared, and throws unless it answers 0.
#define TP_CALL(library, name, ...) (library).call<decltype(name)>(#name, __VA_ARGS__)

#define TP_NAME(function) #function

// Declares a function's forms for Float, Double, ComplexFloat and ComplexDouble, and `family` for all four.
#define TP_BY_DTYPE(family, Signature, s, d, c, z) \
  std::type_identity_t<Signature> s, d, c, z;      \
  inline constexpr tp::ByDtype<Signature> family { #s, #d, #c, #z }

namespace tp {

template <class Function>
struct ByDtype {
  const char* names[4];
};

class LazyLibrary {
 public:
  // `create` and `set_stream` name the functions that make a handle, if the library has handles.
  LazyLibrary(Driver& driver, const char* title, std::string path, const char* create = nullptr,
              const char* set_stream = nullptr, void (*set_up)(LazyLibrary&, void* handle) = nullptr)
      : driver_(driver), title_(title), path_(std::move(path)) {
    const auto make = [=, this] {
      void* handle;
      call<int(void**)>(create, &handle);
      if (set_up) set_up(*this, handle);
      return handle;
    };
    const auto bind = [=, this](void* handle, Queue queue) {
      call<int(void*, void*)>(set_stream, handle, queue.handle);
    };
    if (create) handles_.emplace(driver, title, make, bind);
  }

  Driver& driver() { return driver_; }
  bool has(const char* name) { return dlsym(loaded(), name); }

  template <class Function>
  void call(const char* name, auto... arguments) {
    if (const int status = reinterpret_cast<Function*>(find_symbol(loaded(), name))(arguments...))
      throw_device_error(status, c10::str(title_, " error: status ", status, " (in ", name, ")"));
  }
  template <class Function>
  void call(const ByDtype<Function>& family, c10::ScalarType dtype, auto... arguments) {
    const bool is_wide = c10::toRealValueType(dtype) == c10::kDouble;
    call<Function>(family.names[2 * c10::isComplexType(dtype) + is_wide], arguments...);
  }

  // Runs `work(handle)` while no other thread is in the library.
  void on(Queue queue, const auto& work) {
    std::lock_guard lock(mutex_);
    driver_.make_current(queue.device);
    work(handles_ ? handles_->of(queue) : nullptr);
  }
  void before_capture(int device) {
    std::lock_guard lock(mutex_);
    if (handles_) handles_->stock(device);
  }

  // `work(handle, pointers, workspace)` is what the routine does.
  template <class Work>
  std::unique_ptr<Routine> routine(size_t workspace_bytes, Work work) {
    struct Made final : Routine {
      Made(LazyLibrary& library, size_t bytes, Work work) : library(library), bytes(bytes), work(work) {}
      size_t workspace_bytes() override { return bytes; }
      void run(Queue queue, c10::ArrayRef<void*> pointers, void* workspace) override {
        library.on(queue, [&](void* handle) { work(handle, pointers, workspace); });
      }

      LazyLibrary& library;
      const size_t bytes;
      const Work work;
    };
    return std::make_unique<Made>(*this, workspace_bytes, std::move(work));
  }

 private:
  void* loaded() {
    std::call_once(loading_, [&] { library_ = open_library(path_); });
    return library_;
  }

  Driver& driver_;
  const char* const title_;
  const std::string path_;
  std::once_flag loading_;
  void* library_ = nullptr;
  std::mutex mutex_;
  std::optional<Handles> handles_;
};

using Pointers = c10::ArrayRef<void*>;

// For asking how much workspace a call needs. Libraries look at an address, but not at what is there.
inline void* const kAnyAddress = reinterpret_cast<void*>(256);

inline void* advanced(void* data, int64_t elements, c10::ScalarType dtype) {
  return static_cast<char*>(data) + elements * c10::elementSize(dtype);
}

// One, in the dtype. Zero is `kZero` in all of them.
inline const void* one_as(c10::ScalarType dtype) {
  static const c10::complex<double> wide = 1;
  static const c10::complex<float> narrow = 1;
  return c10::toRealValueType(dtype) == c10::kDouble ? static_cast<const void*>(&wide) : &narrow;
}
inline const c10::complex<double> kZero = 0;

}  // namespace tp
