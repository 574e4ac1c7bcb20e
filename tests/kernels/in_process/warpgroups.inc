// Hopper's wgmma and cp.async for 16-bit factors, as the "PTX ISA" describes them, beneath the driver's own macros.
// A copy is made as late as it may be, so a missing wait shows.
static thread_local char* first_tile;
static unsigned address_of(const void* at) {
  if (!first_tile || at < first_tile) first_tile = (char*)at;
  return (unsigned)(u64)at & 0x3ffff;
}
#undef shared_address
#define shared_address address_of

struct Pending { void* to; const void* from; int batch; };
static thread_local struct { Pending copies[256]; int count, batches; } of_threads[TP_THREADS];
static void await_copies(int unfinished) {
  auto& mine = of_threads[TP_THREAD];
  int kept = 0;
  for (int i = 0; i < mine.count; i++)
    if (mine.copies[i].batch < mine.batches - unfinished) __builtin_memcpy(mine.copies[i].to, mine.copies[i].from, 16);
    else mine.copies[kept++] = mine.copies[i];
  mine.count = kept;
}
#undef TP_COPY_PIECE
#undef TP_END_COPIES
#undef TP_AWAIT_COPIES
#undef TP_EXP2
#undef TP_PAIR
#define TP_COPY_PIECE(to, from) \
  of_threads[TP_THREAD].copies[of_threads[TP_THREAD].count++] = Pending{to, from, of_threads[TP_THREAD].batches}
#define TP_END_COPIES of_threads[TP_THREAD].batches++
#define TP_AWAIT_COPIES await_copies

static float element(u64 matrix, bool is_across, int row, int k) {
  const unsigned start = (matrix & 0x3fff) << 4, leading = (matrix >> 16 & 0x3fff) << 4, stride = (matrix >> 32 & 0x3fff) << 4;
  unsigned at = start + (is_across ? row / 64 * leading + row % 64 * 2 + k / 8 * stride + k % 8 * 128
                                   : row / 8 * stride + row % 8 * 128 + k * 2);
  at ^= (at >> 7 & 7) << 4;
  const int apart = at - (unsigned)(u64)first_tile & 0x3ffff;
  return matrix >> 62 == 1 ? bfloat16_to_float(*(u16*)(first_tile + apart)) : TP_NAN;
}
template <class Left>
static void wgmma(int columns, float* sums, Left left, u64 right, bool adds, bool right_across) {
  for (int i = 0; i < columns / 2; i++) {
    const int lane = TP_THREAD % 32, row = TP_THREAD / 32 % 4 * 16 + lane / 4 + i / 2 % 2 * 8;
    if (!adds) sums[i] = 0;
    for (int k = 0; k < 16; k++) sums[i] += left(row, k) * element(right, right_across, i / 4 * 8 + lane % 4 * 2 + i % 2, k);
  }
}
static void wgmma_of_words(float* sums, const u32* words, u64 right, bool adds, bool right_across) {
  static thread_local u16 rows[TP_THREADS / 2][16];
  for (int i = 0; i < 8; i++)
    rows[TP_THREAD / 32 * 16 + TP_LEFT_ROW(TP_THREAD % 32, i)][TP_LEFT_DEPTH(TP_THREAD % 32, i)] = ((const u16*)words)[i];
  TP_BARRIER;
  wgmma(64, sums, [](int row, int k) { return bfloat16_to_float(rows[TP_THREAD / 128 * 64 + row][k]); }, right, adds, right_across);
  TP_BARRIER;
}
#define WGMMA(columns, sums, a, b, adds, a_across, b_across) \
  wgmma(columns, sums, [from = a](int row, int k) { return element(from, a_across, row, k); }, b, adds, b_across)
#define TP_WGMMA_64(...) WGMMA(64, __VA_ARGS__)
#define TP_WGMMA_128(...) WGMMA(128, __VA_ARGS__)
#define TP_WGMMA_256(...) WGMMA(256, __VA_ARGS__)
#define TP_WGMMA_WORDS(sums, words, b, adds, a_across, b_across) wgmma_of_words(sums, words, b, adds, b_across)
