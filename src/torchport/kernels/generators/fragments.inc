// TP_MULTIPLY_TILES for a driver that supplies one matrix instruction.
//
// Note [Fragments]
// A wave's lanes hold three small matrices in their registers, and one instruction computes
// sums += left @ right.T. A kernel asks for it with `#define TP_MATRIX_DTYPE`, and the driver then puts this
// in front of it, from a row of its table (see drivers/fragments.py):
//   TP_UNIT_LANES, TP_UNIT_ROWS, TP_UNIT_COLUMNS, TP_UNIT_DEPTH   the instruction's measures
//   TP_LEFT_ITEMS, TP_LEFT_ROW(lane, item), TP_LEFT_DEPTH(lane, item)   what a lane holds; so too for RIGHT
//   TP_SUMS_ITEMS, TP_SUMS_ROW(lane, item), TP_SUMS_COLUMN(lane, item)
//   TP_UNIT_RUN                              so many items of a factor follow each other along the depth
//   multiply_fragments(sums, left, right)    all lanes call it together. A factor's items are packed in words
// A driver with an instruction that loads fragments adds TP_LOAD_ROWS, which does what `load_rows` does
// wherever TP_LOADS_ROWS(along) holds.

// A wave takes 64 columns, and as many rows as it has lanes.
#define LANE (TP_THREAD % TP_UNIT_LANES)
#define WAVE_ROW (TP_THREAD % 128 - LANE)
#define WAVE_COLUMN (TP_THREAD / 128 * 64)
#define ACROSS (64 / TP_UNIT_COLUMNS)
#define TP_SUM_ROW(i) (WAVE_ROW + (i) / TP_SUMS_ITEMS / ACROSS * TP_UNIT_ROWS + TP_SUMS_ROW(LANE, (i) % TP_SUMS_ITEMS))
#define TP_SUM_COLUMN(i) \
  (WAVE_COLUMN + (i) / TP_SUMS_ITEMS % ACROSS * TP_UNIT_COLUMNS + TP_SUMS_COLUMN(LANE, (i) % TP_SUMS_ITEMS))
#define TP_SUMS_IN_PAIRS (TP_SUMS_COLUMN(0, 1) == 1)

#define IN_WORD (PIECE / 4)
#define LEFT_WORDS (TP_LEFT_ITEMS / IN_WORD)
#define RIGHT_WORDS (TP_RIGHT_ITEMS / IN_WORD)
#define RUN TP_MIN(TP_UNIT_RUN, PIECE)
typedef struct __attribute__((aligned(RUN / IN_WORD * 4))) { u32 at[RUN / IN_WORD]; } Run;

// The fragments of 16 rows of a factor, one after another.
TP_FUNCTION void load_rows(u32* words, TP_LOCAL Stored* tile, int along, int is_left, int first_row, int first_k) {
#ifdef TP_LOAD_ROWS
  if (TP_LOADS_ROWS(along)) {
    TP_LOAD_ROWS(words, tile, along, is_left, first_row, first_k / PIECE);
    return;
  }
#endif
  const int edge = is_left ? TP_UNIT_ROWS : TP_UNIT_COLUMNS, items = is_left ? TP_LEFT_ITEMS : TP_RIGHT_ITEMS;
  TP_UNROLL for (int i = 0; i < 16 / edge * items; i += along ? RUN : 1) {
    const int item = i % items;
    const int row = first_row + i / items * edge + (is_left ? TP_LEFT_ROW(LANE, item) : TP_RIGHT_ROW(LANE, item));
    const int k = first_k + (is_left ? TP_LEFT_DEPTH(LANE, item) : TP_RIGHT_DEPTH(LANE, item));
    TP_LOCAL Stored* from = tile + PLACE(along, row, k);
    if (along) {
      const Run run = *(TP_LOCAL Run*)from;
      TP_UNROLL for (int word = 0; word < RUN / IN_WORD; word++) words[i / IN_WORD + word] = run.at[word];
    } else {
      const u32 bits = *(TP_LOCAL Bits*)from;
      words[i / IN_WORD] = i % IN_WORD ? words[i / IN_WORD] | bits << i % IN_WORD * 32 / IN_WORD : bits;
    }
  }
}

// Unrolled without TP_LOAD_ROWS, it keeps so many addresses and fragments that registers spill.
#ifndef TP_LOADS_ROWS
#define TP_LOADS_ROWS(along) 0
#endif
#if TP_LOADS_ROWS(LEFT_ALONG && RIGHT_ALONG)
#define EACH_DEPTH TP_UNROLL
#else
#define EACH_DEPTH TP_NO_UNROLL
#endif
#define TP_MULTIPLY_TILES(sums, left, right)                                                            \
  EACH_DEPTH for (int k = 0; k < LINE; k += TP_UNIT_DEPTH) {                                            \
    u32 a[TP_UNIT_LANES / TP_UNIT_ROWS * LEFT_WORDS], b[ACROSS * RIGHT_WORDS];                          \
    TP_UNROLL for (int row = 0; row < TP_UNIT_LANES; row += 16)                                         \
      load_rows(a + row / TP_UNIT_ROWS * LEFT_WORDS, left, LEFT_ALONG, 1, WAVE_ROW + row, k);           \
    TP_UNROLL for (int row = 0; row < 64; row += 16)                                                    \
      load_rows(b + row / TP_UNIT_COLUMNS * RIGHT_WORDS, right, RIGHT_ALONG, 0, WAVE_COLUMN + row, k);  \
    TP_UNROLL for (int i = 0; i < 64 / TP_SUMS_ITEMS; i++)                                              \
      multiply_fragments(sums + i * TP_SUMS_ITEMS, a + i / ACROSS * LEFT_WORDS, b + i % ACROSS * RIGHT_WORDS); \
  }
