// MFMA and WMMA: one product of small matrices, whose layouts are tables from semantics/matrices.py.
#pragma once

#include "drivers/hip/simulator/native/lanes.h"

namespace tp::simulator {

enum class Element { kF64, kF32, kXF32, kF16, kBF16, kFP8, kBF8, kI32, kI8, kI4 };

// An element's place is its lane, plus kLanes times its number among the items that the lane holds.
struct Product {
  u32 blocks, m, n, k;
  Element a, b, d;
  const u16 *a_places, *b_places, *d_places;  // by block, row and column
};

extern const Product kProducts[];

}  // namespace tp::simulator
