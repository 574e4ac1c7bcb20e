// Loading the fragments of a matrix instruction from tiles.
//
// Note [Fragments]
// A wave's lanes hold three small matrices in their registers, and one instruction computes
// sums += left @ right.T. A kernel asks for it with `#define TP_MATRIX_DTYPE`, and the driver then puts this
// in front of it, from a row of its table (see drivers/fragments.py):
//   TP_UNIT_LANES, TP_UNIT_ROWS, TP_UNIT_COLUMNS, TP_UNIT_DEPTH   the instruction's measures
//   TP_UNIT_COPIES                           how many lanes hold each element of a factor
//   TP_LEFT_ITEMS, TP_LEFT_ROW(lane, item), TP_LEFT_DEPTH(lane, item)   what a lane holds; so too for RIGHT
//   TP_LEFT_RUN, TP_RIGHT_RUN                so many of its items follow each other along the depth
//   TP_SUMS_ITEMS, TP_SUMS_ROW(lane, item), TP_SUMS_COLUMN(lane, item)
//   multiply_fragments(sums, left, right)    all lanes call it together. A factor's items are packed in words
// A driver with an instruction that loads fragments adds TP_LOAD_ROWS, which does what `load_rows` does
// wherever TP_LOADS_ROWS(along) holds.
#define LANE (TP_THREAD & (TP_UNIT_LANES - 1))
#define IN_WORD (PIECE / 4)
#define LEFT_WORDS (TP_LEFT_ITEMS / IN_WORD)
#define RIGHT_WORDS (TP_RIGHT_ITEMS / IN_WORD)
#define ROWS_AT_ONCE TP_MIN(16, TP_UNIT_LANES)
#ifndef TP_LOADS_ROWS
#define TP_LOADS_ROWS(along) 0
#endif

#define COPY_WORDS(count, space, to, from)                                            \
  {                                                                                   \
    typedef struct __attribute__((aligned(4 * (count)))) { u32 at[count]; } Words;    \
    const Words loaded = *(space Words*)(from);                                       \
    TP_UNROLL for (int word = 0; word < (count); word++) (to)[word] = loaded.at[word]; \
  }
#define WORDS_OF(run) TP_MAX(TP_MIN(run, PIECE) / IN_WORD, 1)

// The fragments of ROWS_AT_ONCE rows of a factor, one after another.
TP_FUNCTION void load_rows(u32* words, TP_LOCAL Stored* tile, int along, int is_left, int first_row, int first_k) {
#ifdef TP_LOAD_ROWS
  if (TP_LOADS_ROWS(along)) {
    TP_LOAD_ROWS(words, tile, along, is_left, first_row, first_k / PIECE);
    return;
  }
#endif
  const int edge = is_left ? TP_UNIT_ROWS : TP_UNIT_COLUMNS, items = is_left ? TP_LEFT_ITEMS : TP_RIGHT_ITEMS;
  const int run = TP_MIN(is_left ? TP_LEFT_RUN : TP_RIGHT_RUN, PIECE), in_words = along && run >= IN_WORD;
  TP_UNROLL for (int i = 0; i < ROWS_AT_ONCE / edge * items; i += in_words ? run : 1) {
    const int item = i % items;
    const int row = first_row + i / items * edge + (is_left ? TP_LEFT_ROW(LANE, item) : TP_RIGHT_ROW(LANE, item));
    const int depth = is_left ? TP_LEFT_DEPTH(LANE, item) : TP_RIGHT_DEPTH(LANE, item);
    TP_LOCAL Stored* from = tile + PLACE(along, row, first_k + depth);
    if (!in_words) {
      const u32 bits = *(TP_LOCAL Bits*)from;
      words[i / IN_WORD] = i % IN_WORD ? words[i / IN_WORD] | bits << i % IN_WORD * 32 / IN_WORD : bits;
    } else if (is_left) {
      COPY_WORDS(WORDS_OF(TP_LEFT_RUN), TP_LOCAL, words + i / IN_WORD, from)
    } else {
      COPY_WORDS(WORDS_OF(TP_RIGHT_RUN), TP_LOCAL, words + i / IN_WORD, from)
    }
  }
}
