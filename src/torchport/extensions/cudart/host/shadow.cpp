#include "extensions/cudart/host/shadow.h"

#include <sys/mman.h>

#include <cstring>

#include "extensions/cudart/host/grid.h"

namespace __tp {
namespace {

constexpr size_t kChunkBytes = 4 << 20, kMaxSpareChunks = 64;

// Fresh pages would cost more than the check itself.
std::mutex spare_chunks_mutex;
auto& spare_chunks = *new std::vector<char*>;

const unsigned char kNothingWritten[Page::kBytes] = {};

[[noreturn]] void run_out() {
  abandon(cudaErrorMemoryAllocation, "needs more memory for --check than there is");
}

}  // namespace

Arena::~Arena() {
  std::lock_guard lock(spare_chunks_mutex);
  for (char* chunk : chunks_)
    spare_chunks.size() < kMaxSpareChunks ? spare_chunks.push_back(chunk) : void(munmap(chunk, kChunkBytes));
}

void Arena::grow() {
  if (std::unique_lock lock(spare_chunks_mutex); !spare_chunks.empty()) {
    next_ = spare_chunks.back();
    spare_chunks.pop_back();
  } else {
    lock.unlock();
    void* const chunk =
        mmap(nullptr, kChunkBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED) run_out();
    if (!chunks_.empty()) madvise(chunk, kChunkBytes, MADV_HUGEPAGE);
    next_ = static_cast<char*>(chunk);
  }
  chunks_.push_back(next_);
  end_ = next_ + kChunkBytes;
}

void Page::fit(const char* address, size_t size, Arena& arena) {
  const unsigned finer = __builtin_ctzll(uintptr_t(address) | size);
  if (finer >= shift) return;
  const unsigned by = shift - finer;
  for (Use*& uses : slots) {
    if (uses == no_uses) continue;
    const Use* const coarse = std::exchange(uses, arena.take<Use>(kBytes >> finer));
    for (unsigned cell = 0; cell < kBytes >> finer; cell++) uses[cell] = coarse[cell >> by];
  }
  reads <<= by, writes <<= by, shift = finer;
  if (quick_shift != kNever) quick_shift = finer;
}

void Page::record(Slot slot, unsigned cell, Use use, Arena& arena) {
  if (!has(slot)) {
    slots[slot] = arena.take<Use>(kBytes >> shift);
    std::memset(slots[slot], 0, sizeof(Use) * kBytes >> shift);
    if (slot == kWriteSlot || slot == kUpdateSlot) keep_bytes(arena);
    if (slot == kUpdateSlot) quick_shift = kNever;
  }
  if (std::exchange(slots[slot][cell], use)) return;
  reads += slot == kReadSlot, writes += slot == kWriteSlot;
}

void Page::keep_bytes(Arena& arena) {
  if (!bytes_before && space != Space::kShared)
    bytes_before = static_cast<char*>(std::memcpy(arena.take<char>(bytes), data, bytes));
}

void Page::clear() {
  if (!reads && !writes && !has(kUpdateSlot)) return;
  for (Use* uses : slots)
    if (uses != no_uses) std::memset(uses, 0, sizeof(Use) * kBytes >> shift);
  reads = writes = 0;
}

Page& Region::page_at(const char* address, Arena& arena) {
  const uintptr_t start = uintptr_t(block.data), end = start + block.bytes,
                  number = uintptr_t(address) / Page::kBytes;
  if (!table_) {
    table_.reset(static_cast<Page**>(std::calloc(block.bytes / Page::kBytes + 2, sizeof(Page*))));
    if (!table_) run_out();
    if (space == Space::kGlobal && block.kind == Block::kAllocated)
      written_ = runtime().written_bytes(block.data);
  }
  Page*& page = table_[number - start / Page::kBytes];
  if (page) return *page;
  page = pages_.emplace_back(new (arena.take<Page>(1)) Page);
  page->data = reinterpret_cast<char*>(std::max(start, number * Page::kBytes));
  page->bytes = std::min(end, (number + 1) * Page::kBytes) - uintptr_t(page->data);
  page->space = space;
  if (space == Space::kShared)
    page->written_before = kNothingWritten;
  else if (written_ && std::memchr(written_ + (page->data - block.data), 0, page->bytes))
    page->written_before = written_ + (page->data - block.data);
  return *page;
}

void Region::clear() {
  for (Page* page : pages_) page->clear();
}

void Region::undo() {
  for (const Page* page : pages_)
    if (page->bytes_before && std::memcmp(page->data, page->bytes_before, page->bytes))
      std::memcpy(page->data, page->bytes_before, page->bytes);
}

std::vector<Region::Run> Region::runs(bool written) {
  const auto by_address = [](const Page* a, const Page* b) { return a->data < b->data; };
  if (!std::is_sorted(pages_.begin(), pages_.end(), by_address))
    std::sort(pages_.begin(), pages_.end(), by_address);
  std::vector<Run> runs;
  const auto add = [&](char* data, size_t bytes) {
    if (runs.empty() || runs.back().first + runs.back().second != data) runs.emplace_back(data, 0);
    runs.back().second += bytes;
  };
  for (Page* const& page : pages_) {
    if (&page + 8 < pages_.data() + pages_.size()) __builtin_prefetch((&page)[8]);
    const unsigned cells = written ? page->writes : page->reads, size = 1 << page->shift;
    if (cells * size == page->bytes) {
      add(page->data, page->bytes);
    } else if (cells || (written && page->has(kUpdateSlot))) {
      for (char* cell = page->data + -uintptr_t(page->data) % size; cell < page->data + page->bytes;
           cell += size)
        if (written ? page->is_written(page->cell_of(cell))
                    : bool(page->slots[kReadSlot][page->cell_of(cell)]))
          add(cell, size);
    }
  }
  return runs;
}

void Region::mark(Run run, bool written) const {
  if (written_)
    std::memset(written_ + (run.first - block.data), written ? tp::bridge::kWritten : 0, run.second);
}

}  // namespace __tp
