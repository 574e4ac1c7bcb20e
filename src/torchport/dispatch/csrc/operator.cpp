#include "dispatch/csrc/operator.h"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <span>

#include "dispatch/csrc/proxies.h"
#include "dispatch/csrc/random.h"
#include "dispatch/csrc/softmax.h"
#include "dispatch/csrc/values.h"
#include "runtime/graph.h"

namespace tp {

CallChecker* call_checker = nullptr;
DryRun* dry_run = nullptr;
Lender* lender = nullptr;

namespace {

using c10::IValue;

// What a graph keeps of a tensor: a device tensor's address but not its memory, a CPU tensor's value.
at::Tensor frozen(const at::Tensor& tensor) {
  TORCH_CHECK(!has_parts(tensor), kNotCapturable);
  if (!on_device(tensor)) {
    at::Tensor copy = tensor.detach().clone();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
      copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    return copy;
  }
  const c10::Storage& storage = tensor.storage();
  return tensor_like(tensor, device_storage({storage.mutable_data(), storage.device()}, storage.nbytes()));
}

void convert(std::span<IValue> values, c10::ScalarType from, c10::ScalarType to) {
  for (IValue& value : values)
    map_tensors(value, [&](const at::Tensor& tensor) {
      return tensor.scalar_type() == from ? tensor.to(to) : tensor;
    });
}

// Note [Widening]
// A few CPU kernels lack the 16-bit types. And most CPUs multiply 16-bit matrices many times slower
// than 32-bit ones, while a GPU adds up in 32 bits anyway; but converting for a product with a
// vector costs more than it saves. Answers the type to convert the results back to.
std::optional<c10::ScalarType> widen(std::span<IValue> arguments, Widens when) {
  const c10::ScalarType type = arguments[0].toTensor().scalar_type();
  if (type != c10::kHalf && type != c10::kBFloat16) return std::nullopt;
  bool widens = true;
  for (const IValue& value : arguments) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      const bool is_vector = tensor.dim() == 2 && tensor.size(0) == 1;
      widens &= tensor.scalar_type() != c10::kFloat && !(is_vector && when == Widens::kIfFaster);
    });
  }
  if (!widens) return std::nullopt;
  convert(arguments, type, c10::kFloat);
  return type;
}

bool holds(When when, c10::ArrayRef<IValue> arguments) {
  if (when == When::kIfDeterministic) return at::globalContext().deterministicAlgorithms();
  return when == When::kAlways || c10::isReducedFloatingType(arguments[0].toTensor().scalar_type());
}

bool is_mask(const at::Tensor& index) {
  return index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
}

}  // namespace

Operator::Operator(c10::OperatorHandle handle, Claim routes)
    : handle_(handle),
      name_(handle.operator_name().name),
      routes_(std::move(routes)),
      planned_(routes_.has_plans ? new Planned(handle.schema(), routes_.uses_libraries, 0) : nullptr) {}

void Operator::prepare() {
  std::lock_guard lock(preparing_);
  if (prepared_) return;
  const auto named = [](const std::string& op) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(op.c_str(), "");
  };
  cpu_operator_ = routes_.cpu_composite.empty() ? handle_ : named(routes_.cpu_composite);
  if (!routes_.composite.empty()) composite_ = named(routes_.composite);
  if (!routes_.rule.empty()) rule_ = named(routes_.rule);
  for (const c10::Argument& formal : cpu_operator_->schema().arguments()) {
    const auto in = [&](const auto& names) { return std::ranges::find(names, formal.name()) != names.end(); };
    const auto* optional = formal.type()->castRaw<c10::OptionalType>();
    arguments_.push_back({in(traits_.on_cpu), formal.alias_info() && formal.alias_info()->isWrite(),
                          in(traits_.written), in(traits_.indexed),
                          optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType});
  }
  training_argument_ = schema().argumentIndexWithName("training");
  if (const auto rule = dtype_rules.find(name_);
      rule != dtype_rules.end() && routes_.cpu_key == c10::DispatchKey::CPU)
    dtypes_ = rule->second;
  prepared_ = true;
}

