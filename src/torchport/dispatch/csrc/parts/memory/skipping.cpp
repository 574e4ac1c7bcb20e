// Note [Skipping]
// A dry run takes the virtual GPU's own path down to the CPU kernel, so rules, waits, graphs and the checker
// see every call. There a call with a large tensor only allocates what the card would, and marks what it
// would have written. Small calls are computed, and pass the marks on. The CPU's own operators get the same
// treatment, as models are built and loaded there.
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <c10/util/ScopeExit.h>

#include <thread>

#include "dispatch/csrc/attention.h"
#include "dispatch/csrc/backend.h"

namespace torch::autograd {
TORCH_API int get_current_graph_task_id();  // its header is slow to compile
}

namespace tp::skipping {
namespace {

thread_local bool loads_data = false;  // then the CPU computes all that it can
std::atomic<int64_t> skipped_calls = 0, layers_without_grad = 0;

// By library, thread and stream. On a card, backward has a thread of its own.
auto& workspaces = *new std::map<std::tuple<size_t, std::thread::id, Stream*>, void*>;

class Call {
 public:
  // `stream` is null on the CPU.
  Call(const c10::OperatorHandle& op, const Policy& policy, c10::Stack& stack, size_t count, Stream* stream)
      : op_(op), policy_(policy), stack_(stack), count_(count), stream_(stream) {
    for (size_t i = 0; i < policy.roles.size(); i++) {
      for_each_tensor(arguments()[i], [&](const at::Tensor& tensor) { is_dense_ &= !has_parts(tensor); });
      for_each_dense_tensor(arguments()[i], [&](const at::Tensor& tensor) {
        const Operand& each =
            operands_.emplace_back(Operand{tensor, policy.roles[i], marks::of(tensor.storage())});
        is_tainted_ |= each.is_read() && each.mark != marks::kReal && tensor.numel();
        has_large_ |= is_large(tensor, stream) || is_too_hollow(each);
      });
    }
  }

  bool rehearses = false;
  std::optional<c10::ArrayRef<IValue>> replay_into;

  void run(c10::function_ref<void()> compute) {
    const bool is_by_value = sizes_depend_on_values();
    if (is_tainted_ && is_by_value) note_sizes_from_stand_ins();
    if (!is_dense_ || !may_skip(is_by_value)) return compute_for_real(compute);
    recipe_ = is_by_value ? plan(policy_, arguments(), operands_, stream_, true)
                          : recipe_for(policy_, arguments(), operands_, stream_);
    if (!recipe_->is_known) {
      if (has_large_ && (stream_ || is_tainted_)) tell("computed", op_.operator_name().name);
      return compute_for_real(compute);
    }
    const auto before = temporaries(recipe_->before);
    if (should_skip()) {
      skip();
    } else if (!is_tainted_) {
      compute_for_real(compute);
    } else {
      const c10::Stack given = stack_;
      try {
        compute_for_real(compute);
      } catch (const c10::OutOfMemoryError&) {
        throw;
      } catch (const c10::Error&) {  // the shapes are right, so it has refused the stand-ins
        stack_ = given;
        skip();
      }
    }
    if (stream_ && !replay_into) use_libraries();
    temporaries(recipe_->after);
  }

 private:
  std::span<IValue> arguments_to_change() {
    return std::span(stack_).last(count_).first(policy_.roles.size());
  }
  c10::ArrayRef<IValue> arguments() const {
    return torch::jit::last(stack_, count_).slice(0, policy_.roles.size());
  }

  static bool is_too_hollow(const Operand& each) {
    return each.is_read() && each.mark == marks::kHollow && each.tensor.numel() > kSmall;
  }
  static bool is_a_mask(const Operand& each) {
    return each.tensor.scalar_type() == c10::kBool || each.tensor.scalar_type() == c10::kByte;
  }

  bool sizes_depend_on_values() const {
    return policy_.mode == 'v' ||
           (policy_.mode == 'i' && std::any_of(operands_.begin() + 1, operands_.end(), is_a_mask));
  }

  void note_sizes_from_stand_ins() const {
    const auto decides = [&](const Operand& each) { return each.mark != marks::kReal && is_a_mask(each); };
    if (policy_.mode == 'v' || std::any_of(operands_.begin() + 1, operands_.end(), decides)) tell("size");
  }

