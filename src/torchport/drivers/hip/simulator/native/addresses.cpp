// Steps that work out where each lane's access goes, and check that it may. The access is the next step.
#include "drivers/hip/simulator/native/lanes.h"

namespace tp::simulator {
namespace {

__attribute__((noinline)) Range find_range(Wave& w, u64 address, u32 bytes) {
  for (const Range& range : w.known)
    if (range.holds(address, bytes)) return range;
  const Range found = w.services->range_at(address);
  if (!found.holds(address, bytes)) fail(w, Fault::kGlobal, address, bytes);
  __builtin_memmove(w.known + 1, w.known, sizeof w.known - sizeof found);
  return w.known[0] = found;
}

// `last` is the allocation that the lane before reached.
SMALL u64 in_global(Wave& w, u64 address, u32 bytes, Range& last) {
  if (!last.holds(address, bytes)) last = find_range(w, address, bytes);
  return address;
}

SMALL u64 in_scratch(Wave& w, u32 lane, u32 address, u32 bytes) {
  if (u64(address) + bytes > w.scratch_bytes) fail(w, Fault::kScratch, address, bytes);
  return reinterpret_cast<u64>(w.scratch + u64(lane) * w.scratch_bytes + address);
}

SMALL u64 pair_in_lane(Wave& w, u32 at, u32 lane) {
  return u64(row_at(w, at + kLanes)[lane]) << 32 | row_at(w, at)[lane];
}

}  // namespace

STEP(scalar_address, base, offset, constant, bytes) {
  const u64 address = pair_at(w, base) + w.words[offset] + i32(constant);
  Range last;
  return w.pointers[0] = in_global(w, address & -u64(bytes < 4 ? bytes : 4), bytes, last), s + 1;
}

STEP(global_address, address, constant, bytes) {
  Range last;
  EACH_ACTIVE_LANE w.pointers[lane] =
      in_global(w, pair_in_lane(w, address, lane) + i32(constant), bytes, last);
  return s + 1;
}

STEP(based_address, base, offset, constant, bytes) {
  const u64 start = pair_at(w, base) + i32(constant);
  Range last;
  EACH_ACTIVE_LANE w.pointers[lane] = in_global(w, start + row_at(w, offset)[lane], bytes, last);
  return s + 1;
}

STEP(scratch_address, base, offset, constant, bytes) {
  EACH_ACTIVE_LANE w.pointers[lane] =
      in_scratch(w, lane, w.words[base] + row_at(w, offset)[lane] + constant, bytes);
  return s + 1;
}

// The register's value alone chooses the kind of memory.
STEP(flat_address, address, constant, bytes) {
  Range last;
  EACH_ACTIVE_LANE {
    const u64 given = pair_in_lane(w, address, lane), sum = given + i32(constant);
    w.pointers[lane] = given >> 32 == kSharedAperture    ? in_lds(w, sum, bytes)
                       : given >> 32 == kPrivateAperture ? in_scratch(w, lane, sum, bytes)
                                                         : in_global(w, sum, bytes, last);
  }
  return s + 1;
}

// Outside its records, a buffer reads as zero and ignores writes. One that adds the lane's number is scratch,
// whose scalar offsets count the bytes of a whole wave.
STEP(buffer_address, resource, index, offset, scalar_offset, constant, bytes, flags) {
  const bool is_written = flags & 1, has_index = flags & 2;
  static const u64 zeros = 0;
  static thread_local u64 ignored;
  const u64 base = (pair_at(w, resource) & (~u64(0) >> 16)) + w.words[scalar_offset];
  const u32 stride = w.words[resource + 1] >> 16 & 0x3fff, records = w.words[resource + 2];
  const bool is_scratch = w.words[resource + 3] & kBufferOfScratch;
  Range last;
  EACH_ACTIVE_LANE {
    const u32 record = row_at(w, index)[lane], inside = row_at(w, offset)[lane] + constant;
    if (is_scratch)
      w.pointers[lane] = in_scratch(w, lane, base / kLanes + inside, bytes);
    else if (has_index && stride ? record < records : u64(inside) + w.words[scalar_offset] + bytes <= records)
      w.pointers[lane] = in_global(w, base + u64(record) * stride + inside, bytes, last);
    else
      w.pointers[lane] = reinterpret_cast<u64>(is_written ? &(ignored = 0) : &zeros);
  }
  return s + 1;
}

// The second half of a load that goes straight to LDS.
STEP(store_at_m0, from, constant, pitch) {
  const u32 start = (w.words[kM0] & 0x3ffff) + constant;
  EACH_ACTIVE_LANE lds_at<u32>(w, start + lane * pitch) = row_at(w, from)[lane];
  return s + 1;
}

}  // namespace tp::simulator
