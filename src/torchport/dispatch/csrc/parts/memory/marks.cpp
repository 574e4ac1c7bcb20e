// A device's memory goes by its address, which graphs and kernels keep without the storage.
#include "dispatch/csrc/parts/memory/marks.h"

namespace tp::marks {
namespace {

struct Range {
  uintptr_t end;
  Mark mark;
};
auto& ranges = *new std::map<uintptr_t, Range>;  // they never overlap

// A weak reference keeps the key from being used again, and none of the memory.
struct OnCpu {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  Mark mark;
};
auto& on_cpu = *new std::unordered_map<const c10::StorageImpl*, OnCpu>;
size_t size_at_next_sweep = 1024;

bool is_device_memory(const c10::Storage& storage) {
  return storage.device_type() == device_type || segment_at(uintptr_t(storage.data()));
}

void put_range(uintptr_t begin, uintptr_t end, Mark mark) {
  // A storage may be part of a block, as an extension's `from_blob` makes.
  if (auto after = ranges.upper_bound(begin); after != ranges.begin()) {
    auto& [first, range] = *--after;
    if (range.end >= end && range.end - first > end - begin)
      return void(range.mark = std::max(range.mark, mark));
  }
  forget(reinterpret_cast<const char*>(begin), end - begin);
  if (mark != kReal && begin < end) ranges[begin] = {end, mark};
}

}  // namespace

Mark at(uintptr_t address) {
  Lock lock;
  const auto after = ranges.upper_bound(address);
  return after != ranges.begin() && address < std::prev(after)->second.end ? std::prev(after)->second.mark
                                                                           : kReal;
}

void put_on_block(uintptr_t address, Mark mark) {
  Lock lock;
  const auto segment = segment_at(address);
  if (!segment) return;
  const auto* block = allocator(segment->device).block_at(*segment, reinterpret_cast<const void*>(address));
  const auto begin = uintptr_t(block->data);
  if (!block->is_free()) put_range(begin, begin + block->requested, mark);
}

void forget(const char* data, size_t bytes) {
  auto each = ranges.upper_bound(uintptr_t(data));
  if (each != ranges.begin() && std::prev(each)->second.end > uintptr_t(data)) --each;
  while (each != ranges.end() && each->first < uintptr_t(data) + bytes) each = ranges.erase(each);
}

Mark of(const c10::Storage& storage) {
  Lock lock;
  if (is_device_memory(storage)) return at(uintptr_t(storage.data()));
  const auto found = on_cpu.find(storage.unsafeGetStorageImpl());
  return found == on_cpu.end() ? kReal : found->second.mark;
}

void put(const c10::Storage& storage, Mark mark) {
  Lock lock;
  const auto begin = uintptr_t(storage.data());
  if (is_device_memory(storage)) return put_range(begin, begin + storage.nbytes(), mark);
  if (mark == kReal) return void(on_cpu.erase(storage.unsafeGetStorageImpl()));
  on_cpu.insert_or_assign(storage.unsafeGetStorageImpl(), OnCpu{storage.getWeakStorageImpl(), mark});
  if (on_cpu.size() < size_at_next_sweep) return;
  std::erase_if(on_cpu, [](const auto& entry) { return entry.second.storage.expired(); });
  size_at_next_sweep = 2 * on_cpu.size() + 1024;
}

}  // namespace tp::marks
