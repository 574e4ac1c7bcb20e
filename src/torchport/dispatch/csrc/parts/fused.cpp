// Launching the kernels that torch.compile fuses. Each is planned as an operator is, but the generated code
// calls it directly: the dispatcher would cost more than the launch. See Note [Fused programs].
#include <ATen/record_function.h>
#include <torch/csrc/autograd/python_variable.h>

#include "dispatch/csrc/bindings/module.h"
#include "dispatch/csrc/planned.h"

namespace tp {
namespace {

struct Fused {  // never freed, as plans and graphs keep its name
  const std::string kinds;
  const c10::FunctionSchema schema;
  Planned planned{schema, false, 0};
};

// `kinds` has a letter for each argument: "t" for a tensor, "i" for an integer and "f" for a float.
py::object define(const std::string& name, const std::string& overload, const std::string& kinds) {
  std::vector<c10::Argument> formals;
  for (const char kind : kinds)
    formals.emplace_back("", kind == 't'   ? c10::TypePtr(c10::TensorType::get())
                             : kind == 'i' ? c10::TypePtr(c10::IntType::get())
                                           : c10::TypePtr(c10::FloatType::get()));
  return py::capsule(new Fused{kinds, {name, overload, std::move(formals), {}}});
}

c10::IValue value_of(PyObject* given, char kind) {
  if (kind == 'i') return py::cast<int64_t>(given);
  if (kind == 'f') return py::cast<double>(given);
  if (!PyObject_TypeCheck(given, reinterpret_cast<PyTypeObject*>(THPVariableClass)))
    throw py::cast_error("a fused kernel takes a tensor here");
  return THPVariable_Unpack(given);
}

// Takes what `define` gave, and then the kernel's arguments.
py::object launch_fused(Arguments given) {
  auto* const fused = given.empty() ? nullptr : static_cast<Fused*>(PyCapsule_GetPointer(given[0], nullptr));
  if (!fused || given.size() != fused->kinds.size() + 1)
    throw py::cast_error("the wrong number of arguments");
  c10::Stack stack;
  stack.reserve(fused->kinds.size());
  for (size_t i = 1; i < given.size(); i++) stack.push_back(value_of(given[i], fused->kinds[i - 1]));
  {
    const MayWait unlocked;
    RECORD_FUNCTION(fused->schema.name().c_str(),
                    c10::ArrayRef<const c10::IValue>(stack.data(), stack.size()));
    std::string reason;
    TORCH_CHECK(fused->planned.run(stack, &reason), "torchport cannot launch ", fused->schema.name(), " (",
                reason, "). Run this code without torch.compile.");
  }
  return py::none();
}

}  // namespace
}  // namespace tp

TP_MODULE(fused) {
  module.def("define", tp::define);
  module.def("launch", tp::launch_fused);
}
