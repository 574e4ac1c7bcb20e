// What an instrumented build calls. The compiler's sanitizer passes emit the calls, and
// lowering/instrumented.py gives them these names. Our own headers make the others.
#include <cstdarg>

#include "extensions/cudart/host/inspector.h"

using namespace __tp;

#define TP_CALLER __builtin_return_address(0)
#define TP_INSPECT(...) (inspector ? inspector->__VA_ARGS__ : void())
#define TP_ACCESS(address, bytes, kind, ...) \
  Access { (const char*)(address), bytes, Kind::kind, TP_CALLER, __VA_ARGS__ }

#define TP_SIZE(bytes, shift)                                                                                \
  [[gnu::flatten]] void __tp_read##bytes(const char* address) {                                              \
    TP_INSPECT(watch<shift, Kind::kRead>(address, TP_CALLER));                                               \
  }                                                                                                          \
  [[gnu::flatten]] void __tp_write##bytes(const char* address) {                                             \
    TP_INSPECT(watch<shift, Kind::kWrite>(address, TP_CALLER));                                              \
  }                                                                                                          \
  void __tp_unaligned_read##bytes(void* address) { TP_INSPECT(access(TP_ACCESS(address, bytes, kRead))); }   \
  void __tp_unaligned_write##bytes(void* address) { TP_INSPECT(access(TP_ACCESS(address, bytes, kWrite))); } \
  void __tp_volatile_read##bytes(void* address) {                                                            \
    TP_INSPECT(update(TP_ACCESS(address, bytes, kPoll, std::min(bytes, 8))));                                \
  }                                                                                                          \
  void __tp_volatile_write##bytes(void* address) {                                                           \
    TP_INSPECT(access(TP_ACCESS(address, bytes, kVolatileWrite, std::min(bytes, 8))));                       \
  }                                                                                                          \
  void __tp_unaligned_volatile_read##bytes(void* address) {                                                  \
    TP_INSPECT(update(TP_ACCESS(address, bytes, kPoll)));                                                    \
  }                                                                                                          \
  void __tp_unaligned_volatile_write##bytes(void* address) {                                                 \
    TP_INSPECT(access(TP_ACCESS(address, bytes, kVolatileWrite)));                                           \
  }

// C++'s atomics. One that releases holds a fence.
#define TP_RELEASE(order) \
  if (order >= __ATOMIC_RELEASE) TP_INSPECT(fence(true))
#define TP_UPDATE(bits, name, builtin, kind, loads)                                                     \
  uint##bits##_t __tp_atomic##bits##_##name(uint##bits##_t* address, uint##bits##_t value, int order) { \
    TP_RELEASE(order);                                                                                  \
    TP_INSPECT(update(TP_ACCESS(address, bits / 8, kind, bits / 8, loads)));                            \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                                   \
  }
#define TP_SWAP(bits, strength)                                                                              \
  int __tp_atomic##bits##_compare_exchange_##strength(uint##bits##_t* address, uint##bits##_t* expected,     \
                                                      uint##bits##_t value, int order, int) {                \
    TP_RELEASE(order);                                                                                       \
    TP_INSPECT(swap(TP_ACCESS(address, bits / 8, kPoll, bits / 8), *expected, value));                       \
    return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
  }
#define TP_ATOMICS(bits)                                                                                    \
  uint##bits##_t __tp_atomic##bits##_load(uint##bits##_t* address, int) {                                   \
    TP_INSPECT(update(TP_ACCESS(address, bits / 8, kPoll, bits / 8)));                                      \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                                      \
  }                                                                                                         \
  uint##bits##_t __tp_atomic##bits##_compare_exchange_val(uint##bits##_t* address, uint##bits##_t expected, \
                                                          uint##bits##_t value, int order, int) {           \
    TP_RELEASE(order);                                                                                      \
    TP_INSPECT(swap(TP_ACCESS(address, bits / 8, kPoll, bits / 8), expected, value));                       \
    return __sync_val_compare_and_swap(address, expected, value);                                           \
  }                                                                                                         \
  TP_SWAP(bits, weak)                                                                                       \
  TP_SWAP(bits, strong)                                                                                     \
  TP_UPDATE(bits, store, __atomic_exchange_n, kAtomic, false)                                               \
  TP_UPDATE(bits, exchange, __atomic_exchange_n, kAtomic, true)                                             \
  TP_UPDATE(bits, fetch_add, __atomic_fetch_add, kSum, true)                                                \
  TP_UPDATE(bits, fetch_sub, __atomic_fetch_sub, kSum, true)                                                \
  TP_UPDATE(bits, fetch_and, __atomic_fetch_and, kAtomic, true)                                             \
  TP_UPDATE(bits, fetch_or, __atomic_fetch_or, kAtomic, true)                                               \
  TP_UPDATE(bits, fetch_xor, __atomic_fetch_xor, kAtomic, true)

