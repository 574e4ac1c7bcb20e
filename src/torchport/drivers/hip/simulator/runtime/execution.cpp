// Running a launch: its groups spread over the cores, and a group's waves take turns.
#include <cxxabi.h>
#include <fenv.h>
#include <sched.h>

#include <algorithm>
#include <list>
#include <memory>
#include <span>
#include <sstream>

#include "drivers/hip/simulator/runtime/kernel.h"

namespace tp::simulator {
namespace {

constexpr u32 kJumpsInTurn = 1 << 14, kLdsGranule = 512, kMostIdleWaves = 256,
              kMostThreadsInMultiprocessor = 2048;
constexpr auto kWorthHelpers = std::chrono::microseconds(200);

// A wave is large, but only the pages of the registers in use are ever touched.
class WavePool {
 public:
  Wave* take() {
    std::lock_guard lock(mutex_);
    if (idle_.empty()) return new Wave;
    Wave* wave = idle_.back();
    return idle_.pop_back(), wave;
  }
  void give(Wave* wave) {
    std::lock_guard lock(mutex_);
    idle_.size() < kMostIdleWaves ? idle_.push_back(wave) : delete wave;
  }

 private:
  std::mutex mutex_;
  std::vector<Wave*> idle_;
};
WavePool& pool = *new WavePool;

struct Group {
  ~Group() {
    for (Wave* wave : waves) pool.give(wave);
  }
  dim3 index;
  std::vector<Wave*> waves;
  std::vector<u8> lds, scratch;
};

// What a kernel reads beside its arguments. The first is HSA's dispatch packet.
struct Preamble {
  struct {
    u16 header, dimensions, threads[4];
    u32 items[3], scratch_bytes, lds_bytes;
    u64 code, arguments, unused[2];
  } packet;
  struct {
    u64 all_grids;
    u32 grid, grids;
    u64 items_before, items;
    u32 arrived[2], groups, unused;
  } grid_barrier;
  u8 queue[256];
};

struct Stopped {
  hipError_t error;
  std::string what, why;
  u64 offset;
};

std::string readable(const char* name) {
  const std::unique_ptr<char, decltype(&free)> plain(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                     free);
  return plain && name[0] == '_' ? plain.get() : name;
}

std::string text(const auto&... parts) {
  std::ostringstream stream;
  return (stream << ... << parts), stream.str();
}

class Execution final : Services {
 public:
  explicit Execution(const Launch& launch)
      : launch_(launch),
        kernel_(*launch.kernel),
        threads_(launch.threads.x * launch.threads.y * launch.threads.z),
        groups_(u64(launch.groups.x) * launch.groups.y * launch.groups.z),
        // Compilers load arguments in wide pieces, which may reach past the last.
        memory_((sizeof(Preamble) + kernel_.argument_bytes + 128) / 8),
        entry_(step_at(kernel_.code_base + kernel_.entry)) {
    fill_memory();
  }

  void run() {
    std::vector<std::jthread> helpers;
    const auto start = std::chrono::steady_clock::now();
    bool has_asked = false;
    work([&] {
      if (has_asked || std::chrono::steady_clock::now() - start < kWorthHelpers) return;
      has_asked = true;
      cpu_set_t cores;
      if (sched_getaffinity(0, sizeof cores, &cores)) return;
      for (int helper = 1; helper < CPU_COUNT(&cores) && next_group_ + helper < groups_; helper++)
        helpers.emplace_back([this] { work([] {}); });
    });
  }

 private:
  Preamble& preamble() { return *reinterpret_cast<Preamble*>(memory_.data()); }
  u8* arguments() { return reinterpret_cast<u8*>(&preamble() + 1); }

  void fill_memory() {
    const u32 groups[] = {launch_.groups.x, launch_.groups.y, launch_.groups.z};
    const u32 threads[] = {launch_.threads.x, launch_.threads.y, launch_.threads.z};
    auto& packet = preamble().packet;
    for (int axis = 0; axis < 3; axis++)
      packet.threads[axis] = threads[axis], packet.items[axis] = groups[axis] * threads[axis];
    packet.dimensions = 3;
    packet.scratch_bytes = kernel_.scratch_bytes, packet.lds_bytes = kernel_.lds_bytes + launch_.dynamic_lds;
    packet.arguments = u64(arguments());
    preamble().grid_barrier = {.grids = 1, .items = groups_ * threads_, .groups = u32(groups_)};
    std::ranges::copy(launch_.arguments, arguments());
    for (const Argument& each : std::span(kernel_.arguments, kernel_.argument_count)) {
      u64 value;
      switch (each.kind) {
        case Argument::kGiven:
          continue;
        case Argument::kDimensions:
          value = packet.dimensions;
          break;
        case Argument::kDynamicLds:
          value = launch_.dynamic_lds;
          break;
        case Argument::kHostcalls:
          value = u64(hostcall_queue());
          break;
        case Argument::kGridBarrier:
          value = launch_.is_cooperative ? u64(&preamble().grid_barrier) : 0;
          break;
        case Argument::kPrivateBase:
          value = kPrivateAperture;
          break;
        case Argument::kSharedBase:
          value = kSharedAperture;
          break;
        case Argument::kHeap:
          value = kNoHeap;
          break;
        default:
          value =
              each.kind < Argument::kThreads ? groups[each.kind] : threads[each.kind - Argument::kThreads];
      }
      memcpy(arguments() + each.offset, &value, std::min<size_t>(each.bytes, sizeof value));
    }
  }

