"""Giving a composite the in-place and `out=` forms of its overload, as planners get them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.registry import Function, composite
from torchport.dispatch.composites.support import store
from torchport.dispatch.planned import inputs_of
from torchport.kernels.declines import require


def in_all_forms(overloads: str, **traits: Any) -> Callable[[Function], Function]:
    """As `composite`. Forms with no CPU kernel are left out, as PyTorch makes them of the others."""

    def register(function: Function) -> Function:
        for overload in overloads.split():
            composite(overload, **traits)(function)
            name, _, variant = overload.partition(".")
            inputs = inputs_of(torch._C._get_schema(f"aten::{name}", variant))
            tags = getattr(getattr(torch.ops.aten, name), variant or "default").tags
            for packet in (name, f"{name}_"):
                for schema in torch._C._jit_get_schemas_for_operator(f"aten::{packet}"):
                    form = f"{packet}.{schema.overload_name}".rstrip(".")
                    outs = [argument.name for argument in schema.arguments if argument.is_out]
                    if (outs or packet != name) and inputs_of(schema) == inputs and _has_cpu_kernel(form):
                        composite(form, **traits)(
                            functools.partial(_into, outs, torch.Tag.pointwise in tags, function)
                        )
        return function

    return register


def _has_cpu_kernel(form: str) -> bool:
    op = f"aten::{form}"
    return torch._C._dispatch_has_kernel(op) and torch._C._dispatch_has_kernel_for_dispatch_key(op, "CPU")


def _into(
    names: list[str], is_pointwise: bool, function: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """Without `names`, the result goes to the first argument."""
    outs: list[Tensor] = [options.pop(name) for name in names] or [arguments[0]]
    inputs = [x for x in (*arguments[not names :], *options.values()) if isinstance(x, Tensor)]
    inputs = [x for x in inputs if not (is_pointwise and x is outs[0])]  # PyTorch judges other overlaps
    is_shared = (torch._C._is_alias_of(out, x) for out in outs for x in inputs)  # type: ignore[attr-defined]
    require(not any(is_shared), "an input shares its storage with the output")
    returned = function(*arguments, **options)
    pairs = list(zip(outs, returned if len(outs) > 1 else [returned], strict=True))
    for out, result in pairs:
        require(out.dtype == result.dtype, "the output's dtype does not match the result")
        require(out.shape == result.shape or (names and not out.numel()), "the output has another shape")
    for out, result in pairs:
        store(out, result)
    return outs if len(outs) > 1 else outs[0]
