// TP_MULTIPLY_TILES with no matrix unit. A thread takes 8 rows in runs of four, and its columns in pairs.
// Eight neighbouring threads take two runs and four pairs, which lie in different banks.
#define ACROSS (COLUMNS / 16)
#define TP_SUM_ROW(i) (TP_THREAD / 4 % 16 * 4 + (i) / ACROSS % 4 + (i) / ACROSS / 4 * 64)
#define TP_SUM_COLUMN(i) (TP_THREAD / 64 * 8 + TP_THREAD % 4 * 2 + (i) % ACROSS / 2 * 32 + (i) % 2)
#define TP_SUMS_IN_PAIRS 1

// Four depths of `count` neighbouring rows, which is 2 or 4.
TP_FUNCTION void load_block(Sum* to, TP_LOCAL Stored* tile, int along, int count, int row, int k) {
  TP_UNROLL for (int i = 0; i < (along ? count : 4); i++) {
    TP_LOCAL Stored* from = tile + (along ? PLACE(1, row + i, k) : PLACE(0, row, k + i));
    if (along || count == 4) {
      const Four four = *(TP_LOCAL Four*)from;
      TP_UNROLL for (int j = 0; j < 4; j++) to[along ? 4 * i + j : 4 * j + i] = LOAD(four.at[j]);
    } else {
      const Two two = *(TP_LOCAL Two*)from;
      TP_UNROLL for (int j = 0; j < 2; j++) to[4 * j + i] = LOAD(two.at[j]);
    }
  }
}

#define TP_MULTIPLY_TILES(sums, left, right)                                                      \
  TP_NO_UNROLL for (int k = 0; k < LINE; k += 4) {                                                \
    Sum a[8 * 4], b[2 * 4];                                                                       \
    TP_UNROLL for (int i = 0; i < 8; i += 4) load_block(a + 4 * i, left, LEFT_ALONG, 4, TP_SUM_ROW(ACROSS * i), k); \
    TP_UNROLL for (int j = 0; j < ACROSS; j += 2) {                                               \
      load_block(b, right, RIGHT_ALONG, 2, TP_SUM_COLUMN(j), k);                                  \
      TP_UNROLL for (int depth = 0; depth < 4; depth++) TP_UNROLL for (int i = 0; i < 16; i++)    \
        sums[i / 2 * ACROSS + j + i % 2] += a[i / 2 * 4 + depth] * b[i % 2 * 4 + depth];          \
    }                                                                                             \
  }