  bool may_skip(bool is_by_value) const {
    if (policy_.mode == 'c') return false;
    if (is_by_value) return has_large_ && (stream_ || is_tainted_);
    return stream_ || is_tainted_ || (has_large_ && !loads_data);
  }

  bool should_skip() const {
    if ((policy_.mode == 'a' && stream_) ||
        (policy_.mode == 'p' && is_tainted_ && has_floats(operands_[0].tensor)))
      return true;
    bool skips = false;
    for (size_t i = 0; i < operands_.size(); i++) {
      const Operand& each = operands_[i];
      if (each.is_written() && !is_tainted_ && is_shared_outside(each.tensor)) return false;
      skips |= is_too_hollow(each) || (each.role == 'm' && each.mark == marks::kHollow);
      skips |= each.is_written() ? is_large(recipe_->operands[i], stream_)
                                 : stream_ && is_large(each.tensor, true);
    }
    for (const IValue& result : recipe_->results)
      for_each_tensor(result, [&](const at::Tensor& tensor) { skips |= is_large(tensor, stream_); });
    return skips;
  }

  std::vector<c10::DataPtr> temporaries(const std::vector<size_t>& sizes) const {
    std::vector<c10::DataPtr> made;
    if (!stream_ || replay_into) return made;
    const auto restore = as_temporaries();
    for (size_t bytes : sizes) made.push_back(allocate_on(stream_->device(), bytes));
    return made;
  }

  static std::shared_ptr<void> as_temporaries() {
    const int before = std::exchange(holdings::fresh_kind, holdings::kTemporaries);
    return {nullptr, [before](void*) { holdings::fresh_kind = before; }};
  }

  void use_libraries() const {
    const bool is_backward = torch::autograd::get_current_graph_task_id() >= 0;
    layers_without_grad += recipe_->is_a_layer && !is_backward && !c10::GradMode::is_enabled();
    for (size_t library = 0; library < recipe_->workspaces.size(); library++) {
      const std::tuple key(library, is_backward ? std::thread::id() : std::this_thread::get_id(), stream_);
      if (!recipe_->workspaces[library] || (Lock(), workspaces.contains(key))) continue;
      const auto restore = as_temporaries();
      void* data = allocator(stream_->device()).allocate(recipe_->workspaces[library], *stream_);
      Lock(), workspaces[key] = data;
    }
  }

  at::Tensor allocated_like(const at::Tensor& meta) const {
    if (!stream_) return at::detail::empty_strided_cpu(meta.sizes(), meta.strides(), meta.scalar_type());
    const size_t bytes = meta.storage().nbytes();
    return tensor_like(meta, device_storage(allocate_on(stream_->device(), bytes), bytes));
  }

  void skip() {
    skipped_calls++;
    for (size_t i = 0; i < operands_.size(); i++) {
      if (!operands_[i].is_written()) continue;
      const at::Tensor &tensor = operands_[i].tensor, &wanted = recipe_->operands[i];
      if (tensor.sizes() != wanted.sizes()) tensor.resize_(wanted.sizes());
      if (!rehearses) leave_skipped(tensor);
    }
    c10::SmallVector<at::Tensor, 4> kept;
    for (const IValue& each : replay_into.value_or(c10::ArrayRef<IValue>()))
      for_each_tensor(each, [&](const at::Tensor& tensor) { kept.push_back(tensor); });
    c10::Stack results = recipe_->results;
    size_t position = 0;
    for (IValue& result : results) {
      map_tensors(result, [&](const at::Tensor& meta) {
        const at::Tensor& values = recipe_->stand_ins[position++];
        const auto same =
            std::ranges::find_if(recipe_->operands, [&](auto& each) { return each.is_same(meta); });
        const bool is_fresh = same == recipe_->operands.end();
        const at::Tensor tensor = !is_fresh     ? operands_[same - recipe_->operands.begin()].tensor
                                  : replay_into ? kept[position - 1]
                                                : allocated_like(meta);
        if (is_fresh || (values.defined() && !rehearses)) leave_skipped(tensor, values);
        return tensor;
      });
    }
    note_number(results);
    torch::jit::drop(stack_, count_);
    stack_.insert(stack_.end(), results.begin(), results.end());
  }

