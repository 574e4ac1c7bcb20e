#define RUN_OF(count) TP_UNROLL for (int i = 0; i < (count); i++)
#ifdef TP_WIDE
typedef u64 Count;
#else
typedef u32 Count;
#endif
// Python's a // b.
TP_FUNCTION Index floor_of(Index a, Index b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
// Between two folds over `span` threads that use one shared array.
#ifdef TP_LANES
#define BEFORE_REUSE(span) if ((span) > TP_LANES) TP_BARRIER
#else
#define BEFORE_REUSE(span) TP_BARRIER
#endif
