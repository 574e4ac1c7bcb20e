// A group of 256 threads multiplies two tiles in local memory, and each thread keeps 64 of the sums.
//
// Note [Matrix tiles]
// A tile has 128 lines of 128 bytes, and covers 128 rows of a factor and one line's length of the depth. If
// the factor runs along the depth, a line is a row. Otherwise it is one depth of as many rows as it
// holds, and the lines of further rows follow. Of a line's eight 16-byte pieces, piece p lies at
// p ^ (line % 8), which spreads a column over the banks. Matrix units read this layout as it is.
//
// The generator defines Stored, Sum, LOAD, LINE (a line's elements), SETS_OF_SUMS, and LEFT_ALONG and
// RIGHT_ALONG (whether a factor runs along the depth). With TP_MATRIX_DTYPE, the driver supplies these:
//   TP_STAGES                      how many pairs of tiles fit in local memory
//   TP_COPY_PIECE(to, from)        starts to copy 16 bytes into a tile
//   TP_END_COPIES                  closes a batch of such copies
//   TP_AWAIT_COPIES(batches)       returns when at most so many of this thread's batches are unfinished
//   TP_MULTIPLY_TILES(sums, l, r)  starts to add the product to the sums
//   TP_AWAIT_SUMS(sums)
//   TP_SUM_ROW(i), TP_SUM_COLUMN(i)  the place of sums[i]. An even i and the next are neighbours in a row
#define PIECE (LINE / 8)
#define IN_TILE(line, place) ((line) * LINE + ((place) ^ (line) % 8 * PIECE))
typedef struct __attribute__((aligned(16))) { Stored at[PIECE]; } Piece;

#ifndef TP_MATRIX_DTYPE
#define TP_STAGES 1
#define TP_COPY_PIECE(to, from) *(TP_LOCAL Piece*)(to) = *(TP_GLOBAL Piece*)(from)
#define TP_END_COPIES
#define TP_AWAIT_COPIES(batches)
#define TP_AWAIT_SUMS(sums)
#define TP_SUM_ROW(i) (TP_THREAD / 16 + (i) / 8 * 16)
#define TP_SUM_COLUMN(i) (TP_THREAD % 16 * 2 + (i) % 8 / 2 * 32 + (i) % 2)
#define ELEMENT(tile, along, row, k) \
  LOAD(tile[(along) ? IN_TILE(row, k) : IN_TILE((row) / LINE * LINE + (k), (row) % LINE)])
#define TP_MULTIPLY_TILES(sums, left, right)                                   \
  TP_NO_UNROLL for (int k = 0; k < LINE; k++) {                                \
    Sum a[8], b[8];                                                            \
    TP_UNROLL for (int i = 0; i < 8; i++) {                                    \
      a[i] = ELEMENT((left), LEFT_ALONG, TP_SUM_ROW(8 * i), k);                \
      b[i] = ELEMENT((right), RIGHT_ALONG, TP_SUM_COLUMN(i), k);               \
    }                                                                          \
    TP_UNROLL for (int i = 0; i < 64; i++) sums[i] += a[i / 8] * b[i % 8];     \
  }
#endif

// A tile starts at `first`, a multiple of PIECE where the factor runs that way. Outside [low, high) it is zero.
typedef struct { Index first, low, high; } Span;

TP_FUNCTION void stage_tile(TP_LOCAL Stored* tile, TP_GLOBAL Stored* data, Index stride, int along, Span rows, Span depth) {
  const Span outer = along ? rows : depth, inner = along ? depth : rows;
  TP_UNROLL for (int round = 0; round < 4; round++) {
    const int line = TP_THREAD / 8 + 32 * round, place = TP_THREAD % 8 * PIECE;
    const Index i = outer.first + (along ? line : line % LINE);
    const Index j = inner.first + place + (along ? 0 : line / LINE * LINE);
    TP_LOCAL Stored* to = tile + IN_TILE(line, place);
    const int has_line = i >= outer.low && i < outer.high;
    if (has_line && j >= inner.low && j + PIECE <= inner.high) {
      TP_COPY_PIECE(to, data + (i * stride + j));
    } else {
      const Piece zeros = {{0}};
      *(TP_LOCAL Piece*)to = zeros;
      const Index end = has_line ? TP_MIN(j + PIECE, inner.high) : 0;
      TP_NO_UNROLL for (Index at = TP_MAX(j, inner.low); at < end; at++) to[at - j] = data[i * stride + at];
    }
  }
}
