// Tiles in local memory, as products and attention keep them.
//
// Note [Tiles]
// A tile is made of lines of 128 bytes. Of a line's eight 16-byte pieces, piece p lies at p ^ (line % 8), which
// spreads a column over the banks. Matrix units read this layout as it is.
//
// The generator defines Stored, Bits, Sum, LOAD, STORE, LINE (a line's elements) and these, which a driver may read:
//   TP_MATRIX_DTYPE                see Note [Fragments]
//   TP_TILE_BYTES                  of all of a group's tiles
//   TP_GROUPS_AT_ONCE              how many groups should fit a compute unit
// A driver may supply:
//   TP_TILE_MEMORY(name)           declares the tiles' memory, if that is to be dynamic
//   TP_COPY_PIECE(to, from)        starts to copy 16 bytes into a tile
//   TP_END_COPIES                  closes a batch of such copies
//   TP_AWAIT_COPIES(batches)       returns when at most so many of this thread's batches are unfinished
//   TP_AWAIT_PRODUCTS(count)       the same for products, if they go on in the background
//   TP_TAKE_SUMS(sums, count)      comes between that and the use of their sums
//   TP_IN_ORDER                    stops its compiler from starting later loads, which would fill the registers
//   TP_EXP2(x), TP_PAIR(low, high) a quick power of two, and two floats rounded into one word
#define PIECE (LINE / 8)
#define IN_TILE(line, place) ((line) * LINE + ((place) ^ ((line) & 7) * PIECE))
#define PLACE(along, row, k) ((along) ? IN_TILE(row, k) : IN_TILE(((row) & -LINE) + (k), (row) & LINE - 1))
typedef struct __attribute__((aligned(16))) { Stored at[PIECE]; } Piece;
typedef struct __attribute__((aligned(64 / PIECE))) { Stored at[4]; } Four;
typedef struct __attribute__((aligned(32 / PIECE))) { Stored at[2]; } Two;

#ifndef TP_TILE_MEMORY
#define TP_TILE_MEMORY(name) TP_SHARED Stored name[TP_TILE_BYTES / 128 * LINE] __attribute__((aligned(1024)))
#endif
#ifndef TP_COPY_PIECE
#define TP_COPY_PIECE(to, from) *(TP_LOCAL Piece*)(to) = *(TP_GLOBAL Piece*)(from)
#define TP_END_COPIES
#define TP_AWAIT_COPIES(batches)
#define EACH_AT_AN_EDGE TP_NO_UNROLL  // such copies wait for each other anyway
#else
#define EACH_AT_AN_EDGE TP_UNROLL
#endif
#ifndef TP_AWAIT_PRODUCTS
#define IN_THE_BACKGROUND 0
#define TP_AWAIT_PRODUCTS(count)
#define TP_TAKE_SUMS(sums, count)
#else
#define IN_THE_BACKGROUND 1
#endif
#ifndef TP_IN_ORDER
#define TP_IN_ORDER
#endif
#ifndef TP_EXP2
#define TP_EXP2 exp2
#endif
#ifndef TP_PAIR
#define TP_PAIR(low, high) ((u32)STORE(low) | (u32)STORE(high) << 16)
#endif

TP_FUNCTION void clear_piece(TP_LOCAL Stored* to) {
  const Piece zeros = {{0}};
  *(TP_LOCAL Piece*)to = zeros;
}
