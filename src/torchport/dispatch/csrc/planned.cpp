#include "dispatch/csrc/planned.h"

#include <ATen/Context.h>
#include <ATen/native/Resize.h>
#include <c10/core/DynamicCast.h>

#include "dispatch/csrc/lender.h"
#include "dispatch/csrc/memory.h"

namespace tp {

std::shared_ptr<const Plan> (*make_plan)(const Request&) = nullptr;

namespace {

// Beyond these, plans are forgotten and made again. Their kernels stay loaded.
constexpr size_t kMaxKinds = 4096, kMaxPlansOfAKind = 16;
// Planning costs more than our kernel saves in a few calls. So where PyTorch's own could run, a program
// whose shapes keep changing gets no more plans after these, and each kind of call keeps its kernel.
constexpr size_t kMaxKindsBesidePyTorch = 512;

bool holds_numbers(const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::NumberType || type->kind() == c10::TypeKind::FloatType) return true;
  return std::ranges::any_of(type->containedTypes(), holds_numbers);
}

at::Scalar value_of(const at::Tensor& cpu_scalar) {
  const c10::ScalarType type = cpu_scalar.scalar_type();
  const void* data = cpu_scalar.const_data_ptr();
  if (c10::isFloatingType(type)) return c10::fetch_and_cast<double>(type, data);
  if (c10::isComplexType(type)) return c10::fetch_and_cast<c10::complex<double>>(type, data);
  if (type == c10::kUInt64) return *static_cast<const uint64_t*>(data);
  if (type == c10::kBool) return c10::fetch_and_cast<bool>(type, data);
  return c10::fetch_and_cast<int64_t>(type, data);
}

bool has_names(const auto& tensor) {  // newer versions of PyTorch have no named tensors
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

Switches read_switches(bool uses_libraries) {
  const at::Context& user = at::globalContext();
  Switches switches{user.deterministicAlgorithms(), c10::get_default_dtype_as_scalartype()};
  if (!uses_libraries) return switches;
  const auto allows_tf32 = [&](at::Float32Op op) {
    return user.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  };
  constexpr auto kReduced = at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
  switches.matmul_tf32 = allows_tf32(at::Float32Op::MATMUL);
  switches.half_sums = user.allowFP16ReductionCuBLAS() == kReduced;
  switches.bfloat16_sums = user.allowBF16ReductionCuBLAS() == kReduced;
  switches.dnn = user.userEnabledCuDNN();
  switches.dnn_tf32 = allows_tf32(at::Float32Op::CONV);
  switches.dnn_deterministic = user.deterministicCuDNN();
  switches.dnn_benchmark = user.benchmarkCuDNN();
  switches.dnn_attention = user.userEnabledCuDNNSDP();
  return switches;
}

Overlap overlap_of(const at::Tensor& one, const at::Tensor& other) {
  if (!one.is_alias_of(other) || !one.numel() || !other.numel()) return Overlap::kNone;
  if (one.const_data_ptr() == other.const_data_ptr() && one.itemsize() == other.itemsize() &&
      one.sizes() == other.sizes() && one.strides() == other.strides())
    return Overlap::kSameView;
  const Region first = region_of(one), second = region_of(other);
  return first.begin() < second.end() && second.begin() < first.end() ? Overlap::kPartial : Overlap::kNone;
}

// Sorts a call's arguments into its operands and its key. Each `add` is false for what no plan takes.
class Describer {
 public:
  explicit Describer(Operands& operands) : operands_(operands) {}

  bool add(const c10::IValue& value, Planned::Formal formal) {
    if (value.isTensor()) return add(value.toTensor(), formal.written);
    if (formal.takes_numbers && value.isScalar()) {
      words.push_back(int64_t(operands_.numbers.emplace_back(value.toScalar()).type()) << 8 | 'n');
    } else if (value.isInt()) {
      words.append({'i', value.toInt()});
    } else if (value.isBool()) {
      words.push_back(value.toBool() ? 'T' : 'F');
    } else if (value.isNone()) {
      words.push_back('-');
    } else if (value.isList()) {
      words.push_back(value.toListRef().size() << 8 | 'l');
      return std::ranges::all_of(value.toListRef(),
                                 [&](const c10::IValue& item) { return add(item, formal); });
    } else if (value.isString()) {
      words.push_back(value.toStringRef().size() << 8 | 's');
      words.append(value.toStringRef().begin(), value.toStringRef().end());
    } else if (value.isGenerator()) {
      operands_.generator = value.toGenerator();
      words.push_back('-');
    } else if (value.isDevice()) {
      words.push_back('-');
      return value.toDevice().type() == device_type && value.toDevice().has_index() &&
             is_on(value.toDevice().index());
    } else {
      return false;
    }
    return true;
  }

  c10::SmallVector<int64_t, 96> words;
  int64_t most_elements = 0;

 private:
  bool add(const at::Tensor& tensor, bool written) {
    if (!tensor.defined()) {
      words.push_back('-');
      return true;
    }
    if (tensor.layout() != c10::kStrided || tensor.is_nested() || tensor.is_quantized() ||
        tensor._is_zerotensor() || has_names(tensor))
      return false;
    const int64_t kind = int64_t(tensor.scalar_type()) << 8 | tensor.is_conj() << 16 | tensor.is_neg() << 17;
    if (tensor.is_cpu()) {
      if (tensor.dim() || written || tensor.is_conj() || tensor.is_neg() ||
          c10::isBitsType(tensor.scalar_type()))
        return false;
      operands_.numbers.push_back(value_of(tensor));
      words.push_back(kind | tensor.unsafeGetTensorImpl()->is_wrapped_number() << 18 | 'c');
      return true;
    }
    if (!on_device(tensor) || !is_on(tensor.get_device()) || (tensor.numel() && !tensor.storage().data()))
      return false;
    const int64_t misalignment = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes;
    words.push_back(kind | misalignment << 24 | tensor.dim() << 32 | 't');
    words.append(tensor.sizes().begin(), tensor.sizes().end());
    words.append(tensor.strides().begin(), tensor.strides().end());
    most_elements = std::max(most_elements, tensor.numel());
    operands_.tensors.push_back(&tensor);
    return true;
  }
  bool is_on(int device) {
    if (operands_.device < 0) operands_.device = device;
    return operands_.device == device;
  }

  Operands& operands_;
};

c10::IValue returned(const Plan::Return& what, const Operands& operands, const Tensors& results) {
  const auto tensor_in = [&](int slot) {
    const int given = operands.tensors.size();
    return slot < 0 ? at::Tensor() : slot < given ? *operands.tensors[slot] : results[slot - given];
  };
  if (!what.is_list) return tensor_in(what.slots[0]);
  c10::List<at::Tensor> list;
  for (int slot : what.slots) list.push_back(tensor_in(slot));
  return list;
}

}  // namespace

Planned::Planned(const c10::FunctionSchema& schema, bool uses_libraries, int64_t fewest_elements)
    : schema_(schema), uses_libraries_(uses_libraries), fewest_elements_(fewest_elements) {
  for (const c10::Argument& formal : schema.arguments())
    formals_.push_back({holds_numbers(formal.type()), formal.alias_info() && formal.alias_info()->isWrite()});
}

std::shared_ptr<const Plan> Planned::plan_for(c10::ArrayRef<c10::IValue> arguments, Operands& operands) {
  Describer call(operands);
  c10::SmallVector<size_t, 2> written;  // lists are left out, as PyTorch does not look for overlaps in them
  for (size_t i = 0; i < arguments.size(); i++) {
    const size_t slot = operands.tensors.size();
    if (!call.add(arguments[i], formals_[i])) return nullptr;
    if (formals_[i].written && arguments[i].isTensor() && slot < operands.tensors.size())
      written.push_back(slot);
  }
  if (operands.tensors.empty() || call.most_elements < fewest_elements_) return nullptr;

  c10::SmallVector<Overlap, 16> overlaps(operands.tensors.size(), Overlap::kNone);
  for (size_t target : written)
    for (size_t slot = 0; slot < overlaps.size(); slot++)
      if (slot != target && overlaps[slot] == Overlap::kNone)
        overlaps[slot] = overlap_of(*operands.tensors[slot], *operands.tensors[target]);
  const Switches switches = read_switches(uses_libraries_);
  call.words.push_back(operands.device);
  thread_local std::string key;
  key.assign(reinterpret_cast<const char*>(call.words.data()), call.words.size() * sizeof(int64_t));
  key.append(reinterpret_cast<const char*>(overlaps.data()), overlaps.size())
      .append(reinterpret_cast<const char*>(&switches), sizeof switches);

  std::unique_lock lock(mutex_);
  if (const auto known = plans_.find(key); known != plans_.end())
    for (const auto& plan : known->second)
      if (plan->admits(operands.numbers)) return plan;
  if (foreign_runtime && plans_.size() >= kMaxKindsBesidePyTorch) return nullptr;
  lock.unlock();
  check_not_in_bad_fork();          // planning calls the driver
  const std::string new_key = key;  // Python may run other operators meanwhile
  auto plan = make_plan({*this, arguments, operands, {overlaps.data(), overlaps.size()}, switches});
  if (plan->verdict == Plan::Verdict::kDeclineOnce) return plan;
  lock.lock();
  if (plans_.size() == kMaxKinds) plans_.clear();
  auto& kind = plans_[new_key];
  if (kind.size() == kMaxPlansOfAKind) kind.erase(kind.begin());
  return kind.emplace_back(std::move(plan));
}

bool Planned::run(c10::Stack& stack, std::string* reason) {
  const auto arguments = torch::jit::last(stack, formals_.size());
  Operands operands;
  const auto plan = plan_for(arguments, operands);
  if (!plan) {
    if (reason) *reason = "kernel: a tensor is on the CPU or on another device, or is not dense";
    return false;
  }
  if (plan->tally) plan->tally->fetch_add(1, std::memory_order_relaxed);
  if (plan->verdict == Plan::Verdict::kResize) {
    for (const auto& [slot, wanted] : plan->resizes)
      if (const at::Tensor& out = *operands.tensors[slot]; at::native::resize_output(out, wanted.sizes))
        out.unsafeGetTensorImpl()->set_sizes_and_strides(wanted.sizes, wanted.strides);
    return run(stack, reason);
  }
  if (plan->verdict != Plan::Verdict::kRun) {
    if (reason) *reason = "kernel: " + plan->reason;
    return false;
  }

  const Tensors results = execute(plan, operands, schema_.name().c_str());
  if (plan->returns.empty() && schema_.name().starts_with("aten::_foreach"))  // autograd leaves this to them
    for (const c10::IValue& item : arguments[0].toListRef())
      item.toTensor().unsafeGetTensorImpl()->bump_version();
  c10::SmallVector<c10::IValue, 4> values;
  for (const Plan::Return& what : plan->returns) values.push_back(returned(what, operands, results));
  torch::jit::drop(stack, arguments.size());
  for (c10::IValue& value : values) stack.push_back(std::move(value));
  return true;
}

bool assign(const at::Tensor& to, const at::Tensor& from, std::string* reason) {
  if (lender) return lender->assign(to, from), true;
  static auto& copy =
      *new Planned(c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "").schema(), false, 0);
  c10::Stack stack{to, from, false};
  return copy.run(stack, reason);
}

}  // namespace tp
