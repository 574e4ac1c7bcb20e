// The virtual GPU's primitives under torchport/logical_warp.h.
#pragma once

#include <torchport/threads.h>

namespace __tp::wave {

// All lanes of the caller's logical warp, and those that arrive together.
constexpr Lanes kEveryone = ~0ull, kWhoever = 0;

__TP_INLINE unsigned lane() { return self()->lane; }
__TP_INLINE int logical_lanes() { return warpSize; }

__TP_INLINE Fiber* meet(Lanes lanes) {
  if (lanes == kWhoever) return converge(0);
  Fiber* fiber = self();
  fiber->wave->exchanging |= fiber->bit;
  if (lanes != kEveryone) fiber->wave->partial |= fiber->bit, fiber->wave->waits_for[fiber->lane] = lanes;
  return yield(fiber);
}

// Only this kind of meeting orders memory.
__TP_INLINE void sync(Lanes lanes) {
  if (kChecked) self(), note_warp_barrier();
  meet(lanes);
}

template <bool kWide>
__TP_INLINE unsigned long long read_lane(Lanes lanes, unsigned long long bits, unsigned source) {
  Fiber* fiber = self();
  fiber->wave->offered[fiber->lane] = bits;
  fiber = meet(lanes);
  return kChecked ? note_shuffle(source) : fiber->wave->published[source];
}

__TP_INLINE Lanes ballot(Lanes lanes, bool vote) {
  Fiber* fiber = self();
  fiber->wave->voted |= vote ? fiber->bit : 0;
  return meet(lanes)->wave->ballot;
}

__TP_INLINE Lanes active(unsigned line) { return converge(kSameInstruction | line)->wave->released; }

}  // namespace __tp::wave
