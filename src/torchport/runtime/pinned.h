// Pinned host memory, cached in powers of two. A freed block waits for the copies that use it.
#pragma once

#include <c10/core/Allocator.h>

#include "runtime/allocator.h"

namespace tp::pinned {

struct Stats {
  c10::CachingAllocator::Stat active_requests, active_bytes, allocations, allocated_bytes;
};

void* allocate(size_t bytes);
void free(void* data);
void empty_cache();

// A pool keeps its cached blocks apart from all others, and releases them with its last user.
void retain_pool(PoolId);
void release_pool(PoolId);
int pool_users(PoolId);
// This thread allocates from the innermost pool that it has entered. Each counts as a user.
void enter_pool(PoolId);
void leave_pool(PoolId);

bool contains(const void* address);
std::pair<const char*, size_t> range_around(const void* address);  // null if it is not pinned
bool record_stream(const void* address, Stream&);  // false if the address is not in one of our blocks
// A graph does not keep a block from its next owner, but must not touch unmapped pages. Null for memory that
// the graph has to keep whole: the user's own, and what was taken during a capture, which PyTorch never
// reuses.
std::shared_ptr<void> pages_for_graph(const void* address);

// Memory of the user's that is to count as pinned. Both answer whether they changed anything.
bool register_range(const void* data, size_t bytes);
bool unregister_range(const void* data);

Stats stats();
void reset_peaks();
void reset_totals();

}  // namespace tp::pinned
