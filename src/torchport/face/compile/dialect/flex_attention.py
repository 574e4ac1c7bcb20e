"""Lowering flex_attention to our fused attention kernels, with its functions as a fused program."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.kernel.flex.common import create_placeholder, infer_dense_strides
from torch._inductor.subgraph_lowering import PointwiseSubgraphLowering
from torch._inductor.virtualized import V

from torchport.dispatch import naming, planned
from torchport.face.compile.dialect.calls import Arguments
from torchport.face.compile.dialect.indices import UnsupportedError
from torchport.face.compile.dialect.recording import FunctionRecorder, dtype_of
from torchport.face.compile.flex.blocks import unit_of
from torchport.face.patching import get
from torchport.kernels.dtypes import BOOL, FLOAT
from torchport.kernels.fusion import flex_attention as kernels
from torchport.kernels.fusion.flex_attention import GIVEN, GRAD, POSITIONS, SCORE

aten = torch.ops.aten
Node = Any  # a tensor of Inductor's


def _fixed(value: Any) -> Any:
    """In memory, with strides that stay."""
    if not isinstance(value, ir.IRNode):
        return value
    stored = ir.ExternKernel.realize_input(value)
    stored = stored.data if isinstance(stored, ir.TensorBox) else stored
    ir.as_storage_and_layout(stored, freeze=True)
    return stored


@dataclass
class _Scattered:
    """One score's share of a captured tensor's gradient."""

    terms: list[tuple[Sequence[Node], Node]]  # the indices of an element, and a value

    @classmethod
    def of(cls, shape: Sequence[Any], indices: Sequence[Node], value: Node) -> "_Scattered":
        if len(indices) != len(shape) or value.get_size():
            raise UnsupportedError("flex_attention's score function learns a tensor that it indexes in steps")
        return cls([(indices, value)])

    @classmethod
    def add(cls, one: Any, other: Any, **options: Any) -> Any:
        if isinstance(one, cls) and isinstance(other, cls):
            return cls(one.terms + other.terms)
        return lowering.lowerings[aten.add.Tensor](one, other, **options)


class _Launch(ir.ExternKernel):
    """It writes `outputs`, which are among its arguments."""

    def __init__(self, planner: str, program: Any, arguments: Arguments, outputs: Sequence[Node]) -> None:
        device = outputs[0].get_device()
        tensors = self.unwrap_storage([value for kind, value in arguments.given if kind == "t"])
        numbers = [sympy.sympify(value) for kind, value in arguments.given if kind != "t"]
        super().__init__(None, ir.NoneLayout(device=device), tensors, tuple(numbers))
        self._write = functools.partial(arguments.write_call, planner, program, device)
        self.mutation_outputs = [
            ir.MutationOutput(ir.NoneLayout(device=device), out, self) for out in outputs
        ]
        V.graph.register_operation(self)

    def get_outputs(self) -> Any:
        return list(self.mutation_outputs)

    def should_allocate(self) -> bool:
        return False

    def codegen(self, wrapper: Any) -> None:
        self._write()


class _Call:
    def __init__(self, inputs: Sequence[Node], block_mask: Sequence[Any], scale: Any) -> None:
        self.query, self.key, self.value = inputs = [_fixed(each) for each in inputs]
        self.device, dtype, guard = (
            self.query.get_device(),
            self.query.get_dtype(),
            V.graph.sizevars.guard_int,
        )
        edges, widths = (
            [guard(edge) for edge in block_mask[-3:-1]],
            [guard(each.get_size()[3]) for each in inputs],
        )
        if any(each.get_dtype() != dtype for each in inputs):
            raise UnsupportedError("the query, the key and the value of flex_attention differ in dtype")
        target = planned.planner.target_of(self.device.index)
        if reason := kernels.why_not(target, dtype_of(dtype), widths[0], widths[2], edges):
            raise UnsupportedError(f"flex_attention {reason}")
        has_full = block_mask[4] is not None
        self._arguments = Arguments()
        self._arguments.add(
            "t", *inputs, *map(_fixed, block_mask[2:6] if has_full else [*block_mask[2:4]] * 2)
        )
        self._arguments.add("i", int(has_full), *edges)
        self._arguments.add("f", scale)
        self._recorder = FunctionRecorder(GIVEN)

    def add(self, name: str, subgraph: Any, given: Sequence[str], captured: Sequence[Any]) -> None:
        self._recorder.record(name, self._lower(subgraph, given, captured), BOOL if name == "mask" else FLOAT)

    def add_slope(self, joint: Any, captured: Sequence[Any]) -> list[Node | None]:
        """Answers a table for the gradient of each captured tensor that has one."""
        slope, _, _, _, _, *others = self._lower(joint, [SCORE, *POSITIONS, GRAD], captured)
        tables: list[Node | None] = []
        additions = []
        for grad, tensor in zip(others, captured, strict=True):
            if grad is None:
                tables.append(None)
                continue
            if not isinstance(grad, _Scattered):
                raise UnsupportedError(
                    "flex_attention's score function learns a tensor that it does not index"
                )
            if torch.are_deterministic_algorithms_enabled():
                raise UnsupportedError("flex_attention would add up a gradient in no fixed order")
            table = _fixed(lowering.full(tensor.get_size(), 0, dtype=torch.float, device=self.device))
            tables.append(ir.TensorBox(table))
            additions += [(table, *term) for term in grad.terms]
        if slope is None:  # the function does not depend on the score
            slope = lowering.full([], 0, dtype=torch.float, device=self.device)
        self._recorder.record("slope", slope, FLOAT, additions)
        return tables

    def _lower(self, subgraph: Any, given: Sequence[str], captured: Sequence[Any]) -> Any:
        dtypes = {each: torch.float if GIVEN[each] is FLOAT else torch.int for each in given}
        values = [create_placeholder(each, dtype, self.device) for each, dtype in dtypes.items()]
        values += [ir.TensorBox(_fixed(each)) if isinstance(each, ir.IRNode) else each for each in captured]
        subgraph.graph_module.graph.eliminate_dead_code()
        lowerings: Any = {
            torch.ops.flex_lib.zeros_and_scatter.default: _Scattered.of,
            aten.add.Tensor: _Scattered.add,
        }
        lowered: Any = PointwiseSubgraphLowering(
            subgraph.graph_module, V.graph, additional_lowerings=lowerings
        )
        with V.set_graph_handler(lowered):
            lowered.run(*values)
        results = lowered.graph_outputs
        return results[0] if isinstance(results, list | tuple) and len(results) == 1 else results

    def empty(self, like: Node, *sizes: Any) -> Node:
        strides = infer_dense_strides(sizes, like.get_stride())
        return lowering.empty_strided(list(sizes), list(strides), dtype=like.get_dtype(), device=self.device)

    def launch(self, name: str, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        recorder, arguments = self._recorder, self._arguments
        arguments.add("t", *map(_fixed, inputs), *map(_fixed, outputs))
        one = recorder.indices.index(1)
        program = recorder.builder.finish(name, one, one)
        program = arguments.bind(program, recorder.scalars, V.graph.get_buffer)
        _Launch(name, program, arguments, outputs)


def _forward(
    query: Node,
    key: Node,
    value: Node,
    score_mod: Any,
    block_mask: Sequence[Any],
    scale: Any,
    options: Mapping[str, Any],
    score_tensors: Sequence[Any] = (),
    mask_tensors: Sequence[Any] = (),
) -> tuple[Node, ...]:
    if options.get("OUTPUT_MAX"):
        raise UnsupportedError("flex_attention is asked for its largest scores")
    call = _Call([query, key, value], block_mask, scale)
    call.add("mask", block_mask[-1], POSITIONS, mask_tensors)
    call.add("score", score_mod, [SCORE, *POSITIONS], score_tensors)
    rows = query.get_size()[:3]
    out = call.empty(call.query, *rows, value.get_size()[3])
    log_sums, tops = (lowering.empty_strided(rows, None, dtype=torch.float, device=call.device) for _ in "ab")
    call.launch("flex_attention", [], [out, log_sums])
    return out, lowering.lowerings[aten.mul](log_sums, 1 / unit_of(options)), tops


def _backward(
    query: Node,
    key: Node,
    value: Node,
    out: Node,
    log_sums: Node,
    grad_out: Node | None,
    grad_log_sums: Node | None,
    score_mod: Any,
    joint: Any,
    block_mask: Sequence[Any],
    scale: Any,
    options: Mapping[str, Any],
    score_tensors: Sequence[Any] = (),
    mask_tensors: Sequence[Any] = (),
) -> tuple[Any, ...]:
    call, lower = _Call([query, key, value], block_mask, scale), lowering.lowerings
    call.add("mask", block_mask[-1], POSITIONS, mask_tensors)
    call.add("score", score_mod, [SCORE, *POSITIONS], score_tensors)
    tables = call.add_slope(joint, score_tensors)

    def or_zeros(grad: Node | None, like: Node) -> Node:
        return (
            lowering.full(like.get_size(), 0, dtype=like.get_dtype(), device=call.device)
            if grad is None
            else grad
        )

    saved = lower[aten.mul](log_sums, unit_of(options))
    # A query that sees nothing then has weights of 0, and not NaN.
    saved = lower[aten.where](lower[aten.eq](saved, -math.inf), or_zeros(None, saved), saved)
    grad_sums = lower[aten.mul](or_zeros(grad_log_sums, log_sums), 1 / unit_of(options))
    batches = query.get_size()[0]
    grads = [call.empty(each, batches, *each.get_size()[1:]) for each in (call.query, call.key, call.value)]
    inputs = out, saved, or_zeros(grad_out, out), grad_sums
    call.launch("flex_attention_backward", inputs, [*grads, *(each for each in tables if each is not None)])
    if not V.graph.sizevars.evaluate_expr(sympy.Eq(batches, key.get_size()[0])):
        grads[1:] = (lower[aten.sum](grad, axis=0, keepdims=True) for grad in grads[1:])
    pairs = zip(tables, score_tensors, strict=True)
    return *grads, tuple(
        None if table is None else lowering.to_dtype(table, like.get_dtype()) for table, like in pairs
    )


def _lower(name: str, ours: Callable[..., Any]) -> None:
    op = get(torch.ops.higher_order, name)
    theirs = lowering.lowerings[op]

    def lower(query: Node, *arguments: object) -> Any:
        return (ours if query.get_device().type == naming.device_type() else theirs)(query, *arguments)

    lowering.lowerings[op] = lower


def install() -> None:
    _lower("flex_attention", _forward)
    _lower("flex_attention_backward", _backward)
