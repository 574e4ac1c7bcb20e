// CUDA's warp functions, on hardware whose warps may be wider.
//
// Note [Logical warps]
// A wavefront of 64 lanes holds two logical warps of 32, and no function here lets one see the other.
// So code that was written for 32 lanes stays right. AMD builds and the virtual GPU share this file,
// and each supplies the primitives in `__tp::wave`. With `logical_lanes()` at 64 it behaves as HIP does.
#pragma once

#include <torchport/wave.h>

// The name of a function without `_sync`, which the platform may have taken.
#ifndef __TP_OLD
#define __TP_OLD(name) _##name
#endif
#ifndef __TP_NOTE  // to --check, which only the virtual GPU has
#define __TP_NOTE(...) void()
#endif
#define __TP_WARP __device__ inline __attribute__((always_inline))

namespace __tp {

__TP_WARP unsigned first_lane() { return wave::lane() & -wave::logical_lanes(); }
__TP_WARP unsigned logical_lane() { return wave::lane() & (wave::logical_lanes() - 1); }

__TP_WARP Lanes to_logical(Lanes lanes) {
  return wave::logical_lanes() == 64 ? lanes : unsigned(lanes >> first_lane());
}

// A mask of 32 ones means every lane, however many there are.
__TP_WARP Lanes to_wave(Lanes mask) {
  if (unsigned(mask) == ~0u && (mask >> 32 == 0 || mask == ~0ull)) return wave::kEveryone;
  const Lanes lanes = (wave::logical_lanes() == 64 ? mask : unsigned(mask)) << first_lane();
  return lanes >> wave::lane() & 1 ? lanes : (__TP_NOTE(note_outside_mask()), wave::kWhoever);
}

// The caller's segment of `width` lanes, a power of two.
__TP_WARP Lanes segment(int width) {
  return width >= wave::logical_lanes() ? wave::kEveryone : ((1ull << width) - 1) << (wave::lane() & -width);
}

template <class T>
__TP_WARP T read_lane(Lanes lanes, T value, unsigned logical_source) {
  const unsigned source = first_lane() + logical_source;
  for (unsigned done = 0; done < sizeof(T); done += 8) {
    const unsigned bytes = sizeof(T) - done < 8 ? sizeof(T) - done : 8;
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, (char*)&value + done, bytes);
    bits = wave::read_lane<(sizeof(T) > 4)>(lanes, bits, source);
    __builtin_memcpy((char*)&value + done, &bits, bytes);
  }
  return value;
}

// Where each kind of shuffle reads, within its segment of `width` lanes. Like PTX's shfl, they heed
// only as many bits of an offset as a lane's number has.
__TP_WARP unsigned at_index(int index, int width) {
  return (logical_lane() & -width) | (index & (width - 1));
}
__TP_WARP unsigned above(unsigned delta, int width) {
  const unsigned lane = logical_lane();
  delta &= wave::logical_lanes() - 1;
  return (lane & (width - 1)) + delta < unsigned(width) ? lane + delta : lane;
}
__TP_WARP unsigned below(unsigned delta, int width) {
  const unsigned lane = logical_lane();
  delta &= wave::logical_lanes() - 1;
  return (lane & (width - 1)) >= delta ? lane - delta : lane;
}
__TP_WARP unsigned across(int bits, int width) {
  const unsigned lane = logical_lane(), other = lane ^ (bits & (wave::logical_lanes() - 1));
  return other <= (lane | (width - 1)) ? other : lane;
}

__TP_WARP Lanes vote(Lanes lanes, bool yes) {
  const Lanes voters = lanes == wave::kWhoever ? wave::kEveryone : lanes;
  return to_logical(wave::ballot(lanes, yes) & voters);
}

// Folds the values of the lanes that take part, in the order of their lanes.
template <class T, class Result, class Fold>
__TP_WARP Result fold_lanes(Lanes lanes, T value, Result result, Fold fold) {
  for (Lanes left = vote(lanes, true); left; left &= left - 1) {
    const unsigned lane = __builtin_ctzll(left);
    result = fold(result, read_lane(lanes, value, lane), lane);
  }
  return result;
}

template <class T>
__TP_WARP Lanes match(Lanes lanes, T value) {
  return fold_lanes(lanes, value, Lanes(), [&](Lanes same, T other, unsigned lane) {
    for (unsigned byte = 0; byte < sizeof(T); byte++)
      if (((char*)&other)[byte] != ((char*)&value)[byte]) return same;
    return same | 1ull << lane;
  });
}

}  // namespace __tp

