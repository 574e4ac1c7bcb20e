#include "runtime/pinned.h"

#include <bit>
#include <list>
#include <set>

#include "runtime/fence.h"
#include "runtime/graph.h"

namespace tp::pinned {
namespace {

struct HostBlock {
  size_t bytes;
  bool registered = false;
  PoolId pool;
  std::set<Stream*> streams;
  std::list<Fence> fences;
  std::shared_ptr<void> pages;
  bool taken_in_capture = false;
};

struct Cache {
  std::map<const char*, HostBlock> blocks;
  std::map<std::pair<PoolId, size_t>, std::vector<void*>> free_blocks;  // by pool and size
  std::map<PoolId, int> pool_users;
  std::vector<void*> waiting;
  Stats stats;
};
Cache& cache = *new Cache;

struct EnteredPools : std::vector<PoolId> {
  ~EnteredPools() {
    for (PoolId pool : *this) release_quietly([&] { release_pool(pool); });
  }
};
thread_local EnteredPools entered_pools;

HostBlock& block_of(void* data) { return cache.blocks.at(static_cast<char*>(data)); }

HostBlock* block_around(const void* address) {
  auto after = cache.blocks.upper_bound(static_cast<const char*>(address));
  if (after == cache.blocks.begin()) return nullptr;
  auto& [first, block] = *--after;
  return address < first + block.bytes ? &block : nullptr;
}

void start_waiting(HostBlock& block) {
  for (Stream* stream : std::exchange(block.streams, {})) block.fences.emplace_back(stream->queue);
}

void make_free(void* data) {
  const size_t bytes = block_of(data).bytes;
  cache.free_blocks[{block_of(data).pool, bytes}].push_back(data);
  cache.stats.active_requests.decrease(1);
  cache.stats.active_bytes.decrease(bytes);
}

void finish_waiting() {
  if (any_capture_under_way()) return;  // a capturing stream cannot be asked how far it is
  std::erase_if(cache.waiting, [](void* data) {
    HostBlock& block = block_of(data);
    start_waiting(block);
    std::erase_if(block.fences, [](Fence& fence) { return fence.passed(/*block_until_done=*/false); });
    if (block.fences.empty()) make_free(data);
    return block.fences.empty();
  });
}

template <class IsUnwanted>
void release_cached(IsUnwanted is_unwanted) {
  if (any_capture_under_way() || in_bad_fork()) return;
  finish_waiting();
  std::erase_if(cache.free_blocks, [&](const auto& entry) {
    const auto [pool, bytes] = entry.first;
    if (!is_unwanted(pool)) return false;
    for (void* data : entry.second) {
      cache.blocks.erase(static_cast<char*>(data));
      cache.stats.allocations.decrease(1);
      cache.stats.allocated_bytes.decrease(bytes);
    }
    return true;
  });
}

template <class Visit>
void for_each_stat(Visit visit) {
  Lock lock;
  Stats& stats = cache.stats;
  for (auto* stat : {&stats.active_requests, &stats.active_bytes, &stats.allocations, &stats.allocated_bytes})
    visit(*stat);
}

}  // namespace

void* allocate(size_t requested) {
  check_device(0);
  check_not_in_bad_fork();
  const size_t bytes = std::bit_ceil(requested);
  Lock lock;
  finish_waiting();
  const PoolId pool = entered_pools.empty() ? PoolId{} : entered_pools.back();
  std::vector<void*>& cached = cache.free_blocks[{pool, bytes}];
  if (cached.empty()) {
    if (!current_stream(current_device()).capture)
      check_legal_during_captures("pinning more memory", nullptr);
    void* fresh = driver().allocate_pinned(bytes);
    if (!fresh)
      fail(Failure::kOutOfMemory, c10::str("out of memory: cannot pin ", bytes, " bytes of host memory"));
    cache.blocks[static_cast<char*>(fresh)] = {bytes, /*registered=*/false, pool};
    block_of(fresh).pages = {fresh,
                             [](void* data) { release_quietly([&] { driver().release_pinned(data); }); }};
    cache.stats.allocations.increase(1);
    cache.stats.allocated_bytes.increase(bytes);
    cached.push_back(fresh);
  }
  void* data = cached.back();
  cached.pop_back();
  block_of(data).taken_in_capture = current_stream(current_device()).capture;
  cache.stats.active_requests.increase(1);
  cache.stats.active_bytes.increase(bytes);
  if (checker) checker->on_allocate(data, requested, Checker::kHostSlot, false);
  return data;
}

void free(void* data) {
  if (!data || in_bad_fork()) return;
  Lock lock;
  HostBlock& block = block_of(data);
  if (checker) checker->on_release(data, block.bytes);
  if (block.streams.empty()) return make_free(data);
  cache.waiting.push_back(data);
  if (!any_capture_under_way()) release_quietly([&] { start_waiting(block); });
}

void empty_cache() {
  Lock lock;
  release_cached([](PoolId pool) { return !cache.pool_users.contains(pool); });
}

void retain_pool(PoolId pool) {
  Lock lock;
  cache.pool_users[pool]++;
}

void release_pool(PoolId pool) {
  Lock lock;
  if (--cache.pool_users.at(pool)) return;
  cache.pool_users.erase(pool);
  release_cached([&](PoolId other) { return other == pool; });
}

int pool_users(PoolId pool) {
  Lock lock;
  const auto found = cache.pool_users.find(pool);
  return found == cache.pool_users.end() ? 0 : found->second;
}

void enter_pool(PoolId pool) {
  Lock lock;
  TORCH_CHECK(pool_users(pool), "Pool (", pool.first, ", ", pool.second, ") is not a live HostMemPool");
  retain_pool(pool);
  entered_pools.push_back(pool);
}

void leave_pool(PoolId pool) {
  TORCH_CHECK(!entered_pools.empty() && entered_pools.back() == pool, "Pool (", pool.first, ", ", pool.second,
              ") is not the innermost HostMemPool that this thread has entered");
  entered_pools.pop_back();
  release_pool(pool);
}

bool contains(const void* address) {
  Lock lock;
  return block_around(address);
}

std::pair<const char*, size_t> range_around(const void* address) {
  Lock lock;
  if (!block_around(address)) return {};
  const auto& [first, block] = *std::prev(cache.blocks.upper_bound(static_cast<const char*>(address)));
  return {first, block.bytes};
}

std::shared_ptr<void> pages_for_graph(const void* address) {
  Lock lock;
  const HostBlock* block = block_around(address);
  return block && !block->taken_in_capture ? block->pages : nullptr;
}

bool record_stream(const void* address, Stream& stream) {
  Lock lock;
  HostBlock* block = block_around(address);
  if (!block || block->registered) return false;
  block->streams.insert(&stream);
  return true;
}

bool register_range(const void* data, size_t bytes) {
  Lock lock;
  if (block_around(data)) return false;
  cache.blocks[static_cast<const char*>(data)] = {bytes, /*registered=*/true};
  if (checker) checker->on_allocate(data, bytes, Checker::kHostSlot, false);
  return true;
}

bool unregister_range(const void* data) {
  Lock lock;
  const auto found = cache.blocks.find(static_cast<const char*>(data));
  if (found == cache.blocks.end() || !found->second.registered) return false;
  if (checker) checker->on_release(data, found->second.bytes);
  cache.blocks.erase(found);
  return true;
}

Stats stats() {
  Lock lock;
  return cache.stats;
}

void reset_peaks() {
  for_each_stat([](auto& stat) { stat.reset_peak(); });
}

void reset_totals() {
  for_each_stat([](auto& stat) { stat.reset_accumulated(); });
}

}  // namespace tp::pinned
