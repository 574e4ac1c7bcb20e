// A group of 256 threads multiplies two tiles in local memory, and each thread keeps 64 of the sums.
//
// Note [Matrix tiles]
// A tile has 128 lines of 128 bytes, and covers 128 rows of a factor and one line's length of the depth. If
// the factor runs along the depth, a line is a row. Otherwise it is one depth of as many rows as it
// holds, and the lines of further rows follow. Of a line's eight 16-byte pieces, piece p lies at
// p ^ (line % 8), which spreads a column over the banks. Matrix units read this layout as it is.
//
// The generator defines TP_MATRIX_DTYPE, Stored, Bits, Sum, LOAD, LINE (a line's elements), SETS_OF_SUMS, and
// LEFT_ALONG and RIGHT_ALONG (whether a factor runs along the depth). A driver with asynchronous copies supplies:
//   TP_STAGES                      how many pairs of tiles fit in local memory
//   TP_COPY_PIECE(to, from)        starts to copy 16 bytes into a tile
//   TP_END_COPIES                  closes a batch of such copies
//   TP_AWAIT_COPIES(batches)       returns when at most so many of this thread's batches are unfinished
// These come from a driver whose units read whole tiles, else from fragments.inc, else from plain_tiles.inc:
//   TP_MULTIPLY_TILES(sums, l, r)  starts to add the product to the sums
//   TP_AWAIT_SUMS(sums)            only if that goes on in the background
//   TP_SUM_ROW(i), TP_SUM_COLUMN(i)  the place of sums[i]
//   TP_SUMS_IN_PAIRS               whether an even i and the next are neighbours in a row
#define PIECE (LINE / 8)
#define IN_TILE(line, place) ((line) * LINE + ((place) ^ ((line) & 7) * PIECE))
#define PLACE(along, row, k) ((along) ? IN_TILE(row, k) : IN_TILE(((row) & -LINE) + (k), (row) & LINE - 1))
typedef struct __attribute__((aligned(16))) { Stored at[PIECE]; } Piece;

#ifndef TP_COPY_PIECE
#define TP_STAGES 1
#define TP_COPY_PIECE(to, from) *(TP_LOCAL Piece*)(to) = *(TP_GLOBAL Piece*)(from)
#define TP_END_COPIES
#define TP_AWAIT_COPIES(batches)
#define EACH_AT_AN_EDGE TP_NO_UNROLL  // such copies wait for each other anyway
#else
#define EACH_AT_AN_EDGE TP_UNROLL
#endif
#ifndef TP_AWAIT_SUMS
#define TP_AWAIT_SUMS(sums)
#endif

// A tile starts at `first`, a multiple of PIECE where the factor runs that way. Outside [low, high) it is zero.
typedef struct { Index first, low, high; } Span;
#define COVERS(span, count) (span.first >= span.low && span.first + (count) <= span.high)

// A thread copies four pieces of a tile. Each starts at the element `j` of the factor's line `i`.
typedef struct { TP_LOCAL Stored* to; Index i, j; } Copy;
TP_FUNCTION Copy copy_of(int round, TP_LOCAL Stored* tile, int along, Span rows, Span depth) {
  const int line = (TP_THREAD >> 3 & 31) + 32 * round, place = (TP_THREAD & 7) * PIECE;
  const Copy copy = {tile + IN_TILE(line, place), along ? rows.first + line : depth.first + (line & LINE - 1),
                     place + (along ? depth.first : rows.first + (line & -LINE))};
  return copy;
}

TP_FUNCTION void clear_piece(TP_LOCAL Stored* to) {
  const Piece zeros = {{0}};
  *(TP_LOCAL Piece*)to = zeros;
}

TP_FUNCTION void stage_tile(TP_LOCAL Stored* tile, TP_GLOBAL Stored* data, Index stride, int along, Span rows, Span depth) {
  if (COVERS(rows, 128) && COVERS(depth, LINE)) {  // with no branch between them, the loads overlap
    TP_UNROLL for (int round = 0; round < 4; round++) {
      const Copy copy = copy_of(round, tile, along, rows, depth);
      TP_COPY_PIECE(copy.to, data + (copy.i * stride + copy.j));
    }
    return;
  }
  const Span outer = along ? rows : depth, inner = along ? depth : rows;
  EACH_AT_AN_EDGE for (int round = 0; round < 4; round++) {
    const Copy copy = copy_of(round, tile, along, rows, depth);
    const Index i = copy.i, j = copy.j;
    const int has_line = i >= outer.low && i < outer.high;
    if (has_line && j >= inner.low && j + PIECE <= inner.high) {
      TP_COPY_PIECE(copy.to, data + (i * stride + j));
    } else {
      clear_piece(copy.to);
      const Index end = has_line ? TP_MIN(j + PIECE, inner.high) : 0;
      TP_NO_UNROLL for (Index at = TP_MAX(j, inner.low); at < end; at++) copy.to[at - j] = data[i * stride + at];
    }
  }
}
