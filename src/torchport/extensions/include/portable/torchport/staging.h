// <cuda/barrier> and <cuda/pipeline>, for the threads of a block. A copy is done at once.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#if __has_include(<cuda/atomic>)
#include <cuda/atomic>
#else
#include <torchport/cuda_std.h>

namespace cuda {
enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread = 10 };
}  // namespace cuda
#endif

#if defined(__TORCHPORT_KERNELS__) || defined(__HIP__)
namespace cuda {

template <thread_scope kScope>
class barrier {
  static_assert(kScope == thread_scope_block, "torchport serves cuda::barrier only for thread_scope_block");
  using Plain = __ptx::With<>;
  __ptx::u64 state_;

 public:
  using arrival_token = __ptx::u64;

  friend __TP_PTX void init(barrier* it, ptrdiff_t count) {
    __ptx::barriers::init<Plain, void>((char*)it, count);
  }
  __TP_PTX arrival_token arrive(ptrdiff_t count = 1) {
    return __ptx::barriers::arrive<Plain, void>((char*)this, count);
  }
  __TP_PTX void arrive_and_drop() {
    __ptx::barriers::arrive<__ptx::With<__ptx::kArriveDrop>, void>((char*)this);
  }
  __TP_PTX void arrive_and_wait() { wait(arrive()); }
  __TP_PTX void wait(arrival_token token) const { wait_parity(token / __ptx::barriers::kPhase & 1); }
  __TP_PTX void wait_parity(bool parity) const {
    while (!__ptx::barriers::test_wait<__ptx::With<__ptx::kParity>, void>((char*)this, parity)) continue;
  }
};

enum class pipeline_role { producer, consumer };

template <thread_scope kScope>
struct __stage {
  barrier<kScope> produced, consumed;
};

template <thread_scope kScope, uint8_t kStages>
struct pipeline_shared_state {
  __stage<kScope> __stages[kStages];
  unsigned __producers;
};

template <thread_scope kScope>
struct pipeline {
  __stage<kScope>* __stages;
  unsigned __count, __produced, __consumed;

  __TP_PTX void producer_acquire() {
    __stages[__produced % __count].consumed.wait_parity(~(__produced / __count) & 1);
  }
  __TP_PTX void producer_commit() { __stages[__produced++ % __count].produced.arrive(); }
  __TP_PTX void consumer_wait() {
    __stages[__consumed % __count].produced.wait_parity(__consumed / __count & 1);
  }
  __TP_PTX void consumer_release() { __stages[__consumed++ % __count].consumed.arrive(); }
};

// One thread's own copies are done by the time that it waits for them.
template <>
struct pipeline<thread_scope_thread> {
  __TP_PTX void producer_acquire() {}
  __TP_PTX void producer_commit() {}
  __TP_PTX void consumer_wait() {}
  __TP_PTX void consumer_release() {}
};
template <uint8_t kLeft>
__TP_PTX void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>&) {}
template <thread_scope kScope>
__TP_PTX void pipeline_producer_commit(pipeline<thread_scope_thread>&, barrier<kScope>&) {}
__TP_PTX pipeline<thread_scope_thread> make_pipeline() { return {}; }

// If no count is given, every thread both produces and consumes.
template <class Group, thread_scope kScope, uint8_t kStages>
__TP_PTX pipeline<kScope> make_pipeline(const Group& group, pipeline_shared_state<kScope, kStages>* state,
                                        size_t producers = 0) {
  for (unsigned stage = group.thread_rank(); stage < kStages; stage += group.size()) {
    init(&state->__stages[stage].produced, producers ? producers : group.size());
    init(&state->__stages[stage].consumed, group.size() - producers);
  }
  group.sync();
  return {state->__stages, kStages};
}
template <class Group, thread_scope kScope, uint8_t kStages>
__TP_PTX pipeline<kScope> make_pipeline(const Group& group, pipeline_shared_state<kScope, kStages>* state,
                                        pipeline_role role) {
  if (group.thread_rank() == 0) state->__producers = 0;
  group.sync();
  if (role == pipeline_role::producer) ::atomicAdd(&state->__producers, 1u);
  group.sync();
  return make_pipeline(group, state, size_t(state->__producers));
}

template <size_t kAlignment>
struct aligned_size_t {
  static constexpr size_t align = kAlignment;
  size_t value;
  constexpr explicit aligned_size_t(size_t bytes) : value(bytes) {}
  constexpr operator size_t() const { return value; }
};

template <class Order>
__TP_PTX void memcpy_async(void* to, const void* from, size_t bytes, Order&) {
  __builtin_memcpy(to, from, bytes);
}
template <class Group, class Order>
__TP_PTX void memcpy_async(const Group& group, void* to, const void* from, size_t bytes, Order&) {
  if ((size_t(to) | size_t(from) | bytes) % 4 == 0)
    for (size_t at = group.thread_rank(); at < bytes / 4; at += group.size())
      ((unsigned*)to)[at] = ((const unsigned*)from)[at];
  else
    for (size_t at = group.thread_rank(); at < bytes; at += group.size())
      ((char*)to)[at] = ((const char*)from)[at];
}

}  // namespace cuda
#endif
