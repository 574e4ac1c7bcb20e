// Note [Expandable segments]
// With `expandable_segments:True`, each stream's pool is one long range of addresses, whose pages are mapped
// as they are needed and unmapped when the cache is emptied. A virtual GPU's pages cost nothing until they
// are written, so here the whole range exists at once, and mapping is only counted. What is not mapped is a
// block in the state kUnmapped.
#include <c10/core/AllocatorConfig.h>

#include "runtime/allocator.h"
#include "runtime/checker.h"

namespace tp {

class CachingAllocator::Expander final : public Expansion {
 public:
  bool is_on() override { return Config::use_expandable_segments(); }

  Block* take(CachingAllocator& owner, FreeList& list, size_t bytes, Stream& stream, bool may_map) override {
    Block* block = may_map ? mapped_anew(owner, list, bytes, stream) : best_fit(list, bytes, stream);
    if (block) owner.unlist(block);
    return block;
  }

  void unmap_free(CachingAllocator& owner, Pool& pool) override {
    for (FreeList* list : {&pool.small, &pool.large})
      for (Block* block : std::vector(list->blocks.begin(), list->blocks.end()))
        if (block->is_expandable) unmap_whole_pages(owner, block);
  }

 private:
  using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

  static size_t page_of(const FreeList& list) { return list.small ? 2 << 20 : Config::large_segment_size(); }
  static size_t in_pages(size_t bytes, size_t page) { return (bytes + page - 1) / page * page; }
  static bool is_unmapped(const Block* block) { return block && block->state == State::kUnmapped; }

  // A block that can grow counts with the size that it could reach.
  static Block* best_fit(FreeList& list, size_t bytes, Stream& stream) {
    const auto reach = [](const Block* b) { return b->bytes + (is_unmapped(b->next) ? b->next->bytes : 0); };
    Block wanted{nullptr, bytes, &stream, &list}, *best = nullptr;
    for (auto each = list.blocks.lower_bound(&wanted); each != list.blocks.end(); ++each) {
      if ((*each)->stream != &stream || (best && reach(*each) >= reach(best))) break;
      best = *each;
    }
    return best;
  }

  // The lowest place with so many bytes that are free or unmapped.
  static Block* first_gap(CachingAllocator& owner, FreeList& list, size_t bytes, Stream& stream) {
    for (const auto& [data, first] : owner.first_blocks_) {
      if (!first->is_expandable || first->list != &list || first->stream != &stream) continue;
      Block* start = nullptr;
      for (Block* block = first; block; block = block->next) {
        start = !block->is_free() ? nullptr : start ? start : block;
        if (start && block->data + block->bytes >= start->data + bytes) return start;
      }
    }
    // With a page to spare, so that it is never mapped whole and taken for an ordinary segment.
    const size_t page = page_of(list), size = in_pages(std::max(owner.capacity_ / 8 * 9, bytes), page) + page;
    auto* data = static_cast<char*>(driver().allocate(owner.device_, size));
    if (!data) return nullptr;
    register_segment(owner.device_, data, size);
    Block* range = owner.first_blocks_[data] = new Block{data, size, &stream, &list};
    range->state = State::kUnmapped, range->is_expandable = true;
    return range;
  }

  static Block* mapped_anew(CachingAllocator& owner, FreeList& list, size_t bytes, Stream& stream) {
    if (bytes > owner.capacity_ + owner.overdraft_) return nullptr;
    Block* start = first_gap(owner, list, bytes, stream);
    if (!start) return nullptr;
    const char* end = start->data + bytes;
    const auto needed = [&](const Block* b) {
      return std::min(b->bytes, in_pages(end - b->data, page_of(list)));
    };
    size_t total = 0;
    for (Block* block = start; block && block->data < end; block = block->next)
      if (is_unmapped(block)) total += needed(block);
    if (!owner.has_room_for(total)) return nullptr;
    owner.discard_cached();
    while (is_unmapped(start) || start->bytes < bytes) {
      Block* block = is_unmapped(start) ? start : start->next;
      if (needed(block) < block->bytes) owner.cut(block, needed(block))->state = State::kUnmapped;
      owner.count_segment(block, +1, Watcher::kMap);
      block->state = State::kScratch;  // which is freed with nothing counted
      owner.make_free(block);
    }
    return start;
  }

  static void unmap_whole_pages(CachingAllocator& owner, Block* block) {
    const size_t page = page_of(*block->list);
    const size_t offset = block->data - segment_at(uintptr_t(block->data))->data;
    const size_t first = in_pages(offset, page), last = (offset + block->bytes) / page * page;
    if (first >= last) return;
    owner.unlist(block);
    if (first > offset) owner.list_as_free(std::exchange(block, owner.cut(block, first - offset)));
    if (block->bytes > last - first) owner.list_as_free(owner.cut(block, last - first));
    block->state = State::kUnmapped;
    owner.count_segment(block, -1, Watcher::kUnmap);
    if (checker) checker->on_release(block->data, block->bytes);
    driver().discard(block->data, block->bytes);
    if (is_unmapped(block->previous)) block = block->previous;
    while (is_unmapped(block->next)) {
      const std::unique_ptr<Block> gone(block->next);
      block->bytes += gone->bytes;
      if ((block->next = gone->next)) block->next->previous = block;
    }
  }
};

}  // namespace tp
