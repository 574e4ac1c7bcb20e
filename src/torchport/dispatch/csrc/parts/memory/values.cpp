// Which tensors are too large to compute, and what stands in for their values: see Note [Skipping].
#include <ATen/EmptyTensor.h>

namespace tp::skipping {
namespace {

// docs/memory.md gives these.
constexpr int64_t kSmall = 1 << 16, kSmallOnCpu = 1 << 18;  // elements
constexpr size_t kIntegerBytes = 64 << 20, kUploadedIntegerBytes = 4 << 20, kOpaqueBytes = 4 * kSmall;

Callback note_read;  // (how, what)

// While set, this thread's calls are the dry run's own, or parts of one call that it has let through.
thread_local bool is_inside = false;
struct Inside {
  const bool before = std::exchange(is_inside, true);
  const c10::impl::ExcludeDispatchKeyGuard hidden{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView |
      c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot})};
  ~Inside() { is_inside = before; }
};

void tell(const char* how, const IValue& what = {}) {
  py::gil_scoped_acquire gil;
  note_read.handle(how, what.isDouble()   ? py::cast(what.toDouble())
                        : what.isString() ? py::cast(what.toStringRef())
                                          : py::none());
}

bool has_floats(const at::Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

bool is_large(const at::Tensor& tensor, bool is_on_device) {
  if (has_floats(tensor)) return tensor.numel() > (is_on_device ? kSmall : kSmallOnCpu);
  return is_on_device && tensor.numel() * tensor.itemsize() > kIntegerBytes;
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.numel() * tensor.itemsize() == tensor.storage().nbytes() &&
         tensor.is_non_overlapping_and_dense();
}

// By NumPy, for one. What is written there can no longer be followed.
bool is_shared_outside(const at::Tensor& tensor) {
  Lock lock;
  return tensor.is_cpu() && !tensor.storage().resizable() && !segment_at(uintptr_t(tensor.storage().data()));
}

void fill_with_stand_in(const at::Tensor& tensor) {
  const bool has_a_one = has_floats(tensor) && tensor.scalar_type() != c10::kFloat4_e2m1fn_x2;
  has_a_one ? on_cpu(tensor).fill_(1) : on_cpu(tensor).zero_();
}

at::Tensor stand_in_for(const at::Tensor& hollow) {
  const at::Tensor made =
      hollow.is_non_overlapping_and_dense()
          ? at::detail::empty_strided_cpu(hollow.sizes(), hollow.strides(), hollow.scalar_type())
          : at::detail::empty_cpu(hollow.sizes(), hollow.scalar_type());
  fill_with_stand_in(made);
  return made;
}

// After its elements were written, with values that are real or derived.
void mark_as_written(const at::Tensor& tensor, marks::Mark mark) {
  if (!tensor.numel()) return;
  const marks::Mark before = marks::of(tensor.storage());
  const marks::Mark after = covers_storage(tensor) ? mark : std::max(before, mark);
  if (after == before) return;
  marks::put(tensor.storage(), after);
  if (before == marks::kReal && is_shared_outside(tensor)) tell("lent");
}

// In place of writing it. `values` is undefined for the plain stand-in.
void leave_skipped(const at::Tensor& tensor, const at::Tensor& values = {}) {
  if (!tensor.numel()) return;
  const bool keeps_bytes = covers_storage(tensor) || marks::of(tensor.storage()) != marks::kHollow;
  if (!keeps_bytes || (tensor.numel() > kSmall && !values.defined()))
    return mark_as_written(tensor, marks::kHollow);
  values.defined() ? void(on_cpu(tensor).copy_(values)) : fill_with_stand_in(tensor);
  mark_as_written(tensor, marks::kDerived);
}

// Else 0 / 0 of two stand-ins would make a program give up its training.
void keep_finite(const at::Tensor& tensor) {
  if (tensor.is_floating_point() && tensor.itemsize() > 1 && tensor.is_non_overlapping_and_dense())
    on_cpu(tensor).nan_to_num_(1, 1, -std::numeric_limits<double>::infinity());
}

bool skips_opaque_work(const Accesses& accesses) {
  if (is_inside) return false;
  const auto is_big = [](const Access& a) { return a.region.end() - a.region.begin() > kOpaqueBytes; };
  const auto stops = [&](const Access& a) {
    return is_big(a) || ((!a.writes || a.indexed) && marks::at(a.region.begin()) != marks::kReal);
  };
  const bool is_skipped = std::ranges::any_of(accesses, stops);
  // A kernel that declares no writes may write anything. Small operands keep their bytes, as most are inputs.
  const bool declares_writes = std::ranges::any_of(accesses, &Access::writes);
  for (const Access& each : accesses) {
    const uintptr_t address = each.region.begin();
    if (each.region.empty() || (declares_writes && !each.writes)) continue;
    if (is_skipped && (each.writes || is_big(each)))
      marks::put_on_block(address, marks::kHollow);
    else if (is_skipped && marks::at(address) == marks::kReal)
      marks::put_on_block(address, marks::kDerived);
  }
  return is_skipped;
}

}  // namespace
}  // namespace tp::skipping
