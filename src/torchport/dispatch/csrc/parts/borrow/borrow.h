// What the files of the part `borrow` share: see Note [Borrowing].
#pragma once

#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "dispatch/csrc/operator.h"

namespace tp::borrowing {

// scope.cpp
extern c10::DeviceType lender_type;
extern c10::DispatchKey lender_key;

inline c10::Device lender_device(int device) { return {lender_type, c10::DeviceIndex(device)}; }
inline bool is_lent(const at::Tensor& tensor) { return tensor.device().type() == lender_type; }
inline const c10::impl::DeviceGuardImplInterface& guard() {
  return *c10::impl::getDeviceGuardImpl(lender_type);
}

struct Lending {
  bool is_open = false;
  Stream* stream = nullptr;  // null if the lender keeps its own allocator and current stream
};
extern thread_local Lending lending;

class Scope {
 public:
  Scope() : outer_(std::exchange(lending, {true, nullptr})) {}
  explicit Scope(Stream&);
  ~Scope();
  Scope(const Scope&) = delete;

 private:
  Lending outer_;
};

void follow(Queue);  // makes it the lender's current stream, on its current device
void share_allocator();
c10::DataPtr allocate_segment(size_t bytes);  // from the lender's own allocator

// driver.cpp
c10::Stream stream_of(Queue);

// tensors.cpp
c10::Storage view_of(const c10::Storage&);  // which it keeps alive
c10::Storage take_back(const c10::Storage& lent);
at::Tensor twin_of(const at::Tensor&, c10::Storage lent);
at::Tensor bytes_at(const void* data, size_t bytes, c10::Device);
void copy_by_lender(const at::Tensor& to, const at::Tensor& from, bool non_blocking);

// generators.cpp
at::Generator lend(const at::Generator&);

}  // namespace tp::borrowing
