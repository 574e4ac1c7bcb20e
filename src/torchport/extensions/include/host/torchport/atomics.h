// CUDA's atomic functions.
#pragma once

#include <torchport/atomic_steps.h>

// Each function in its three scopes.
#define __TP_SCOPES(T, name, parameters, ...)                                                  \
  __TP_INLINE T name parameters { return __VA_ARGS__; }                                        \
  __TP_INLINE T name##_block parameters { return __TP_NOTE(note_block_scope()), __VA_ARGS__; } \
  __TP_INLINE T name##_system parameters { return __VA_ARGS__; }
#define __TP_ATOMIC(T, name, updated, ...)     \
  __TP_SCOPES(T, name, (T * address, T value), \
              __tp::update_atomically(address, [=](T old) -> T { return updated; }, ##__VA_ARGS__))
#define __TP_INSTRUCTION(T, name, ...) \
  __TP_SCOPES(T, name, (T * address, T value), __TP_FETCH(T, __VA_ARGS__))
#define __TP_ORDERING_ATOMICS(T)                                 \
  __TP_INSTRUCTION(T, atomicMin, min, value < old ? value : old) \
  __TP_INSTRUCTION(T, atomicMax, max, value > old ? value : old) \
  __TP_INSTRUCTION(T, atomicAnd, and, old& value)                \
  __TP_INSTRUCTION(T, atomicXor, xor, old ^ value)               \
  __TP_SCOPES(T, atomicOr, (T * address, T value), __tp::or_atomically(address, value))
#define __TP_INTEGER_ATOMICS(T)                                                                \
  __TP_ORDERING_ATOMICS(T)                                                                     \
  __TP_SCOPES(T, atomicAdd, (T * address, T value), __tp::add_atomically(address, value))      \
  __TP_SCOPES(T, atomicExch, (T * address, T value), __tp::replace_atomically(address, value)) \
  __TP_SCOPES(T, atomicCAS, (T * address, T expected, T value),                                \
              __tp::compare_and_swap(address, expected, value))

__TP_BEGIN_ANYWHERE
__TP_INTEGER_ATOMICS(int)
__TP_INTEGER_ATOMICS(unsigned)
__TP_INTEGER_ATOMICS(unsigned long long)
__TP_ORDERING_ATOMICS(long long)
__TP_INSTRUCTION(int, atomicSub, sub, old - value, __tp::Atomic::kSum)
__TP_INSTRUCTION(unsigned, atomicSub, sub, old - value, __tp::Atomic::kSum)
__TP_ATOMIC(unsigned, atomicInc, old >= value ? 0 : old + 1)
__TP_ATOMIC(unsigned, atomicDec, old == 0 || old > value ? value : old - 1)
__TP_INSTRUCTION(float, atomicAdd, add, old + value, __tp::Atomic::kSum)
__TP_ATOMIC(double, atomicAdd, old + value, __tp::Atomic::kSum)
__TP_ATOMIC(float, atomicExch, value)
__TP_INLINE unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
  return __tp::compare_and_swap(address, expected, value);
}
#if __CUDA_ARCH__ >= 900 || defined(__TP_SPIRV)  // as under nvcc
__TP_INLINE float2 atomicAdd(float2* address, float2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
__TP_INLINE float4 atomicAdd(float4* address, float4 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
          atomicAdd(&address->w, value.w)};
}
#endif
__TP_END_ANYWHERE
