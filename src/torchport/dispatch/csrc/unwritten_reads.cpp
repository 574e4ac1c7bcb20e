// The rule `uninitialized` for operators: see Note [Unwritten bytes]. It follows checker.cpp in their part.
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <c10/util/ScopeExit.h>

#include "dispatch/csrc/operator.h"
#include "dispatch/csrc/values.h"

namespace tp {
namespace {

using c10::IValue;

// What an operator does with an argument's values. The letters are those of dispatch/reads.py.
enum Role : char {
  kComputed = 'c',  // all of them decide a result
  kPicked = 'p',    // some do, and which is unknown
  kMoved = 'm',     // they are only copied
  kIgnored = '-',
  kOpaque = '?',  // it may read or write any
};

struct Roles {
  std::string letters;
  std::vector<bool> written;
  int scale = -1;        // the argument that, if it is zero, leaves the first one unread
  int accumulates = -1;  // the argument that, if it is true, turns a move into a sum
  bool moves() const { return letters.find(kMoved) != std::string::npos; }
};

bool is_tracked(const at::Tensor& tensor) {
  return on_device(tensor) && !has_parts(tensor) && tensor.has_storage() && tensor.storage().data() &&
         tensor.numel();
}

template <class Visit>
void for_each_tracked(const IValue& value, Visit visit) {
  for_each_dense_tensor(value, [&](const at::Tensor& tensor) {
    if (is_tracked(tensor)) visit(tensor);
  });
}

bool is_zero(const IValue& number) { return number.isScalar() && number.toScalar().toComplexDouble() == 0.0; }

// Signed, so that a written element stays one in a wider type.
std::optional<c10::ScalarType> map_type(const at::Tensor& tensor) {
  for (c10::ScalarType type : {c10::kChar, c10::kShort, c10::kInt, c10::kLong})
    if (c10::elementSize(type) == tensor.itemsize()) return type;
  return std::nullopt;
}

at::Tensor laid_over(void* first, const at::Tensor& like, c10::ScalarType type, unwritten::Map kept = {}) {
  return at::from_blob(first, like.sizes(), like.strides(), [kept](void*) {}, c10::TensorOptions(type));
}

// A CPU tensor like this one, which is 0 where that is unwritten and -1 elsewhere.
at::Tensor map_tensor(const at::Tensor& tensor) {
  const unwritten::Map map = is_tracked(tensor) ? (Lock(), unwritten::map_of(region_of(tensor))) : nullptr;
  if (map) return laid_over(map.get(), tensor, *map_type(tensor), map);
  return at::full({}, -1, c10::TensorOptions(*map_type(tensor))).expand(tensor.sizes());
}

// The same, to be written.
at::Tensor reopened_map(const at::Tensor& tensor, Site origin) {
  if (is_tracked(tensor))
    Lock(), unwritten::reopen(tensor.storage().data(), tensor.storage().nbytes(), origin);
  const at::Tensor map = map_tensor(tensor);
  const bool is_recorded = is_tracked(tensor) && (Lock(), unwritten::origin_of(region_of(tensor)));
  return is_recorded ? map : map.contiguous();
}

// The maps' operators are none of the program's.
struct Unseen {
  c10::impl::ExcludeDispatchKeyGuard hidden{
      c10::DispatchKeySet(c10::DispatchKeySet::FULL) -
      c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::Python)};
  at::DisableRecordFunctionGuard unrecorded;
};

class UnwrittenReads : public CallChecker {
 protected:
  virtual std::string role_letters(const c10::OperatorName&) = 0;  // calls Python

 public:
  void before_read(const char* op, const at::Tensor& tensor) override {
    if (unwritten::records && !in_operator && is_tracked(tensor)) check(op, tensor, kComputed);
  }

  void after_copy(const at::Tensor& to, const at::Tensor& from) override {
    if (!unwritten::records || in_operator || !is_tracked(from) || !is_tracked(to)) return;
    if (!map_type(to) || !map_type(from) || stream_for(to).capture) return;
    const auto origin = origin_if_unwritten(from, /*certainly=*/true);
    if (!origin) return;
    if (to.is_non_overlapping_and_dense() && to.nbytes() == to.storage().nbytes()) {
      Lock lock;  // a large cache that is converted or cloned needs no map
      if (!unwritten::origin_of(region_of(to)) && unwritten::all_in(region_of(from)))
        return unwritten::start_copy(to.storage().data(), to.nbytes(), *origin);
    }
    const Unseen unseen;
    const at::Tensor source = map_tensor(from);
    reopened_map(to, *origin).copy_(to.is_alias_of(from) ? source.clone() : source);
  }