bool Operator::writes(size_t argument, const IValue* arguments) const {
  return arguments_[argument].written || (arguments_[argument].written_in_training &&
                                          (!training_argument_ || arguments[*training_argument_].toBool()));
}

int Operator::common_device(c10::ArrayRef<IValue> arguments) const {
  std::optional<c10::Device> first, other;
  const auto see = [&](c10::Device device) {
    if (!first)
      first = device;
    else if (device != *first && !other)
      other = device;
  };
  for (size_t i = 0; i < arguments.size(); i++) {
    if (arguments[i].isDevice() && arguments[i].toDevice().type() == device_type)
      see(torch_device(index_of(arguments[i].toDevice())));
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      const bool is_scalar = traits_.cpu_scalars && tensor.dim() == 0 && !arguments_[i].written;
      if (!tensor.is_cpu() || !(is_scalar || arguments_[i].on_cpu)) see(tensor.device());
    });
  }
  if (!other && first && first->is_cpu())  // the device tensor was an index or the like
    other = torch_device(current_device());
  if (!other) return first ? first->index() : current_device();
  if (first->type() == other->type() && checker)
    checker->on_mixed_devices(name(), first->index(), other->index());
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ",
              *first, " and ", *other, "! (when checking the arguments of ", name_, ")");
}

bool Operator::waits(c10::ArrayRef<IValue> arguments) const {
  if (traits_.waits == Waits::kWithoutOutputSize) return arguments.back().isNone();
  if (traits_.waits != Waits::kForIndices) return traits_.waits == Waits::kAlways;
  // A mask is counted on the CPU, and a CPU tensor is uploaded first; but `x[mask] = number` is a fill.
  int indices = 0, masks = 0, uploads = 0;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) {
    indices++;
    masks += is_mask(index);
    uploads += index.is_cpu();
  });
  const bool puts_number = arguments.size() > 3 && arguments[2].toTensor().is_cpu();
  if (puts_number && indices == 1 && masks == 1 && !arguments[3].toBool()) return uploads;
  return masks || uploads || puts_number;
}

Accesses Operator::accesses_of(const IValue* arguments, c10::ArrayRef<IValue> results) const {
  Accesses accesses;
  c10::SmallVector<const c10::StorageImpl*, 8> given;
  for (size_t i = 0; i < arguments_.size(); i++) {
    for_each_dense_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (!on_device(tensor)) return;
      accesses.push_back({region_of(tensor), writes(i, arguments), arguments_[i].indexed});
      given.push_back(tensor.storage().unsafeGetStorageImpl());
    });
  }
  for (const IValue& result : results) {
    for_each_dense_tensor(result, [&](const at::Tensor& tensor) {
      if (std::ranges::find(given, tensor.storage().unsafeGetStorageImpl()) == given.end())
        accesses.push_back(writing(tensor));
    });
  }
  return accesses;
}

// A rule may call its own operator, which then takes the routes after it.
bool Operator::run_rule(c10::Stack& stack) {
  static thread_local const Operator* ruled = nullptr;
  if (ruled == this || !holds(routes_.rule_applies, arguments_on(stack))) return false;
  if (!prepared_) prepare();
  const auto restore = c10::make_scope_exit([outer = std::exchange(ruled, this)] { ruled = outer; });
  std::string unused;
  return run_composite(*rule_, stack, &unused);
}

