// What kernels with tiles ask of a driver, on tensor cores: see kernels/generators/tiles.inc. Only they get this
// text, in CUDA C++ or in OpenCL C. matrix_units.py adds TP_PAIR_TYPE, the TP_WGMMA macros and the fragments.

#ifdef TP_PTX  // OpenCL: see Note [Editing the PTX] in drivers/opencl/ptx.py
#define asm __asm__
#define shared_address(at) ((unsigned)(size_t)(at))
#define TP_SM_90A "//sm_90a "
#else
#undef TP_KERNEL
#define TP_KERNEL extern "C" __global__ __launch_bounds__(TP_THREADS, TP_GROUPS_AT_ONCE)
#define TP_TILE_MEMORY(name) extern __shared__ __align__(1024) Stored name[]
#define shared_address(at) ((unsigned)__cvta_generic_to_shared(at))
#define TP_SM_90A
#endif

#define TP_COPY_PIECE(to, from) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory")
#define TP_END_COPIES asm volatile("cp.async.commit_group;" ::: "memory")

TP_FUNCTION unsigned fma_of_pairs(unsigned a, unsigned b, unsigned c) {
  unsigned result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// The units would cut the last digits off, which shrinks every product.
TP_FUNCTION unsigned to_tf32(unsigned bits) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(float_from_bits(bits)));
  return rounded;
}

#define TP_EXP2 approximate_exp2
TP_FUNCTION float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#ifdef TP_PAIR_TYPE
#define TP_PAIR rounded_pair
TP_FUNCTION unsigned rounded_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn." TP_PAIR_TYPE ".f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#ifdef TP_WGMMA_64
// Hopper. Each four warps take 64 rows, and read the tiles in the background.
#define TP_AWAIT_COPIES(batches) \
  asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(batches) : "memory")
#define TP_SUM_ROW(i) (TP_THREAD / 32 * 16 + TP_THREAD % 32 / 4 + (i) / 2 % 2 * 8)
#define TP_SUM_COLUMN(i) ((i) / 4 * 8 + TP_THREAD % 4 * 2 + (i) % 2)
#define TP_SUMS_IN_PAIRS 1
#define TP_PASTE(a, b) a##b
#define TP_JOIN(a, b) TP_PASTE(a, b)

// In units of 16 bytes: the start, the step to the next 64 rows of a factor that runs across the depth, and the
// step to the next 8 lines. The top bits ask for our order of pieces.
TP_FUNCTION u64 descriptor(unsigned tile, bool along, int offset) {
  const unsigned start = ((tile & 0x3ffff) >> 4) + offset / 16;
  return (u64)(start + ((along ? 1 : 512) << 16)) | (u64)64 << 32 | (u64)1 << 62;
}
#define TP_OWN_LINES(tile) (shared_address(tile) + (TP_THREAD >> 7) * 8192)

// The compiler must not move a use of these registers past the start or the end of a product.
#define TP_PIN(kind, values, count) \
  TP_UNROLL for (int pinned = 0; pinned < (count); pinned++) asm volatile("" : kind((values)[pinned])::"memory")
#define TP_BEGIN_PRODUCT asm volatile(TP_SM_90A "wgmma.fence.sync.aligned;" ::: "memory")
#define TP_END_PRODUCT asm volatile(TP_SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory")
#define TP_AWAIT_PRODUCTS(count) asm volatile(TP_SM_90A "wgmma.wait_group.sync.aligned %0;" ::"n"(count) : "memory")
#define TP_TAKE_SUMS(sums, count) TP_PIN("+f", sums, count)

#define TP_MULTIPLY_TILES(sums, left, right)                                                     \
  TP_PIN("+f", sums, COLUMNS / 2);                                                               \
  TP_BEGIN_PRODUCT;                                                                              \
  TP_UNROLL for (int part = 0; part < 4; part++)                                                 \
    TP_JOIN(TP_WGMMA_, COLUMNS)(                                                                 \
        sums, descriptor(TP_OWN_LINES(left), LEFT_ALONG, part * (LEFT_ALONG ? 32 : 2048)),       \
        descriptor(shared_address(right), RIGHT_ALONG, part * (RIGHT_ALONG ? 32 : 2048)), 1,     \
        !LEFT_ALONG + 0, !RIGHT_ALONG + 0);                                                      \
  TP_END_PRODUCT

// For attention_fragments.inc.
#define TP_MULTIPLY_ALONG(sums, own, tile, width)                                                  \
  TP_BEGIN_PRODUCT;                                                                                \
  TP_UNROLL for (int k = 0; k < (width); k += 16) {                                                \
    const u64 a = descriptor(TP_OWN_LINES(own), true, k / 64 * OWN * 128 + k % 64 * 2);            \
    const u64 b = descriptor(shared_address(tile), true, k / 64 * OTHER * 128 + k % 64 * 2);       \
    if (k) TP_JOIN(TP_WGMMA_, OTHER)(sums, a, b, 1, 0, 0);                                         \
    else TP_JOIN(TP_WGMMA_, OTHER)(sums, a, b, 0, 0, 0);                                           \
  }                                                                                                \
  TP_END_PRODUCT
#define TP_MULTIPLY_ACROSS(totals, words, tile, width)                                                     \
  TP_PIN("+f", totals, (width) / 2);                                                                       \
  TP_PIN("+r", words, OTHER / 4);                                                                          \
  TP_BEGIN_PRODUCT;                                                                                        \
  TP_UNROLL for (int k = 0; k < OTHER; k += 16) TP_UNROLL for (int n = 0; n < (width); n += 64)            \
    TP_WGMMA_WORDS(totals + n / 2, words + k / 4,                                                          \
                   descriptor(shared_address(tile), false, (n / 64 * OTHER + k) * 128), 1, 0, 1);          \
  TP_END_PRODUCT

#else
#define TP_AWAIT_COPIES(batches) asm volatile("cp.async.wait_group %0;" ::"n"(batches) : "memory")

// Four blocks of 8 rows and one piece. Each eight lanes name one. Only 16 bits can be transposed.
TP_FUNCTION void load_blocks(unsigned* to, unsigned tile, int along, int is_left, int row, int piece) {
  const int in_block = TP_THREAD & 7, odd = TP_THREAD >> 3 & 1, late = TP_THREAD >> 4 & 1;
  row += 8 * (is_left ? odd : late);
  piece += is_left ? late : odd;
  const int line = (along ? row : (row & -64) + 8 * piece) + in_block;
  const unsigned at = tile + line * 128 + ((along ? piece : row >> 3 & 7) ^ in_block) * 16;
#define TP_LDMATRIX(how)                                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory")
  if (along) TP_LDMATRIX("");
  else TP_LDMATRIX(".trans");
}
#define TP_LOADS_ROWS(along) ((along) || LINE == 64)
#define TP_LOAD_ROWS(to, tile, along, is_left, row, piece) load_blocks(to, shared_address(tile), along, is_left, row, piece)
#endif
