// Asking Python for plans, and what its planners need to know of the driver.
#include <c10/util/ScopeExit.h>

#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/bindings/fields.h"
#include "dispatch/csrc/planned.h"
#include "runtime/graph.h"

namespace tp {
namespace {

Callback planner, dtype_named;  // see kernels/planning.py and kernels/dtypes.py

}  // namespace

template <>
py::object to_python(c10::ScalarType type) {
  return dtype_named.handle(c10::toString(type), c10::elementSize(type));
}
template <>
void assign_from_python<c10::ScalarType>(void* address, py::handle dtype) {
  const auto wanted = dtype.attr("name").cast<std::string>();
  int type = 0;
  while (wanted != c10::toString(c10::ScalarType(type)))
    TORCH_CHECK_VALUE(++type < int(c10::ScalarType::Undefined), "no dtype is named ", wanted);
  *static_cast<c10::ScalarType*>(address) = c10::ScalarType(type);
}
template <>
void assign_from_python<long double>(void* address, py::handle bound) {  // exact for either kind of number
  *static_cast<long double*>(address) = py::isinstance<py::int_>(bound)
                                            ? static_cast<long double>(bound.cast<int64_t>())
                                            : bound.cast<double>();
}
template <>
void assign_from_python<void*>(void* address, py::handle kernel) {
  *static_cast<void**>(address) = reinterpret_cast<void*>(kernel.cast<uintptr_t>());
}
template <>
void assign_from_python<std::shared_ptr<Routine>>(void* address, py::handle routine) {
  if (!routine.is_none()) *static_cast<std::shared_ptr<Routine>*>(address) = routine.cast<Held<Routine>>();
}
template <>
void assign_from_python<std::atomic<int64_t>*>(void* address, py::handle tally) {
  const auto name = tally.cast<std::string>();
  if (name.empty()) return;
  Lock lock;
  *static_cast<std::atomic<int64_t>**>(address) = &ledger::counter("routine " + name);
}

namespace {

py::tuple as_tuple(c10::IntArrayRef values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); i++) tuple[i] = values[i];
  return tuple;
}

// Walks the arguments in the order in which their operands were collected.
class ArgumentWriter {
 public:
  explicit ArgumentWriter(const Request& request) : request_(request) {}

  py::list arguments() {
    py::list all;
    for (size_t i = 0; i < request_.arguments.size(); i++) {
      const c10::IValue& value = request_.arguments[i];
      if (value.isInt() && names_a_dtype(request_.op.schema().arguments()[i].real_type()))
        all.append(to_python(value.toScalarType()));
      else
        all.append(write(value, request_.op.formals()[i].takes_numbers));
    }
    return all;
  }

 private:
  struct Tensor {
    int slot;
    c10::ScalarType dtype;
    py::object sizes, strides;
    int misalignment;
    Overlap overlap;
    bool is_conj, is_neg;
    int offset;
    TP_FIELDS(Tensor, slot, dtype, sizes, strides, misalignment, overlap, is_conj, is_neg, offset)
  };
  struct Number {
    int position;
    c10::ScalarType dtype;
    py::object given;
    bool wrapped, is_tensor;
    TP_FIELDS(Number, position, dtype, given, wrapped, is_tensor)
  };

  static bool names_a_dtype(const c10::TypePtr& type) {
    return type->kind() == c10::TypeKind::ScalarTypeType ||
           std::ranges::any_of(type->containedTypes(), names_a_dtype);
  }

  py::object write(const c10::IValue& value, bool takes_numbers) {
    if (value.isTensor()) return write(value.toTensor());
    if (takes_numbers && value.isScalar()) return number(value.toScalar().type(), true, false);
    if (value.isInt()) return py::int_(value.toInt());
    if (value.isBool()) return py::bool_(value.toBool());
    if (value.isString()) return py::str(value.toStringRef());
    if (!value.isList()) return py::none();
    py::list items;
    for (const c10::IValue& item : value.toListRef()) items.append(write(item, takes_numbers));
    return items;
  }
  py::object write(const at::Tensor& tensor) {
    if (!tensor.defined()) return py::none();
    if (tensor.is_cpu())
      return number(tensor.scalar_type(), tensor.unsafeGetTensorImpl()->is_wrapped_number(), true);
    const int slot = tensors_++;
    return to_python(
        Tensor{.slot = slot,
               .dtype = tensor.scalar_type(),
               .sizes = as_tuple(tensor.sizes()),
               .strides = as_tuple(tensor.strides()),
               .misalignment = int(reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes),
               .overlap = request_.overlaps[slot],
               .is_conj = tensor.is_conj(),
               .is_neg = tensor.is_neg()});
  }
  py::object number(c10::ScalarType type, bool wrapped, bool is_tensor) {
    const int index = numbers_++;
    const at::Scalar& given = request_.operands.numbers[index];
    const py::object value = given.isComplex() ? py::cast(std::complex<double>(given.toComplexDouble()))
                             : given.isFloatingPoint()      ? py::cast(given.toDouble())
                             : given.type() == c10::kUInt64 ? py::cast(given.toUInt64())
                                                            : py::cast(given.toLong());
    return to_python(Number{index, type, value, wrapped, is_tensor});
  }