void Operator::serve(c10::Stack& stack) {
  if (!routes_.rule.empty() && run_rule(stack)) return;
  std::string reason;
  if (planned_ && planned_->run(stack, &reason)) return;
  if (!prepared_) prepare();
  const int device = routes_.last == Last::kCpu ? common_device(arguments_on(stack)) : -1;
  if (routes_.is_lent && lender->serve(*this, stack)) return;
  if (routes_.last == Last::kCpu && dtypes_.refused.any())
    refuse_dtypes(dtypes_.refused, name(), arguments_on(stack));
  if (composite_ && run_composite(*composite_, stack, &reason)) return;
  if (routes_.last == Last::kAsIs || routes_.last == Last::kParts)
    return handle_.redispatchBoxed(c10::DispatchKeySet(routes_.cpu_key), &stack);
  const std::string& why = reason.empty() ? routes_.why : reason;
  TORCH_CHECK_NOT_IMPLEMENTED(routes_.last == Last::kCpu, "torchport cannot run ", handle_.operator_name(),
                              ": ", reason, reason.empty() ? "" : ", and otherwise ", routes_.why);
  if (!traits_.half_to_float || !softmax_to_float(*this, stack, why)) call_on_cpu(stack, device, why);
}

// If it declines, the stack is as it was, and its reason is added to `reason`.
bool Operator::run_composite(const c10::OperatorHandle& composite, c10::Stack& stack,
                             std::string* reason) const {
  c10::Stack own = arguments_on(stack).vec();
  own.resize(composite.schema().arguments().size());
  composite.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &own);
  if (const IValue declined = take_reason(own); !declined.isNone()) {
    *reason += (reason->empty() ? "composite: " : "; composite: ") + declined.toStringRef();
    return false;
  }
  torch::jit::drop(stack, schema().arguments().size());
  stack.insert(stack.end(), own.begin(), own.end());
  return true;
}

// Leaves a composite's results on the stack as the operator's own would be.
IValue Operator::take_reason(c10::Stack& stack) const {
  IValue reason = torch::jit::pop(stack);
  for (IValue& result : std::span(stack).last(schema().returns().size()))
    if (result.isNone()) result = at::Tensor();
  return reason;
}

void Operator::call_on_cpu(c10::Stack& stack, int device, const std::string& reason) {
  if (!prepared_) prepare();
  check_not_in_bad_fork();
  raise_pending_error();
  Stream& stream = current_stream(device);
  const bool in_place = driver().cpu_can_address();
  const bool host_waits = traits_.waits != Waits::kNever && waits(arguments_on(stack));
  if (host_waits) check_legal_during_captures(name(), &stream);
  stack.resize(stack.size() + arguments_.size() - schema().arguments().size());
  if (stream.capture) {
    TORCH_CHECK(in_place, "torchport: ", name_,
                " cannot be captured in a graph: it has no kernel for this driver and ", "runs on the CPU (",
                reason, "). Move it out of the capture, or use `--driver host` or `--driver native`.");
    return capture(stack, stream);
  }

  const Pass pass = in_place ? Pass::kInPlace : Pass::kStaged;
  if (is_watched(stream)) {
    const c10::Stack arguments(stack.end() - arguments_.size(), stack.end());
    const trace::Span span;
    run_cpu_kernel(stack, stream, pass);
    note_launch(stream, name(),
                accesses_of(arguments.data(), torch::jit::last(stack, schema().returns().size())), span,
                nullptr);
  } else {
    run_cpu_kernel(stack, stream, pass);
  }
  if (in_place)
    device_calls.fetch_add(1, std::memory_order_relaxed);
  else
    count_fallback(name_, reason);
  if (host_waits) synchronize(stream, name());
}

// Note [Rehearsal]
// A capture must not run the operator, yet has to return results of the right shapes. So the CPU
// kernel runs on stand-ins: zeros, which are valid indices, or failing that ones, which divide.
void Operator::capture(c10::Stack& stack, Stream& stream) {
  c10::Stack arguments(stack.end() - arguments_.size(), stack.end());
  torch::jit::drop(stack, arguments.size());
  c10::Stack results = arguments;
  try {
    run_cpu_kernel(results, stream, Pass::kRehearsalOnZeros);
  } catch (const c10::Error&) {
    results = arguments;
    run_cpu_kernel(results, stream, Pass::kRehearsalOnOnes);
  }
  stack.insert(stack.end(), results.begin(), results.end());

  const Accesses accesses = accesses_of(arguments.data(), results);
  for (size_t i = 0; i < arguments.size(); i++) {
    map_tensors(arguments[i], frozen);
    if (arguments_[i].is_generator)
      arguments[i] = sharing_state_with(arguments[i].isNone() ? default_generator(stream.device())
                                                              : arguments[i].toGenerator());
  }
  for (IValue& result : results) map_tensors(result, frozen);
  note_launch(stream, name(), accesses, {}, [this, &stream, arguments, results](Queue) {
    c10::Stack again = arguments;
    run_cpu_kernel(again, stream, Pass::kReplay, results);
  });
}

