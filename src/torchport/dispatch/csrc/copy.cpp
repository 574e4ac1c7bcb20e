#include "dispatch/csrc/copy.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "dispatch/csrc/operator.h"
#include "dispatch/csrc/planned.h"
#include "runtime/graph.h"
#include "runtime/pinned.h"

namespace tp {
namespace {

constexpr const char* kCopy = "aten::copy_";

bool is_same_bytes(const at::Tensor& to, const at::Tensor& from) {
  return to.dtype() == from.dtype() && to.sizes() == from.sizes() && to.is_conj() == from.is_conj() &&
         to.is_neg() == from.is_neg() &&
         ((to.is_contiguous() && from.is_contiguous()) ||
          (to.strides() == from.strides() && to.is_non_overlapping_and_dense()));
}

// `like` has no gaps.
at::Tensor same_bytes_on(c10::Device device, const at::Tensor& like) {
  at::Tensor made = at::empty_strided(like.sizes(), like.strides(), like.options().device(device));
  made._set_conj(like.is_conj());
  made._set_neg(like.is_neg());
  return made;
}

at::Tensor without_gaps(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
}

// `kept` is pinned memory that a graph must not lose.
void copy_bytes(Stream& stream, const at::Tensor& to, const at::Tensor& from, const char* op,
                std::shared_ptr<void> kept = {}) {
  const size_t bytes = dry_run && dry_run->skips_copy(to, from) ? 0 : to.nbytes();
  launch(
      stream, op, [&] { return Accesses{reading(from), writing(to)}; },
      [to = to.mutable_data_ptr(), from = from.const_data_ptr(), bytes, kept = std::move(kept)](Queue queue) {
        driver().copy(queue, to, from, bytes);
      });
}

void copy_within_device(const at::Tensor& to, const at::Tensor& from) {
  std::string reason;
  if (!driver().cpu_can_address()) {
    at::assert_no_partial_overlap(to, from);
    if (is_same_bytes(to, from)) {
      if (to.const_data_ptr() != from.const_data_ptr()) copy_bytes(stream_for(to), to, from, kCopy);
      return;
    }
    if (from.is_complex() && !to.is_complex() && to.scalar_type() != c10::kBool) {
      TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
    }
    if (assign(to, from, &reason)) return;
  }
  static auto& on_cpu = *new Operator(c10::Dispatcher::singleton().findSchemaOrThrow(kCopy, ""), {});
  c10::Stack stack{to, from, false};
  on_cpu.call_on_cpu(stack, to.get_device(), reason);
}

// Runs on the source's stream, fenced on both sides against the destination's.
void copy_between_devices(const at::Tensor& to, const at::Tensor& from) {
  if (checker) checker->on_peer_copy();
  const at::Tensor source = without_gaps(from);
  const at::Tensor landing = is_same_bytes(to, source) ? to : same_bytes_on(to.device(), source);
  Stream &sending = stream_for(source), &receiving = stream_for(to);
  wait_for_stream(sending, receiving);
  copy_bytes(sending, landing, source, kCopy);
  wait_for_stream(receiving, sending);
  if (!landing.is_same(to)) copy_within_device(to, landing);
}

// One of the two is on the CPU, and their bytes correspond.
void transfer(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const at::Tensor& on_host = to.is_cpu() ? to : from;
  Stream& stream = stream_for(to.is_cpu() ? from : to);
  const bool is_pinned = pinned::contains(on_host.const_data_ptr());
  TORCH_CHECK(is_pinned || !stream.capture, "Cannot copy between CPU and ", platform_name, " tensors during ",
              platform_name,
              " graph capture unless the CPU tensor is pinned. Please use tensor.pin_memory() or ",
              "allocate the tensor with pin_memory=True.");
  const bool waits = !non_blocking || (to.is_cpu() && !is_pinned);
  if (!non_blocking) check_legal_during_captures("a blocking copy", &stream);
  if (is_pinned && !waits) {
    pinned::record_stream(on_host.const_data_ptr(), stream);
    if (checker) checker->on_asynchronous_copy();
  }
  auto kept = stream.capture ? pinned::pages_for_graph(on_host.const_data_ptr()) : nullptr;
  if (stream.capture && !kept) kept = std::make_shared<c10::Storage>(on_host.storage());
  copy_bytes(stream, to, from, kCopy, std::move(kept));
  if (!non_blocking)
    synchronize(stream, "a blocking copy");
  else if (waits)
    wait_until_idle(stream, "a copy to pageable memory");
}

void upload(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const at::Tensor source = without_gaps(from);
  if (is_same_bytes(to, source)) return transfer(to, source, non_blocking);
  const at::Tensor landing = same_bytes_on(to.device(), source);
  transfer(landing, source, /*non_blocking=*/true);
  copy_within_device(to, landing);
  if (!non_blocking) synchronize(stream_for(to), "a blocking copy");
}

void download(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (!to.is_non_overlapping_and_dense()) {
    const at::Tensor landing = at::empty(to.sizes(), to.options());
    download(landing, from, non_blocking);
    to.copy_(landing);
  } else if (is_same_bytes(to, from)) {
    transfer(to, from, non_blocking);
  } else {
    const at::Tensor converted = same_bytes_on(from.device(), to);
    copy_within_device(converted, from);
    transfer(to, converted, non_blocking);
  }
}

}  // namespace

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  TORCH_CHECK(!to._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using `.clone()`.");
  if (from._is_zerotensor()) return to.zero_();
  if (to.is_same(from)) return to;
  if (to.sizes() != from.sizes()) {
    const auto shape = at::infer_size_dimvector(to.sizes(), from.sizes());
    TORCH_CHECK(to.sizes() == c10::IntArrayRef(shape), "output with shape ", to.sizes(),
                " doesn't match the broadcast shape ", c10::IntArrayRef(shape));
  }
  if (to.numel() == 0) return to;
  at::assert_no_internal_overlap(to);
  if (from.is_cpu())
    upload(to, from, non_blocking);
  else if (to.is_cpu())
    download(to, from, non_blocking);
  else if (to.device() == from.device())
    copy_within_device(to, from);
  else
    copy_between_devices(to, from);
  if (call_checker) call_checker->after_copy(to, from);
  return to;
}

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return to.resize_(from.sizes()).copy_(from);
}

at::Scalar read_scalar(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  Stream& stream = stream_for(tensor);
  check_legal_during_captures("item()", &stream);
  if (call_checker) call_checker->before_read("aten::item", tensor);
  const at::Tensor value = at::empty({}, tensor.options().device(c10::kCPU));
  copy_bytes(stream, value, tensor, "aten::item");
  synchronize(stream, "item()");
  return value.item();
}

}  // namespace tp