  const Request& request_;
  int tensors_ = 0, numbers_ = 0;
};

thread_local const Request* being_planned;

std::shared_ptr<const Plan> ask_python(const Request& request) {
  py::gil_scoped_acquire gil;
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(being_planned, &request)] { being_planned = outer; });
  const py::object answer =
      planner.handle(c10::toString(request.op.schema().operator_name()), ArgumentWriter(request).arguments(),
                     request.operands.tensors.size(), request.operands.device, to_python(request.switches));
  const auto plan = std::make_shared<Plan>();
  assign_from_python<Plan>(plan.get(), answer);
  return plan;
}

// See Note [Trials]. The milliseconds for so many runs on the operands of the call that is being planned,
// and the first four bytes of the first result. Its wait orders nothing for the checker.
py::tuple try_plan(py::object given, int calls) {
  const auto plan = std::make_shared<Plan>();
  assign_from_python<Plan>(plan.get(), given);
  const int device = being_planned->operands.device;
  const Queue queue = foreign_runtime ? foreign_runtime->current_queue(device) : current_stream(device).queue;
  const auto destroy = [&](void* event) { driver().destroy_event(device, event); };
  const std::shared_ptr<void> start(driver().create_event(device, true), destroy),
      end(driver().create_event(device, true), destroy);
  int32_t word = 0;
  {
    py::gil_scoped_release unlocked;
    driver().record(queue, start.get(), false);
    while (--calls) execute(plan, being_planned->operands, "a trial");
    const at::Tensor result = execute(plan, being_planned->operands, "a trial")[0];
    driver().record(queue, end.get(), false);
    driver().copy(queue, &word, result.const_data_ptr(), std::min(sizeof word, result.nbytes()));
    driver().synchronize(queue);
  }
  return py::make_tuple(driver().milliseconds_between(device, start.get(), end.get()), word);
}

// In the order in which they are asked.
c10::SmallVector<const Provider*, 8> providers_of(std::string_view kind) {
  c10::SmallVector<const Provider*, 8> found;
  c10::ArrayRef<Provider> foreign;
  if (foreign_runtime) foreign = foreign_runtime->providers;
  for (const auto list : {foreign, driver().providers()})
    for (const Provider& provider : list)
      if (provider.kind == kind) found.push_back(&provider);
  return found;
}

struct PreparedRoutine {
  Held<Routine> native;
  size_t workspace_bytes;
  std::string library, kind;
  TP_FIELDS(PreparedRoutine, native, workspace_bytes, library, kind)
};

py::object ask_providers(const char* kind, int device, const void* problem) {
  for (const Provider* provider : providers_of(kind))
    if (const std::shared_ptr<Routine> routine = provider->prepare(device, problem))
      return to_python(PreparedRoutine{{routine}, routine->workspace_bytes(), provider->name, kind});
  return py::none();
}

template <class Problem, class... Others>
py::object prepare_routine(int device, py::handle given, TypeList<Problem, Others...>) {
  if constexpr (sizeof...(Others) > 0)
    if (std::strcmp(Py_TYPE(given.ptr())->tp_name, kind_of<Problem>) != 0)
      return prepare_routine(device, given, TypeList<Others...>());
  const auto problem = from_python<Problem>(given);
  return ask_providers(kind_of<Problem>, device, &problem);
}

}  // namespace

void bind_plans(Module& module) {
  module.def("bind_types", [](py::object types) {
    for (py::handle type : types) Binding::bind_type(type);
  });
  module.def("set_planner", [](py::object plan, py::object dtype) {
    planner.set(std::move(plan));
    dtype_named.set(std::move(dtype));
    make_plan = ask_python;
  });
  module.def("load_kernel", [](int device, const std::string& image, const std::string& name) {
    return reinterpret_cast<uintptr_t>(driver().load_kernel(device, image, name));
  });
  module.def("try_plan", try_plan);
  module.def("driver_properties", [](int device) { return driver().properties(device); });
  module.def("has_provider", [](const std::string& kind) { return !providers_of(kind).empty(); });
  module.def("prepare_routine",
             [](int device, py::object problem) { return prepare_routine(device, problem, Problems()); });
  module.def("any_capture_under_way", any_capture_under_way);
}

}  // namespace tp
