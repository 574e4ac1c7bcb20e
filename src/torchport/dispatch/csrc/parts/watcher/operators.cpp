// PyTorch's operators, as launches. Only one that has a kernel for the device counts, as the others are seen
// again as their parts. Its arguments are noted as it starts, so that a wait within it covers them, and
// each block that it allocates, result or temporary, counts as written.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/parts/watcher/watcher.h"
#include "dispatch/csrc/values.h"
#include "runtime/graph.h"
#include "runtime/pinned.h"

namespace tp::watcher {

using Names = std::set<std::string>;
using ArgumentNames = std::map<std::string, Names>;  // by operator

// What schemas do not say: see dispatch/overlay/accesses.py.
struct Facts {
  Names untouching, waiting;
  ArgumentNames written, indexed;
};
Facts& facts = *new Facts;

void describe_operators(Names untouching, Names waiting, ArgumentNames written, ArgumentNames indexed) {
  facts = {std::move(untouching), std::move(waiting), std::move(written), std::move(indexed)};
}

enum class Kind {
  kUnseen,
  kAten,
  kCopy,
  kCollective,
  kLibrary,  // it may touch any part of an argument, and may use streams of its own
};

struct Description {
  struct Argument {
    bool written, written_in_training, indexed;
  };
  c10::OperatorName op;
  Kind kind = Kind::kUnseen;
  std::vector<Argument> arguments;
  std::optional<int> training, is_asynchronous;  // positions
  bool waits = false;

  const char* name() const { return op.name == "aten::_local_scalar_dense" ? "aten::item" : op.name.c_str(); }
};

Kind kind_of(const c10::OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  if (name == "aten::copy_") return Kind::kCopy;
  const bool is_view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
  if (is_view || op.hasTag(at::Tag::inplace_view) || facts.untouching.contains(name) ||
      !op.hasKernelForDispatchKey(dispatch_key))
    return Kind::kUnseen;
  if (name.starts_with("c10d::")) return Kind::kCollective;
  return name.starts_with("aten::") ? Kind::kAten : Kind::kLibrary;
}

Description* describe(const c10::OperatorName& name) {
  auto* made = new Description{name};  // findings keep its name
  const auto op = c10::Dispatcher::singleton().findSchema(name);
  if (!op) return made;
  made->kind = kind_of(*op);
  const c10::FunctionSchema& schema = op->schema();
  made->training = schema.argumentIndexWithName("training");
  made->is_asynchronous = schema.argumentIndexWithName("async_op");
  made->waits = facts.waiting.contains(name.name);
  for (const c10::Argument& formal : schema.arguments()) {
    const auto in = [&](const ArgumentNames& table) {
      const auto found = table.find(name.name);
      return found != table.end() && found->second.contains(formal.name());
    };
    const bool is_output = made->kind == Kind::kCollective && formal.name().starts_with("output");
    made->arguments.push_back({is_output || (formal.alias_info() && formal.alias_info()->isWrite()),
                               in(facts.written), made->kind == Kind::kLibrary || in(facts.indexed)});
  }
  return made;
}

// Null for a range that is no operator's. The name's address finds it, but a library may have gone since.
const Description* description_of(const at::RecordFunction& call) {
  static auto& known = *new ska::flat_hash_map<const char*, const Description*>;
  {
    Lock lock;
    if (const auto found = known.find(call.name()); found != known.end()) {
      const Description& old = *found->second;
      if (old.op.name == call.name() && old.op.overload_name == call.overload_name() &&
          old.arguments.size() == call.inputs().size())
        return &old;
    }
  }
  const auto name = call.operator_name();
  if (!name) return nullptr;
  const Description* made = describe(*name);
  Lock lock;
  return known[call.name()] = made;
}

struct Call final : at::ObserverContext {
  // When `pending` is launched.
  enum class When {
    kDone,
    kIfQuiet,  // at the end, unless the operator has ordered any streams
    kFenced,   // on the stream that it makes wait, as it records that stream's event
  };

  Call* outer;
  Kind kind;
  const char* name;
  Site site;
  Stream* stream;  // the current one
  bool is_judged;
  bool in_collective;
  bool host_waits = false;
  When when = When::kDone;
  Accesses pending;
  c10::SmallVector<const void*, 4> blocks;  // of a collective's tensors
  Stream* waiter = nullptr;

