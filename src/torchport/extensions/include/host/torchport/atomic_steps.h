// What torchport/atomics.h is made of. When one core runs the whole kernel they need no lock.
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

// The CPU has no instruction for most of these.
#define __TP_FETCH(T, operation, updated, ...) \
  __tp::update_atomically(address, [=](T old) -> T { return updated; }, ##__VA_ARGS__)
