"""Making a plan serve other sizes.

Note [Templates]
A plan is for exact sizes, and costs a few hundred microseconds of Python. A program whose shapes keep
changing would pay that at nearly every call. So the planner runs once more, on symbols in the place of sizes.
That leaves a short program: arithmetic that gives each number of the plan, and the conditions under which
the planner would have decided as it did. dispatch/csrc/parts/templates.cpp runs it for later calls, and asks
Python only if a condition fails.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torchport.kernels import structs
from torchport.kernels.dtypes import DType
from torchport.kernels.problems import Gemm, Problem
from torchport.kernels.symbols import Program, value_of
from torchport.kernels.target import Target
from torchport.kernels.tensors import Number, Tensor

_LARGEST_SETTING = 8  # an integer argument up to this is taken for a dimension or a mode, and not for a size


class Template(NamedTuple):
    instructions: list[int]  # three numbers each
    numbers: list[int]  # the register for each number of the plan


class _TiedToItsSizes(Exception):
    """A library prepares each size for itself."""


def trace(
    plan: structs.Plan,
    arguments: list[Any],
    target: Target,
    planner: Callable[[list[Any], Target], structs.Plan],
) -> Template | None:
    """`plan` is what `planner` gave for these arguments. None if it cannot do the same with symbols."""
    program, real_routine = Program(), target.routine

    def routine(problem: Problem) -> structs.PreparedRoutine | None:
        """A gemm stands for its own routine."""
        if isinstance(problem, Gemm):
            found = real_routine(_concrete(problem))
            return found and found._replace(native=problem)
        if target.has_provider(type(problem)):
            raise _TiedToItsSizes
        return None

    symbolic = copy.copy(target)
    symbolic.routine = routine  # type: ignore[method-assign]
    try:
        traced = planner(_Inputs(program).of(arguments), symbolic)
    except (
        _TiedToItsSizes,
        TypeError,
        AttributeError,
    ):  # it ran without error on integers, so it needs those
        return None
    if _without_numbers(traced) != _without_numbers(plan):
        return None
    numbers = [program.register_of(number) for number in _numbers(traced)]
    return Template([int(part) for instruction in program.registers for part in instruction], numbers)


class _Inputs:
    """Numbers them as templates.cpp does. That compares those that stay integers."""

    def __init__(self, program: Program) -> None:
        self._program, self._count = program, 0

    def of(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            sizes = tuple(self._next(size, 1) for size in value.sizes)
            return value._replace(
                sizes=sizes, strides=tuple(self._next(stride, 1) for stride in value.strides)
            )
        if isinstance(value, list):
            return [self.of(item) for item in value]
        if isinstance(value, Number):
            value = copy.copy(value)
            value.guards = []
        elif isinstance(value, DType):
            self._count += 1
        elif type(value) is int:
            return self._next(value, _LARGEST_SETTING)
        return value

    def _next(self, value: int, largest_integer: int) -> Any:
        self._count += 1
        return self._program.input(self._count - 1, value) if value > largest_integer else value


def _concrete(record: Any) -> Any:
    return record._make(map(_concrete, record)) if isinstance(record, tuple) else value_of(record)  # type: ignore[attr-defined]


def _numbers(plan: structs.Plan) -> Iterator[int]:
    """In the order of `numbers_of` in templates.cpp."""
    yield from (plan.scratch_bytes, plan.draws)
    for result in (*plan.results, *(resize.wanted for resize in plan.resizes)):
        yield from (*result.sizes, *result.strides)
    for step in plan.steps:
        yield from (*(pointer.offset for pointer in step.pointers), *step.parameters, step.items, step.turns)
        if isinstance(gemm := step.routine, Gemm):
            yield from (gemm.batches, gemm.m, gemm.n, gemm.k)
            for matrix in (gemm.a, gemm.b, gemm.c):
                yield from (matrix.leading, matrix.batch_stride)


def _without_numbers(plan: structs.Plan) -> structs.Plan:
    """Comparing two of these pins any symbol that is left."""
    steps = [
        step._replace(
            pointers=[pointer._replace(offset=0) for pointer in step.pointers],
            routine=step.routine is None,
            parameters=(),
            items=0,
            turns=0,
        )
        for step in plan.steps
    ]
    results = [result._replace(sizes=(), strides=()) for result in plan.results]
    resizes = [
        resize._replace(wanted=resize.wanted._replace(sizes=(), strides=())) for resize in plan.resizes
    ]
    return plan._replace(steps=steps, resizes=resizes, results=results, scratch_bytes=0, draws=0)
