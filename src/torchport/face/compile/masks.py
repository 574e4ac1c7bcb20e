"""Attention under a mask that is known at compile time to be causal, or to hide nothing, runs without it.

Libraries leave such a mask out only after looking at its values, which they cannot do while they are traced.
"""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from torchport.dispatch import naming
from torchport.face.patching import wrap

aten, prims = torch.ops.aten, torch.ops.prims
_ATTENTION = {
    getattr(aten, f"_scaled_dot_product_{kind}_attention{direction}").default
    for kind in ("efficient", "cudnn")
    for direction in ("", "_backward")
}
# These round nothing but constants, so the CPU's results are the GPU's. The same holds for all on integers.
_EXACT = {aten.where, aten.full, aten.scalar_tensor, aten.constant_pad_nd, aten.clone, aten.triu, aten.tril}
_EXACT |= {prims.convert_element_type}
_MOST_ELEMENTS, _MOST_STEPS = 1 << 27, 200  # of a mask that is worked out
_HIDING = -65504  # the least float16, which PyTorch also puts in a mask for cuDNN


def _is_exact(node: Node) -> bool:
    target: Any = node.target
    if target is operator.getitem:
        return True
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims"):
        return False
    if (
        "empty" in target.name()
        or target._schema.is_mutable
        or torch.Tag.nondeterministic_seeded in target.tags
    ):
        return False
    if target.name().startswith("prims::inductor"):  # among them are its random numbers
        return False
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    if not all(isinstance(each, Tensor) and isinstance(each.numel(), int) for each in values):
        return False
    if any(each.untyped_storage().nbytes() > _MOST_ELEMENTS * each.itemsize for each in values):
        return False
    is_integral = not any(each.is_floating_point() or each.is_complex() for each in values)
    return is_integral or target.is_view or target.overloadpacket in _EXACT


def _recipe(mask: Node) -> list[Node] | None:
    """The steps that make it, in order, if they are few and depend on no input."""
    steps, waiting = {mask}, [mask]
    while waiting:
        if not _is_exact(node := waiting.pop()) or len(steps) > _MOST_STEPS:
            return None
        waiting += set(node.all_input_nodes) - steps
        steps.update(node.all_input_nodes)
    return sorted(steps)


def _spelling(steps: list[Node]) -> Hashable:
    """Each layer of a model makes its own mask, by the same steps."""
    places = {node: f"%{place}" for place, node in enumerate(steps)}
    return tuple(
        (node.target, repr(torch.fx.map_arg((node.args, node.kwargs), places.get))) for node in steps
    )


def _is_causal(steps: list[Node]) -> bool | None:
    """False if the mask hides nothing, and None if it is neither."""
    values: dict[Node, Any] = {}
    with _disable_current_modes():
        for node in steps:
            arguments, options = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            on_cpu = {"device": torch.device("cpu")} if "device" in options else {}
            values[node] = node.target(*arguments, **dict(options) | on_cpu)  # type: ignore[operator]
            values = {made: each for made, each in values.items() if made is node or max(made.users) > node}
        bias = values[steps[-1]]
        bias = bias[tuple(slice(None if stride else 1) for stride in bias.stride()[:-2])]
        if not bias.any():
            return False
        rows, columns = bias.shape[-2:]
        hidden = torch.ones(rows, columns, dtype=torch.bool, device="cpu").triu_(1)
        return True if rows == columns and torch.where(hidden, bias <= _HIDING, bias == 0).all() else None


def drop_known_masks(graph: torch.fx.Graph) -> None:
    """The graph is functional, and holds both the forward and the backward."""
    known: dict[Hashable, bool | None] = {}
    for node in [node for op in _ATTENTION for node in graph.find_nodes(op="call_function", target=op)]:
        formals = [formal for formal in node.target._schema.arguments if not formal.kwarg_only]
        given = {formal.name: node.kwargs.get(formal.name, formal.default_value) for formal in formals}
        given.update(zip(given, node.args, strict=False))
        mask, query, key = given["attn_bias"], given["query"].meta["val"], given["key"].meta["val"]
        if (
            mask is None
            or given["is_causal"]
            or not naming.is_on_device(query)
            or not (steps := _recipe(mask))
        ):
            continue
        lengths = query.size(2), key.size(2)
        if not all(isinstance(each, int) for each in lengths) or mask.meta["val"].shape[-2:] != lengths:
            continue
        if (spelling := _spelling(steps)) not in known:
            known[spelling] = _is_causal(steps)
        if known[spelling] is not None:
            node.args = tuple((given | {"attn_bias": None, "is_causal": known[spelling]}).values())
            node.kwargs = {name: value for name, value in node.kwargs.items() if name not in given}


def install(compiler: Any) -> None:
    @wrap(compiler, "joint_graph_passes")
    def simplify(original: Any, module: torch.fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        drop_known_masks(module.graph)
        return original(module, *arguments, **options)
