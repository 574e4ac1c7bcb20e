// What every step uses to reach registers and memory. The library is compiled once for each TP_LANES.
#pragma once

#include "drivers/hip/simulator/native/arithmetic.h"

// The names after the first are those of the step's words. library.py reads them.
#define STEP(name, ...)                                                    \
  struct name##_words {                                                    \
    u32 __VA_ARGS__;                                                       \
    SMALL const Step* run(Wave& w, const Step* s) const;                   \
  };                                                                       \
  const Step* name(Wave& w, const Step* s) {                               \
    name##_words words;                                                    \
    return __builtin_memcpy(&words, s->at, sizeof words), words.run(w, s); \
  }                                                                        \
  const Step* name##_words::run(Wave& w, const Step* s) const

#define EACH_LANE _Pragma("GCC unroll 1") for (u64 lane = 0; lane < kLanes; lane++)
#define EACH_ACTIVE_LANE \
  for (u64 left = active_lanes(w), lane; left && (lane = __builtin_ctzll(left), true); left &= left - 1)

namespace tp::simulator {

constexpr u32 kLanes = TP_LANES;
constexpr u64 kAllLanes = ~u64(0) >> (64 - kLanes);
using Row = u32[kLanes];

template <class T>
struct Unaligned {
  using Type __attribute__((aligned(1))) = T;
};

SMALL Unaligned<u64>::Type& pair_at(Wave& w, u32 at) {
  return *reinterpret_cast<Unaligned<u64>::Type*>(w.words + at);
}
SMALL u64 active_lanes(Wave& w) { return pair_at(w, kExec) & kAllLanes; }
SMALL u32* row_at(Wave& w, u32 at) { return w.words + at; }

// A register number that is out of range names the first one, as on the hardware.
SMALL u32& scalar_at(Wave& w, u32 number) { return w.words[number < 128 ? number : 0]; }
SMALL u32& vector_at(Wave& w, u32 number, u32 lane) {
  return w.words[kRowsStart + (number < kRows ? number : 0) * kLanes + lane % kLanes];
}

void spread(u64 mask, Row& flags);
void blend(u64 mask, u32* __restrict to, const Row& from);
// The lanes that are switched off give zeros.
void commit_mask(Wave& w, u32 at, const Row& flags);

SMALL void commit(Wave& w, u32 at, const Row& from) {
  if (active_lanes(w) != kAllLanes) return blend(active_lanes(w), row_at(w, at), from);
  __builtin_memcpy(row_at(w, at), from, sizeof from);
}

template <class T>
SMALL typename Unaligned<T>::Type& memory_at(Wave&, u64 pointer) {
  return *reinterpret_cast<typename Unaligned<T>::Type*>(pointer);
}

[[noreturn]] void fail(Wave& w, Fault fault, u64 detail, u32 bytes = 0);

SMALL u64 in_lds(Wave& w, u32 address, u32 bytes) {
  if (u64(address) + bytes > w.lds_bytes) fail(w, Fault::kShared, address, bytes);
  return reinterpret_cast<u64>(w.lds + address);
}
template <class T>
SMALL typename Unaligned<T>::Type& lds_at(Wave& w, u32 address) {
  return memory_at<T>(w, in_lds(w, address, sizeof(T)));
}

template <class T>
SMALL T& in_cell(Wave& w, u64) {
  return reinterpret_cast<T&>(w.cell);
}
template <class T>
SMALL void atomically(Wave& w, u64 pointer, auto change_cell) {
  if (pointer % sizeof(T)) fail(w, Fault::kMisaligned, pointer, sizeof(T));
  T* const place = reinterpret_cast<T*>(pointer);
  T seen = __atomic_load_n(place, __ATOMIC_RELAXED);
  do in_cell<T>(w, pointer) = seen, change_cell();
  while (!__atomic_compare_exchange_n(place, &seen, in_cell<T>(w, pointer), true, __ATOMIC_SEQ_CST,
                                      __ATOMIC_RELAXED));
}

}  // namespace tp::simulator
