"""A back end for Inductor whose kernels are in our dialect, for wherever Triton cannot be used.

Inductor decides what to fuse. Each group of loops becomes a fused program in the generated code, and
kernels/fusion plans its launches as those of an operator are planned. See Note [Fused programs].
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, ir, lowering
from torch._inductor.codegen import common
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.scheduler import Scheduler
from torch._inductor.virtualized import V, ops

from torchport.dispatch import fused, naming, planned
from torchport.dispatch.shim import Native
from torchport.face.compile.dialect.scheduling import DEFINE, Scheduling
from torchport.face.compile.paths import set_defaults
from torchport.face.patching import add, get, wrap
from torchport.kernels import fusion
from torchport.toolchain import cache

_WITHOUT_FORMULAS = (
    "aten.polygamma aten.special_polygamma aten.frexp aten.nextafter aten.ldexp prims.nextafter"
)


def facts() -> object:
    """What the generated code depends on, beyond this folder."""
    sources = (path.read_bytes() for path in sorted(Path(fusion.__file__).parent.glob("*.py")))
    return cache.digest(*sources), planned.planner.target_of(
        naming.device_module().current_device()
    ).has_double


def _is_ours(value: object) -> bool:
    return isinstance(value, ir.IRNode) and ir.get_device_type(value) == naming.device_type()


def _call_operator(op: Any) -> None:
    """Its lowering would ask for arithmetic that only its own kernel has."""
    call, lower = lowering.fallback_handler(op, add_to_fallback_set=False), lowering.lowerings[op]

    def lower_others(*arguments: object, **options: object) -> Any:
        return (call if any(map(_is_ours, arguments)) else lower)(*arguments, **options)

    lowering.lowerings[op] = lower_others


def _count_in_logical_order() -> None:
    """Inductor reorders loops, and argmax over several would then count in the order of memory."""

    @wrap(ir.Reduction, "store_reduction")
    def store_reduction(
        original: Any, self: Any, name: str | None, indexer: Any, kept: Any, folded: Any
    ) -> Any:
        if not (_is_ours(self) and self.reduction_type in ("argmax", "argmin") and len(folded) > 1):
            return original(self, name, indexer, kept, folded)
        element = self.inner_fn(kept, folded)
        if not isinstance(element, tuple):
            strides = ir.FlexibleLayout.contiguous_strides(self.reduction_ranges)
            position = sum(index * stride for index, stride in zip(folded, strides, strict=True))
            element = element, ops.index_expr(position, torch.int64)
        result = ops.reduction(self.dtype, self.src_dtype, self.reduction_type, element)
        return ops.store_reduction(name or "unnamed", indexer(kept), result)


def install(part: Callable[[], Native]) -> None:
    @wrap(Scheduler, "create_backend")
    def create_without_triton(original: Any, self: Scheduler, device: torch.device) -> Any:
        if device.type != naming.device_type():
            return original(self, device)
        V.graph.add_device_info(device)
        return Scheduling(self)

    common.init_backend_registration()
    common.register_backend_for_device(naming.device_type(), Scheduling, PythonWrapperCodegen)
    add(torch._C, **{DEFINE: lambda kinds, program: fused.define(part(), kinds, program)})
    # Inductor has a closed list of names here, and asks only whether it is Triton's.
    set_defaults(config, split_reductions=False, **{f"{naming.device_type()}_backend": "cpp"})
    _count_in_logical_order()
    for op in list(get(lowering, "lowerings")):
        if isinstance(op, torch._ops.OpOverload) and str(op.overloadpacket) in _WITHOUT_FORMULAS.split():
            _call_operator(op)
