// What PyTorch is like inside a Scope, and outside.
#include "dispatch/csrc/guard.h"
#include "dispatch/csrc/parts/borrow/borrow.h"
#include "dispatch/csrc/parts/intercept.h"

namespace tp::borrowing {

c10::DeviceType lender_type;
c10::DispatchKey lender_key;
thread_local Lending lending;

namespace {

thread_local Queue followed{-1, nullptr};
thread_local c10::StreamId followed_id;

c10::DataPtr (*allocate_by_lender)(c10::Allocator*, size_t);
c10::DeleterFnPtr free_by_lender;

c10::DataPtr allocate_in_scope(c10::Allocator* self, size_t bytes) {
  Stream* stream = lending.stream;
  if (!stream || !bytes) return allocate_by_lender(self, bytes);
  // A kernel that has turned to a stream of its own also tells its own allocator of that.
  const c10::Device device = guard().getDevice();
  if (device.index() != stream->device() || guard().getStream(device).id() != followed_id)
    return allocate_by_lender(self, bytes);
  void* data = allocator(stream->device()).allocate(bytes, *stream);
  return {data, data, device_memory()->raw_deleter(), device};
}

// `is_there` is the hook by which PyTorch asks whether the machine has such a GPU.
template <class Hooks>
void show_on_its_side(const Hooks& hooks, bool (Hooks::*is_there)() const, c10::DeviceType type) {
  if (type == lender_type) {
    intercept(&hooks, &Hooks::isBuilt, +[](const Hooks*) { return lending.is_open; });
    intercept(&hooks, is_there, +[](const Hooks*) { return lending.is_open; });
  } else {
    intercept(&hooks, &Hooks::isBuilt, +[](const Hooks*) { return !lending.is_open; });
    intercept(&hooks, is_there, +[](const Hooks*) { return !lending.is_open && usable_device_count() > 0; });
  }
}

}  // namespace

Scope::Scope(Stream& stream) : outer_((follow(stream.queue), std::exchange(lending, {true, &stream}))) {}

Scope::~Scope() {
  lending = outer_;
  if (outer_.stream) follow(outer_.stream->queue);
}

void follow(Queue queue) {
  if (queue.device == followed.device && queue.handle == followed.handle) return;
  const c10::Stream stream = stream_of(queue);
  guard().setDevice(stream.device());
  guard().exchangeStream(stream);
  followed = queue, followed_id = stream.id();
}

void share_allocator() {
  c10::Allocator* theirs = c10::GetAllocator(lender_type);
  free_by_lender = theirs->raw_deleter();
  allocate_by_lender = intercept(theirs, &c10::Allocator::allocate, allocate_in_scope);
  intercept(
      theirs, &c10::Allocator::raw_deleter, +[](const c10::Allocator*) -> c10::DeleterFnPtr {
        return [](void* data) {
          if (!CachingAllocator::free(data)) free_by_lender(data);
        };
      });
}

c10::DataPtr allocate_segment(size_t bytes) {
  return allocate_by_lender(c10::GetAllocator(lender_type), bytes);
}

// PyTorch allows one accelerator, and autograd orders streams only on that one.
void hide_lender() {
  show_on_its_side(at::detail::getCUDAHooks(), &at::CUDAHooksInterface::hasCUDA, c10::kCUDA);
  show_on_its_side(at::detail::getXPUHooks(), &at::XPUHooksInterface::hasXPU, c10::kXPU);
}

}  // namespace tp::borrowing
