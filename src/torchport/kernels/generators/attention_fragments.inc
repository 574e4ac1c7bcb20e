// The products of Note [Attention in tiles], on a matrix unit.
//
// The own positions are the factor whose fragments lie as the sums do, so weights stay in their lanes. That is the
// left one where a lane's sums run along a row, and else the right one. A driver whose units read whole tiles
// supplies TP_MULTIPLY_ALONG and TP_MULTIPLY_ACROSS, and the own positions then have a tile too.
#define OWN_IS_LEFT (TP_SUMS_COLUMN(0, 1) == 1)
#if OWN_IS_LEFT
#define OF_OWN(name) TP_LEFT_##name
#define OWN_EDGE TP_UNIT_ROWS
#define OTHER_EDGE TP_UNIT_COLUMNS
#define OF_OTHER(name) TP_RIGHT_##name
#define SUM_OWN TP_SUMS_ROW
#define SUM_OTHER TP_SUMS_COLUMN
#define MULTIPLY(sums, own, other) multiply_fragments(sums, own, other)
#else
#define OF_OWN(name) TP_RIGHT_##name
#define OWN_EDGE TP_UNIT_COLUMNS
#define OTHER_EDGE TP_UNIT_ROWS
#define OF_OTHER(name) TP_LEFT_##name
#define SUM_OWN TP_SUMS_COLUMN
#define SUM_OTHER TP_SUMS_ROW
#define MULTIPLY(sums, own, other) multiply_fragments(sums, other, own)
#endif
#define OWN_WORDS (OF_OWN(ITEMS) / 2)
#define OTHER_WORDS (OF_OTHER(ITEMS) / 2)
#define OF_A_WAVE (OWN * TP_UNIT_LANES / TP_THREADS)
#define DOWN (OF_A_WAVE / OWN_EDGE)

// Sums lie by the other positions' fragment, then by the own positions'.
#define SLOTS_OF_ONE (1 + (SUM_OWN(0, TP_SUMS_ITEMS - 1) != SUM_OWN(0, 0)))
#define SLOTS (DOWN * SLOTS_OF_ONE)
#define WAVE_OWN ((int)((u32)TP_THREAD / TP_UNIT_LANES) * OF_A_WAVE)
#define OWN_OF(slot) \
  (WAVE_OWN + (slot) / SLOTS_OF_ONE * OWN_EDGE + SUM_OWN(LANE, (slot) % SLOTS_OF_ONE * (TP_SUMS_ITEMS - 1)))
#define SUMS(count) ((count) / OTHER_EDGE * DOWN * TP_SUMS_ITEMS)
#define SLOT_OF(i) ((i) % (DOWN * TP_SUMS_ITEMS) * SLOTS_OF_ONE / TP_SUMS_ITEMS)
#define FIRST_OTHER SUM_OTHER(LANE, 0)
#define FURTHER(i) ((i) / (DOWN * TP_SUMS_ITEMS) * OTHER_EDGE + SUM_OTHER(0, (i) % TP_SUMS_ITEMS))
// With no instruction that transposes, two fragments take the even and the odd features. One load serves both.
#if defined(TP_MULTIPLY_ACROSS) || TP_LOADS_ROWS(0)
#define IS_WOVEN 0
#define FEATURE_OF OTHER_OF
#define NEXT_FEATURE (SUM_OTHER(0, 1) == 1)
#else
#define IS_WOVEN 1
#define NEXT_FEATURE (DOWN * TP_SUMS_ITEMS)
#define FEATURE_OF(i) \
  (2 * ((i) / NEXT_FEATURE / 2 * OTHER_EDGE + SUM_OTHER(LANE, (i) % TP_SUMS_ITEMS)) + (i) / NEXT_FEATURE % 2)
#endif
#define DECLARE_SHARING
#define SHARE(values, combine)                                                                   \
  TP_UNROLL for (int mask = 1; mask < TP_UNIT_LANES; mask *= 2) if (!SUM_OWN(mask, 0)) EACH_SLOT { \
    const float theirs = float_from_bits(shuffle_xor(bits_of_float(values[slot]), mask));        \
    values[slot] = combine(values[slot], theirs);                                                \
  }

// The own fragments of the weights, for the other positions from `k` on.
TP_FUNCTION void pack_weights(u32* words, const float* weights, int k) {
  TP_UNROLL for (int down = 0; down < DOWN; down++) TP_UNROLL for (int word = 0; word < OWN_WORDS; word++) {
    const int item = word * 2 / TP_UNIT_COPIES / 2 * 2;
    const float* two = weights + ((k / OTHER_EDGE + item / TP_SUMS_ITEMS) * DOWN + down) * TP_SUMS_ITEMS + item % TP_SUMS_ITEMS;
#if TP_UNIT_COPIES == 1
    words[down * OWN_WORDS + word] = TP_PAIR(two[0], two[1]);
#else  // the wave's halves have the even and the odd positions, and each needs all
    if (word % 2) continue;
    const u32 mine = TP_PAIR(two[0], two[1]), theirs = shuffle_xor(mine, TP_UNIT_LANES / 2);
    const u32 even = LANE < TP_UNIT_LANES / 2 ? mine : theirs, odd = even ^ mine ^ theirs;
    words[down * OWN_WORDS + word] = even & 0xffff | odd << 16;
    words[down * OWN_WORDS + word + 1] = even >> 16 | odd & 0xffff0000;
#endif
  }
}

#ifdef TP_MULTIPLY_ALONG
#define HOLD(name, width, memory) \
  TP_LOCAL Stored* name##_held = memory; stage_rows(name##_held, OWN, width, name, first_own)
