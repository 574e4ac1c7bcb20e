"""A back end for Inductor whose kernels are in our dialect, for wherever Triton cannot be used.

Inductor decides what to fuse. Each group of loops becomes a fused program in the generated code, and
kernels/fusion plans its launches as those of an operator are planned. See Note [Fused programs].
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, ir
from torch._inductor.codegen import common
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.scheduler import Scheduler
from torch._inductor.virtualized import V, ops
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torchport.dispatch import ahead, fused, naming, planned
from torchport.dispatch.shim import Native
from torchport.face.compile import kept
from torchport.face.compile.dialect import flex_attention
from torchport.face.compile.dialect.calls import DEFINE
from torchport.face.compile.dialect.scheduling import Scheduling
from torchport.face.compile.paths import set_defaults
from torchport.face.patching import add, replace, wrap
from torchport.kernels import fusion
from torchport.toolchain import cache

aten = torch.ops.aten
_KEPT = (
    # Only their own kernels have their arithmetic.
    *(aten.polygamma.default, aten.special_polygamma.default, aten.frexp.Tensor, aten.nextafter.default),
    # Inductor would add atomically, which is slow where many gradients meet.
    *(aten.embedding_dense_backward.default, aten.max_pool2d_with_indices_backward.default),
)


def facts() -> object:
    """What the generated code depends on, beyond this folder."""
    sources = (path.read_bytes() for path in sorted(Path(fusion.__file__).parent.glob("*.py")))
    return cache.digest(*sources), planned.planner.target_of(
        naming.device_module().current_device()
    ).has_double


def _is_ours(value: object) -> bool:
    return isinstance(value, ir.IRNode) and ir.get_device_type(value) == naming.device_type()


def _count_in_logical_order() -> None:
    """Inductor reorders loops, and argmax over several would then count in the order of memory."""

    @wrap(ir.Reduction, "store_reduction")
    def store_reduction(
        original: Any, self: Any, name: str | None, indexer: Any, row: Any, folded: Any
    ) -> Any:
        if not (_is_ours(self) and self.reduction_type in ("argmax", "argmin") and len(folded) > 1):
            return original(self, name, indexer, row, folded)
        element = self.inner_fn(row, folded)
        if not isinstance(element, tuple):
            strides = ir.FlexibleLayout.contiguous_strides(self.reduction_ranges)
            position = sum(index * stride for index, stride in zip(folded, strides, strict=True))
            element = element, ops.index_expr(position, torch.int64)
        result = ops.reduction(self.dtype, self.src_dtype, self.reduction_type, element)
        return ops.store_reduction(name or "unnamed", indexer(row), result)


def install(part: Callable[[], Native], generated: Callable[[], Native]) -> None:
    """They give the parts `fused` and `generated`."""

    @functools.cache
    def parts() -> tuple[Native, Native]:
        with ThreadPoolExecutor(1) as pool:  # a first run compiles both at once
            other = pool.submit(generated)
            return part(), other.result()

    def define(*definition: Any) -> Callable[..., None]:
        launch = fused.define(parts()[0], *definition)
        ahead.finish()
        return launch

    @wrap(Scheduler, "create_backend")
    def create_without_triton(original: Any, self: Scheduler, device: torch.device) -> Any:
        if device.type != naming.device_type():
            return original(self, device)
        V.graph.add_device_info(device)
        return Scheduling(self)

    common.init_backend_registration()
    common.register_backend_for_device(naming.device_type(), Scheduling, PythonWrapperCodegen)
    add(torch._C, **{DEFINE: define})
    empty = {f"_empty_strided_{naming.device_type()}": lambda *layout: parts()[1].new_buffer(*layout)}
    replace(torch._C._dynamo.guards, **empty)
    # Inductor has a closed list of names here, and asks only whether it is Triton's.
    set_defaults(config, split_reductions=False, **{f"{naming.device_type()}_backend": "cpp"})
    _count_in_logical_order()
    flex_attention.install()
    kept.keep_backward_of_resizing()
    for op in _KEPT:
        kept.RULES[op] = lambda *arguments, **options: True
        kept.keep(op)
    # Inductor takes the mean of nothing for 0.
    kept.RULES[aten.var_mean.correction] = lambda x, *arguments, **options: statically_known_true(
        x.numel() == 0
    )
    kept.keep(aten.var_mean.correction)
