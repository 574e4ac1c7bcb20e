// The device and pinned allocators, in the forms that torch.cuda.memory expects.
#include "dispatch/csrc/memory.h"

#include <c10/core/AllocatorConfig.h>

#include "dispatch/csrc/bindings/bindings.h"
#include "runtime/pinned.h"

namespace tp {
namespace {

using c10::CachingAllocator::Stat;
using State = CachingAllocator::State;

Callback explain_out_of_memory;
thread_local const char this_thread = 0;  // its address names the thread

py::dict dict_of(std::initializer_list<std::pair<const char*, py::object>> items) {
  py::dict result;
  for (const auto& [key, value] : items) result[key] = value;
  return result;
}

py::dict as_dict(const Stat& stat) {
  return dict_of({{"current", py::int_(stat.current)},
                  {"peak", py::int_(stat.peak)},
                  {"allocated", py::int_(stat.allocated)},
                  {"freed", py::int_(stat.freed)}});
}

py::dict as_dict(const c10::CachingAllocator::StatArray& columns) {
  return dict_of({{"all", as_dict(columns[0])},
                  {"small_pool", as_dict(columns[1])},
                  {"large_pool", as_dict(columns[2])}});
}

py::dict memory_stats(int device) {
  const MemoryStats stats = allocator(device).stats();
  py::dict result;
#define COLUMNS(name) result[#name] = as_dict(stats.name)
#define COUNT(name) result[#name] = stats.name
  COUNT(num_alloc_retries), COUNT(num_ooms), COUNT(max_split_size), COUNT(num_sync_all_streams);
  COUNT(num_device_alloc), COUNT(num_device_free);
  COLUMNS(allocation), COLUMNS(segment), COLUMNS(active), COLUMNS(inactive_split);
  COLUMNS(allocated_bytes), COLUMNS(reserved_bytes), COLUMNS(active_bytes), COLUMNS(inactive_split_bytes);
  COLUMNS(requested_bytes), COLUMNS(oversize_allocations), COLUMNS(oversize_segments);
#if TP_TORCH_SINCE(2, 12)
  COUNT(num_oom_rejections);
#endif
#if TP_TORCH_SINCE(2, 13)
  py::dict by_pool;
  for (const auto& [id, columns] : stats.reserved_bytes_by_private_pools)
    by_pool[py::cast(id)] = as_dict(columns);
  result["reserved_bytes_by_private_pools"] = by_pool;
#endif
#undef COLUMNS
#undef COUNT
  return result;
}

py::dict pinned_stats() {
  const pinned::Stats stats = pinned::stats();
  return dict_of({{"active_requests", as_dict(stats.active_requests)},
                  {"active_bytes", as_dict(stats.active_bytes)},
                  {"allocations", as_dict(stats.allocations)},
                  {"allocated_bytes", as_dict(stats.allocated_bytes)},
                  {"num_host_alloc", py::int_(stats.allocations.allocated)},
                  {"num_host_free", py::int_(stats.allocations.freed)}});
}

using BlockRow = std::tuple<uintptr_t, size_t, size_t, const char*>;  // address, bytes, requested, state
using SegmentRow = std::tuple<uintptr_t, PoolId, bool, std::vector<BlockRow>>;  // stream, pool, small, blocks

std::vector<SegmentRow> list_segments(int device) {
  CachingAllocator& memory = allocator(device);
  std::vector<SegmentRow> segments;
  Lock lock;
  for (const auto* first : memory.segments()) {
    std::vector<BlockRow> blocks;
    for (const auto* block = first; block; block = block->next) {
      const char* state = block->state == State::kAllocated         ? "active_allocated"
                          : block->state == State::kAwaitingStreams ? "active_pending_free"
                          : block->state == State::kUnmapped        ? "unmapped"
                                                                    : "inactive";
      blocks.emplace_back(uintptr_t(block->data), block->bytes, block->requested, state);
    }
    segments.emplace_back(uintptr_t(first->stream->queue.handle), first->list->pool->id, first->list->small,
                          blocks);
  }
  return segments;
}

// `scope` says whose allocations go to the pool: this "thread"'s, the current "stream"'s, or "all".
void begin_routing(int device, PoolId pool, const std::string& scope) {
  const char* thread = scope == "thread" ? &this_thread : nullptr;
  const Stream* stream = scope == "stream" ? &current_stream(device) : nullptr;
  allocator(device).begin_routing(pool, nullptr, [=](const Stream& asking) {
    return (!thread || thread == &this_thread) && (!stream || stream == &asking);
  });
}

void explain_with(py::object explain) {
  explain_out_of_memory.set(std::move(explain));
  CachingAllocator::explain_out_of_memory = [](int device, size_t wanted) {
    py::gil_scoped_acquire gil;
    return explain_out_of_memory.handle(device, wanted).cast<std::optional<std::string>>();
  };
}

}  // namespace

void bind_memory(Module& module) {
  module.def("limit_memory", [](size_t bytes) { CachingAllocator::capacity_override = bytes; });
  module.def("memory_stats", memory_stats);
  module.def("segments", list_segments);
  module.def("reset_peaks", [](int device) { allocator(device).reset_peaks(); });
  module.def("reset_totals", [](int device) { allocator(device).reset_totals(); });
  module.def("free_and_total", [](int device) { return allocator(device).free_and_total(); });
  module.def("memory_fraction", [](int device) { return allocator(device).fraction; });
  module.def("set_memory_fraction",
             [](double fraction, int device) { allocator(device).fraction = fraction; });
  module.def<MayWait>("empty_cache", [](PoolId pool) { device_memory()->emptyCache(pool); });
  module.def("is_caching", [] { return CachingAllocator::caching; });
  module.def("set_caching", [](bool caching) { CachingAllocator::caching = caching; });
  module.def("explain_out_of_memory", explain_with);
  module.def("publish_memory", [](uintptr_t place) { CachingAllocator::published = (int64_t*)place; });
  module.def("wants_expansion", c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments);
  module.def("allocate", [](size_t bytes, uintptr_t stream) {
    Stream& owner = stream_with_handle(current_device(), reinterpret_cast<void*>(stream));
    return bytes ? uintptr_t(allocator(owner.device()).allocate(bytes, owner)) : 0;
  });
  module.def("free", [](uintptr_t data) {
    TORCH_CHECK(!data || CachingAllocator::free(reinterpret_cast<void*>(data)),
                "invalid device pointer: ", data);
  });
  module.def("resize_storage",
             [](uintptr_t storage, size_t bytes) { resize_storage(&storage_at(storage), bytes); });

  module.def("new_pool_id", new_pool_id);
  module.def("retain_pool", [](int device, PoolId id) { allocator(device).retain_pool(id); });
  module.def("configure_pool", [](int device, PoolId id, bool lends_when_full, bool splits) {
    allocator(device).configure_pool(id, lends_when_full, splits);
  });
  module.def("release_pool", [](int device, PoolId id) { allocator(device).release_pool(id); });
  module.def("pool_users", [](int device, PoolId id) { return allocator(device).pool_users(id); });
  module.def("begin_routing", begin_routing);
  module.def("end_routing", [](int device, PoolId id) { allocator(device).end_routing(id, nullptr); });

  module.def("pinned_stats", pinned_stats);
  module.def("reset_pinned_peaks", pinned::reset_peaks);
  module.def("reset_pinned_totals", pinned::reset_totals);
  module.def<MayWait>("empty_pinned_cache", pinned::empty_cache);
  module.def("retain_pinned_pool", pinned::retain_pool);
  module.def("release_pinned_pool", pinned::release_pool);
  module.def("pinned_pool_users", pinned::pool_users);
  module.def("enter_pinned_pool", pinned::enter_pool);
  module.def("leave_pinned_pool", pinned::leave_pool);
  module.def("register_pinned",
             [](uintptr_t data, size_t bytes) { return pinned::register_range((void*)data, bytes); });
  module.def("unregister_pinned", [](uintptr_t data) { return pinned::unregister_range((void*)data); });
}

}  // namespace tp
