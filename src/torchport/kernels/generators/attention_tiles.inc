// Attention whose scores never leave the registers.
//
// Note [Attention in tiles]
// A group owns OWN positions of one kind, queries or keys, and meets the other kind in tiles of OTHER positions.
// Two products do all the work, forward and backward:
//   MULTIPLY_ALONG    sums[own, other] = own features . other features
//   MULTIPLY_ACROSS   totals[own, feature] += weights[own, other] * the other position's feature
// A tile has a line for each position, and then the lines of further features. attention_fragments.inc or
// attention_plain.inc supplies the products, and says where a thread's values lie:
//   SLOTS, OWN_OF(slot)              its own positions
//   SUMS(count)                      its share of `count` values for each own position
//   SLOT_OF(i), FIRST_OTHER + FURTHER(i)   the place of sums[i]; FEATURE_OF(i) for totals[i]
//   NEXT_FEATURE                     totals[i + NEXT_FEATURE] is the neighbour of an even feature, unless this is 0
//   SHARE(values, combine)           combines a value for each slot among the threads that have that position
//   HOLD(name, width, memory)        prepares the own positions of the Rows `name` for MULTIPLY_ALONG
#define AT(count, position, feature) IN_TILE((feature) / LINE * (count) + (position), (feature) & LINE - 1)
#define OTHER_OF(i) (FIRST_OTHER + FURTHER(i))
#define EACH(count) TP_UNROLL for (int i = 0; i < SUMS(count); i++)
#define EACH_SLOT TP_UNROLL for (int slot = 0; slot < SLOTS; slot++)
#define PLUS(a, b) ((a) + (b))

// One head of one sequence. Its features fill whole pieces.
typedef struct { TP_GLOBAL Stored* data; Index stride, positions, features; } Rows;

// With zeros beyond the last position and the last feature.
TP_FUNCTION void stage_rows(TP_LOCAL Stored* tile, int count, int width, Rows from, Index first) {
  const int in_line = (TP_THREAD & 7) * PIECE;
  TP_UNROLL for (int earlier = 0; earlier < count; earlier += TP_THREADS / 8) {
    const int position = earlier + (TP_THREAD >> 3);
    TP_GLOBAL Stored* line = from.data + ((first + position) * from.stride + in_line);
    TP_LOCAL Stored* to = tile + IN_TILE(TP_THREAD >> 3, in_line) + earlier * LINE;
    if (earlier + TP_THREADS / 8 <= count || position < count) TP_UNROLL for (int k = 0; k < width; k += LINE) {
      if (first + position < from.positions && k + in_line < from.features) TP_COPY_PIECE(to + k * count, line + k);
      else clear_piece(to + k * count);
    }
  }
}