  void compute_for_real(c10::function_ref<void()> compute) {
    for (size_t i = 0; is_tainted_ && !rehearses && i < policy_.roles.size(); i++) {
      const char role = policy_.roles[i];
      map_tensors(arguments_to_change()[i], [&](const at::Tensor& tensor) {
        const auto fill = [](const at::Tensor& part) {
          if (marks::of(part.storage()) == marks::kHollow) fill_with_stand_in(part);
        };
        if (has_parts(tensor))
          std::ranges::for_each(parts_of(tensor), fill);
        else if (role == 'm')
          fill(tensor);
        else if (role == 'r' && marks::of(tensor.storage()) == marks::kHollow)
          return stand_in_for(tensor);
        return tensor;
      });
    }
    compute();
    const auto written = [&](const at::Tensor& tensor) {
      if (is_tainted_ && !rehearses) keep_finite(tensor);
      mark_as_written(tensor, is_tainted_ ? marks::kDerived : marks::kReal);
    };
    const auto is_given = [&](const at::Tensor& tensor) {
      return std::ranges::any_of(
          operands_, [&](auto& each) { return each.tensor.storage().is_alias_of(tensor.storage()); });
    };
    for (const Operand& each : operands_)
      if (each.is_written() && !rehearses) written(each.tensor);
    if (!is_tainted_ && !replay_into) return;
    const auto results = replay_into.value_or(torch::jit::last(stack_, op_.schema().returns().size()));
    for (const IValue& result : results) {
      for_each_dense_tensor(result, [&](const at::Tensor& tensor) {
        if (tensor.has_storage() && !is_given(tensor)) written(tensor);
      });
    }
    if (is_tainted_) note_number(results);
  }

  static void note_number(c10::ArrayRef<IValue> results) {
    if (results.size() != 1 || !results[0].isScalar()) return;
    const IValue& number = results[0];
    tell(number.isBool() ? "branch" : "number", number.isDouble() ? number : IValue());
  }

  const c10::OperatorHandle& op_;
  const Policy& policy_;
  c10::Stack& stack_;
  const size_t count_;
  Stream* const stream_;
  Operands operands_;
  bool is_dense_ = true, is_tainted_ = false, has_large_ = false;
  std::shared_ptr<const Recipe> recipe_;
};

struct Skipper final : DryRun {
  bool takes(const c10::OperatorHandle& op, c10::Stack& stack, size_t arguments, Stream& stream,
             bool rehearses, std::optional<c10::ArrayRef<IValue>> replay_into,
             c10::function_ref<void()> compute) override {
    if (is_inside) return false;
    const Inside inside;
    Call call(op, policy_of(op), stack, arguments, &stream);
    call.rehearses = rehearses, call.replay_into = replay_into;
    call.run(compute);
    return true;
  }

