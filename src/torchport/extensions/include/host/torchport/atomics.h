// CUDA's atomic functions. When one core runs the whole kernel they need no lock.
#pragma once

#include <torchport/threads.h>

#include <type_traits>

namespace __tp {

// In the instrumented build, which runs one thread at a time, and would take plain code for a plain access.
template <class T, class Update>
__TP_INLINE T update_unwatched(T* address, Update update) {
  T old;
  asm volatile("mov %1, %0" : "=r"(old) : "m"(*address));
  asm volatile("mov %1, %0" : "=m"(*address) : "r"(T(update(old))));
  return old;
}

template <class T, class Update>
__TP_INLINE T update_atomically(T* address, Update update, Atomic kind = Atomic::kUpdate) {
  if (kChecked) return note_atomic(address, sizeof(T), kind), update_unwatched(address, update);
  T old, updated;
  if (core.alone) {
    old = *address;
    *address = update(old);
    return old;
  }
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do updated = update(old);
  while (!__atomic_compare_exchange(address, &old, &updated, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  return old;
}

template <class Update>
__TP_INLINE unsigned short update_two_bytes(unsigned short* address, Update update) {
  return update_atomically(address, update, Atomic::kSum);
}

template <class T>
__TP_INLINE T add_atomically(T* address, T value) {
  if (value == 0) after_futile_atomic();
  if (!kChecked && !core.alone) return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
  return update_atomically(address, [=](T old) { return old + value; }, value ? Atomic::kSum : Atomic::kLoad);
}

template <class T>
__TP_INLINE T or_atomically(T* address, T value) {
  if (value == 0) after_futile_atomic();
  return update_atomically(
      address, [=](T old) { return old | value; }, value ? Atomic::kUpdate : Atomic::kLoad);
}

template <class T>
__TP_INLINE T replace_atomically(T* address, T value) {
  const T old = update_atomically(address, [=](T) { return value; });
  if (old == value) after_futile_atomic();
  return old;
}

template <class T>
__TP_INLINE T compare_and_swap(T* address, T expected, T value) {
  using Bits = std::make_unsigned_t<T>;
  const auto swap = [=](T old) { return old == expected ? value : old; };
  __TP_NOTE(note_swap(address, sizeof(T), Bits(expected), Bits(value)));
  const T old = kChecked ? update_unwatched(address, swap) : update_atomically(address, swap);
  if (old != expected || old == value) after_futile_atomic();
  return old;
}

}  // namespace __tp

// Each function in its three scopes.
#define __TP_SCOPES(T, name, parameters, ...)                                                  \
  __TP_INLINE T name parameters { return __VA_ARGS__; }                                        \
  __TP_INLINE T name##_block parameters { return __TP_NOTE(note_block_scope()), __VA_ARGS__; } \
  __TP_INLINE T name##_system parameters { return __VA_ARGS__; }
#define __TP_ATOMIC(T, name, updated, ...)     \
  __TP_SCOPES(T, name, (T * address, T value), \
              __tp::update_atomically(address, [=](T old) -> T { return updated; }, ##__VA_ARGS__))
#define __TP_ORDERING_ATOMICS(T)                       \
  __TP_ATOMIC(T, atomicMin, value < old ? value : old) \
  __TP_ATOMIC(T, atomicMax, value > old ? value : old) \
  __TP_ATOMIC(T, atomicAnd, old& value)                \
  __TP_ATOMIC(T, atomicXor, old ^ value)               \
  __TP_SCOPES(T, atomicOr, (T * address, T value), __tp::or_atomically(address, value))
#define __TP_INTEGER_ATOMICS(T)                                                                \
  __TP_ORDERING_ATOMICS(T)                                                                     \
  __TP_SCOPES(T, atomicAdd, (T * address, T value), __tp::add_atomically(address, value))      \
  __TP_SCOPES(T, atomicExch, (T * address, T value), __tp::replace_atomically(address, value)) \
  __TP_SCOPES(T, atomicCAS, (T * address, T expected, T value),                                \
              __tp::compare_and_swap(address, expected, value))

__TP_INTEGER_ATOMICS(int)
__TP_INTEGER_ATOMICS(unsigned)
__TP_INTEGER_ATOMICS(unsigned long long)
__TP_ORDERING_ATOMICS(long long)
__TP_ATOMIC(int, atomicSub, old - value, __tp::Atomic::kSum)
__TP_ATOMIC(unsigned, atomicSub, old - value, __tp::Atomic::kSum)
__TP_ATOMIC(unsigned, atomicInc, old >= value ? 0 : old + 1)
__TP_ATOMIC(unsigned, atomicDec, old == 0 || old > value ? value : old - 1)
__TP_ATOMIC(float, atomicAdd, old + value, __tp::Atomic::kSum)
__TP_ATOMIC(double, atomicAdd, old + value, __tp::Atomic::kSum)
__TP_ATOMIC(float, atomicExch, value)
__TP_INLINE unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
  return __tp::compare_and_swap(address, expected, value);
}
__TP_INLINE float2 atomicAdd(float2* address, float2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
__TP_INLINE float4 atomicAdd(float4* address, float4 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
          atomicAdd(&address->w, value.w)};
}
