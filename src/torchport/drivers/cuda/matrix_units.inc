// What kernels/generators/matrix_tiles.inc and few_rows.py ask of a driver, on tensor cores. Only their kernels
// get this text, in CUDA C++ or in OpenCL C. matrix_units.py adds TP_STAGES, TP_WGMMA_TYPES and the fragments.

#ifdef TP_PTX  // OpenCL: see Note [Editing the PTX] in drivers/opencl/ptx.py
#define asm __asm__
#define shared_address(at) ((unsigned)(size_t)(at))
#define TP_SM_90A "//sm_90a "
#else
// Two groups share an SM if their sums fit its registers, so that one multiplies while the other waits.
#undef TP_KERNEL
#define TP_KERNEL extern "C" __global__ __launch_bounds__(TP_THREADS, 2 / SETS_OF_SUMS)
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

#ifdef TP_WGMMA_TYPES
// Hopper. Each four warps take 64 rows, and read the tiles in the background.
#define TP_AWAIT_COPIES(batches) \
  asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(batches) : "memory")
#define TP_SUM_ROW(i) (TP_THREAD / 32 * 16 + TP_THREAD % 32 / 4 + (i) / 2 % 2 * 8)
#define TP_SUM_COLUMN(i) ((i) / 4 * 8 + TP_THREAD % 4 * 2 + (i) % 2)
#define TP_SUMS_IN_PAIRS 1
#define TP_PASTE(a, b) a##b
#define TP_JOIN(a, b) TP_PASTE(a, b)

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
  asm volatile(TP_SM_90A "wgmma.mma_async.sync.aligned.m64n128" depth TP_WGMMA_TYPES " " TP_64_OPERANDS  \
               ", %64, %65, 1, 1, 1" transposes ";"                                                    \
               : TP_64_SUMS(sums) : "l"(a), "l"(b), "n"(!LEFT_ALONG + 0), "n"(!RIGHT_ALONG + 0) : "memory")
#define TP_WGMMA_64(sums, a, b) TP_WGMMA("k16", ", %66, %67", sums, a, b)
#define TP_WGMMA_128(sums, a, b) TP_WGMMA("k32", "", sums, a, b)  // bytes cannot be transposed
#define TP_MULTIPLY_TILES(sums, left, right)                                                           \
  asm volatile(TP_SM_90A "wgmma.fence.sync.aligned;" : TP_64_SUMS(sums)::"memory");                    \
  TP_UNROLL for (int part = 0; part < 4; part++)                                                       \
    TP_JOIN(TP_WGMMA_, LINE)(sums, descriptor(shared_address(left) + TP_THREAD / 128 * 8192, LEFT_ALONG, part), \
                             descriptor(shared_address(right), RIGHT_ALONG, part));                    \
  asm volatile(TP_SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory")
#define TP_AWAIT_SUMS(sums) asm volatile(TP_SM_90A "wgmma.wait_group.sync.aligned 0;" : TP_64_SUMS(sums)::"memory")

#else
#define TP_AWAIT_COPIES(batches) asm volatile("cp.async.wait_group %0;" ::"n"(batches) : "memory")

// Four blocks of 8 rows and one piece. Each eight lanes name one. Only 16 bits can be transposed.
TP_FUNCTION void load_blocks(unsigned* to, unsigned tile, int along, int is_left, int row, int piece) {
  const int in_block = TP_THREAD & 7, odd = TP_THREAD >> 3 & 1, late = TP_THREAD >> 4 & 1;
  row += 8 * (is_left ? odd : late);
  piece += is_left ? late : odd;
  const int line = (along ? row : (row & 64) + 8 * piece) + in_block;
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
