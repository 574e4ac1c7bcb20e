"""The GPU kernels that have no deterministic form, by the names under which PyTorch refuses them."""

from collections.abc import Callable

import torch
from torch._prims_common import alert_not_deterministic

from torchport.dispatch import releases
from torchport.dispatch.card.rules import Call, When, rule
from torchport.profiles import Profile

_NO_REDUCTION, _BY_MAXIMUM = 0, 2  # of a loss, and of an embedding bag

# With their forms `grad_input`.
_BACKWARD = {
    "avg_pool3d": "cuda",
    "adaptive_max_pool2d": "cuda",
    "fractional_max_pool2d": "cuda",
    "fractional_max_pool3d": "cuda",
    "max_pool3d_with_indices": "cuda",
    "reflection_pad1d": "out_cuda",
    "reflection_pad3d": "out_cuda",
    "replication_pad1d": "cuda",
    "replication_pad2d": "cuda",
    "replication_pad3d": "cuda",
    "upsample_linear1d": "out_cuda",
    "upsample_bicubic2d": "out_cuda",
    "upsample_trilinear3d": "out_cuda",
    "_upsample_bilinear2d_aa": "out_cuda",
    "_upsample_bicubic2d_aa": "out_cuda",
    "_adaptive_avg_pool2d": "cuda",
    "_adaptive_avg_pool3d": "cuda",
}


def _alerts(overloads: str, kernel: str, condition: Callable[[Call], object] = lambda call: True) -> None:
    @rule(overloads, When.IF_DETERMINISTIC)
    def alert(call: Call) -> None:
        if call.first.numel() and condition(call):
            alert_not_deterministic(kernel)  # it raises, warns or does nothing, as the mode says


def register(profile: Profile) -> None:
    backward = _BACKWARD | ({} if releases.since(2, 16) else {"upsample_bilinear2d": "out_cuda"})
    for name, suffix in backward.items():
        _alerts(f"{name}_backward {name}_backward.grad_input", f"{name.lstrip('_')}_backward_{suffix}")
    _alerts("grid_sampler_3d_backward", "grid_sampler_3d_backward_cuda")
    cudnn_is_silent = profile.vendor == "NVIDIA" and not releases.since(2, 13)
    _alerts(
        "grid_sampler_2d_backward",
        "grid_sampler_2d_backward_cuda",
        lambda call: not (cudnn_is_silent and _is_sampled_by_cudnn(call)),
    )
    _alerts("histc histc.out", "_histc_cuda with floating point input", lambda c: c.self.is_floating_point())
    _alerts("bincount", "_bincount_cuda", lambda call: call.weights is not None)
    _alerts("index_reduce index_reduce_ index_reduce.out", "index_reduce_cuda")
    _alerts("put_", "put_", lambda call: call.accumulate)  # the CPU's kernel refuses the other kind
    _alerts(
        "nll_loss2d_forward nll_loss2d_forward.output",
        "nll_loss2d_forward_out_cuda_template",
        lambda call: call.reduction != _NO_REDUCTION,
    )
    _alerts(
        "_embedding_bag_dense_backward _embedding_bag_backward",
        "embedding_bag_backward_cuda_max",
        lambda c: c.mode == _BY_MAXIMUM,
    )
    _alerts(
        "scatter_reduce.two scatter_reduce_.two scatter_reduce.two_out",
        "scatter_reduce_cuda_prod_",
        lambda call: call.reduce == "prod" and call.index.numel(),
    )
    _alerts(
        "scatter.reduce scatter_.reduce scatter.reduce_out",
        "scatter_reduce_cuda_kernel",
        lambda call: (call.reduce == "multiply" or _holds_integers(call.self)) and call.index.numel(),
    )
    if not releases.since(2, 16):
        _alerts("median.dim_values nanmedian.dim_values", "median CUDA with indices output")
        _alerts("_ctc_loss_backward _ctc_loss_backward.Tensor", "ctc_loss_backward_gpu")


def _holds_integers(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _is_sampled_by_cudnn(call: Call) -> bool:
    is_plain = (call.interpolation_mode, call.padding_mode, call.align_corners) == (0, 0, True)
    return is_plain and call.input.size(1) <= 1024 and torch.backends.cudnn.is_acceptable(call.input)
