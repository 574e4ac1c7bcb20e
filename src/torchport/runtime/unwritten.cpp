#include "runtime/unwritten.h"

#include <cstring>

namespace tp::unwritten {

std::atomic<size_t> records = 0;

namespace {

using bridge::kWritten;

struct Record {
  uintptr_t begin, end;
  Site origin;
  Map map;  // null while nothing is written
  bool is_lent = false, is_complete = false;
  // Code that we cannot see, such as a library's through ctypes, may write too. It would change these.
  std::array<char, 16> first_bytes;
  size_t watched = 0;
};

auto& by_address = *new std::map<uintptr_t, Record>;

void erase(const Record& record) {
  by_address.erase(uintptr_t(record.begin));
  records = by_address.size();
}

void complete(Record& record) {
  if (record.is_lent)
    record.is_complete = true;
  else
    erase(record);
}

Record* around(uintptr_t address) {
  const auto after = by_address.upper_bound(address);
  if (after == by_address.begin()) return nullptr;
  Record& record = std::prev(after)->second;
  return address < record.end && !record.is_complete ? &record : nullptr;
}

Record* record_of(const Region& region) {
  Record* record = region.empty() ? nullptr : around(region.begin());
  return record && region.end() <= record->end ? record : nullptr;
}

// For a reader, which must not be told of bytes that were written behind our back.
Record* trusted(Record* record) {
  if (!record) return nullptr;
  const auto* now = reinterpret_cast<const char*>(record->begin);
  for (size_t i = 0; i < record->watched; i++)
    if (now[i] != record->first_bytes[i] && !(record->map && record->map.get()[i]))
      return complete(*record), nullptr;
  return record;
}

// Its pages take no memory until they are written.
unsigned char* made_map(Record& record) {
  if (!record.map) {
    auto* fresh = static_cast<unsigned char*>(std::calloc(record.end - record.begin, 1));
    TORCH_CHECK_WITH(OutOfMemoryError, fresh, "torchport: --check has no memory left for a tensor's record");
    record.map = Map(fresh, std::free);
  }
  return record.map.get();
}

unsigned char* first_of(Record& record, const Region& region) {
  return made_map(record) + (region.begin() - record.begin);
}

bool is_whole(const Record& record, const Region& region) {
  return region.dense() && region.begin() == record.begin && region.end() == record.end;
}

// Whether `test(first, bytes)` holds for a run of adjacent bytes. It stops at the first.
template <class Byte, class Test>
bool any_run(Byte* first, c10::ArrayRef<Region::Axis> axes, const Test& test) {
  if (axes.size() == 1) return test(first, axes[0].last + 1);
  for (int64_t index = 0; index <= axes.back().last; index++)
    if (any_run(first + index * axes.back().stride, axes.slice(0, axes.size() - 1), test)) return true;
  return false;
}

Record& add(const void* data, size_t bytes, Site origin) {
  const auto begin = reinterpret_cast<uintptr_t>(data);
  Record& record = by_address[begin];
  record.begin = begin, record.end = begin + bytes, record.origin = origin;
  records = by_address.size();
  return record;
}

}  // namespace

void start(const void* data, size_t bytes, Site origin) {
  // A reused block often holds the very values that it is about to get again.
  *static_cast<char*>(const_cast<void*>(data)) ^= 1;
  start_copy(data, bytes, origin);
}

void start_copy(const void* data, size_t bytes, Site origin) {
  if (by_address.contains(reinterpret_cast<uintptr_t>(data))) return;  // a kernel may still hold its map
  Record& record = add(data, bytes, origin);
  record.watched = std::min(bytes, record.first_bytes.size());
  std::memcpy(record.first_bytes.data(), data, record.watched);
}

bool is_open(const void* data) { return around(reinterpret_cast<uintptr_t>(data)); }

bool stop_watching(const void* data) {
  Record* record = trusted(around(reinterpret_cast<uintptr_t>(data)));
  if (record) record->watched = 0;
  return record;
}

void reopen(const void* data, size_t bytes, Site origin) {
  if (stop_watching(data)) return;
  Record& record = add(data, bytes, origin);
  record.is_complete = false, record.watched = 0;
  std::memset(made_map(record), kWritten, bytes);
}

void end(const void* data) {
  if (const auto found = by_address.find(reinterpret_cast<uintptr_t>(data)); found != by_address.end())
    erase(found->second);
}

std::optional<Site> origin_of(const Region& region) {
  const Record* record = trusted(record_of(region));
  return record ? std::optional(record->origin) : std::nullopt;
}

bool any_in(const unsigned char* map, const Region& region) {
  return !region.empty() && any_run(map, region.axes(), [](const unsigned char* first, size_t bytes) {
    return std::memchr(first, 0, bytes) != nullptr;
  });
}

bool any_in(const Region& region) {
  Record* record = trusted(record_of(region));
  if (!record) return false;
  if (!record->map || any_in(first_of(*record, region), region)) return true;
  if (is_whole(*record, region)) complete(*record);
  return false;
}

bool all_in(const Region& region) {
  Record* record = trusted(record_of(region));
  if (!record || !record->map) return record;
  return !any_run(first_of(*record, region), region.axes(), [](const unsigned char* first, size_t bytes) {
    return std::memchr(first, kWritten, bytes) != nullptr;
  });
}

void mark_written(const Region& region) {
  Record* record = region.empty() ? nullptr : around(region.begin());
  if (!record) return;
  if (is_whole(*record, region) || region.end() > record->end) return complete(*record);
  any_run(first_of(*record, region), region.axes(),
          [](unsigned char* first, size_t bytes) { return std::memset(first, kWritten, bytes), false; });
}

void mark_block_written(const Region& region) {
  if (Record* record = region.empty() ? nullptr : around(region.begin())) complete(*record);
}

Map map_of(const Region& region) {
  Record* record = trusted(record_of(region));
  if (!record) return nullptr;
  unsigned char* first = first_of(*record, region);
  return Map(record->map, first);
}

unsigned char* lend_map(const void* data) {
  Record* record = trusted(around(reinterpret_cast<uintptr_t>(data)));
  if (!record || record->begin != reinterpret_cast<uintptr_t>(data)) return nullptr;
  record->is_lent = true;
  return made_map(*record);
}

}  // namespace tp::unwritten
