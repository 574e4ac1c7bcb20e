// What a checked kernel has done to each byte so far.
#pragma once

#include <torchport/threads.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "extensions/cudart/library.h"

namespace __tp {

enum class Kind : unsigned {
  kRead,
  kPoll,  // an atomic or volatile read
  kWrite,
  kCopy,  // an asynchronous one that has not been waited for
  kAtomic,
  kSum,          // an atomic addition
  kBlockAtomic,  // atomic only within its block
  kVolatileWrite,
};
inline bool is_read(Kind kind) { return kind <= Kind::kPoll; }
inline bool is_atomic(Kind kind) { return kind == Kind::kPoll || kind >= Kind::kAtomic; }

// One access by one thread, at a time of Note [Order]. All zeros stand for none.
class Use {
 public:
  static constexpr uint32_t kLastTime = (1 << 26) - 1;

  Use() = default;
  Use(uint32_t time, unsigned thread, const void* instruction, Kind kind)
      : bits_(uint64_t(time) << 38 | uint64_t(thread) << 28 | ((uintptr_t(instruction) - 1) & kCode) << 1 |
              unsigned(kind)) {}
  explicit operator bool() const { return bits_; }
  __TP_INLINE uint32_t time() const { return bits_ >> 38; }
  __TP_INLINE unsigned thread() const { return bits_ >> 28 & 1023; }
  __TP_INLINE Kind kind() const { return Kind(bits_ & 7); }
  // An address within the same call, in the code that starts at `code`.
  const char* instruction(const char* code) const {
    return code + (((bits_ >> 1 & kCode) - uintptr_t(code)) & kCode) + 1;
  }

 private:
  static constexpr uintptr_t kCode = (1 << 27) - 4;  // a call is longer than 4 bytes
  uint64_t bits_;
};

// Memory that lasts for one run of a kernel.
class Arena {
 public:
  ~Arena();
  template <class T>
  T* take(size_t count) {
    const size_t bytes = (count * sizeof(T) + 15) & -16;
    if (bytes > size_t(end_ - next_)) grow();
    // What will be taken soon is fetched meanwhile, as a kernel that streams takes some for each page.
    for (size_t line = 0; line < bytes; line += 64) __builtin_prefetch(next_ + kAhead + line, 1);
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

 private:
  static constexpr size_t kAhead = 4096;
  void grow();
  std::vector<char*> chunks_;
  char *next_ = nullptr, *end_ = nullptr;
};

enum class Space : char { kGlobal, kVariable, kShared };

// A cell keeps its last plain write. Of reads, and of atomic updates, it keeps the last, and the one before
// that which is not known to precede it.
enum Slot { kWriteSlot, kReadSlot, kOtherReadSlot, kUpdateSlot, kOtherUpdateSlot, kSlots };

// An allocation's part of 512 aligned bytes, in cells as small as the smallest access there.
struct Page {
  static constexpr size_t kBytes = 512;
  static constexpr unsigned char kNever = 0xff;
  static inline Use no_uses[kBytes] = {};

  __TP_INLINE unsigned cell_of(const char* address) const { return uintptr_t(address) % kBytes >> shift; }
  __TP_INLINE bool holds(const char* address, size_t size) const {
    return size_t(address - data) < bytes && size <= bytes - size_t(address - data);
  }
  __TP_INLINE bool has(Slot slot) const { return slots[slot] != no_uses; }
  __TP_INLINE bool is_written(unsigned cell) const {
    return slots[kWriteSlot][cell] || slots[kUpdateSlot][cell];
  }

  void fit(const char* address, size_t size, Arena&);  // so that these bytes are whole cells
  void record(Slot, unsigned cell, Use, Arena&);
  void keep_bytes(Arena&);
  void clear();

  char* data = nullptr;
  unsigned short bytes = 0, reads = 0, writes = 0;  // the cells whose first slot of that kind is taken
  unsigned char shift = 4;                          // a cell has 2 to this power bytes
  unsigned char quick_shift = 4;                    // or kNever, if there are atomics to heed
  Space space = Space::kGlobal;
  const unsigned char* written_before = nullptr;  // for each byte; null if all were
  Use* slots[kSlots] = {no_uses, no_uses, no_uses, no_uses, no_uses};
  char* bytes_before = nullptr;
};

// An allocation or a variable.
class Region {
 public:
  Region(const Block& block, Space space) : block(block), space(space) {}
  Page& page_at(const char* address, Arena&);
  void clear();  // forgets the uses
  void undo();   // the writes

  using Run = std::pair<char*, size_t>;
  std::vector<Run> runs(bool written);  // of the bytes that were read, or written
  void mark(Run, bool written) const;   // in the runtime's record

  const Block block;
  const Space space;

 private:
  std::unique_ptr<Page* [], void (*)(void*)> table_ { nullptr, std::free };
  std::vector<Page*> pages_;
  unsigned char* written_ = nullptr;
};

}  // namespace __tp
