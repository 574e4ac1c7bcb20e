// Steps that prepare an instruction's operands and finish its result.
#include "drivers/hip/simulator/native/lanes.h"

namespace tp::simulator {

void fail(Wave& w, Fault fault, u64 detail, u32 bytes) {
  w.services->fail(w, fault, detail, bytes);
  __builtin_unreachable();
}

__attribute__((noinline)) void spread(u64 mask, Row& flags) {
  for (u32 first = 0; first < kLanes; first += 32)
    for (u32 bit = 0; bit < 32; bit++) flags[first + bit] = u32(mask >> first) >> bit & 1;
}
__attribute__((noinline)) void blend(u64 mask, u32* __restrict to, const Row& from) {
  for (u64 first = 0; first < kLanes; first += 32)
    for (u32 bit = 0; bit < 32; bit++) {
      const u32 chosen = -(u32(mask >> first) >> bit & 1);
      to[first + bit] = (from[first + bit] & chosen) | (to[first + bit] & ~chosen);
    }
}
__attribute__((noinline)) void commit_mask(Wave& w, u32 at, const Row& flags) {
  for (u64 half = 0; half < kLanes / 32; half++) {
    u32 mask = 0;
    for (u32 bit = 0; bit < 32; bit++) mask |= flags[32 * half + bit] << bit;
    w.words[at + half] = mask & w.words[kExec + half];
  }
}

STEP(set_scalar, to, low, high) { return w.words[to] = low, w.words[to + 1] = high, s + 1; }
STEP(copy_scalars, to, from, count) {
  for (u32 index = 0; index < count; index++) w.words[to + index] = w.words[from + index];
  return s + 1;
}
STEP(mask_is_zero, to, from) { return w.words[to] = !(pair_at(w, from) & kAllLanes), s + 1; }
STEP(change_scalar, to, from, kept, flipped) { return w.words[to] = (w.words[from] & kept) ^ flipped, s + 1; }

STEP(fill, to, value) {
  EACH_LANE row_at(w, to)[lane] = value;
  return s + 1;
}
STEP(broadcast, to, from) {
  const u32 value = w.words[from];
  EACH_LANE row_at(w, to)[lane] = value;
  return s + 1;
}
STEP(copy_row, to, from) { return __builtin_memmove(row_at(w, to), row_at(w, from), sizeof(Row)), s + 1; }

// Takes a field of each word, and then applies the modifiers abs and neg through two masks.
STEP(select, to, from, low, width, is_signed, kept, flipped) {
  Row result;
  EACH_LANE {
    const u32 on_top = row_at(w, from)[lane] << (32 - low - width);
    result[lane] = ((is_signed ? u32(i32(on_top) >> (32 - width)) : on_top >> (32 - width)) & kept) ^ flipped;
  }
  return __builtin_memcpy(row_at(w, to), result, sizeof result), s + 1;
}
STEP(select_halves, to, from, low_from, high_from, flipped) {
  Row result;
  EACH_LANE {
    const u32 both = row_at(w, from)[lane];
    result[lane] = ((both >> low_from & 0xffff) | both >> high_from << 16) ^ flipped;
  }
  return __builtin_memcpy(row_at(w, to), result, sizeof result), s + 1;
}

// Puts a field in the active lanes. `rest` is as SDWA's dst_unused: 0 clears, 1 extends and 2 keeps.
STEP(place, to, from, low, width, rest) {
  Row result;
  EACH_LANE {
    const u32 on_top = row_at(w, from)[lane] << (32 - width);
    const u32 around = rest == 2 ? row_at(w, to)[lane] : rest == 1 ? u32(i32(on_top) >> 31) << low : 0;
    result[lane] = insert(around, low, width, on_top >> (32 - width));
  }
  return commit(w, to, result), s + 1;
}

// `mode_bit` is the one that allows denormals here, or none.
STEP(flush_denormals, to, from, mode_bit) {
  Row result;
  const bool keeps = w.mode & mode_bit;
  EACH_LANE result[lane] = keeps ? row_at(w, from)[lane] : bits(tp_flush(real(row_at(w, from)[lane])));
  return commit(w, to, result), s + 1;
}

// The modifiers omod and clamp, on a float of `width` bits from bit `low`. A clamped NaN is zero.
STEP(finish_float, at, low, width, omod, clamps) {
  const double scale = omod == 3 ? 0.5 : 1 << omod;
  const auto finished = [&](double x) {
    return clamps ? (x * scale > 0 ? within(x * scale, 0.0, 1.0) : 0) : x * scale;
  };
  EACH_ACTIVE_LANE {
    u32 &word = row_at(w, at)[lane], &upper = row_at(w, at + kLanes)[lane];
    if (width == 16) word = insert(word, low, 16, bits_of_f16(w, finished(f16_from_bits(w, word >> low))));
    if (width == 32) word = bits(float(finished(real(word))));
    if (width != 64) continue;
    const u64 all = bits(finished(real(u64(upper) << 32 | word)));
    word = all, upper = all >> 32;
  }
  return s + 1;
}

// CDNA's indexing of registers by M0.
STEP(read_indexed, to, number) {
  return __builtin_memcpy(row_at(w, to), &vector_at(w, number + u8(w.words[kM0]), 0), sizeof(Row)), s + 1;
}
STEP(write_indexed, number, from) {
  blend(active_lanes(w), &vector_at(w, number + u8(w.words[kM0]), 0),
        *reinterpret_cast<Row*>(row_at(w, from)));
  return s + 1;
}
STEP(set_index, from) { return w.words[kM0] = insert(w.words[kM0], 0, 8, w.words[from]), s + 1; }

}  // namespace tp::simulator
