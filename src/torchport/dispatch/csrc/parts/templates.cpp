// Plans for new sizes, made without Python: see Note [Templates] in kernels/templates.py.
#include <c10/util/ScopeExit.h>

#include <bit>
#include <unordered_map>

#include "dispatch/csrc/bindings/module.h"
#include "dispatch/csrc/planned.h"

namespace tp {
namespace {

constexpr int kPlainPlans = 2;     // of a family, before its sizes are taken to vary
constexpr int kMostAttempts = 48;  // at a template, for a family
constexpr int kCostOfAFailure = 12;

// As in kernels/symbols.py.
enum Code {
  kInput,
  kConstant,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,
  kShiftLeft,
  kShiftRight,
  kAnd,
  kOr,
  kBitLength,
  kLess,
  kNotLess,
  kEqual,
  kUnequal
};

using Numbers = std::vector<int64_t>;

// With Python's meaning. False if a condition fails, or if Python would need more than 64 bits.
bool compute(Code code, int64_t a, int64_t b, int64_t& result) {
  switch (code) {
    case kAdd:
      return !__builtin_add_overflow(a, b, &result);
    case kSubtract:
      return !__builtin_sub_overflow(a, b, &result);
    case kMultiply:
      return !__builtin_mul_overflow(a, b, &result);
    case kDivide:
    case kRemainder: {
      if (!b || a == INT64_MIN) return false;
      const bool rounds_down = a % b && (a < 0) != (b < 0);
      result = code == kDivide ? a / b - rounds_down : a % b + rounds_down * b;
      return true;
    }
    case kShiftLeft:
      return 0 <= b && b < 63 && !__builtin_mul_overflow(a, int64_t{1} << b, &result);
    case kShiftRight:
      return result = a >> std::clamp<int64_t>(b, 0, 63), b >= 0;
    case kAnd:
      return result = a & b, true;
    case kOr:
      return result = a | b, true;
    case kBitLength:
      return result = std::bit_width(uint64_t(a)), true;
    case kLess:
      return a < b;
    case kNotLess:
      return a >= b;
    case kEqual:
      return a == b;
    case kUnequal:
      return a != b;
    default:
      return false;
  }
}

std::vector<int64_t*> numbers_of(Plan& plan) {
  std::vector<int64_t*> all{&plan.scratch_bytes, &plan.draws};
  const auto add = [&](Numbers& numbers) {
    for (int64_t& number : numbers) all.push_back(&number);
  };
  for (Plan::Result& result : plan.results) add(result.sizes), add(result.strides);
  for (Plan::Resize& resize : plan.resizes) add(resize.wanted.sizes), add(resize.wanted.strides);
  for (Plan::Step& step : plan.steps) {
    for (Plan::Pointer& pointer : step.pointers) all.push_back(&pointer.offset);
    add(step.parameters);
    all.insert(all.end(), {&step.items, &step.turns});
    if (step.routine) step.routine = step.routine->resizable_copy(all);
  }
  return all;
}

struct Template {
  Numbers instructions, numbers;
  std::shared_ptr<const Plan> plan;
  std::vector<std::pair<size_t, int64_t>> fixed;  // the inputs that were no symbols

  bool run(const Numbers& inputs, Numbers& registers) const {
    for (const auto& [position, value] : fixed)
      if (inputs[position] != value) return false;
    registers.resize(instructions.size() / 3);
    for (size_t i = 0; i < registers.size(); i++) {
      const Code code = Code(instructions[3 * i]);
      const int64_t a = instructions[3 * i + 1], b = instructions[3 * i + 2];
      if (code <= kConstant)
        registers[i] = code == kInput ? inputs[a] : a;
      else if (!compute(code, registers[a], registers[b], registers[i]))
        return false;
    }
    return true;
  }

  std::shared_ptr<const Plan> plan_for(const Request& request, const Numbers& inputs) const {
    thread_local Numbers registers;
    if (!plan->admits(request.operands.numbers) || !run(inputs, registers)) return nullptr;
    const auto made = std::make_shared<Plan>(*plan);
    auto number = numbers.begin();
    for (int64_t* place : numbers_of(*made)) *place = registers[*number++];
    return made;
  }

