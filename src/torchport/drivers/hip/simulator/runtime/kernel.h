// A loaded kernel, as kernels.py lays it out, and a launch of one.
#pragma once

#include <vector>

#include "drivers/hip/simulator/native/machine.h"
#include "drivers/hip/simulator/runtime/state.h"

namespace tp::simulator {

struct Label {
  u32 offset, step;
};

struct Program {
  Step* steps;
  const Label* labels;
  const char* messages;
  const decltype(Step::run)* handlers;  // until the steps' numbers have been replaced by these
  u32 step_count, label_count;
};

struct Argument {
  enum Kind : u32 {
    kGroups = 0,
    kThreads = 3,
    kDimensions = 6,
    kDynamicLds,
    kHostcalls,
    kGridBarrier,
    kPrivateBase,
    kSharedBase,
    kHeap,
    kGiven
  };
  u32 kind, offset, bytes;
};

struct Kernel {
  const char* name;
  Program *code, *functions;
  const Argument* arguments;
  u64 code_base;
  u32 entry, lanes, mode, has_ocp_fp8, lds_bytes, scratch_bytes, max_threads, registers;
  u32 argument_bytes, argument_count;
  u32 buffer_at, dispatch_at, queue_at, arguments_at, preload_at, preload_first, preload_count;
  u32 thread_mask;  // of the axes that it asks for, ten bits each
  u32 group_at[3];
};

struct Launch {
  const Kernel* kernel;
  dim3 groups, threads;
  u32 dynamic_lds;
  bool is_cooperative;
  std::vector<u8> arguments;  // the given ones are in place
};

// An address that nothing has, by which a fault tells that a kernel called malloc.
constexpr u64 kNoHeap = u64(3) << 48;

// Returns when the kernel has ended or faulted.
void execute(const Launch&);

// The queue through which kernels print, and whether it held anything.
void* hostcall_queue();
bool serve_hostcalls();

}  // namespace tp::simulator
