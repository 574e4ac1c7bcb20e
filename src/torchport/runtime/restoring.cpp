// Putting a pool's blocks back as they were. Only the part `trees` needs it.
#include "runtime/allocator.h"

namespace tp {

void CachingAllocator::allocate_at(char* data, size_t bytes, size_t requested) {
  Lock lock;
  finish_waiting(/*block_until_done=*/true);
  const auto after = first_blocks_.upper_bound(data);
  Block* block = after == first_blocks_.begin() ? nullptr : std::prev(after)->second;
  while (block && block->data + block->bytes <= data) block = block->next;
  TORCH_CHECK(block && block->state == State::kFree && data + bytes <= block->data + block->bytes,
              "cannot restore a memory pool: one of its blocks is in use, or has been released");
  unlist(block);
  if (block->data < data) {
    Block* before = std::exchange(block, cut(block, data - block->data));
    list_as_free(before);
  }
  if (block->bytes > bytes) list_as_free(cut(block, bytes));
  count_split_change(block);
  block->requested = requested;
  live_blocks_.emplace(data, block);
  count_as_allocated(block);
}

}  // namespace tp