  // With the lock held.
  void launch(Stream& on, const Accesses& accesses) {
    if (!is_judged) return;
    if (Graph* graph = on.capture) graph->add_node(on, name, site, accesses, nullptr);
    checker->on_launch(on, name, site, accesses);
    // A process group keeps its tensors until it sees the work done, and tells nobody.
    for (const void* block : blocks) note_recorded_stream(block, on);
  }
};

thread_local Call* innermost = nullptr;
thread_local bool operators_are_hidden = false;
auto& collective_streams = *new std::set<Stream*>;

void note_collectives_passed() {
  Lock lock;
  for (const Stream* stream : collective_streams) note_idle(*stream);
}

Callback tells_if_wait_is_seen;  // of the collective that this thread has just queued; null if all are

bool will_see_wait() {
  if (!tells_if_wait_is_seen.handle) return true;
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return false;
  py::gil_scoped_acquire gil;
  return tells_if_wait_is_seen.handle().cast<bool>();
}

void break_quiet() {
  for (Call* call = innermost; call; call = call->outer)
    if (call->when == Call::When::kIfQuiet) call->when = Call::When::kDone;
}

void before_wait(Stream& stream) {
  break_quiet();
  if (!innermost) return;
  innermost->waiter = &stream;
  if (innermost->kind == Kind::kCollective && &stream != innermost->stream)
    collective_streams.insert(&stream);
}

void before_record(Stream& stream) {
  break_quiet();
  if (!innermost || innermost->when != Call::When::kFenced || innermost->waiter != &stream) return;
  innermost->when = Call::When::kDone;
  innermost->launch(stream, innermost->pending);
}

void before_host_wait() {
  break_quiet();
  if (innermost && innermost->kind == Kind::kAten) innermost->host_waits = true;
}

void after_allocation(const Region& block, const Stream& home) {
  if (!innermost || innermost->stream != &home) return;
  if (innermost->kind == Kind::kAten) innermost->launch(*innermost->stream, {{block, true}});
  if (innermost->kind == Kind::kLibrary) innermost->pending.push_back({block, true});
}

void before_free(const Region& block) {
  if (!innermost || innermost->when != Call::When::kIfQuiet) return;
  Accesses& pending = innermost->pending;
  const auto is_in_it = [&](const Access& access) {
    return block.begin() <= access.region.begin() && access.region.begin() < block.end();
  };
  pending.erase(std::remove_if(pending.begin(), pending.end(), is_in_it), pending.end());
}

// Not so for a subclass or a wrapper, whose operators come again with the tensors inside it.
bool has_own_bytes(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers(
      {Python, Functionalize, FuncTorchBatched, FuncTorchGradWrapper, Batched, ZeroTensor});
  return !tensor.key_set().has_any(kWrappers) && !has_parts(tensor) && tensor.has_storage();
}

// Else PyTorch copies through temporaries, by further calls of `copy_`.
bool is_one_transfer(const at::Tensor& to, const at::Tensor& from) {
  return to.dtype() == from.dtype() && to.numel() == from.numel() &&
         ((to.is_contiguous() && from.is_contiguous()) ||
          (to.sizes() == from.sizes() && to.strides() == from.strides() &&
           to.is_non_overlapping_and_dense()));
}

// Gives the runtime this thread's device and stream, by which the checker finds work on the wrong device.
void follow_current_stream() {
  if (device_count() == 1) return;
  const c10::Device device = guard().getDevice();
  set_current_device(device.index());
  set_current_stream(device.index(), follower_of(guard().getStream(device)).id());
}

std::unique_ptr<Call> new_call(const Description& description, int device) {
  auto call = std::make_unique<Call>();
  Call* outer = call->outer = innermost;
  call->kind = description.kind;
  call->in_collective = call->kind == Kind::kCollective || (outer && outer->in_collective);
  call->host_waits = description.waits;
  if (outer && outer->kind != Kind::kLibrary) {
    call->name = outer->name;
    call->site = outer->site;
  } else {
    call->name = description.name();
    // Another thread, such as gloo's, has no frames, and its owner may hold the GIL as it waits for it.
    if (Py_IsInitialized() && PyGILState_GetThisThreadState()) call->site = current_site();
  }
  const c10::Stream stream = guard().getStream(torch_device(device));
  Stream& follower = *(call->stream = &follower_of(stream));
  // Its owner orders it by calls that are not seen. PyTorch gives it its handle for an id.
  const bool is_external = stream.id() && as_pointer(stream.id()) == follower.queue.handle;
  // The body of a conditional node is captured on a stream that joins by no event.
  const bool may_be_captured = any_capture_under_way() && !follower.capture && !follower.is_default();
  call->is_judged = !is_external && !may_be_captured;
  follow_current_stream();
  return call;
}

std::unique_ptr<Call> begin_copy(const Description& description, c10::ArrayRef<const c10::IValue> inputs) {
  const at::Tensor &to = inputs[0].toTensor(), &from = inputs[1].toTensor();
  if (!has_own_bytes(to) || !has_own_bytes(from) || to.is_same(from) || !to.numel()) return nullptr;
  const bool is_transfer = to.is_cpu() || from.is_cpu();
  if (is_transfer ? !is_one_transfer(to, from) : !on_device(to) || !on_device(from)) return nullptr;
  auto call = new_call(description, (from.is_cpu() ? to : from).get_device());
  call->pending = {reading(from), writing(to)};
  if (is_transfer) {
    const bool is_pinned = pinned::contains((to.is_cpu() ? to : from).const_data_ptr());
    if (is_pinned && inputs[2].toBool()) checker->on_asynchronous_copy();
    call->host_waits = to.is_cpu() && !is_pinned;  // even if it was asked not to block
  } else if (to.device() != from.device()) {
    checker->on_peer_copy();
    call->when = Call::When::kFenced;
  }
  return call;
}

std::unique_ptr<Call> begin_kernel(const Description& description, c10::ArrayRef<const c10::IValue> inputs) {
  const auto is_true = [&](std::optional<int> position) {
    return !position || !inputs[*position].isBool() || inputs[*position].toBool();
  };
  Accesses accesses;
  int device = -1;
  bool is_plain = true;
  for (size_t i = 0; i < inputs.size(); i++) {
    const Description::Argument& argument = description.arguments[i];
    const bool writes = argument.written || (argument.written_in_training && is_true(description.training));
    for_each_tensor(inputs[i], [&](const at::Tensor& tensor) {
      if (!on_device(tensor)) return;
      is_plain = is_plain && has_own_bytes(tensor) && (device < 0 || device == tensor.get_device());
      device = tensor.get_device();
      if (is_plain) accesses.push_back({region_of(tensor), writes, argument.indexed});
    });
  }
  if (!is_plain || device < 0) return nullptr;
  auto call = new_call(description, device);
  call->pending = std::move(accesses);
  if (call->kind == Kind::kLibrary) call->when = Call::When::kIfQuiet;
  if (call->kind == Kind::kCollective && is_true(description.is_asynchronous))
    call->when = Call::When::kFenced;
  return call;
}

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& record) {
  // Under a dispatch mode, the operator comes again if the mode runs it.
  if (operators_are_hidden || c10::impl::dispatch_mode_enabled()) return nullptr;
  const auto inputs = record.inputs();
  bool has_device_tensor = false;
  for (const c10::IValue& value : inputs)
    for_each_tensor(value, [&](const at::Tensor& tensor) { has_device_tensor |= on_device(tensor); });
  const Description* description = has_device_tensor ? description_of(record) : nullptr;
  if (!description || description->kind == Kind::kUnseen) return nullptr;
  auto call = (description->kind == Kind::kCopy ? begin_copy : begin_kernel)(*description, inputs);
  if (!call) return nullptr;
  if (call->in_collective)
    for (const c10::IValue& value : inputs)
      for_each_tensor(value, [&](const at::Tensor& tensor) {
        if (on_device(tensor)) call->blocks.push_back(tensor.storage().data());
      });
  if (call->when == Call::When::kDone) Lock(), call->launch(*call->stream, call->pending);
  innermost = call.get();
  return call;
}

void after_operator(const at::RecordFunction&, at::ObserverContext* context) {
  if (!context) return;
  Call& call = static_cast<Call&>(*context);
  innermost = call.outer;
  if (call.when == Call::When::kIfQuiet) Lock(), call.launch(*call.stream, call.pending);
  if (call.host_waits) note_idle(*call.stream);
  if (call.kind == Kind::kCollective && call.waiter && !will_see_wait()) note_idle(*call.waiter);
  if (!innermost) checker->deliver_hazards();
}

void watch_operators() {
  at::addGlobalCallback(at::RecordFunctionCallback(before_operator, after_operator)
                            .needsInputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace tp::watcher
