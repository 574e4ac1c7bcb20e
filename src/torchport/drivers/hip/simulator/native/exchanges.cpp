// Steps that move data between lanes, and that AMD's manuals describe in prose.
#include "drivers/hip/simulator/native/lanes.h"

namespace tp::simulator {
namespace {

constexpr i32 kNoLane = -1;

i32 source_of_dpp(u32 control, i32 lane) {
  const i32 row = lane & ~15, column = lane & 15, by = control & 15;
  if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
  switch (control & ~15) {
    case 0x100:
      return column + by < 16 ? lane + by : kNoLane;
    case 0x110:
      return column >= by ? lane - by : kNoLane;
    case 0x120:
      return row | ((column - by) & 15);
    case 0x150:
      return row | by;
    case 0x160:
      return lane ^ by;
  }
  switch (control) {
    case 0x130:
      return lane + 1 < i32(kLanes) ? lane + 1 : kNoLane;
    case 0x134:
      return (lane + 1) % kLanes;
    case 0x138:
      return lane - 1;
    case 0x13c:
      return (lane + kLanes - 1) % kLanes;
    case 0x140:
      return lane ^ 15;
    case 0x141:
      return lane ^ 7;
    case 0x142:
      return row - 1;
  }
  return lane >= 32 ? 31 : kNoLane;
}

u32 source_of_swizzle(u32 pattern, u32 lane) {
  const u32 mask = pattern & 31, by = pattern >> 5 & 31;
  if (pattern >= 0xe000) return reversed(lane & 31) >> 27 >> __builtin_popcount(mask) | (lane & (mask | 32));
  if (pattern >= 0xc000)
    return (lane & (mask | 32)) | ((pattern & 0x400 ? lane - by : lane + by) & ~mask & 31);
  if (pattern >= 0x8000) return (lane & ~3) | (pattern >> 2 * (lane & 3) & 3);
  return (lane & 32) | (((lane & mask) | by) ^ (pattern >> 10 & 31));
}

}  // namespace

// `enabled` gets the lanes in which the instruction will run.
STEP(dpp, to, from, control, rows_and_banks, zeroes_missing, reads_inactive, enabled) {
  const u64 active = active_lanes(w);
  u64 runs = 0;
  EACH_ACTIVE_LANE {
    const i32 source = source_of_dpp(control, lane);
    const bool exists = source != kNoLane && (reads_inactive || active >> source & 1);
    row_at(w, to)[lane] = exists ? row_at(w, from)[source] : 0;
    const bool is_chosen = rows_and_banks >> (4 + lane / 16) & rows_and_banks >> (lane / 4 % 4) & 1;
    runs |= u64(is_chosen && (exists || zeroes_missing)) << lane;
  }
  return pair_at(w, enabled) = runs, s + 1;
}

STEP(dpp8, to, from, choices, reads_inactive) {
  EACH_ACTIVE_LANE {
    const u32 source = (lane & ~7) | (choices >> 3 * (lane & 7) & 7);
    row_at(w, to)[lane] = reads_inactive || active_lanes(w) >> source & 1 ? row_at(w, from)[source] : 0;
  }
  return s + 1;
}

STEP(swizzle, to, from, pattern) {
  Row result;
  EACH_LANE {
    const u32 source = source_of_swizzle(pattern, lane);
    result[lane] = active_lanes(w) >> source & 1 ? row_at(w, from)[source] : 0;
  }
  return commit(w, to, result), s + 1;
}

// Every 16 lanes have loaded the rows of a tile, 8 bytes each. Each lane gets a column.
STEP(transpose, to, from, width) {
  const u32 count = 64 / width;
  Row result[2];
  EACH_LANE {
    u64 column = 0;
    for (u32 item = 0; item < count; item++) {
      const u32 place = 16 * item + lane % 16, source = (lane & ~15) + place / count;
      const u64 loaded = u64(row_at(w, from + kLanes)[source]) << 32 | row_at(w, from)[source];
      column = insert(column, item * width, width, loaded >> place % count * width);
    }
    result[0][lane] = column, result[1][lane] = column >> 32;
  }
  return commit(w, to, result[0]), commit(w, to + kLanes, result[1]), s + 1;
}

}  // namespace tp::simulator
