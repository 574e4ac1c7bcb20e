"""The calls for which a compiled graph keeps our kernel, as it beats the code that Inductor would generate.

A kept call is fused with nothing, so benchmarks/compiled_kernels.py times each among its usual neighbours.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._inductor import decomposition, lowering
from torch._inductor.virtualized import V
from torch._prims_common import suggest_memory_format
from torch._subclasses import fake_impls

from torchport.dispatch import naming
from torchport.face.patching import get, replace

aten = torch.ops.aten
Rule = Callable[..., bool]  # it gets the call's arguments, with fake tensors

RULES: dict[Any, Rule] = {}
RESIZINGS: set[str] = set()  # those whose backward is kept


def _is_kept(op: Any, arguments: Any, options: Any) -> bool:
    first = next((each for each in arguments if isinstance(each, Tensor)), None)
    return (
        op in RULES
        and isinstance(first, Tensor)
        and naming.is_on_device(first)
        and RULES[op](*arguments, **options)
    )


def keep(op: Any) -> None:
    """From now on, `op` is neither decomposed nor lowered where its rule holds."""
    decompositions = get(decomposition, "decompositions")
    if decompose := decompositions.get(op):

        @functools.wraps(decompose)
        def decompose_others(*arguments: Any, **options: Any) -> Any:
            return NotImplemented if _is_kept(op, arguments, options) else decompose(*arguments, **options)

        decompositions[op] = decompose_others
        get(decomposition, "fast_random_decomps").cache_clear()
    call = lowering.fallback_handler(op, add_to_fallback_set=False)
    lower = lowering.lowerings.get(op, call)

    def lower_others(*arguments: Any, **options: Any) -> Any:
        node = V.graph.current_node  # it may be another operator, whose lowering calls this one's
        given = torch.fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
        if node.target is not op or not _is_kept(op, *given):
            return lower(*arguments, **options)
        arguments, options = lowering.constrain_to_fx_strides(node, *arguments, **options)
        return call(*arguments, **options)

    lowering.lowerings[op] = lower_others


def _gradient_of_resizing(
    mode: Any, op: object, grad: Tensor, size: Any, input_size: Any, *_: Any, **__: Any
) -> Any:
    """PyTorch's own rule for tracing takes no symbolic sizes."""
    follows_grad = op is not aten.upsample_bicubic2d_backward.default
    with mode:
        layout = suggest_memory_format(grad) if follows_grad else torch.contiguous_format
        return torch.empty(input_size, dtype=grad.dtype, device=grad.device, memory_format=layout)


def _keep_backward(kind: str) -> None:
    """PyTorch decomposes it above autograd, so its backward would be an atomic addition for each tap."""
    keys, packet = torch._C.DispatchKey, getattr(aten, f"upsample_{kind}")
    by_size = functools.partial(packet.default._op_dk, keys.Autograd)

    def by_either(x: Tensor, size: Any, aligns: bool, scales: Any) -> Any:
        size = upsample_compute_output_size(x.size(), size, scales)  # which in C++ takes no symbolic sizes
        return packet.default(x, size, aligns, *(scales or ()))

    def choose(
        own: Callable[..., Any], decompose: Callable[..., Any], x: Any, *rest: Any, **options: Any
    ) -> Any:
        is_kept = kind in RESIZINGS and naming.is_on_device(x) and x.requires_grad
        return (own if is_kept else decompose)(x, *rest, **options)

    if packet.default not in lowering.lowerings:  # Inductor would add it too, but not if CI is set
        lowering.make_fallback(
            packet.default, lowering.constrain_to_fx_strides, warn=False, override_decomp=True
        )
    backward = getattr(aten, f"upsample_{kind}_backward").default
    get(fake_impls, "op_implementations_dict")[backward] = _gradient_of_resizing
    for op, own in ((packet.default, by_size), (packet.vec, by_either)):
        above = {keys.Autograd, keys.CompositeImplicitAutograd} & op.py_kernels.keys()
        kernels = {key: functools.partial(choose, own, op.py_kernels[key]) for key in above}
        replace(op, py_kernels=op.py_kernels | kernels, _dispatch_cache={})


def keep_backward_of_resizing(kinds: str = "linear1d bilinear2d bicubic2d trilinear3d") -> None:
    for kind in set(kinds.split()) - RESIZINGS:
        RESIZINGS.add(kind)
        _keep_backward(kind)


def install(has_our_runtime: bool) -> None:
    """Beside Triton. Norms, softmax, transposes and optimizers gain too little to give up any fusion."""
    # Under `overlay` the backward is PyTorch's own kernel, of which only the bilinear one has been timed.
    keep_backward_of_resizing("bilinear2d bicubic2d" if has_our_runtime else "bilinear2d")
