// The products of Note [Attention in tiles], with no matrix unit. Sixteen threads share their own positions.
// They read those from global memory, and pass the weights to each other through local memory.
#define SLOTS (OWN * 16 / TP_THREADS)
#define OWN_OF(slot) ((TP_THREAD >> 4) * SLOTS + (slot))
#define SUMS(count) ((count) / 16 * SLOTS)
#define SLOT_OF(i) ((i) % SLOTS)
#define FIRST_OTHER (TP_THREAD & 15)
#define FURTHER(i) ((i) / SLOTS * 16)
#define FEATURE_OF(i) ((i) / SLOTS / 2 * 32 + (TP_THREAD & 15) * 2 + (i) / SLOTS % 2)
#define NEXT_FEATURE SLOTS
typedef struct __attribute__((aligned(TP_MIN(16, 4 * SLOTS)))) { float at[SLOTS]; } Slots;

#define DECLARE_SHARING TP_SHARED Slots passed[OTHER][TP_THREADS / 16 + 1]
#define PASS(values, count)                                      \
  TP_BARRIER;                                                    \
  TP_UNROLL for (int i = 0; i < SUMS(count); i += SLOTS) {       \
    Slots mine;                                                  \
    EACH_SLOT mine.at[slot] = values[i + slot];                  \
    passed[OTHER_OF(i)][TP_THREAD >> 4] = mine;                  \
  }                                                              \
  TP_BARRIER
#define SHARE(values, combine)                                                                       \
  PASS(values, 16);                                                                                  \
  TP_UNROLL_BY_4 for (int sharer = 0; sharer < 16; sharer++) {                                       \
    const Slots theirs = passed[sharer][TP_THREAD >> 4];                                             \
    EACH_SLOT values[slot] = sharer ? combine(values[slot], theirs.at[slot]) : theirs.at[slot];      \
  }

#define HOLD(name, width, memory)
#define MULTIPLY_ALONG(sums, name, tile, width) multiply_along(sums, name, first_own, tile)
TP_FUNCTION void multiply_along(float* sums, Rows own, Index first, TP_LOCAL Stored* tile) {
  EACH(OTHER) sums[i] = 0;
  TP_NO_UNROLL for (int k = 0; k < own.features; k += 4) {
    float a[SLOTS][4];
    EACH_SLOT {
      const Index position = TP_MIN(first + OWN_OF(slot), own.positions - 1);
      const Four four = *(TP_GLOBAL Four*)(own.data + (position * own.stride + k));
      TP_UNROLL for (int j = 0; j < 4; j++) a[slot][j] = LOAD(four.at[j]);
    }
    TP_UNROLL for (int i = 0; i < SUMS(OTHER); i += SLOTS) {
      const Four b = *(TP_LOCAL Four*)(tile + AT(OTHER, OTHER_OF(i), k));
      TP_UNROLL for (int j = 0; j < 4; j++) EACH_SLOT sums[i + slot] += a[slot][j] * LOAD(b.at[j]);
    }
  }
}

#define MULTIPLY_ACROSS(totals, weights, tile, width)                                             \
  PASS(weights, OTHER);                                                                           \
  _Pragma("unroll 2") for (int other = 0; other < OTHER; other++) {                               \
    const Slots a = passed[other][TP_THREAD >> 4];                                                \
    TP_UNROLL for (int i = 0; i < SUMS(width); i += 2 * SLOTS) {                                  \
      const Two b = *(TP_LOCAL Two*)(tile + AT(OTHER, other, FEATURE_OF(i)));                     \
      TP_UNROLL for (int j = 0; j < 2; j++) EACH_SLOT totals[i + j * SLOTS + slot] += a.at[slot] * LOAD(b.at[j]); \
    }                                                                                             \
  }
