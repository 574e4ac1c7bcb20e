"""What Inductor asks of a back end: which loops may be fused, and a kernel's definition and call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor.codegen.common import BackendFeature, Kernel, OpOverrides
from torch._inductor.scheduler import BaseScheduling, FusedSchedulerNode
from torch._inductor.utils import get_fused_kernel_name, sympy_product
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from torchport.face.compile.dialect.calls import Arguments
from torchport.face.compile.dialect.indices import Expr, UnsupportedError, are_equal, split_sizes
from torchport.face.compile.dialect.recording import Recorder
from torchport.kernels.fusion.program import FOLDED, KEPT, WRITES, Program

_MOST_BUFFERS = 48  # OpenCL promises 1,024 bytes of parameters
_LONGEST_NAME = 80
_FEATURES = "INPLACE_BUFFERS REDUCE_TO_SINGLE_ELEMENT MASKED_SCATTER_WITH_INDEX INDIRECT_INDEXING"


class _Buffers(Kernel):
    """Only Inductor's book of which buffers a kernel takes, overwrites, or makes needless."""

    overrides = OpOverrides


class Scheduling(BaseScheduling):
    def get_backend_features(self, device: torch.device) -> Any:
        """Long rows need no splitting by Inductor: the planner does that, for the sizes of each call."""
        return OrderedSet(feature for feature in BackendFeature if feature.name in _FEATURES.split())

    def group_fn(self, sizes: Sequence[Sequence[Expr]]) -> Any:
        return tuple(V.graph.sizevars.simplify(sympy_product(each)) for each in sizes)

    def can_fuse_vertical(self, node1: Any, node2: Any) -> bool:
        if len(node1.used_buffer_names() | node2.used_buffer_names()) > 2 * _MOST_BUFFERS:
            return False
        if node1.is_reduction() == node2.is_reduction():
            return bool(node1.group[1] == node2.group[1])
        pointwise, reduction = (node2, node1) if node1.is_reduction() else (node1, node2)
        (count, _), (kept, folded) = pointwise.group[1], reduction.group[1]
        return bool(count == kept) or (
            bool(count == kept * folded)
            and all(split_sizes(node.get_ranges()[0], folded) is not None for node in pointwise.get_nodes())
        )

    can_fuse_horizontal = can_fuse_vertical

    def fuse(self, node1: Any, node2: Any) -> Any:
        return FusedSchedulerNode.fuse(node1, node2)

    def codegen_node(self, node: Any) -> None:
        assert self.scheduler
        removed = getattr(self.scheduler, "removed_ops", ())
        if not (nodes := [each for each in node.get_nodes() if each.get_name() not in removed]):
            return
        kept, folded = max(nodes, key=lambda each: each.is_reduction()).group[1]
        with _Buffers() as buffers:
            recorder = Recorder(buffers, kept, folded)
            for each in nodes:
                each.decide_inplace_update()
            for each in nodes:
                _record(recorder, each, kept, folded)
        with V.set_kernel_handler(buffers):
            for each in nodes:
                each.mark_run()
        V.graph.removed_buffers |= buffers.removed_buffers
        V.graph.inplaced_to_remove |= buffers.inplaced_to_remove
        name = get_fused_kernel_name(nodes, "original_aten")[:_LONGEST_NAME].rstrip("_")
        program, arguments = _finish(recorder, buffers, name, kept, folded)
        if program.effects:
            arguments.write_call("loops", program, node.get_device())
        self.scheduler.free_buffers()

    def codegen_sync(self) -> None:
        V.graph.wrapper_code.writeline(V.graph.device_ops.synchronize())

    def flush(self) -> None:
        pass


def _record(recorder: Recorder, node: Any, kept: Expr, folded: Expr) -> None:
    indices, (sizes, reduced) = recorder.indices, node.get_ranges()
    if node.is_reduction():
        recorder.run(node, [indices.variables(KEPT, sizes), indices.variables(FOLDED, reduced)], True)
    elif are_equal(sympy_product(sizes), kept):
        recorder.run(node, [indices.variables(KEPT, sizes), []], False)
    elif factors := split_sizes(sizes, folded):
        outer, inner = zip(*factors, strict=True)
        parts = zip(indices.variables(KEPT, outer), indices.variables(FOLDED, inner), inner, strict=True)
        is_split = any(1 not in pair for pair in factors)
        recorder.run(node, [[high * size + low for high, low, size in parts], []], True, is_split)
    else:
        raise UnsupportedError("a loop does not fit the rows of the reduction that it is fused with")


def _finish(
    recorder: Recorder, buffers: Any, name: str, kept: Expr, folded: Expr
) -> tuple[Program, Arguments]:
    builder, gone = recorder.builder, buffers.removed_buffers | buffers.inplaced_to_remove
    builder.effects = [effect for effect in builder.effects if effect.target not in gone]
    formals, actuals, *_ = buffers.args.python_argdefs()
    tensors = {formal.name: actual for formal, actual in zip(formals, actuals, strict=True)}
    arguments = Arguments()
    program = builder.finish(name, recorder.indices.index(kept), recorder.indices.index(folded))
    program = arguments.bind(program, recorder.scalars, lambda buffer: tensors[recorder.pointers[buffer]])
    written = {each.target for each in program.effects if each.code in WRITES}
    touched = written.union(op.detail for op in program.ops if op.code == "load")
    for buffer, writes in recorder.whole:
        place = arguments.find(tensors.get(recorder.pointers[buffer]))
        if buffer not in gone and writes == (place in written):
            touched.discard(place)
    return program._replace(partly_touched=tuple(sorted(touched))), arguments