  // Groups that do not end may be waiting for later ones, so more start beside them, as many as a card holds.
  void work(auto between_turns) {
    fesetenv(FE_DFL_ENV);
    const size_t most = cards().multiprocessors * (kMostThreadsInMultiprocessor / threads_);
    std::list<Group> running, spare;
    for (size_t wanted = 1; !state.fault; between_turns()) {
      for (u64 number;
           running.size() < wanted && next_group_ < groups_ && (number = next_group_++) < groups_;) {
        if (spare.empty()) spare.emplace_back();
        start(spare.front(), number);
        running.splice(running.end(), spare, spare.begin());
      }
      if (running.empty()) return;
      const size_t before = running.size();
      for (auto next = running.begin(), group = next; (group = next) != running.end();)
        if (++next, take_turn(*group)) spare.splice(spare.begin(), running, group);
      wanted = running.size() == before ? std::min(2 * before, most) : 1;
    }
  }

  void start(Group& group, u64 number) {
    const dim3 groups = launch_.groups;
    group.index = dim3(number % groups.x, number / groups.x % groups.y, number / groups.x / groups.y);
    const u32 waves = (threads_ + kernel_.lanes - 1) / kernel_.lanes;
    // NaN, for whoever reads before writing.
    group.lds.assign((preamble().packet.lds_bytes + kLdsGranule - 1) / kLdsGranule * kLdsGranule, 0xff);
    group.scratch.resize(u64(waves) * kernel_.lanes * kernel_.scratch_bytes, 0xff);
    while (group.waves.size() < waves) {
      Wave& w = *group.waves.emplace_back(pool.take());
      std::ranges::fill(w.known, Range{});
    }
    for (u32 index = 0; index < waves; index++) start(*group.waves[index], group, index);
  }

  void start(Wave& w, Group& group, u32 index) {
    w.resume = entry_, w.status = Status::kReady, w.services = this, w.arrivals = &arrivals_;
    w.mode = kernel_.mode, w.has_ocp_fp8 = kernel_.has_ocp_fp8, w.code_base = kernel_.code_base;
    w.lds = group.lds.data(), w.lds_bytes = group.lds.size();
    w.scratch_bytes = kernel_.scratch_bytes;
    w.scratch = group.scratch.data() + u64(index) * kernel_.lanes * kernel_.scratch_bytes;
    std::fill_n(w.words, kRowsStart, 0);
    const auto give = [&](u32 at, auto value) { memcpy(w.words + at, &value, sizeof value); };
    give(kernel_.buffer_at + 3, kBufferOfScratch);
    give(kernel_.dispatch_at, &preamble().packet);
    give(kernel_.queue_at, &preamble().queue);
    give(kernel_.arguments_at, arguments());
    memcpy(w.words + kernel_.preload_at, arguments() + 4 * kernel_.preload_first, 4 * kernel_.preload_count);
    give(kernel_.group_at[0], group.index.x), give(kernel_.group_at[1], group.index.y),
        give(kernel_.group_at[2], group.index.z);
    // RDNA 4 has the group's and the wave's numbers here.
    give(kTrapTemporaries + 7, (kernel_.group_at[2] == kSink ? 0 : group.index.z << 16) | group.index.y);
    give(kTrapTemporaries + 8, index << 25);
    give(kTrapTemporaries + 9, group.index.x);
    const u32 first = index * kernel_.lanes, lanes = std::min(kernel_.lanes, threads_ - first);
    give(kExec, ~u64(0) >> (64 - lanes));
    const dim3 size = launch_.threads;
    for (u32 lane = 0, x = first % size.x, y = first / size.x % size.y, z = first / size.x / size.y;
         lane < lanes; lane++) {
      w.words[kRowsStart + lane] = (z << 20 | y << 10 | x) & kernel_.thread_mask;
      if (++x == size.x && (x = 0, ++y == size.y)) y = 0, z++;
    }
  }