  bool skips_copy(const at::Tensor& to, const at::Tensor& from) override {
    if (is_inside) return false;
    const Inside inside;
    const marks::Mark mark = marks::of(from.storage());
    const bool is_a_large_upload = from.is_cpu() && from.nbytes() > kUploadedIntegerBytes;
    const bool skips = mark == marks::kHollow || is_large(from, true) || is_a_large_upload;
    skipped_calls += skips;
    skips ? leave_skipped(to) : mark_as_written(to, mark);
    if (to.is_cpu() && to.numel() > 1 && (skips || mark != marks::kReal)) tell("lent");
    return skips;
  }
};

// `call` gets the operator, the stack, and a function that runs the kernel that was there.
template <class Function>
void put_before_kernel(const std::string& overload, c10::DispatchKey key, Function call) {
  struct Kernel final : c10::OperatorKernel {
    Kernel(c10::SafeKernelFunction next, Function call) : next(std::move(next)), call(call) {}
    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
      call(op, *stack, [&] { next.callBoxed(op, keys, stack); });
    }
    const c10::SafeKernelFunction next;
    const Function call;
  };
  const c10::OperatorName name = parse_name(overload);
  const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
  auto kernel = c10::BoxedKernel::makeFromFunctor(
      std::make_unique<Kernel>(op.getComputedKernelForDispatchKey(key), call));
  register_kernel(name, key, c10::KernelFunction::makeFromBoxedKernel(std::move(kernel)));
}

void skip_on_cpu(const c10::OperatorHandle& op, c10::Stack& stack, c10::function_ref<void()> compute) {
  if (is_inside) return compute();
  const Inside inside;
  Call(op, policy_of(op), stack, op.schema().arguments().size(), nullptr).run(compute);
}

// As Copy.cu does, a blocking upload converts on the CPU. It then leaves no gaps in the card's memory.
void convert_on_cpu(const c10::OperatorHandle&, c10::Stack& stack, c10::function_ref<void()> copy) {
  const auto arguments = std::span(stack).last(3);
  const at::Tensor to = arguments[0].toTensor(), from = arguments[1].toTensor();
  if (!arguments[2].toBool() && from.is_cpu() && to.dtype() != from.dtype())
    arguments[1] = from.to(to.scalar_type());
  copy();
}

// The card's own choice, as its kernels differ in what they keep.
int64_t choose_as_the_card(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                           std::optional<double> scale, bool grouped) {
  const int64_t choice = choose_attention(query, key, value, mask, dropout, is_causal, scale, grouped);
  const auto rule = c10::Dispatcher::singleton().findSchema({"torchport::dry__fused_sdp_choice", ""});
  if (!rule || choice == int64_t(at::SDPBackend::math)) return choice;
  c10::Stack stack{query, key, value, mask, dropout, is_causal, scale, grouped};
  rule->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return stack[0].isNone() ? choice : stack[0].toInt();
}

void start(py::object policies, py::object notes, py::object reads,
           const std::vector<std::string>& cpu_operators, size_t context_bytes) {
  policy_for.set(policies), notes_of_last_plan.set(notes), note_read.set(reads);
  CachingAllocator::context_bytes = context_bytes;
  holdings::watch(/*with_sites=*/true);
  dry_run = new Skipper, skips_work = skips_opaque_work;
  if (device_type == c10::kCUDA) at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_as_the_card);
  for (const std::string& each : cpu_operators) put_before_kernel(each, c10::DispatchKey::CPU, skip_on_cpu);
  put_before_kernel("aten::copy_", dispatch_key, convert_on_cpu);
}

// Python's modes may not see these, so tensors and storages come by their `_cdata`.
at::Tensor tensor_at(uintptr_t impl) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return at::Tensor(Pointer::reclaim_copy(reinterpret_cast<c10::TensorImpl*>(impl)));
}

c10::Storage shared_storage_at(uintptr_t impl) {
  return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage_at(impl));
}

void bind(Module& module) {
  module.def("start_skipping", start);
  module.def("counts", [] { return std::array{skipped_calls.load(), layers_without_grad.load()}; });
  module.def("set_inside", [](bool value) { return std::exchange(is_inside, value); });
  module.def("set_loading_data", [](bool value) { return std::exchange(loads_data, value); });
  module.def("is_large", [](uintptr_t tensor) { return is_large(tensor_at(tensor), true); });
  module.def("mark_of_storage", [](uintptr_t storage) { return int(marks::of(shared_storage_at(storage))); });
  module.def("mark_storage",
             [](uintptr_t storage, int mark) { marks::put(shared_storage_at(storage), marks::Mark(mark)); });
  module.def("mark_of", [](uintptr_t impl) {
    marks::Mark most = marks::kReal;
    for_each_dense_tensor(tensor_at(impl), [&](const at::Tensor& part) {
      const bool has_bytes = part.has_storage() && !part.key_set().has(c10::DispatchKey::Python) &&
                             (part.is_cpu() || on_device(part));
      if (has_bytes) most = std::max(most, marks::of(part.storage()));
    });
    return int(most);
  });
  module.def("mark_as_written",
             [](uintptr_t tensor, int mark) { mark_as_written(tensor_at(tensor), marks::Mark(mark)); });
  module.def("leave_skipped", [](uintptr_t tensor) {
    const Inside inside;
    leave_skipped(tensor_at(tensor));
  });
  module.def("fill_if_hollow", [](uintptr_t impl) {
    const Inside inside;
    const at::Tensor tensor = tensor_at(impl);
    if (marks::of(tensor.storage()) != marks::kHollow) return;
    fill_with_stand_in(tensor);
    mark_as_written(tensor, marks::kDerived);
  });
  module.def("clear_workspaces", [] {
    Lock lock;
    for (const auto& [key, data] : std::exchange(workspaces, {})) CachingAllocator::free(data);
  });
}

}  // namespace
}  // namespace tp::skipping
