"""The calls for which a compiled graph keeps our kernel, as it beats the code that Inductor would generate.

A kept call is fused with nothing, so benchmarks/compiled_kernels.py times each among its usual neighbours.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import decomposition, lowering
from torch._inductor.virtualized import V

from torchport.dispatch import naming
from torchport.face.patching import get, replace

aten = torch.ops.aten
Rule = Callable[..., bool]  # it gets the call's arguments, with fake tensors

RULES: dict[Any, Rule] = {}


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


def _keep_backward(op: Any) -> None:
    """PyTorch decomposes it above autograd, so its backward would be an atomic addition for each tap."""
    keys = torch._C.DispatchKey
    own = keys.Autograd if op.has_kernel_for_dispatch_key(keys.CPU) else keys.CompositeImplicitAutograd

    def choose(decompose: Callable[..., Any], x: Any, *arguments: object, **options: object) -> Any:
        call = functools.partial(op._op_dk, own) if naming.is_on_device(x) and x.requires_grad else decompose
        return call(x, *arguments, **options)

    kernels = {
        key: functools.partial(choose, kernel)
        if key in (keys.Autograd, keys.CompositeImplicitAutograd)
        else kernel
        for key, kernel in op.py_kernels.items()
    }
    replace(op, py_kernels=kernels, _dispatch_cache={})


def keep_backward_of_resizing(kinds: str = "linear1d bilinear2d bicubic2d trilinear3d") -> None:
    for kind in kinds.split():
        for overload in ("default", "vec"):
            _keep_backward(getattr(getattr(aten, f"upsample_{kind}"), overload))


def install(serves: Callable[[str], bool]) -> None:
    for op in RULES:
        if serves(op.name()):
            keep(op)
