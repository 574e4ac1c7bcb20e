#include "runtime/allocator.h"

#include <c10/core/AllocatorConfig.h>
#include <unistd.h>

#include <bit>

#include "runtime/graph.h"

namespace tp {
namespace {

using Block = CachingAllocator::Block;
using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
using c10::CachingAllocator::format_size;
using c10::CachingAllocator::StatArray;

constexpr size_t kMiB = 1 << 20;
constexpr size_t kBlockUnit = 512, kSmallLimit = kMiB, kSegmentUnit = 2 * kMiB, kOwnSegmentFrom = 10 * kMiB;
constexpr int64_t kCachedWithoutConcern = 64 * kMiB;

auto& all_segments = *new std::map<uintptr_t, std::shared_ptr<Segment>>;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

size_t block_size(size_t bytes) {
  if (bytes <= kBlockUnit) return kBlockUnit;
  const size_t divisions = Config::roundup_power2_divisions(bytes);
  const bool divided = divisions > 1 && bytes > kBlockUnit * divisions;
  return round_up(bytes, divided ? std::bit_floor(bytes) / divisions : kBlockUnit);
}

size_t segment_size(size_t bytes) {
  if (bytes <= kSmallLimit) return kSegmentUnit;
  return bytes < kOwnSegmentFrom ? Config::large_segment_size() : round_up(bytes, kSegmentUnit);
}

// Counts in the total, and in the small or the large pool's column.
[[gnu::always_inline]] inline void count(StatArray& columns, const Block* block, int64_t change) {
  for (auto* stat : {&columns[0], &columns[block->list->small ? 1 : 2]})
    change >= 0 ? stat->increase(change) : stat->decrease(-change);
}

[[gnu::always_inline]] inline void count(StatArray& number, StatArray& bytes, const Block* block, int sign) {
  count(number, block, sign);
  count(bytes, block, sign * int64_t(block->bytes));
}

// As report/memory.py reads it.
std::atomic<int64_t>& figure(int device, const char* name) {
  return ledger::counter(c10::str("memory ", getpid(), " ", device, " ", name));
}

template <class Visit>
void for_each_stat(MemoryStats& stats, Visit visit) {
  for (StatArray* columns :
       {&stats.allocation, &stats.segment, &stats.active, &stats.inactive_split, &stats.allocated_bytes,
        &stats.reserved_bytes, &stats.active_bytes, &stats.inactive_split_bytes, &stats.requested_bytes})
    for (auto& stat : *columns) visit(stat);
#if TP_TORCH_SINCE(2, 13)
  for (auto& [id, columns] : stats.reserved_bytes_by_private_pools)
    for (auto& stat : columns) visit(stat);
#endif
  visit(stats.oversize_allocations);
  visit(stats.oversize_segments);
}

}  // namespace

bool CachingAllocator::caching = true, CachingAllocator::pads_blocks = false;
size_t CachingAllocator::capacity_override = 0, CachingAllocator::context_bytes = 0;
ska::flat_hash_map<void*, Block*>& CachingAllocator::live_blocks_ = *new ska::flat_hash_map<void*, Block*>;
int64_t* CachingAllocator::published = nullptr;
CachingAllocator::Watcher* CachingAllocator::watcher = nullptr;
CachingAllocator::Expansion* CachingAllocator::expansion = nullptr;
std::optional<std::string> (*CachingAllocator::explain_out_of_memory)(int, size_t) = nullptr;

PoolId new_pool_id(bool user_created) {
  static std::atomic<c10::CaptureId_t> last_of_graphs = 0, last_of_users = 0;
  return user_created ? PoolId{0, ++last_of_users} : PoolId{++last_of_graphs, 0};
}

Segment::~Segment() {
  release_quietly([&] { driver().release(device, data, bytes); });
}

void register_segment(int device, char* data, size_t bytes) {
  all_segments[reinterpret_cast<uintptr_t>(data)].reset(new Segment{device, data, bytes});
}

std::shared_ptr<Segment> segment_at(uintptr_t address) {
  auto after = all_segments.upper_bound(address);
  if (after == all_segments.begin()) return nullptr;
  const auto& [first, segment] = *--after;
  return address < first + segment->bytes ? segment : nullptr;
}

CachingAllocator& allocator(int device) {
  static std::array<std::atomic<CachingAllocator*>, kMaxDevices> made;
  check_device(device);
  if (made[device]) return *made[device];
  Lock lock;
  if (!made[device]) {
    const size_t total = std::get<int64_t>(driver().properties(device).at("total_memory"));
    const size_t wanted = CachingAllocator::capacity_override;
    made[device] = new CachingAllocator(device, wanted ? std::min(wanted, total) : total);
  }
  return *made[device];
}

Block* CachingAllocator::live_block(void* data) {
  const auto found = live_blocks_.find(data);
  return found == live_blocks_.end() ? nullptr : found->second;
}

CachingAllocator::CachingAllocator(int device, size_t capacity)
    : device_(device),
      capacity_(capacity),
      peak_allocated_{figure(device, "peak_allocated")},
      peak_reserved_{figure(device, "peak_reserved")} {
  figure(device, "total") += capacity;
}

void CachingAllocator::count_segment(const Block* block, int sign, Watcher::Event event) {
  if (!block->is_expandable) count(stats_.segment, block, sign);
  count(stats_.reserved_bytes, block, sign * int64_t(block->bytes));
  (sign > 0 ? stats_.num_device_alloc : stats_.num_device_free)++;
#if TP_TORCH_SINCE(2, 13)
  if (const PoolId id = block->list->pool->id; id != PoolId{}) {
    StatArray& columns = stats_.reserved_bytes_by_private_pools[id];
    count(columns, block, sign * int64_t(block->bytes));
    if (!columns[0].current) stats_.reserved_bytes_by_private_pools.erase(id);
  }
#endif
  peak_reserved_.see(stats_.reserved_bytes[0].current);
  if (published) published[device_] = stats_.reserved_bytes[0].current;
  if (watcher) watcher->on(event, *block, stats_);
}

bool CachingAllocator::has_room_for(size_t bytes) const {
  const double allowed = std::min(capacity_ * fraction, double(capacity_) - context_bytes);
  return stats_.reserved_bytes[0].current + bytes <= allowed + overdraft_;
}

bool CachingAllocator::SmallestFirst::operator()(const Block* a, const Block* b) const {
  return std::tie(a->stream, a->bytes, a->data) < std::tie(b->stream, b->bytes, b->data);
}

void* CachingAllocator::allocate(size_t requested, Stream& stream, Purpose purpose) {
  check_not_in_bad_fork();
  TORCH_CHECK_WITH(OutOfMemoryError, requested < size_t{1} << 60, platform_name,
                   " out of memory. Tried to allocate more than 1EB memory.");
  const size_t bytes = block_size(requested + pads_blocks);
  if (watcher) watcher->before_allocating();
  {
    Lock lock;
    if (!waiting_.empty()) finish_waiting(/*block_until_done=*/false);
    Pool* pool = &shared_pool_;
    for (const Route& route : routes_)
      if (route.accepts(stream)) pool = route.pool;  // the innermost wins
    if (Block* block = obtain(bytes, stream, *pool, purpose)) {
      split(block, bytes);
      count_split_change(block);
      block->requested = requested;
      block->state = State::kScratch;
      live_blocks_.emplace(block->data, block);
      if (purpose == Purpose::kTensor) count_as_allocated(block);
      return block->data;
    }
    if (watcher) watcher->on(Watcher::kOom, {nullptr, bytes, &stream}, stats_);
  }
  const size_t wanted = segment_size(bytes);
  if (const auto explanation = explain_out_of_memory ? explain_out_of_memory(device_, wanted) : "")
    fail_out_of_memory(wanted, *explanation);
  Lock(), overdraft_ += wanted;
  return allocate(requested, stream, purpose);
}

Block* CachingAllocator::obtain(size_t bytes, Stream& stream, Pool& pool, Purpose purpose) {
  const auto list_of = [&](Pool& pool) -> FreeList& {
    return bytes <= kSmallLimit ? pool.small : pool.large;
  };
  if (Block* block = take_cached(list_of(pool), bytes, stream)) return block;
  if (purpose == Purpose::kTensor && !stream.capture)
    check_legal_during_captures("taking more device memory", nullptr);
  if (Block* block = add_segment(list_of(pool), bytes, stream)) return block;
  for (auto& [id, lender] : private_pools_)
    if (Block* block = lender.lends_when_full ? take_cached(list_of(lender), bytes, stream) : nullptr)
      return block;
  if (any_capture_under_way()) return nullptr;  // releasing memory would wait for the device
  empty_cache();
  stats_.num_alloc_retries++;
  if (Block* block = take_cached(list_of(pool), bytes, stream)) return block;
  return add_segment(list_of(pool), bytes, stream);
}

Block* CachingAllocator::take_cached(FreeList& list, size_t bytes, Stream& stream) {
  if (expansion && expansion->is_on()) return expansion->take(*this, list, bytes, stream, /*may_map=*/false);
  Block wanted{nullptr, bytes, &stream, &list};
  const auto found = list.blocks.lower_bound(&wanted);
  if (found == list.blocks.end() || (*found)->stream != &stream) return nullptr;
  Block* block = *found;
  // Blocks past max_split_size_mb are never split, so they serve only requests of about their size.
  const size_t limit = Config::max_split_size();
  if (block->bytes >= (bytes < limit ? limit : bytes + Config::max_non_split_rounding_size())) return nullptr;
  unlist(block);
  return block;
}

Block* CachingAllocator::add_segment(FreeList& list, size_t wanted, Stream& stream) {
  if (expansion && expansion->is_on()) return expansion->take(*this, list, wanted, stream, /*may_map=*/true);
  const size_t bytes = segment_size(wanted);
  if (!has_room_for(bytes)) return nullptr;
  discard_cached();
  auto* data = static_cast<char*>(driver().allocate(device_, bytes));
  if (!data) return nullptr;
  register_segment(device_, data, bytes);
  Block* block = first_blocks_[data] = new Block{data, bytes, &stream, &list};
  count_segment(block, +1, Watcher::kSegmentAlloc);
  if (bytes >= Config::max_split_size()) stats_.oversize_segments.increase(1);
  return block;
}

// A virtual GPU may be far larger than its machine. When sizes keep growing, as in decoding, the
// cache would fill it with blocks that are never used again, so their pages go back to the system.
void CachingAllocator::discard_cached() {
  if (stats_.reserved_bytes[0].current - stats_.active_bytes[0].current < kCachedWithoutConcern) return;
  for (Block* block : shared_pool_.large.blocks)
    if (!std::exchange(block->discarded, true)) driver().discard(block->data, block->bytes);
}

void CachingAllocator::split(Block* block, size_t bytes) {
  const size_t spare = block->bytes - bytes;
  const bool worthwhile = block->list->small || block->is_expandable
                              ? spare >= kBlockUnit
                              : spare > kSmallLimit && bytes < Config::max_split_size();
  if (worthwhile && block->list->pool->splits) list_as_free(cut(block, bytes));
}

Block* CachingAllocator::cut(Block* block, size_t bytes) {
  Block* rest = spare_block_ ? spare_block_.release() : new Block;
  *rest = {block->data + bytes, block->bytes - bytes, block->stream, block->list, block, block->next};
  rest->is_expandable = block->is_expandable;
  if (block->next) block->next->previous = rest;
  block->next = rest;
  block->bytes = bytes;
  return rest;
}

void CachingAllocator::list_as_free(Block* block) {
  if (spare_node_) {
    spare_node_.value() = block;
    block->list->blocks.insert(std::move(spare_node_));
  } else {
    block->list->blocks.insert(block);
  }
  if (!block->is_split() || block->is_expandable) return;
  split_change_.blocks++;
  split_change_.bytes += block->bytes;
}

void CachingAllocator::unlist(Block* block) {
  spare_node_ = block->list->blocks.extract(block);
  if (!block->is_split() || block->is_expandable) return;
  split_change_.blocks--;
  split_change_.bytes -= block->bytes;
}

void CachingAllocator::count_split_change(const Block* block) {
  count(stats_.inactive_split, block, std::exchange(split_change_.blocks, 0));
  count(stats_.inactive_split_bytes, block, std::exchange(split_change_.bytes, 0));
}

void CachingAllocator::count_as_allocated(Block* block) {
  block->state = State::kAllocated;
  count(stats_.allocation, stats_.allocated_bytes, block, +1);
  count(stats_.active, stats_.active_bytes, block, +1);
  count(stats_.requested_bytes, block, block->requested);
  if (block->bytes >= Config::max_split_size()) stats_.oversize_allocations.increase(1);
  if (checker)
    checker->on_allocate(block->data, block->requested, block->stream->slot,
                         block->list->pool != &shared_pool_);
  peak_allocated_.see(stats_.allocated_bytes[0].current);
  if (watcher) watcher->on(Watcher::kAlloc, *block, stats_);
  note_usage();
}

bool CachingAllocator::adopt(void* scratch) {
  Lock lock;
  Block* block = live_block(scratch);
  if (!block || block->state != State::kScratch) return false;
  allocator(block->stream->device()).count_as_allocated(block);
  return true;
}

bool CachingAllocator::record_stream(void* data, Stream& stream) {
  Lock lock;
  Block* block = live_block(data);
  if (!block) return false;
  auto& others = block->other_streams;
  if (&stream != block->stream && std::ranges::find(others, &stream) == others.end())
    others.push_back(&stream);
  return true;
}

bool CachingAllocator::free(void* data) {
  Lock lock;
  const auto found = live_blocks_.find(data);
  if (found == live_blocks_.end()) return false;
  Block* block = found->second;
  live_blocks_.erase(found);
  if (!in_bad_fork()) allocator(block->stream->device()).release(block);
  return true;
}

void CachingAllocator::release(Block* block) {
  if (block->state == State::kScratch) return make_free(block);
  count(stats_.allocation, stats_.allocated_bytes, block, -1);
  if (block->bytes >= Config::max_split_size()) stats_.oversize_allocations.decrease(1);
  if (checker) checker->on_free(block->data, block->other_streams);
  if (watcher) watcher->on(Watcher::kFreeRequested, *block, stats_);
  note_usage();
  if (block->other_streams.empty()) {
    make_free(block);
  } else {
    block->state = State::kAwaitingStreams;
    waiting_.push_back({block, {}});
    if (!any_capture_under_way()) release_quietly([&] { start_waiting(waiting_.back()); });
  }
  if (!caching && !any_capture_under_way()) release_quietly([&] { empty_cache(); });
}

void CachingAllocator::make_free(Block* block) {
  if (std::exchange(block->state, State::kFree) != State::kScratch) {
    count(stats_.active, stats_.active_bytes, block, -1);
    count(stats_.requested_bytes, block, -int64_t(block->requested));
    if (watcher) watcher->on(Watcher::kFreeCompleted, *block, stats_);
  }
  const auto absorb_next = [this](Block* kept) {
    Block* gone = kept->next;
    kept->bytes += gone->bytes;
    kept->next = gone->next;
    if (kept->next) kept->next->previous = kept;
    spare_block_.reset(gone);
  };
  if (block->next && block->next->state == State::kFree) {
    unlist(block->next);
    absorb_next(block);
  }
  if (block->previous && block->previous->state == State::kFree) {
    block = block->previous;
    unlist(block);
    absorb_next(block);
  }
  block->discarded = false;
  list_as_free(block);
  count_split_change(block);
}

void CachingAllocator::start_waiting(Waiting& waiting) {
  for (Stream* stream : std::exchange(waiting.block->other_streams, {}))
    waiting.fences.emplace_back(stream->queue);
}

void CachingAllocator::finish_waiting(bool block_until_done) {
  if (any_capture_under_way()) return;  // a capturing stream cannot be asked how far it is
  std::erase_if(waiting_, [&](Waiting& waiting) {
    start_waiting(waiting);
    if (!std::ranges::all_of(waiting.fences, [&](Fence& fence) { return fence.passed(block_until_done); }))
      return false;
    make_free(waiting.block);
    return true;
  });
}

void CachingAllocator::release_segments(Pool& pool) {
  if (expansion) expansion->unmap_free(*this, pool);
  for (FreeList* list : {&pool.small, &pool.large}) {
    std::erase_if(list->blocks, [&](Block* block) {
      if (block->is_split()) return false;
      count_segment(block, -1, Watcher::kSegmentFree);
      if (block->bytes >= Config::max_split_size()) stats_.oversize_segments.decrease(1);
      if (checker) checker->on_release(block->data, block->bytes);
      first_blocks_.erase(block->data);
      all_segments.erase(reinterpret_cast<uintptr_t>(block->data));
      delete block;
      return true;
    });
  }
}

void CachingAllocator::empty_cache(PoolId only) {
  Lock lock;
  if (any_capture_under_way() || in_bad_fork()) return;
  if (only == PoolId{}) {
    stats_.num_sync_all_streams++;
    finish_waiting(/*block_until_done=*/true);
    release_segments(shared_pool_);
  }
  for (auto& [id, pool] : private_pools_)
    if (pool.users == 0 && (only == PoolId{} || only == id)) release_segments(pool);
  std::set<const Pool*> with_memory;
  for (const auto& [data, block] : first_blocks_) with_memory.insert(block->list->pool);
  std::erase_if(private_pools_, [&](const auto& entry) {
    return !entry.second.users && !with_memory.contains(&entry.second);
  });
  note_usage();
}

CachingAllocator::Pool& CachingAllocator::retain_pool(PoolId id) {
  Lock lock;
  Pool& pool = private_pools_[id];
  pool.id = id;
  pool.users++;
  return pool;
}

void CachingAllocator::configure_pool(PoolId id, bool lends_when_full, bool splits) {
  Lock lock;
  private_pools_.at(id).lends_when_full = lends_when_full;
  private_pools_.at(id).splits = splits;
}

void CachingAllocator::release_pool(PoolId id) {
  Lock lock;
  TORCH_CHECK(pool_users(id) > 0, "Memory pool (", id.first, ", ", id.second, ") is not in use");
  private_pools_.at(id).users--;
}

int CachingAllocator::pool_users(PoolId id) {
  Lock lock;
  const auto found = private_pools_.find(id);
  return found == private_pools_.end() ? 0 : found->second.users;
}

void CachingAllocator::begin_routing(PoolId id, const void* owner, StreamFilter accepts) {
  Lock lock;
  routes_.push_back({&retain_pool(id), owner, std::move(accepts)});
}

void CachingAllocator::end_routing(PoolId id, const void* owner) {
  Lock lock;
  const auto route =
      std::ranges::find_if(routes_, [&](const Route& r) { return r.pool->id == id && r.owner == owner; });
  TORCH_CHECK(route != routes_.end(), "endAllocatePool: not currently recording to mempool_id");
  routes_.erase(route);
}

MemoryStats CachingAllocator::stats() {
  Lock lock;
  stats_.max_split_size = Config::max_split_size();
  return stats_;
}

void CachingAllocator::reset_peaks() {
  Lock lock;
  for_each_stat(stats_, [](auto& stat) { stat.reset_peak(); });
}

void CachingAllocator::reset_totals() {
  Lock lock;
  for_each_stat(stats_, [](auto& stat) { stat.reset_accumulated(); });
  stats_.num_alloc_retries = stats_.num_ooms = stats_.num_sync_all_streams = 0;
  stats_.num_device_alloc = stats_.num_device_free = 0;
}

std::pair<size_t, size_t> CachingAllocator::free_and_total() {
  check_not_in_bad_fork();
  Lock lock;
  const size_t used = std::min(capacity_, stats_.reserved_bytes[0].current + context_bytes);
  return {std::min(capacity_ - used, driver().free_memory(device_)), capacity_};
}

const Block* CachingAllocator::block_at(const Segment& segment, const void* address) const {
  const Block* block = first_blocks_.at(segment.data);
  while (block->next && block->next->data <= address) block = block->next;
  return block;
}

std::vector<const Block*> CachingAllocator::segments() const {
  std::vector<const Block*> blocks;
  for (const auto& [data, block] : first_blocks_) blocks.push_back(block);
  return blocks;
}

void CachingAllocator::note_usage() {
  if (trace::enabled)
    trace::memory(device_, stats_.allocated_bytes[0].current, stats_.reserved_bytes[0].current);
}

void CachingAllocator::fail_out_of_memory(size_t bytes, const std::string& explanation) {
  Lock(), stats_.num_ooms++;
  const auto [free, total] = free_and_total();
  const MemoryStats now = stats();
  const size_t allocated = now.allocated_bytes[0].current, allowed = total * fraction;
  TORCH_CHECK_WITH(OutOfMemoryError, false, platform_name, " out of memory. Tried to allocate ",
                   format_size(bytes), ". GPU ", device_, " has a total capacity of ", format_size(total),
                   " of which ", format_size(free), " is free. ",
                   fraction < 1 ? format_size(allowed) + " allowed; " : "", "Of the allocated memory ",
                   format_size(allocated), " is allocated by PyTorch, and ",
                   format_size(now.reserved_bytes[0].current - allocated),
                   " is reserved by PyTorch but unallocated.", explanation);
}

}  // namespace tp
