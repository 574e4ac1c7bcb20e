// What a call allocates. dispatch/dry_run works that out on meta tensors, once for each kind of call.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/values.h"

namespace tp::skipping {
namespace {

using c10::IValue;

constexpr size_t kMaxRecipes = 50'000;

// dispatch/dry_run/policies.py explains the letters.
struct Policy {
  char mode;
  std::string roles;
  bool floats_shape_results;
  std::string planner;
};

struct Operand {
  at::Tensor tensor;
  char role;
  marks::Mark mark;
  bool is_read() const { return role == 'r' || role == 'm'; }
  bool is_written() const { return role == 'w' || role == 'm'; }
};
using Operands = c10::SmallVector<Operand, 6>;

struct Recipe {
  bool is_known = false;
  c10::Stack results;                 // with meta tensors
  std::vector<at::Tensor> operands;   // as the call leaves them. A result may be one of these
  std::vector<size_t> before, after;  // the temporaries that come before the results, and after them
  std::vector<size_t> workspaces;     // of each library, which stay
  std::vector<at::Tensor> stand_ins;  // for each tensor of the results; undefined for the plain one
  bool is_a_layer = false;
};

Callback policy_for, notes_of_last_plan;
auto& policies = *new std::unordered_map<c10::OperatorName, Policy>;
auto& recipes = *new std::unordered_map<std::string, std::shared_ptr<const Recipe>>;

const Policy& policy_of(const c10::OperatorHandle& op) {
  {
    Lock lock;
    if (const auto found = policies.find(op.operator_name()); found != policies.end()) return found->second;
  }
  Policy made;
  {
    py::gil_scoped_acquire gil;
    const py::tuple row = policy_for.handle(op.operator_name().name, op.operator_name().overload_name);
    made = {row[0].cast<char>(), row[1].cast<std::string>(), row[2].cast<bool>(), row[3].cast<std::string>()};
  }
  Lock lock;
  return policies.emplace(op.operator_name(), std::move(made)).first->second;
}

void add_to_key(std::string& key, const IValue& value, bool with_floats) {
  const auto add = [&](auto number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    add('t'), add(tensor.scalar_type()), add(tensor.is_cpu()), add(int8_t(tensor.dim()));
    add(tensor.unsafeGetTensorImpl()->is_wrapped_number());
    for (int axis = 0; axis < tensor.dim(); axis++) add(tensor.size(axis)), add(tensor.stride(axis));
  } else if (value.isList()) {
    add('l'), add(value.toListRef().size());
    for (const IValue& item : value.toListRef()) add_to_key(key, item, with_floats);
  } else if (value.isInt() || value.isBool()) {
    value.isInt() ? (add('i'), add(value.toInt())) : (add('b'), add(value.toBool()));
  } else if (value.isDouble()) {
    add('d'), add(with_floats ? value.toDouble() : 0);
  } else if (value.isString()) {
    add('s'), add(value.toStringRef().size()), key += value.toStringRef();
  } else {
    add(value.isNone() ? 'n' : value.isComplexDouble() ? 'c' : 'o');
  }
}

at::Tensor on_cpu(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  const c10::Storage& storage = tensor.storage();
  return tensor_like(tensor, {c10::Storage::use_byte_size_t(), storage.nbytes(),
                              c10::DataPtr(storage.mutable_data(), c10::kCPU)});
}

// With `by_value`, the planner may look into the operands that have values.
std::shared_ptr<Recipe> plan(const Policy& policy, c10::ArrayRef<IValue> arguments, const Operands& operands,
                             bool is_on_device, bool by_value) {
  auto recipe = std::make_shared<Recipe>();
  c10::Stack stack = arguments.vec();
  const Operand* operand = operands.begin();
  for (IValue& value : stack) {
    if (value.isDevice()) value = c10::Device(c10::kMeta);
    if (value.isGenerator()) value = IValue();
    map_tensors(value, [&](const at::Tensor& tensor) {
      const Operand& own = *operand++;
      const bool is_a_number = tensor.is_cpu() && !tensor.dim() && !own.is_written() &&
                               (is_on_device || tensor.unsafeGetTensorImpl()->is_wrapped_number());
      if (is_a_number || (by_value && own.mark != marks::kHollow && !own.is_written())) {
        recipe->operands.emplace_back();
        return on_cpu(tensor);
      }
      return recipe->operands.emplace_back(
          at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type()));
    });
  }
  const auto planner = c10::Dispatcher::singleton().findSchemaOrThrow(policy.planner.c_str(), "");
  planner.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  if (!torch::jit::pop(stack).isNone()) return std::make_shared<Recipe>();  // it declined
  for (IValue& result : stack)
    if (result.isNone()) result = at::Tensor();
  recipe->is_known = true, recipe->results = std::move(stack);

  py::gil_scoped_acquire gil;
  const py::tuple notes = notes_of_last_plan.handle();
  using Sizes = std::vector<size_t>;
  recipe->before = notes[0].cast<Sizes>(), recipe->after = notes[1].cast<Sizes>();
  recipe->workspaces = notes[2].cast<Sizes>(), recipe->is_a_layer = notes[3].cast<bool>();
  for (py::handle each : notes[4])
    recipe->stand_ins.push_back(each.is_none() ? at::Tensor() : each.cast<at::Tensor>());
  return recipe;
}

std::shared_ptr<const Recipe> recipe_for(const Policy& policy, c10::ArrayRef<IValue> arguments,
                                         const Operands& operands, bool is_on_device) {
  std::string key = policy.planner + char(c10::get_default_dtype_as_scalartype());
  for (const IValue& value : arguments) add_to_key(key, value, policy.floats_shape_results);
  {
    Lock lock;
    if (const auto found = recipes.find(key); found != recipes.end()) return found->second;
  }
  const auto made = plan(policy, arguments, operands, is_on_device, /*by_value=*/false);
  Lock lock;
  if (recipes.size() < kMaxRecipes) recipes.emplace(std::move(key), made);
  return made;
}

}  // namespace
}  // namespace tp::skipping