namespace {

// As the compiler's test of alignment describes its place.
struct TypeCheck {
  enum Kind : unsigned char { kLoad, kStore, kReference, kMember };
  const char* file;
  uint32_t line, column;
  const void* type;
  unsigned char alignment_bits;
  Kind kind;
};

// A trial may not change the heap, as that could not be undone.
void note_heap() {
  if (inspector->inspection().trial) abandon(cudaErrorMemoryAllocation, "");
  inspector->inspection().can_be_undone = false;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

TP_SIZE(1, 0)
TP_SIZE(2, 1)
TP_SIZE(4, 2)
TP_SIZE(8, 3)
TP_SIZE(16, 4)
TP_ATOMICS(8)
TP_ATOMICS(16)
TP_ATOMICS(32)
TP_ATOMICS(64)
void __tp_read_range(void* address, size_t bytes) {
  TP_INSPECT(check_range(TP_ACCESS(address, bytes, kRead)));
}
void __tp_write_range(void* address, size_t bytes) {
  TP_INSPECT(check_range(TP_ACCESS(address, bytes, kWrite)));
}
void __tp_atomic_thread_fence(int) { note_fence(true); }
void __tp_atomic_signal_fence(int) {}
void __tp_vptr_update(void*, void*) {}
void __tp_vptr_read(void*) {}
void __tp_func_entry(void*) {}
void __tp_func_exit() {}
void __tp_init() {}

void __tp_handle_type_mismatch_v1(const TypeCheck* check, const char* address) {
  const size_t alignment = size_t{1} << check->alignment_bits;
  if (check->kind <= TypeCheck::kStore || check->kind == TypeCheck::kMember)
    TP_INSPECT(check_alignment(address, alignment, check->kind == TypeCheck::kMember, TP_CALLER));
}

void* __tp_memmove(void* to, const void* from, size_t bytes) {
  TP_INSPECT(access(TP_ACCESS(to, bytes, kWrite)));
  TP_INSPECT(access(TP_ACCESS(from, bytes, kRead)));  // last, as the compiler has it
  return std::memmove(to, from, bytes);
}
void* __tp_memset(void* to, int value, size_t bytes) {
  TP_INSPECT(access(TP_ACCESS(to, bytes, kWrite)));
  return std::memset(to, value, bytes);
}
void* __tp_malloc(size_t bytes) {
  if (!inspector) return std::malloc(bytes);
  note_heap();
  char* const data = static_cast<char*>(std::malloc(bytes));
  inspector->inspection().heap[data] = bytes;
  return data;
}
void __tp_free(void* data) {
  if (inspector) note_heap();
  std::free(data);
}

// It is held back, as a kernel may run more than once.
int __tp_printf(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char* text = nullptr;
  const int length = inspector ? vasprintf(&text, format, arguments) : std::vprintf(format, arguments);
  va_end(arguments);
  if (inspector && length >= 0) inspector->inspection().output.append(text, length), std::free(text);
  return length;
}
}
#pragma GCC visibility pop

namespace __tp {

void note_barrier(const char* file, int line) { TP_INSPECT(arrive_at_barrier({nullptr, file, line})); }
void note_warp_barrier() { TP_INSPECT(arrive_at_warp_barrier()); }
void note_named_barrier() { TP_INSPECT(pass_named_barrier()); }
void note_outside_mask() { TP_INSPECT(report_outside_mask(TP_CALLER)); }
unsigned long long note_shuffle(unsigned source) { return inspector->read_lane(source, TP_CALLER); }
void note_fence(bool across_blocks) { TP_INSPECT(fence(across_blocks)); }

void note_atomic(const void* address, size_t bytes, Atomic atomic) {
  const Kind kind = atomic == Atomic::kSum    ? Kind::kSum
                    : atomic == Atomic::kLoad ? Kind::kPoll
                                              : Kind::kAtomic;
  TP_INSPECT(update({(const char*)address, bytes, kind, TP_CALLER, bytes, true}));
}
void note_swap(const void* address, size_t bytes, unsigned long long expected, unsigned long long value) {
  TP_INSPECT(swap(TP_ACCESS(address, bytes, kPoll, bytes), expected, value));
}
void note_block_scope() { TP_INSPECT(narrow_scope()); }

void note_copy(const void* to, const void* from, size_t bytes, size_t alignment) {
  TP_INSPECT(begin_copy((const char*)to, (const char*)from, bytes, alignment, TP_CALLER));
}
void note_commit() { TP_INSPECT(commit_copies()); }
void note_wait(size_t batches_left) { TP_INSPECT(await_copies(batches_left)); }

}  // namespace __tp
