// TP_MULTIPLY_TILES for a driver that supplies one matrix instruction.
// A wave takes half of the columns, and as many rows as it has lanes.
#define WAVE_ROW (TP_THREAD % 128 - LANE)
#define WAVE_COLUMN (TP_THREAD / 128 * (COLUMNS / 2))
#define ACROSS (COLUMNS / 2 / TP_UNIT_COLUMNS)
#define TP_SUM_ROW(i) (WAVE_ROW + (i) / TP_SUMS_ITEMS / ACROSS * TP_UNIT_ROWS + TP_SUMS_ROW(LANE, (i) % TP_SUMS_ITEMS))
#define TP_SUM_COLUMN(i) \
  (WAVE_COLUMN + (i) / TP_SUMS_ITEMS % ACROSS * TP_UNIT_COLUMNS + TP_SUMS_COLUMN(LANE, (i) % TP_SUMS_ITEMS))
#define TP_SUMS_IN_PAIRS (TP_SUMS_COLUMN(0, 1) == 1)

// Unrolled without TP_LOAD_ROWS, it keeps so many addresses and fragments that registers spill.
#if TP_LOADS_ROWS(LEFT_ALONG && RIGHT_ALONG)
#define EACH_DEPTH TP_UNROLL
#else
#define EACH_DEPTH TP_NO_UNROLL
#endif
#define TP_MULTIPLY_TILES(sums, left, right)                                                            \
  EACH_DEPTH for (int k = 0; k < LINE; k += TP_UNIT_DEPTH) {                                            \
    u32 a[TP_UNIT_LANES / TP_UNIT_ROWS * LEFT_WORDS], b[ACROSS * RIGHT_WORDS];                          \
    TP_UNROLL for (int row = 0; row < TP_UNIT_LANES; row += ROWS_AT_ONCE)                               \
      load_rows(a + row / TP_UNIT_ROWS * LEFT_WORDS, left, LEFT_ALONG, 1, WAVE_ROW + row, k);           \
    TP_UNROLL for (int row = 0; row < COLUMNS / 2; row += ROWS_AT_ONCE)                                 \
      load_rows(b + row / TP_UNIT_COLUMNS * RIGHT_WORDS, right, RIGHT_ALONG, 0, WAVE_COLUMN + row, k);  \
    TP_UNROLL for (int i = 0; i < COLUMNS / 2 / TP_SUMS_ITEMS; i++)                                     \
      multiply_fragments(sums + i * TP_SUMS_ITEMS, a + i / ACROSS * LEFT_WORDS, b + i % ACROSS * RIGHT_WORDS); \
  }
