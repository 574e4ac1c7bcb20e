#include "dispatch/csrc/plan.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>

#include <bit>

#include "dispatch/csrc/memory.h"
#include "dispatch/csrc/random.h"
#include "runtime/faults.h"

namespace tp {

ForeignRuntime* foreign_runtime = nullptr;

namespace {

long double real_value(const at::Scalar& number) {
  if (number.isFloatingPoint()) return number.toDouble();
  if (number.isComplex()) return number.toComplexDouble().real();
  return number.type() == c10::kUInt64 ? static_cast<long double>(number.toUInt64()) : number.toLong();
}

int64_t as_word(float value) { return std::bit_cast<uint32_t>(value); }
int64_t as_word(double value) { return std::bit_cast<int64_t>(value); }

void check_fits(const at::Scalar& number, c10::ScalarType type) {
  AT_DISPATCH_V2(type, "a number", AT_WRAP([&] { number.to<scalar_t>(); }),
                 AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), c10::kBool,
                 c10::kHalf, c10::kBFloat16, c10::kComplexHalf);
}

// A plan with its addresses and numbers, which is what a graph keeps.
struct BoundPlan {
  std::shared_ptr<const Plan> plan;
  c10::SmallVector<char*, 16> slots;
  c10::SmallVector<at::Scalar, 4> numbers;
  Draws draws;
  const char* op;

  void operator()(Queue queue) const {
    c10::SmallVector<void*, 16> pointers;
    c10::SmallVector<int64_t, 64> parameters;
    for (int64_t next = 0, turn = 0; next < std::ssize(plan->steps);) {
      const Plan::Step& step = plan->steps[next++];
      pointers.clear();
      for (const auto& [slot, offset] : step.pointers) pointers.push_back(slots[slot] + offset);
      if (step.kernel) {
        parameters.assign(step.parameters.begin(), step.parameters.end());
        for (const Plan::Patch& patch : step.patches) parameters[patch.word] = word_for(patch, turn);
        driver().launch(queue, {step.kernel, pointers, parameters, step.items, step.threads});
      } else {
        void* workspace = pointers.pop_back_val();
        step.routine->run(queue, pointers, workspace);
      }
      if (step.turns && (turn = (turn + 1) % step.turns)) next -= step.loop_steps;
    }
  }

  int64_t word_for(const Plan::Patch& patch, int64_t turn) const {
    using Kind = Plan::PatchKind;
    const at::Scalar* number = numbers.data() + patch.number;
    switch (patch.kind) {
      case Kind::kFloat:
        return as_word(float(double(real_value(*number))));
      case Kind::kDouble:
        return as_word(double(real_value(*number)));
      case Kind::kImaginaryFloat:
        return as_word(float(number->toComplexDouble().imag()));
      case Kind::kImaginaryDouble:
        return as_word(number->toComplexDouble().imag());
      case Kind::kLong:
        return number->type() == c10::kUInt64 ? int64_t(number->toUInt64()) : number->toLong();
      case Kind::kBool:
        return number->toComplexDouble() != 0.0;
      case Kind::kSeed:
        return draws.seed;
      case Kind::kOffset:
        return draws.offset;
      case Kind::kOperatorName:
        return reinterpret_cast<int64_t>(op);
      case Kind::kTurn:
        return turn;
    }
    __builtin_unreachable();
  }
};

}  // namespace

bool Plan::admits(c10::ArrayRef<at::Scalar> numbers) const {
  return std::ranges::all_of(guards, [&](const Guard& guard) {
    const long double value = real_value(numbers[guard.number]);
    return (guard.lowest <= value && value <= guard.highest) == guard.holds;
  });
}

Tensors execute(const std::shared_ptr<const Plan>& plan, const Operands& operands, const char* op) {
  for (const auto& [number, type] : plan->fits) check_fits(operands.numbers[number], type);
  const c10::DeviceGuard on_its_device(torch_device(operands.device));
  c10::Allocator* const memory = c10::GetAllocator(device_type);

  BoundPlan work{plan, {}, operands.numbers, {}, op};
  for (size_t i = 0; i < operands.tensors.size(); i++) {
    const at::Tensor& tensor = *operands.tensors[i];
    const void* data = plan->uses[i].is_written ? tensor.mutable_data_ptr() : tensor.const_data_ptr();
    work.slots.push_back(static_cast<char*>(const_cast<void*>(data)));
  }
  Tensors results;
  for (const auto& [type, sizes, strides] : plan->results) {
    results.emplace_back(
        at::detail::empty_strided_generic(sizes, strides, memory, c10::DispatchKeySet(dispatch_key), type));
    work.slots.push_back(static_cast<char*>(results.back().mutable_data_ptr()));
  }
  if (plan->steps.empty()) return results;
  const c10::DataPtr scratch = plan->scratch_bytes ? memory->allocate(plan->scratch_bytes) : c10::DataPtr();
  work.slots.push_back(static_cast<char*>(scratch.get()));
  if (foreign_runtime) {
    device_calls.fetch_add(1, std::memory_order_relaxed);
    work(foreign_runtime->current_queue(operands.device));
    return results;
  }

  Stream& stream = current_stream(operands.device);
  if (plan->draws)
    work.draws = reserve_draws(operands.generator ? *operands.generator : default_generator(operands.device),
                               plan->draws, stream);
  work.slots.push_back(static_cast<char*>(plan->may_fault ? faults::word_for(stream) : nullptr));
  work.slots.push_back(static_cast<char*>(work.draws.cell));
  const auto list_accesses = [&] {
    Accesses accesses;
    for (size_t i = 0; i < operands.tensors.size(); i++)
      if (const Plan::Use use = plan->uses[i]; use.is_touched)
        accesses.push_back({region_of(*operands.tensors[i]), use.is_written, use.is_indexed});
    for (const at::Tensor& result : results) accesses.push_back(writing(result));
    if (scratch) accesses.push_back({Region(scratch.get(), plan->scratch_bytes), true});
    return accesses;
  };
  launch(stream, op, list_accesses, work);
  return results;
}

}  // namespace tp
