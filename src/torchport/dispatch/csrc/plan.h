// What Python has decided for one kind of call, in a form that native code repeats.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <atomic>

#include "drivers/driver.h"

namespace tp {

// What varies between the calls that share a plan.
struct Operands {
  c10::SmallVector<const at::Tensor*, 8> tensors;  // those on the device, in the order of the arguments
  c10::SmallVector<at::Scalar, 4> numbers;         // Scalars, floats and CPU tensors with no dimensions
  std::optional<at::Generator> generator;
  int device = -1;
};

// Memory is named by slots: the operands, the results, then scratch, the fault word and the
// generator's cell. kernels/plan.py writes plans, as the classes of kernels/structs.py.
struct Plan {
  TP_NESTED_ENUM(Verdict, kRun, kDecline, kDeclineOnce, kResize)
  // What a patch writes: one of the call's numbers in some form, or a value of the runtime's.
  TP_NESTED_ENUM(PatchKind, kFloat, kDouble, kImaginaryFloat, kImaginaryDouble, kLong, kBool, kSeed, kOffset,
                 kOperatorName, kTurn)

  struct Guard {
    int number;
    long double lowest, highest;
    bool holds;
    TP_FIELDS(Guard, number, lowest, highest, holds)
  };
  struct Fit {  // a number that must not overflow a dtype
    int number;
    c10::ScalarType dtype;
    TP_FIELDS(Fit, number, dtype)
  };
  struct Use {
    bool is_touched, is_written;
    bool is_indexed;  // another tensor's values pick the elements
    TP_FIELDS(Use, is_touched, is_written, is_indexed)
  };
  struct Result {
    c10::ScalarType dtype;
    std::vector<int64_t> sizes, strides;
    TP_FIELDS(Result, dtype, sizes, strides)
  };
  struct Resize {
    int slot;
    Result wanted;
    TP_FIELDS(Resize, slot, wanted)
  };
  struct Pointer {
    int slot;
    int64_t offset;
    TP_FIELDS(Pointer, slot, offset)
  };
  struct Patch {
    int word;
    PatchKind kind;
    int number;
    TP_FIELDS(Patch, word, kind, number)
  };
  struct Step {  // a routine, or else a kernel
    std::vector<Pointer> pointers;
    std::shared_ptr<Routine> routine;  // its last pointer is the workspace
    void* kernel;
    std::vector<int64_t> parameters;
    std::vector<Patch> patches;
    int64_t items;
    int threads;
    int64_t loop_steps, turns;  // of the loop that this step ends, if it ends one
    TP_FIELDS(Step, pointers, routine, kernel, parameters, patches, items, threads, loop_steps, turns)
  };
  struct Return {
    bool is_list;
    std::vector<int> slots;  // -1 for an undefined tensor
    TP_FIELDS(Return, is_list, slots)
  };

  Verdict verdict = Verdict::kDecline;
  std::string reason;  // of a decline
  std::vector<Guard> guards;
  std::vector<Resize> resizes;  // of `out` operands, before planning again
  std::vector<Fit> fits;
  std::vector<Use> uses;  // of each operand
  std::vector<Result> results;
  std::vector<Step> steps;
  std::vector<Return> returns;
  int64_t scratch_bytes = 0, draws = 0;
  bool may_fault = false;
  std::atomic<int64_t>* tally = nullptr;  // counts the calls, for the report
  TP_FIELDS(Plan, verdict, reason, guards, resizes, fits, uses, results, steps, returns, scratch_bytes, draws,
            may_fault, tally)

  bool admits(c10::ArrayRef<at::Scalar> numbers) const;
};

using Tensors = c10::SmallVector<at::Tensor, 4>;

// Allocates the results and queues the steps. `op` must live for ever.
Tensors execute(const std::shared_ptr<const Plan>&, const Operands&, const char* op);

// Set if PyTorch's own runtime stays in charge.
struct ForeignRuntime {
  virtual Queue current_queue(int device) = 0;
  Providers providers;  // asked before the driver's
};
extern ForeignRuntime* foreign_runtime;

}  // namespace tp
