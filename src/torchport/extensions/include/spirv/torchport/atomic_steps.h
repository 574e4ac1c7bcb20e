// What torchport/atomics.h is made of. As in CUDA, atomics order nothing else.
#pragma once

#include <torchport/threads.h>

#include <type_traits>

namespace __tp {

enum class Atomic { kUpdate, kSum, kLoad };

template <class T>
__device__ __TP_INLINE T compare_and_swap(T* address, T expected, T value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T, class Update>
__device__ __TP_INLINE T update_atomically(T* address, Update update, Atomic = Atomic::kUpdate) {
  using Bits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  Bits seen = *(Bits*)address, assumed;
  do {
    assumed = seen;
    const T updated = update(__builtin_bit_cast(T, assumed));
    seen = compare_and_swap((Bits*)address, assumed, __builtin_bit_cast(Bits, updated));
  } while (seen != assumed);
  return __builtin_bit_cast(T, seen);
}

// Through the word that holds them.
template <class Update>
__device__ __TP_INLINE unsigned short update_two_bytes(unsigned short* address, Update update) {
  const unsigned offset = size_t(address) & 2, shift = 8 * offset;
  return update_atomically((unsigned*)((char*)address - offset),
                           [=](unsigned word) {
                             return (word & ~(0xffffu << shift)) |
                                    unsigned((unsigned short)update(word >> shift & 0xffff)) << shift;
                           }) >>
         shift;
}

__device__ __TP_INLINE unsigned short compare_and_swap(unsigned short* address, unsigned short expected,
                                                       unsigned short value) {
  return update_two_bytes(address, [=](unsigned short old) { return old == expected ? value : old; });
}

template <class T>
__device__ __TP_INLINE T add_atomically(T* address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
template <class T>
__device__ __TP_INLINE T or_atomically(T* address, T value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}
template <class T>
__device__ __TP_INLINE T replace_atomically(T* address, T value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

}  // namespace __tp

#define __TP_FETCH(T, operation, ...) __atomic_fetch_##operation(address, value, __ATOMIC_RELAXED)
