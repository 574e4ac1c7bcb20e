// What kernels/generators/matrix_tiles.inc and few_rows.py ask of a driver, on tensor cores.
// Only their kernels get this text.

// Two groups share an SM if their sums fit its registers, so that one multiplies while the other waits.
#undef TP_KERNEL
#define TP_KERNEL extern "C" __global__ __launch_bounds__(TP_THREADS, 2 / SETS_OF_SUMS)

TP_FUNCTION unsigned shared_address(const void* at) { return (unsigned)__cvta_generic_to_shared(at); }

#define TP_COPY_PIECE(to, from) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory")
#define TP_END_COPIES asm volatile("cp.async.commit_group;" ::: "memory")

#define TP_PTX_TYPE_Half "f16"
#define TP_PTX_TYPE_BFloat16 "bf16"
#define TP_PTX_TYPE_Float8_e4m3fn "e4m3"
#define TP_PASTE(a, b) a##b
#define TP_JOIN(a, b) TP_PASTE(a, b)
#define TP_PTX_TYPE TP_JOIN(TP_PTX_TYPE_, TP_MATRIX_DTYPE)
#define TP_PTX_TYPES ".f32." TP_PTX_TYPE "." TP_PTX_TYPE

// A warp's 16 x 16 by 16 x 8 product, in 16 bits.
#define TP_MMA(types, sums, a, b0, b1)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col" types                                                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                      \
      : "+f"((sums)[0]), "+f"((sums)[1]), "+f"((sums)[2]), "+f"((sums)[3])                        \
      : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"(b0), "r"(b1))
#define multiply_fragments(...) TP_MMA(TP_PTX_TYPES, __VA_ARGS__)

TP_FUNCTION unsigned fma_of_pairs(unsigned a, unsigned b, unsigned c) {
  unsigned result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Hopper. Each four warps take 64 rows, and read the tiles in the background. sm_90a lifts the limit of 48 KB.
#define TP_STAGES 3
#define TP_AWAIT_COPIES(batches) \
  asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(batches) : "memory")
#define TP_SUM_ROW(i) (TP_THREAD / 32 * 16 + TP_THREAD % 32 / 4 + (i) / 2 % 2 * 8)
#define TP_SUM_COLUMN(i) ((i) / 4 * 8 + TP_THREAD % 4 * 2 + (i) % 2)

// For the `part`th quarter of the depth. In units of 16 bytes: the start, the step to the next 64 rows of a
// factor that runs across the depth, and the step to the next 8 lines. The top bits ask for our order of pieces.
TP_FUNCTION u64 descriptor(unsigned tile, bool along, int part) {
  const u64 start = (tile + part * (along ? 32 : 2048) & 0x3ffff) >> 4;
  return start | (u64)(along ? 1 : 512) << 16 | (u64)64 << 32 | (u64)1 << 62;
}

#define TP_4_SUMS(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define TP_16_SUMS(s, i) TP_4_SUMS(s, i), TP_4_SUMS(s, i + 4), TP_4_SUMS(s, i + 8), TP_4_SUMS(s, i + 12)
#define TP_64_SUMS(s) TP_16_SUMS(s, 0), TP_16_SUMS(s, 16), TP_16_SUMS(s, 32), TP_16_SUMS(s, 48)
#define TP_64_OPERANDS \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
  "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, " \
  "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, " \
  "%62, %63}"
#define TP_WGMMA(depth, transposes, sums, a, b)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" depth TP_PTX_TYPES " " TP_64_OPERANDS            \
               ", %64, %65, 1, 1, 1" transposes ";"                                                    \
               : TP_64_SUMS(sums) : "l"(a), "l"(b), "n"(!LEFT_ALONG + 0), "n"(!RIGHT_ALONG + 0) : "memory")
#define TP_WGMMA_64(...) TP_WGMMA("k16", ", %66, %67", __VA_ARGS__)
#define TP_WGMMA_128(...) TP_WGMMA("k32", "", __VA_ARGS__)  // bytes cannot be transposed
#define TP_MULTIPLY_TILES(sums, left, right)                                                           \
  asm volatile("wgmma.fence.sync.aligned;" : TP_64_SUMS(sums)::"memory");                              \
  TP_UNROLL for (int part = 0; part < 4; part++)                                                       \
    TP_JOIN(TP_WGMMA_, LINE)(sums, descriptor(shared_address(left) + TP_THREAD / 128 * 8192, LEFT_ALONG, part), \
                             descriptor(shared_address(right), RIGHT_ALONG, part));                    \
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define TP_AWAIT_SUMS(sums) asm volatile("wgmma.wait_group.sync.aligned 0;" : TP_64_SUMS(sums)::"memory")

#else
// Ampere and all later cards, for 16 bits. Each warp takes 32 rows and 64 columns.
#define TP_STAGES 1
#define TP_AWAIT_COPIES(batches) asm volatile("cp.async.wait_group %0;" ::"n"(batches) : "memory")
#define TP_AWAIT_SUMS(sums)
#define TP_SUM_ROW(i) (TP_THREAD / 32 % 4 * 32 + (i) / 32 * 16 + TP_THREAD % 32 / 4 + (i) / 2 % 2 * 8)
#define TP_SUM_COLUMN(i) (TP_THREAD / 128 * 64 + (i) % 32 / 4 * 8 + TP_THREAD % 4 * 2 + (i) % 2)

// Four blocks of 8 x 8. Each eight lanes name one, by its first row and by its eighth of the depth.
TP_FUNCTION void load_blocks(unsigned (&to)[4], const void* tile, bool along, int row, int eighth) {
  const int in_block = TP_THREAD % 8, line = (along ? row : row / 64 * 64 + 8 * eighth) + in_block;
  const unsigned at = shared_address(tile) + line * 128 + ((along ? eighth : row % 64 / 8) ^ in_block) * 16;
#define TP_LDMATRIX(how)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at) : "memory")
  if (along) TP_LDMATRIX("");
  else TP_LDMATRIX(".trans");
}

#define TP_MULTIPLY_TILES(sums, left, right)                                                                   \
  TP_UNROLL for (int eighth = 0; eighth < 8; eighth += 2) {                                                    \
    const int odd = TP_THREAD / 8 % 2, late = TP_THREAD / 16 % 2;                                              \
    unsigned a[2][4], b[4][4];                                                                                 \
    TP_UNROLL for (int i = 0; i < 2; i++)                                                                      \
      load_blocks(a[i], left, LEFT_ALONG, TP_THREAD / 32 % 4 * 32 + 16 * i + 8 * odd, eighth + late);          \
    TP_UNROLL for (int i = 0; i < 4; i++)                                                                      \
      load_blocks(b[i], right, RIGHT_ALONG, TP_THREAD / 128 * 64 + 16 * i + 8 * late, eighth + odd);           \
    TP_UNROLL for (int i = 0; i < 16; i++)                                                                     \
      multiply_fragments(sums + 4 * i, a[i / 8], b[i % 8 / 2][i % 2 * 2], b[i % 8 / 2][i % 2 * 2 + 1]);        \
  }
#endif
