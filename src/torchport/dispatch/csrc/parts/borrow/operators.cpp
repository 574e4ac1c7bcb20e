// Lending one call of an operator.
#include "dispatch/csrc/parts/borrow/borrow.h"
#include "dispatch/csrc/proxies.h"
#include "dispatch/csrc/values.h"
#include "runtime/graph.h"

namespace tp::borrowing {

bool has_our_block(const c10::Storage& lent);
void move_memory(const c10::Storage& lent, const c10::Storage& face);

namespace {

using c10::IValue;

// Twins share storages as their tensors do, so that the kernel refuses an overlap as it would have. An
// optimizer passes thousands of tensors, and among those that is not looked for.
constexpr size_t kCompared = 16;

class Loan {
 public:
  at::Tensor lend(at::Tensor face, bool written) {
    if (has_parts(face)) {
      Parts parts = parts_of(face);
      for (at::Tensor& part : parts) part = lend(part, /*written=*/false);
      return pairs_.emplace_back(Pair{face, assemble_like(face, parts), {}, written}).twin;
    }
    if (written) face.storage().mutable_data();  // a lazy clone gets its own bytes
    c10::Storage storage;
    for (Pair& pair : compared()) {
      if (pair.face.is_same(face)) return pair.written |= written, pair.twin;
      if (pair.storage && pair.face.storage().is_alias_of(face.storage())) storage = pair.storage;
    }
    if (!storage) storage = view_of(face.storage());
    at::Tensor twin = twin_of(face, storage);
    return pairs_.emplace_back(Pair{std::move(face), std::move(twin), std::move(storage), written}).twin;
  }

  // The kernel may have resized or re-seated what it wrote.
  void write_back() {
    for (const auto& [face, twin, storage, written] : pairs_) {
      if (!written) continue;
      c10::TensorImpl* impl = face.unsafeGetTensorImpl();
      if (!storage) {
        if (!face.is_nested()) impl->shallow_copy_from(assemble(twin).getIntrusivePtr());
        continue;
      }
      if (!twin.storage().is_alias_of(storage))
        impl->set_storage_keep_dtype(take_back(twin.storage()));
      else if (storage.data() != face.storage().data())
        move_memory(storage, face.storage());
      if (twin.sizes() != face.sizes() || twin.strides() != face.strides() ||
          twin.storage_offset() != face.storage_offset() || twin.is_conj() != face.is_conj())
        copy_geometry(impl, twin);
    }
  }

  at::Tensor result(at::Tensor lent) {
    if (!is_lent(lent)) return lent;
    TORCH_CHECK_NOT_IMPLEMENTED(
        !lent.is_quantized(),
        "torchport has no quantized tensors on the device. Keep this tensor on the CPU.");
    if (lent.use_count() > 1)
      for (const Pair& pair : pairs_)
        if (pair.twin.is_same(lent)) return pair.face;
    if (has_parts(lent)) return assemble(lent);
    if (lent.use_count() > 1 || lent.storage().use_count() > 1 || !has_our_block(lent.storage()))
      return tensor_like(lent, take_back(lent.storage()));
    relabel_as_device(lent, lent.get_device());
    return lent;
  }

 private:
  struct Pair {
    at::Tensor face, twin;
    c10::Storage storage;  // the twin's at first; null if it has parts
    bool written;
  };

  std::span<Pair> compared() { return {pairs_.data(), std::min(pairs_.size(), kCompared)}; }

  static at::Tensor assemble(const at::Tensor& lent) {
    Parts parts = parts_of(lent);
    for (at::Tensor& part : parts) part = tensor_like(part, take_back(part.storage()));
    return assemble_like(lent, parts);
  }

  c10::SmallVector<Pair, 6> pairs_;
};

// Nothing if there are several.
std::optional<int> only_device(c10::ArrayRef<IValue> arguments) {
  int device = -1;
  bool is_one = true;
  const auto see = [&](int index) {
    is_one &= device < 0 || device == index;
    device = index;
  };
  for (const IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().type() == device_type) see(index_of(value.toDevice()));
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (on_device(tensor)) see(tensor.get_device());
    });
  }
  if (!is_one) return std::nullopt;
  return device < 0 ? current_device() : device;
}

void run(const Operator& op, c10::Stack& stack, Stream& stream) {
  const Scope scope(stream);
  const c10::impl::ExcludeDispatchKeyGuard hidden(kHiddenFromKernels);
  Loan loan;
  const std::span arguments = std::span(stack).last(op.schema().arguments().size());
  for (size_t i = 0; i < arguments.size(); i++) {
    IValue& value = arguments[i];
    if (value.isGenerator()) {
      value = lend(value.toGenerator());
    } else if (value.isDevice()) {
      if (value.toDevice().type() == device_type) value = lender_device(stream.device());
    } else {
      map_tensors(value, [&](at::Tensor tensor) {
        return on_device(tensor) ? loan.lend(std::move(tensor), op.writes(i, arguments.data()))
                                 : std::move(tensor);
      });
    }
  }
  const c10::DispatchKey key = c10::toRuntimePerBackendFunctionalityKey(
      c10::toFunctionalityKey(op.routes().cpu_key), c10::toBackendComponent(lender_key));
  op.handle().redispatchBoxed(c10::DispatchKeySet(key), &stack);
  loan.write_back();
  for (IValue& result : std::span(stack).last(op.schema().returns().size()))
    map_tensors(result, [&](at::Tensor tensor) { return loan.result(std::move(tensor)); });
}

bool serve_by_lender(Operator& op, c10::Stack& stack) {
  const std::optional<int> device = only_device(op.arguments_on(stack));
  if (!device) return false;
  check_not_in_bad_fork();
  Stream& stream = current_stream(*device);
  const bool host_waits = op.routes().traits.waits != Waits::kNever && op.waits(op.arguments_on(stack));
  if (host_waits) check_legal_during_captures(op.name(), &stream);
  device_calls.fetch_add(1, std::memory_order_relaxed);
  if (is_watched(stream)) {
    if (Graph* graph = stream.capture) graph->check_still_valid();
    const c10::Stack arguments = op.arguments_on(stack).vec();
    const trace::Span span;
    run(op, stack, stream);
    const auto results = torch::jit::last(stack, op.schema().returns().size());
    note_launch(stream, op.name(), op.accesses_of(arguments.data(), results), span, nullptr);
  } else {
    run(op, stack, stream);
  }
  if (host_waits) synchronize(stream, op.name());
  return true;
}

void assign_by_lender(const at::Tensor& to, const at::Tensor& from) {
  Stream& stream = stream_for(to);
  launch(stream, "aten::copy_", [&] { return Accesses{reading(from), writing(to)}; }, [](Queue) {});
  const Scope scope(stream);
  Loan loan;
  const at::Tensor target = loan.lend(to, /*written=*/true);
  copy_by_lender(target, loan.lend(from, /*written=*/false), /*non_blocking=*/true);
}

}  // namespace
}  // namespace tp::borrowing
