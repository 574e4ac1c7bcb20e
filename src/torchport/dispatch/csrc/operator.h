// A PyTorch operator that we serve, by the first of its routes that takes the call: see Note [Routes].
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include "dispatch/csrc/dtype_rules.h"
#include "dispatch/csrc/lender.h"
#include "dispatch/csrc/memory.h"
#include "dispatch/csrc/planned.h"

namespace tp {

// When the operator, on hardware, makes the CPU wait for its stream.
TP_ENUM(Waits, kNever, kAlways, kForIndices, kWithoutOutputSize)

// When 16-bit inputs are converted for the CPU kernel. See Note [Widening].
TP_ENUM(Widens, kNever, kIfFaster, kAlways)

// What a schema does not say. Arguments are named.
struct Traits {
  std::vector<std::string> on_cpu;   // these may be CPU tensors of any size
  std::vector<std::string> written;  // undeclared; only while `training`, if there is such an argument
  std::vector<std::string> indexed;  // see Access::indexed
  bool cpu_scalars = true;           // may an input be a CPU tensor with no dimensions?
  Waits waits = Waits::kNever;
  Widens widens = Widens::kNever;
  bool half_to_float = false;  // see softmax.h
  TP_FIELDS(Traits, on_cpu, written, indexed, cpu_scalars, waits, widens, half_to_float)
};

TP_ENUM(Last, kCpu, kAsIs, kRefusal, kParts, kRuntime, kOwn)  // see dispatch/routes.py

TP_ENUM(When, kAlways, kIfDeterministic, kIfNarrow)  // see dispatch/card/rules.py

// A row of the route table, to be installed.
struct Claim {
  c10::DispatchKey cpu_key = c10::DispatchKey::CPU;  // or that of a sparse or nested layout
  bool has_plans = false, uses_libraries = false, above_autograd = false, is_lent = false;
  // Operators of dispatch/composites/binding.py, to run on device tensors and in place of the CPU kernel.
  std::string composite, cpu_composite;
  Last last = Last::kCpu;
  std::string why;  // of a refusal, or that no route comes before the CPU
  Traits traits;
  std::string rule;  // an operator like those, which comes first: see Note [The card's rules]
  When rule_applies = When::kAlways;
  TP_FIELDS(Claim, cpu_key, has_plans, uses_libraries, above_autograd, is_lent, composite, cpu_composite,
            last, why, traits, rule, rule_applies)
};

// A kernel's inner calls are part of one device operator: no mode of the user's may see them.
constexpr c10::DispatchKeySet kHiddenFromKernels =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView |
    c10::DispatchKeySet({c10::DispatchKey::AutocastCPU, c10::DispatchKey::Python,
                         c10::DispatchKey::PythonTLSSnapshot, c10::DispatchKey::Tracer});

// What `--check` sees of tensors, beyond the bytes that each launch touches. A part has the one that there
// is.
struct CallChecker {
  virtual void around(Operator&, c10::Stack&) = 0;  // it calls `serve`
  virtual void after_copy(const at::Tensor& to, const at::Tensor& from) = 0;
  virtual void before_read(const char* op, const at::Tensor&) = 0;
};
extern CallChecker* call_checker;

// See Note [Skipping]. A part has the one that there is.
struct DryRun {
  // Does the work of a CPU kernel or leaves it to `compute`. False if `compute` has made this call.
  virtual bool takes(const c10::OperatorHandle&, c10::Stack&, size_t arguments, Stream&, bool rehearses,
                     std::optional<c10::ArrayRef<c10::IValue>> replay_into,
                     c10::function_ref<void()> compute) = 0;
  virtual bool skips_copy(const at::Tensor& to, const at::Tensor& from) = 0;  // of bytes that correspond
};
extern DryRun* dry_run;

class Operator {
 public:
  struct Argument {
    bool on_cpu, written, written_in_training, indexed, is_generator;
  };

  Operator(c10::OperatorHandle, Claim);

  void call(c10::Stack& stack) { call_checker ? call_checker->around(*this, stack) : serve(stack); }
  void serve(c10::Stack&);
  void call_on_cpu(c10::Stack&, int device, const std::string& reason);

  const char* name() const { return name_.c_str(); }
  const c10::OperatorHandle& handle() const { return handle_; }
  const Claim& routes() const { return routes_; }
  const c10::FunctionSchema& schema() const { return handle_.schema(); }
  c10::ArrayRef<c10::IValue> arguments_on(const c10::Stack& stack) const {
    return torch::jit::last(stack, schema().arguments().size());
  }
  bool waits(c10::ArrayRef<c10::IValue> arguments) const;
  bool writes(size_t argument, const c10::IValue* arguments) const;
  Accesses accesses_of(const c10::IValue* arguments, c10::ArrayRef<c10::IValue> results) const;

  // Of a call that was copied to the CPU and back.
  static void count_fallback(const std::string& name, const std::string& reason);

 private:
  void prepare();
  bool run_rule(c10::Stack&);
  bool run_composite(const c10::OperatorHandle&, c10::Stack&, std::string* reason) const;
  c10::IValue take_reason(c10::Stack&) const;
  int common_device(c10::ArrayRef<c10::IValue> arguments) const;

  enum class Pass { kInPlace, kStaged, kRehearsalOnZeros, kRehearsalOnOnes, kReplay };
  void run_cpu_kernel(c10::Stack&, Stream&, Pass, c10::ArrayRef<c10::IValue> replay_into = {});
  void capture(c10::Stack&, Stream&);

  const c10::OperatorHandle handle_;
  const std::string name_;
  const Claim routes_;
  const Traits& traits_ = routes_.traits;
  const std::unique_ptr<Planned> planned_;

  // Set at the first call, as most operators are never called.
  std::mutex preparing_;
  std::atomic<bool> prepared_ = false;
  std::optional<c10::OperatorHandle> cpu_operator_, composite_, rule_;
  std::vector<Argument> arguments_;  // those of `cpu_operator_`
  std::optional<int> training_argument_;
  DtypeRule dtypes_;
};

}  // namespace tp
