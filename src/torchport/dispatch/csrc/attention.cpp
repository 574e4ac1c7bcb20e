// scaled_dot_product_attention picks its kernel through a function pointer, not the dispatcher.
#include "dispatch/csrc/attention.h"

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace tp {
namespace {

bool is_half(const at::Tensor& query) {
  return query.scalar_type() == c10::kHalf || query.scalar_type() == c10::kBFloat16;
}

bool fits_a_fused_kernel(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         bool grouped) {
  for (const at::Tensor* input : {&query, &key, &value})
    if (input->is_nested() || input->dim() != 4 || input->sym_numel() == 0 || input->sym_stride(-1) != 1 ||
        input->sym_size(0) != query.sym_size(0))
      return false;
  const bool heads_fit =
      grouped ? query.sym_size(1) % key.sym_size(1) == 0 : query.sym_size(1) == key.sym_size(1);
  return heads_fit && key.sym_size(1) == value.sym_size(1) && key.sym_size(2) == value.sym_size(2) &&
         query.sym_size(3) == key.sym_size(3) && (is_half(query) || query.scalar_type() == c10::kFloat);
}

bool is_past_a_grid(const at::Tensor& query) {
  const auto size = [&](int axis) { return query.sym_size(axis).maybe_as_int().value_or(0); };
  return !query.is_nested() && query.dim() == 4 && std::max(size(0), size(1)) > 65535;
}

}  // namespace

// One operator stands for all of the fused kernels, since each takes memory linear in the length.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool grouped) {
  const at::Context& user = at::globalContext();
  // See Note [The card's rules]. No other call can be refused.
  if (!user.userEnabledMathSDP() || is_past_a_grid(query)) {
    c10::Stack stack{query, key, value, mask, dropout, is_causal, scale, grouped};
    if (const auto rule = c10::Dispatcher::singleton().findSchema({"torchport::rule__fused_sdp_choice", ""}))
      rule->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  }
  const bool masked = mask && mask->defined();
  const bool wanted =
      user.userEnabledMemEfficientSDP() ||
      (is_half(query) && (user.userEnabledCuDNNSDP() || (user.userEnabledFlashSDP() && !masked)));
  if (wanted && !(masked && is_causal) && fits_a_fused_kernel(query, key, value, grouped))
    return int64_t(at::SDPBackend::efficient_attention);
  TORCH_CHECK(user.userEnabledMathSDP(), "No available kernel. Aborting execution.");
  return int64_t(at::SDPBackend::math);
}

}  // namespace tp