  void around(Operator& op, c10::Stack& stack) override {
    // The others are made of operators that come here themselves.
    const bool is_whole = op.routes().last == Last::kCpu || op.routes().last == Last::kRefusal;
    if (in_operator || !is_whole || !driver().cpu_can_address()) return op.serve(stack);
    if (!has_record(op.arguments_on(stack))) return serve(op, stack);

    const c10::Stack arguments = op.arguments_on(stack).vec();
    const Roles& roles = roles_of(op);
    const bool accumulates = roles.accumulates >= 0 && !is_zero(arguments[roles.accumulates]);
    const bool runs = !current_stream(current_device()).capture;
    const bool reads = runs && !has_empty_input(roles, arguments);
    for (size_t i = 0; i < arguments.size() && reads; i++) {
      Role role = Role(roles.letters[i]);
      if (role == kMoved && accumulates) role = i ? kComputed : kPicked;
      if (i == 0 && roles.scale >= 0 && is_zero(arguments[roles.scale])) role = kIgnored;
      if (role == kComputed || role == kPicked)
        for_each_tracked(arguments[i], [&](const at::Tensor& tensor) { check(op.name(), tensor, role); });
    }
    const bool moves = runs && roles.moves() && !accumulates;
    for (size_t i = 0; i < arguments.size() && moves; i++)
      if (roles.written[i])
        for_each_tracked(arguments[i], [](const at::Tensor& tensor) {
          Lock lock;
          unwritten::stop_watching(tensor.storage().data());
        });
    serve(op, stack);
    if (moves && move_maps(op, roles, arguments, stack.back())) return;
    Lock lock;
    for (size_t i = 0; i < arguments.size(); i++) {
      for_each_tracked(arguments[i], [&](const at::Tensor& tensor) {
        if (roles.letters[i] == kOpaque)
          unwritten::mark_block_written(region_of(tensor));
        else if (roles.written[i])
          unwritten::mark_written(region_of(tensor));
      });
    }
  }

 private:
  static void serve(Operator& op, c10::Stack& stack) {
    in_operator = true;
    const auto leave = c10::make_scope_exit([] { in_operator = false; });
    op.serve(stack);
  }

  static bool has_record(c10::ArrayRef<IValue> arguments) {
    if (!unwritten::records) return false;
    bool found = false;
    Lock lock;
    for (const IValue& value : arguments)
      for_each_tracked(
          value, [&](const at::Tensor& tensor) { found |= unwritten::is_open(tensor.storage().data()); });
    return found;
  }

  static bool has_empty_input(const Roles& roles, const c10::Stack& arguments) {
    bool found = false;
    for (size_t i = 0; i < arguments.size(); i++)
      if (!roles.written[i] && roles.letters[i] != kIgnored)
        for_each_tensor(arguments[i], [&](const at::Tensor& tensor) { found |= !tensor.numel(); });
    return found;
  }

  static std::optional<Site> origin_if_unwritten(const at::Tensor& tensor, bool certainly) {
    const Region region = region_of(tensor);
    Lock lock;
    return !certainly || unwritten::any_in(region) ? unwritten::origin_of(region) : std::nullopt;
  }

  static void check(const char* op, const at::Tensor& tensor, Role role) {
    const Region region = region_of(tensor);
    if (!(Lock(), role == kPicked ? unwritten::all_in(region) : unwritten::any_in(region))) return;
    const Site site = current_site();
    const int slot = stream_for(tensor).slot;
    {
      Lock lock;
      if (const auto origin = unwritten::origin_of(region))
        report({"unwritten", {op, site, slot, false}, {"empty", *origin, slot, false}});
    }
    checker->deliver_hazards();
  }

  // Runs the operator again, on the maps of what it moved. False if that cannot be done.
  static bool move_maps(const Operator& op, const Roles& roles, c10::Stack arguments, const IValue& result) {
    std::optional<Site> origin;
    std::set<size_t> widths;
    bool is_plain = true, writes = false;
    for (size_t i = 0; i < arguments.size(); i++) {
      writes |= roles.written[i];
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        is_plain &= !has_parts(tensor);
        if (roles.letters[i] != kMoved && !roles.written[i]) return;
        is_plain &= map_type(tensor).has_value();
        widths.insert(tensor.itemsize());
        if (!origin && is_tracked(tensor)) origin = origin_if_unwritten(tensor, /*certainly=*/false);
      });
    }
    if (!is_plain || widths.size() != 1 || !origin) return false;

    const Unseen unseen;
    for (size_t i = 0; i < arguments.size(); i++) {
      if (roles.letters[i] == kMoved && arguments[i].isScalar()) arguments[i] = -1;
      map_tensors(arguments[i], [&](const at::Tensor& tensor) {
        if (roles.written[i]) return reopened_map(tensor, *origin);
        if (roles.letters[i] == kMoved) return map_tensor(tensor);
        return tensor.is_cpu() ? tensor : laid_over(tensor.mutable_data_ptr(), tensor, tensor.scalar_type());
      });
    }
    op.handle().redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
    if (writes) return true;
    const at::Tensor& moved = arguments.back().toTensor();
    if (unwritten::any_in(static_cast<const unsigned char*>(moved.const_data_ptr()), region_of(moved)))
      reopened_map(result.toTensor(), *origin).copy_(moved);
    return true;
  }

  const Roles& roles_of(const Operator& op) {
    {
      Lock lock;
      if (const auto found = roles_.find(&op); found != roles_.end()) return found->second;
    }
    const c10::FunctionSchema& schema = op.schema();
    Roles roles{role_letters(op.handle().operator_name())};
    for (const c10::Argument& formal : schema.arguments())
      roles.written.push_back((formal.alias_info() && formal.alias_info()->isWrite()) ||
                              std::ranges::count(op.routes().traits.written, formal.name()));
    roles.scale = schema.argumentIndexWithName("beta").value_or(
        schema.argumentIndexWithName("include_self").value_or(-1));
    roles.accumulates = schema.argumentIndexWithName("accumulate").value_or(-1);
    Lock lock;
    return roles_.emplace(&op, std::move(roles)).first->second;
  }

  std::map<const Operator*, Roles> roles_;
};

}  // namespace
}  // namespace tp