  // For its own inputs it must give the plan that Python made.
  void adopt(std::shared_ptr<const Plan> original, const Numbers& inputs) {
    plan = std::move(original);
    std::vector<bool> is_symbol(inputs.size());
    for (size_t i = 0; i < instructions.size(); i += 3)
      if (instructions[i] == kInput) is_symbol.at(instructions[i + 1]) = true;
    for (size_t position = 0; position < inputs.size(); position++)
      if (!is_symbol[position]) fixed.emplace_back(position, inputs[position]);
    Numbers registers;
    Plan copy = *plan;
    const auto agrees = [&](int64_t* place, int64_t number) { return *place == registers[number]; };
    TORCH_CHECK(run(inputs, registers) && std::ranges::equal(numbers_of(copy), numbers, agrees),
                "torchport: a plan differs from its template. Please report this.");
  }
};

// The calls of one operator that differ only in their sizes, strides and integers.
struct Family {
  std::vector<Template> templates;
  int plans = 0, attempts = 0;
};

struct Call {
  explicit Call(const Request& request) {
    add_bytes(&request.op), add_bytes(request.operands.device), add_bytes(request.switches);
    for (Overlap overlap : request.overlaps) add_bytes(overlap);
    for (size_t i = 0; i < request.arguments.size(); i++)
      add(request.arguments[i], request.op.formals()[i].takes_numbers);
  }

  void add_bytes(const auto& value) { family.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void add(const c10::IValue& value, bool takes_numbers) {
    if (value.isTensor()) {
      add(value.toTensor());
    } else if (takes_numbers && value.isScalar()) {
      family += {'n', char(value.toScalar().type())};
    } else if (value.isInt()) {
      family += 'i', inputs.push_back(value.toInt());
    } else if (value.isList()) {
      family += '[';
      for (const c10::IValue& item : value.toListRef()) add(item, takes_numbers);
      family += ']';
    } else if (value.isString()) {
      family += 's', add_bytes(value.toStringRef().size()), family += value.toStringRef();
    } else {
      family += !value.isBool() ? '-' : value.toBool() ? 'T' : 'F';
    }
  }
  void add(const at::Tensor& tensor) {
    if (!tensor.defined()) return void(family += '-');
    family += {tensor.is_cpu() ? 'c' : 't', char(tensor.scalar_type()), char(tensor.dim()), tensor.is_conj(),
               tensor.is_neg()};
    family += tensor.is_cpu() ? tensor.unsafeGetTensorImpl()->is_wrapped_number()
                              : reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes;
    inputs.insert(inputs.end(), tensor.sizes().begin(), tensor.sizes().end());
    inputs.insert(inputs.end(), tensor.strides().begin(), tensor.strides().end());
  }

  std::string family;
  Numbers inputs;
};

std::shared_ptr<const Plan> (*ask_python)(const Request&);
std::mutex mutex;
auto& families = *new std::unordered_map<std::string, Family>;
thread_local Template* wanted;  // what Python may fill while it plans

std::shared_ptr<const Plan> by_template(const Request& request) {
  const Call call(request);
  std::unique_lock lock(mutex);
  Family& family = families[call.family];
  for (const Template& known : family.templates)
    if (auto plan = known.plan_for(request, call.inputs)) return plan;
  const bool attempts = ++family.plans > kPlainPlans && family.attempts < kMostAttempts;
  lock.unlock();

  Template made;
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(wanted, attempts ? &made : nullptr)] { wanted = outer; });
  const auto plan = ask_python(request);
  if (!attempts) return plan;
  if (!made.numbers.empty()) made.adopt(plan, call.inputs);
  lock.lock();
  family.attempts += made.plan ? 1 : kCostOfAFailure;
  if (made.plan) family.templates.push_back(std::move(made));
  return plan;
}

}  // namespace
}  // namespace tp

TP_MODULE(templates) {
  using namespace tp;
  ask_python = std::exchange(make_plan, by_template);
  module.def("is_wanted", [] { return wanted != nullptr; });
  module.def("offer",
             [](const Numbers& instructions, const Numbers& numbers) { *wanted = {instructions, numbers}; });
  module.def("forget", [] {
    std::lock_guard lock(mutex);
    for (auto& [key, family] : families) family = {};
  });
}