  // Whether the group has ended.
  bool take_turn(Group& group) try {
    for (Wave* wave : group.waves) wave->jumps_left = kJumpsInTurn;
    while (true) {
      bool is_waiting = false, is_running = false;
      for (Wave* wave : group.waves) {
        if (wave->status == Status::kReady || wave->status == Status::kAsleep) advance(*wave);
        is_waiting |= wave->status == Status::kAtBarrier;
        is_running |= wave->status == Status::kReady || wave->status == Status::kAsleep;
      }
      if (is_running || !is_waiting) return !is_running;
      for (Wave* wave : group.waves)
        if (wave->status == Status::kAtBarrier) wave->status = Status::kReady;
    }
  } catch (const Stopped& stopped) {
    LOCKED;
    if (state.fault) return true;
    const dim3 at = group.index;
    state.fault =
        explained(stopped.error, text(stopped.what, ": the kernel ", readable(kernel_.name), " ", stopped.why,
                                      ", in block (", at.x, ", ", at.y, ", ", at.z, ") at the offset 0x",
                                      std::hex, stopped.offset, " of its code object"));
    return true;
  }

  static void advance(Wave& w) {
    do
      for (const Step* step = w.resume; step;) w.current = step, step = step->run(w, step);
    while (w.status == Status::kAsleep && serve_hostcalls());
  }

  Range range_at(u64 address) override {
    if (const Range ours{u64(memory_.data()), 8 * memory_.size()}; ours.holds(address, 1)) return ours;
    const auto found = allocation_at(reinterpret_cast<void*>(address));
    if (!found) return {};
    return {u64(found->start),
            ((u64(found->start) + found->bytes - 1) | (kPageBytes - 1)) + 1 - u64(found->start)};
  }

  const Step* step_at(u64 address) override {
    for (const Program* program : {kernel_.code, kernel_.functions}) {
      if (!program) continue;
      const std::span labels(program->labels, program->label_count);
      const auto found = std::ranges::lower_bound(labels, address - kernel_.code_base, {},
                                                  [](Label each) { return u64(each.offset); });
      if (found != labels.end() && kernel_.code_base + found->offset == address)
        return program->steps + found->step;
    }
    return nullptr;
  }

  void fail(const Wave& w, Fault fault, u64 detail, u32 bytes) override {
    const Range own{u64(kernel_.code->steps), kernel_.code->step_count * sizeof(Step)};
    const Program& program = own.holds(u64(w.current), 1) ? *kernel_.code : *kernel_.functions;
    const std::span labels(program.labels, program.label_count);
    const u64 offset =
        std::ranges::upper_bound(labels, u32(w.current - program.steps), {}, &Label::step)[-1].offset;
    const auto illegal = [&](const std::string& where) {
      return Stopped{hipErrorIllegalAddress, "an illegal memory access was encountered",
                     text("reached ", bytes, " bytes at 0x", std::hex, detail, ", ", where), offset};
    };
    const auto unsupported = [&](const std::string& what) {
      return Stopped{hipErrorNotSupported, "not simulated", text("reached ", what), offset};
    };
    switch (fault) {
      case Fault::kGlobal:
        if (detail >> 32 == kNoHeap >> 32) throw unsupported("malloc");
        throw illegal("where nothing is allocated");
      case Fault::kShared:
        throw illegal(text("outside its ", preamble().packet.lds_bytes, " bytes of shared memory"));
      case Fault::kScratch:
        throw illegal(text("outside a thread's ", w.scratch_bytes, " bytes of stack"));
      case Fault::kMisaligned:
        throw illegal("which is misaligned for an atomic");
      case Fault::kJump:
        throw Stopped{hipErrorIllegalAddress, "an illegal instruction was encountered",
                      text("jumped to 0x", std::hex, detail), offset};
      case Fault::kTrap:
        throw Stopped{hipErrorAssert, "device-side assert triggered", "trapped", offset};
      case Fault::kRounding:
        throw unsupported("a change of its mode of rounding");
      default:
        throw unsupported(program.messages + detail);
    }
  }

  const Launch& launch_;
  const Kernel& kernel_;
  const u32 threads_;
  const u64 groups_;
  std::vector<u64> memory_;
  const Step* const entry_;
  std::atomic<u64> next_group_ = 0;
  u64 arrivals_ = 0;
};

}  // namespace

void execute(const Launch& launch) { Execution(launch).run(); }

}  // namespace tp::simulator
