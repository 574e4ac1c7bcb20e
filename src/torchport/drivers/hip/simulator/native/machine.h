// The state of a wave, and the steps that change it. The runtime and the instructions share this.
#pragma once

#include <cstdint>

namespace tp::simulator {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

// Note [Words of a wave]
// All registers lie in one array, so that a step names any operand by its offset. The scalar registers come
// first, at their own numbers, and spare ones follow. Then each vector register has a row, with a word for
// each lane: the 256 plain ones, the 256 accumulators, and spare ones. lowering/steps.py has the same
// numbers.
enum : u32 {
  kVcc = 106,
  kTrapTemporaries = 108,
  kM0 = 124,
  kExec = 126,
  kScc = 128,
  kSink = 130,
  kRowsStart = 256
};
constexpr u32 kRows = 576;

// The upper halves of the flat addresses that reach a group's LDS and a lane's scratch.
constexpr u32 kSharedAperture = 0x10000, kPrivateAperture = 0x20000;

constexpr u32 kBufferOfScratch = 1 << 23;  // in a buffer's last word: it adds the lane's number

struct Wave;
// An instruction is a few steps. Each returns the next, or nothing after it has set the wave's `resume`.
struct Step {
  const Step* (*run)(Wave&, const Step*);
  u32 at[8];
};

struct Range {
  u64 start = 0, bytes = 0;
  bool holds(u64 address, u32 count) const {
    return address - start < bytes && bytes - (address - start) >= count;
  }
};

enum class Fault : u32 { kGlobal, kShared, kScratch, kMisaligned, kJump, kTrap, kUnknown, kRounding };

// What the steps ask of the launch that they run in.
class Services {
 public:
  virtual Range range_at(u64 address) = 0;  // empty if the device cannot reach it
  virtual const Step* step_at(u64 address) = 0;
  [[noreturn]] virtual void fail(const Wave&, Fault, u64 detail, u32 bytes = 0) = 0;
};

enum class Status { kReady, kAsleep, kAtBarrier, kEnded };

struct Wave {
  const Step* resume;
  const Step* current;
  Status status;
  u32 jumps_left;  // before the other waves get their turn
  u32 mode;
  bool has_ocp_fp8;
  u64 code_base;
  u8* lds;
  u32 lds_bytes;
  u8* scratch;
  u32 scratch_bytes;  // of each lane
  u64* arrivals;      // of all waves at the grid's barrier
  u64 arrivals_awaited;
  Services* services;
  Range known[4];    // the allocations that it reached last
  u64 pointers[64];  // where each lane's access goes, once it has been checked
  u64 cell;          // the copy of memory on which an atomic works
  alignas(64) u32 words[kRowsStart + kRows * 64];
};

}  // namespace tp::simulator
