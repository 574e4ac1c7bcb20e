// Claiming operators.
#include <torch/csrc/utils/pybind.h>

#include "dispatch/csrc/backend.h"
#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/bindings/fields.h"
#include "dispatch/csrc/random.h"
#include "runtime/graph.h"

PyObject* THPGenerator_Wrap(const at::Generator&);  // its header is slow to compile

namespace tp {

template <>
void assign_from_python<c10::DispatchKey>(void* address, py::handle name) {
  *static_cast<c10::DispatchKey*>(address) = c10::parseDispatchKey(name.cast<std::string>());
}

void bind_operators(Module& module) {
  module.def("claim", [](const std::string& op, py::object row) { claim(op, from_python<Claim>(row)); });
  module.def("set_dtypes", [](const std::string& op, const std::vector<c10::ScalarType>& refused,
                              const std::vector<c10::ScalarType>& added) {
    for (c10::ScalarType type : refused) dtype_rules[op].refused.set(size_t(type));
    for (c10::ScalarType type : added) dtype_rules[op].added.set(size_t(type));
  });
  module.def("register_generator", [](const Held<Graph>& graph, const at::Generator& generator) {
    register_generator(*graph, generator);
  });
  module.def("default_generator", [](int device) {
    return py::reinterpret_steal<py::object>(THPGenerator_Wrap(default_generator(device)));
  });
}

}  // namespace tp