#define MULTIPLY_ALONG(sums, name, tile, width) TP_MULTIPLY_ALONG(sums, name##_held, tile, width)
#define MULTIPLY_ACROSS(totals, weights, tile, width)                                       \
  {                                                                                         \
    u32 words[OTHER / 4];                                                                   \
    TP_UNROLL for (int k = 0; k < OTHER; k += 16) pack_weights(words + k / 4, weights, k);  \
    TP_MULTIPLY_ACROSS(totals, words, tile, width);                                         \
  }
#else

TP_FUNCTION void load_own(u32* words, Rows from, Index first, int k) {
  const int run = 2 * WORDS_OF(OF_OWN(RUN));
  TP_UNROLL for (int down = 0; down < DOWN; down++) TP_UNROLL for (int item = 0; item < OF_OWN(ITEMS); item += run) {
    const Index position = TP_MIN(first + WAVE_OWN + down * OWN_EDGE + OF_OWN(ROW)(LANE, item), from.positions - 1);
    const int feature = k + OF_OWN(DEPTH)(LANE, item);
    u32* to = words + down * OWN_WORDS + item / 2;
    TP_UNROLL for (int word = 0; word < run / 2; word++) to[word] = 0;
    if (feature < from.features)
      COPY_WORDS(WORDS_OF(OF_OWN(RUN)), TP_GLOBAL, to, from.data + (position * from.stride + feature))
  }
}

// Where the sums of two fragments do not lie in the order of one's depth, the tile is read in theirs.
#if TP_UNIT_COPIES == 1 && OF_OWN(DEPTH)(TP_UNIT_LANES - 1, 0) != SUM_OTHER(TP_UNIT_LANES - 1, 0)
#define DEPTH_ACROSS(item) ((item) / TP_SUMS_ITEMS * OTHER_EDGE + SUM_OTHER(LANE, (item) % TP_SUMS_ITEMS))
#else
#define DEPTH_ACROSS(item) OF_OTHER(DEPTH)(LANE, item)
#endif
TP_FUNCTION void load_woven(u32* words, TP_LOCAL Stored* lines, int first_feature, int k) {
  TP_UNROLL for (int word = 0; word < OTHER_WORDS; word++) {
    u32 pairs[2];
    TP_UNROLL for (int i = 0; i < 2; i++) {
      const int item = 2 * word + i, feature = first_feature + 2 * OF_OTHER(ROW)(LANE, item);
      pairs[i] = *(TP_LOCAL u32*)(lines + k * LINE + IN_TILE(DEPTH_ACROSS(item), feature & -PIECE) + (feature & PIECE - 1));
    }
    words[word] = pairs[0] & 0xffff | pairs[1] << 16;
    words[OTHER_WORDS + word] = pairs[0] >> 16 | pairs[1] & 0xffff0000;
  }
}

// Adds the product of the own fragments with a few rows of the other factor, from `row` on.
#define FEW_ROWS(along) (IS_WOVEN && !(along) ? 2 * OTHER_EDGE : ROWS_AT_ONCE)
TP_FUNCTION void multiply_rows(float* sums, const u32* own, TP_LOCAL Stored* tile, int along, int row, int k) {
  u32 words[2 * OTHER_WORDS];
  if (along) load_rows(words, tile + ((k & -LINE) * OTHER + row * LINE), 1, !OWN_IS_LEFT, 0, k & LINE - 1);
  else if (IS_WOVEN) load_woven(words, tile + (row & -LINE) * OTHER, row & LINE - 1, k);
  else load_rows(words, tile + ((row & -LINE) * OTHER + k * LINE), 0, !OWN_IS_LEFT, row & LINE - 1, 0);
  TP_UNROLL for (int i = 0; i < FEW_ROWS(along) / OTHER_EDGE * DOWN; i++)
    MULTIPLY(sums + SUMS(row) + i * TP_SUMS_ITEMS, own + i % DOWN * OWN_WORDS, words + i / DOWN * OTHER_WORDS);
}

// If registers are short, the own fragments are read again for each tile.
#if HOLDS_OWN
#define HOLD(name, width, memory)                                  \
  u32 name##_held[(width) / TP_UNIT_DEPTH][DOWN * OWN_WORDS];      \
  TP_UNROLL for (int k = 0; k < (width); k += TP_UNIT_DEPTH) load_own(name##_held[k / TP_UNIT_DEPTH], name, first_own, k)
#define EACH_DEPTH TP_UNROLL
#define GET_OWN(name) const u32* own = name##_held[k / TP_UNIT_DEPTH]
#else
#define HOLD(name, width, memory)
#define EACH_DEPTH TP_NO_UNROLL
#define GET_OWN(name) u32 own[DOWN * OWN_WORDS]; load_own(own, name, first_own, k)
#endif
#define MULTIPLY_ALONG(sums, name, tile, width)                                                             \
  EACH(OTHER) sums[i] = 0;                                                                                  \
  EACH_DEPTH for (int k = 0; k < (width); k += TP_UNIT_DEPTH) {                                             \
    GET_OWN(name);                                                                                          \
    TP_UNROLL for (int row = 0; row < OTHER; row += FEW_ROWS(1)) multiply_rows(sums, own, tile, 1, row, k); \
    TP_IN_ORDER;                                                                                            \
  }
#define MULTIPLY_ACROSS(totals, weights, tile, width)              \
  TP_UNROLL for (int k = 0; k < OTHER; k += TP_UNIT_DEPTH) {       \
    u32 own[DOWN * OWN_WORDS];                                     \
    pack_weights(own, weights, k);                                 \
    TP_UNROLL for (int row = 0; row < (width); row += FEW_ROWS(0)) { \
      multiply_rows(totals, own, tile, 0, row, k);                 \
      if (!((row + FEW_ROWS(0)) % LINE)) TP_IN_ORDER;              \
    }                                                              \
  }
#endif