// As in CUDA there is an overload for each arithmetic type, so that other types convert. The mask's
// type is free, or a project's own overload for at::Half would be ambiguous with ours.
#define __TP_SHUFFLE(T, name, Offset, source)                                                              \
  template <class Mask>                                                                                    \
  __TP_WARP T _##name##_sync(Mask mask, T value, Offset offset, int width = __tp::wave::logical_lanes()) { \
    return __tp::read_lane(__tp::to_wave(mask), value, __tp::source(offset, width));                       \
  }                                                                                                        \
  __TP_WARP T __TP_OLD(name)(T value, Offset offset, int width = __tp::wave::logical_lanes()) {            \
    return __tp::read_lane(__tp::wave::kWhoever, value, __tp::source(offset, width));                      \
  }
#define __TP_SHUFFLES(T)                       \
  __TP_SHUFFLE(T, _shfl, int, at_index)        \
  __TP_SHUFFLE(T, _shfl_up, unsigned, below)   \
  __TP_SHUFFLE(T, _shfl_down, unsigned, above) \
  __TP_SHUFFLE(T, _shfl_xor, int, across)
#define __TP_REDUCTION(T, name, start, folded)                               \
  __TP_WARP T name(__tp::Lanes mask, T value) {                              \
    return __tp::fold_lanes(__tp::to_wave(mask), value, T(start),            \
                            [](T a, T b, unsigned) -> T { return folded; }); \
  }

__TP_SHUFFLES(int)
__TP_SHUFFLES(unsigned)
__TP_SHUFFLES(long)
__TP_SHUFFLES(unsigned long)
__TP_SHUFFLES(long long)
__TP_SHUFFLES(unsigned long long)
__TP_SHUFFLES(float)
__TP_SHUFFLES(double)

__TP_REDUCTION(int, __reduce_add_sync, 0, a + b)
__TP_REDUCTION(int, __reduce_min_sync, value, b < a ? b : a)
__TP_REDUCTION(int, __reduce_max_sync, value, b > a ? b : a)
__TP_REDUCTION(unsigned, __reduce_add_sync, 0, a + b)
__TP_REDUCTION(unsigned, __reduce_min_sync, value, b < a ? b : a)
__TP_REDUCTION(unsigned, __reduce_max_sync, value, b > a ? b : a)
__TP_REDUCTION(unsigned, __reduce_and_sync, value, a& b)
__TP_REDUCTION(unsigned, __reduce_or_sync, 0, a | b)
__TP_REDUCTION(unsigned, __reduce_xor_sync, 0, a ^ b)

// The masks that CUDA returns have 32 bits. A function that keeps them in 64 gets the `_wide` forms.
#define __TP_MASKS(Mask, suffix)                                                                      \
  __TP_WARP Mask __ballot_sync##suffix(__tp::Lanes mask, int yes) {                                   \
    return __tp::vote(__tp::to_wave(mask), yes);                                                      \
  }                                                                                                   \
  __TP_WARP Mask __TP_OLD(_ballot##suffix)(int yes) { return __tp::vote(__tp::wave::kWhoever, yes); } \
  __TP_WARP Mask __activemask##suffix(unsigned line = __builtin_LINE()) {                             \
    return __tp::to_logical(__tp::wave::active(line));                                                \
  }                                                                                                   \
  template <class T>                                                                                  \
  __TP_WARP Mask __match_any_sync##suffix(__tp::Lanes mask, T value) {                                \
    return __tp::match(__tp::to_wave(mask), value);                                                   \
  }                                                                                                   \
  template <class T>                                                                                  \
  __TP_WARP Mask __match_all_sync##suffix(__tp::Lanes mask, T value, int* all) {                      \
    const __tp::Lanes same = __tp::match(__tp::to_wave(mask), value);                                 \
    *all = same == __tp::vote(__tp::to_wave(mask), true);                                             \
    return *all ? mask : 0;                                                                           \
  }
__TP_MASKS(unsigned, )
__TP_MASKS(__tp::Lanes, _wide)

__TP_WARP int __any_sync(__tp::Lanes mask, int yes) { return __tp::vote(__tp::to_wave(mask), yes) != 0; }
__TP_WARP int __all_sync(__tp::Lanes mask, int yes) { return __tp::vote(__tp::to_wave(mask), !yes) == 0; }
__TP_WARP int __uni_sync(__tp::Lanes mask, int yes) { return __all_sync(mask, yes) | !__any_sync(mask, yes); }
__TP_WARP int __TP_OLD(_any)(int yes) { return __tp::vote(__tp::wave::kWhoever, yes) != 0; }
__TP_WARP int __TP_OLD(_all)(int yes) { return __tp::vote(__tp::wave::kWhoever, !yes) == 0; }
__TP_WARP void __syncwarp(__tp::Lanes mask = ~0u) { __tp::wave::sync(__tp::to_wave(mask)); }

// A kernel here starts only when the one before it has ended.
__TP_WARP void cudaGridDependencySynchronize() {}
__TP_WARP void cudaTriggerProgrammaticLaunchCompletion() {}
