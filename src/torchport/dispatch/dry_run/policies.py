"""When a dry run may skip each operator, and what the operator does with its arguments."""

from typing import NamedTuple

import torch

from torchport.dispatch import traits
from torchport.dispatch.card.rules import overload_named

# The modes, as Call in csrc/parts/memory/skipping.cpp reads them.
_IF_LARGE, _ALWAYS, _PICKS, _BY_VALUE, _INDEXES, COMPUTES = "napvic"
_READ, _OVERWRITTEN, _MODIFIED, _KEPT = "rwmk"

# Among stand-ins that are all alike, each would pick the first.
PICKS = set("argmax argmin max min topk sort kthvalue mode median nanmedian multinomial".split())
# The sizes of their results depend on values.
_SIZED_BY_VALUES = set(
    """nonzero masked_select bincount repeat_interleave _unique _unique2 unique_dim unique_consecutive
    unique_dim_consecutive""".split()
)
_OVERWRITES = set("copy_ fill_ zero_ uniform_ normal_ random_ bernoulli_ exponential_".split())
_CHECKS_GRADIENTS = "_amp_foreach_non_finite_check_and_unscale_"  # it then finds none, so no step is skipped
_TOUCH_NO_ELEMENT = {*traits.METADATA_ONLY, *(name.partition(".")[0] for name in traits.RUNTIME)} - {
    "copy_",
    "_local_scalar_dense",
}


class Policy(NamedTuple):
    mode: str
    roles: str  # a letter for each argument
    floats_shape_results: bool


def short_name(op: str) -> str:
    return op.removeprefix("aten::").partition(".")[0]


def of(op: str) -> Policy:
    name, overload = short_name(op), overload_named(op)
    schema = overload._schema

    def role(position: int, argument: torch.Argument) -> str:
        if argument.name in traits.WRITTEN.get(name, ()):
            return _MODIFIED
        if not (argument.alias_info and argument.alias_info.is_write):
            return _READ
        if name == _CHECKS_GRADIENTS and position:
            return _KEPT
        return _OVERWRITTEN if argument.is_out or name in _OVERWRITES else _MODIFIED

    roles = "".join(role(*each) for each in enumerate(schema.arguments))
    is_in_place = _MODIFIED in roles or name in _OVERWRITES
    return Policy(_mode(name, overload), roles, not (is_in_place or torch.Tag.pointwise in overload.tags))


def on_cpu() -> list[str]:
    """The operators whose CPU kernels touch elements."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    return [
        op
        for op in dict.fromkeys([*registered, "aten::copy_", *(f"aten::{n}" for n in traits.WHOLE_ON_CPU)])
        if op.startswith("aten::") and short_name(op) not in _TOUCH_NO_ELEMENT
    ]


def _mode(name: str, overload: torch._ops.OpOverload) -> str:
    results = overload._schema.returns
    if name == "_local_scalar_dense" or any(
        each.alias_info and not each.alias_info.is_write for each in results
    ):
        return COMPUTES
    if name in _SIZED_BY_VALUES:
        return _BY_VALUE
    if any(each.name == "info" for each in results):  # a solver would find the stand-ins singular
        return _PICKS
    if name in PICKS and (len(results) > 1 or name not in ("max", "min", "median", "nanmedian")):
        return _PICKS
    return {"index": _INDEXES, _CHECKS_GRADIENTS: _ALWAYS}.get(name, _IF_LARGE)