void Operator::run_cpu_kernel(c10::Stack& stack, Stream& stream, Pass pass,
                              c10::ArrayRef<IValue> replay_into) {
  const bool rehearses = pass == Pass::kRehearsalOnZeros || pass == Pass::kRehearsalOnOnes;
  const c10::impl::ExcludeDispatchKeyGuard hidden(kHiddenFromKernels);
  if (dry_run && dry_run->takes(handle_, stack, arguments_.size(), stream, rehearses,
                                pass == Pass::kReplay ? std::optional(replay_into) : std::nullopt,
                                [&] { run_cpu_kernel(stack, stream, pass, replay_into); }))
    return;
  Proxies proxies(stream, rehearses               ? Proxies::kBlank
                          : pass == Pass::kStaged ? Proxies::kCopied
                                                  : Proxies::kShared);

  IValue* arguments = stack.data() + stack.size() - arguments_.size();
  for (size_t i = 0; i < arguments_.size(); i++) {
    IValue& value = arguments[i];
    if (arguments_[i].is_generator) {
      value = draw_for_cpu_kernel(value.isNone() ? default_generator(stream.device()) : value.toGenerator(),
                                  !rehearses);
    } else if (value.isDevice()) {
      if (value.toDevice().type() == device_type) value = c10::Device(c10::kCPU);
    } else {
      map_tensors(value, [&](at::Tensor tensor) {
        return on_device(tensor) ? proxies.to_cpu(std::move(tensor), writes(i, arguments))
                                 : std::move(tensor);
      });
    }
  }
  if (rehearses) proxies.fill(pass == Pass::kRehearsalOnOnes);
  {
    const ScratchScope scratch(pass == Pass::kInPlace ? &stream : nullptr);
    const auto narrow = traits_.widens != Widens::kNever
                            ? widen({arguments, arguments_.size()}, traits_.widens)
                            : std::nullopt;
    std::optional<AddedDtype> added;
    if (dtypes_.added.any())
      added.emplace(dtypes_.added, cpu_operator_->schema(), std::span(arguments, arguments_.size()));
    cpu_operator_->redispatchBoxed(c10::DispatchKeySet(routes_.cpu_key), &stack);
    if (!routes_.cpu_composite.empty()) {
      const IValue declined = take_reason(stack);
      TORCH_CHECK_NOT_IMPLEMENTED(declined.isNone(), "torchport cannot run ", name_, ": ",
                                  declined.toStringRef());
    }
    if (added) added->narrow(std::span(stack).last(schema().returns().size()));
    if (narrow) convert(std::span(stack).last(schema().returns().size()), c10::kFloat, *narrow);
  }

  IValue* results = stack.data() + stack.size() - schema().returns().size();
  if (pass == Pass::kReplay) {
    c10::SmallVector<at::Tensor, 4> targets;
    for (const IValue& target : replay_into)
      for_each_tensor(target, [&](const at::Tensor& t) { targets.push_back(t); });
    auto target = targets.begin();
    for (size_t i = 0; i < replay_into.size(); i++)
      for_each_tensor(results[i], [&](const at::Tensor& result) { proxies.store(result, *target++); });
    return;
  }
  proxies.write_back();
  for (size_t i = 0; i < schema().returns().size(); i++)
    map_tensors(results[i], [&](at::Tensor result) { return proxies.to_device(std::move(result)); });
}

void Operator::count_fallback(const std::string& name, const std::string& reason) {
  Lock lock;
  ledger::counter("fallback " + name + "\n" + reason)++;
}

}  // namespace tp
