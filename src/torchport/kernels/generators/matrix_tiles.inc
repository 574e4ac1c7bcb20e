// A group of 256 threads multiplies two tiles in local memory, and each thread keeps COLUMNS / 2 of the sums.
//
// Note [Matrix tiles]
// The left tile covers 128 rows of its factor and the right one COLUMNS, each for one line's length of the depth.
// If a factor runs along the depth, a line is a row. Otherwise it is one depth of as many rows as it holds, and
// the lines of further rows follow. LEFT_ALONG and RIGHT_ALONG say which.
//
// These come from a driver whose units read whole tiles, else from fragment_tiles.inc, else from plain_tiles.inc:
//   TP_MULTIPLY_TILES(sums, l, r)    starts to add the product to the sums
//   TP_SUM_ROW(i), TP_SUM_COLUMN(i)  the place of sums[i]
//   TP_SUMS_IN_PAIRS                 whether an even i and the next are neighbours in a row

// A tile starts at `first`, a multiple of PIECE where the factor runs that way. Outside [low, high) it is zero.
typedef struct { Index first, low, high; } Span;
#define COVERS(span, count) (span.first >= span.low && span.first + (count) <= span.high)

// A thread copies one piece of every 32 lines. Each starts at the element `j` of the factor's line `i`.
typedef struct { TP_LOCAL Stored* to; Index i, j; } Copy;
TP_FUNCTION Copy copy_of(int round, TP_LOCAL Stored* tile, int along, Span rows, Span depth) {
  const int line = (TP_THREAD >> 3 & 31) + 32 * round, place = (TP_THREAD & 7) * PIECE;
  const Copy copy = {tile + IN_TILE(line, place), along ? rows.first + line : depth.first + (line & LINE - 1),
                     place + (along ? depth.first : rows.first + (line & -LINE))};
  return copy;
}

TP_FUNCTION void stage_tile(TP_LOCAL Stored* tile, int count, TP_GLOBAL Stored* data, Index stride, int along,
                            Span rows, Span depth) {
  if (COVERS(rows, count) && COVERS(depth, LINE)) {  // with no branch between them, the loads overlap
    TP_UNROLL for (int round = 0; round < count / 32; round++) {
      const Copy copy = copy_of(round, tile, along, rows, depth);
      TP_COPY_PIECE(copy.to, data + (copy.i * stride + copy.j));
    }
    return;
  }
  const Span outer = along ? rows : depth, inner = along ? depth : rows;
  EACH_AT_AN_EDGE for (int round = 0; round < count / 32; round++) {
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
