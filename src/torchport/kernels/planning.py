"""From a call that native code has not seen before to its plan."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from torchport.kernels import structs
from torchport.kernels.declines import Decline, require
from torchport.kernels.dtypes import DType
from torchport.kernels.operators.copies import copy
from torchport.kernels.plan import Choices, NeedsResize, Plan, Result
from torchport.kernels.registry import Entry
from torchport.kernels.structs import Overlap, Switches, Verdict
from torchport.kernels.target import Target
from torchport.kernels.tensors import Number, Tensor


class Form(Enum):
    AS_WRITTEN = "the overload that the planner was written for"
    IN_PLACE = "its result goes to the first argument"
    OUT = "its results go to further arguments"


@dataclass(frozen=True)
class Overload:
    pattern: str  # the entry's key in ENTRIES
    entry: Entry
    form: Form = Form.AS_WRITTEN
    outs: int = 0
    refused: Collection[str] = ()  # dtypes of the first tensor for which a GPU has no kernel
    refuses_cpu_scalars: bool = False


class Call:
    """One kind of call, while it is being planned."""

    def __init__(self, overload: Overload, plan: Plan, arguments: list[Any]) -> None:
        entry = overload.entry
        tensors = [value for value in _leaves(arguments) if isinstance(value, Tensor)]
        require(
            tensors[0].dtype.name not in overload.refused, f"a GPU has no kernel for {tensors[0].dtype.name}"
        )
        for dtype in (*(t.dtype for t in tensors), *(a for a in arguments if isinstance(a, DType))):
            is_taken = entry.takes_float8 if dtype.is_float8 else dtype.kind
            require(entry.moves_bits or is_taken, f"kernels cannot compute on {dtype.name}")
        if any(tensor.is_conj or tensor.is_neg for tensor in tensors):
            require(entry.takes_lazy_views, "an input is a conjugate or negative view")
        if any(isinstance(value, Number) and value.is_tensor for value in _leaves(arguments)):
            require(entry.takes_cpu_scalars and not overload.refuses_cpu_scalars, "an input is a CPU scalar")
        if overload.form is Form.IN_PLACE:
            plan.outs = arguments[:1]
        elif overload.form is Form.OUT:
            arguments, plan.outs = arguments[: -overload.outs], arguments[-overload.outs :]
            plan.may_resize = all(tensor.overlap is Overlap.NONE for tensor in tensors)
        self.overload = overload
        self.plan = plan
        self.arguments = arguments  # as the planner gets them

    @functools.cached_property
    def results(self) -> list[Any]:
        """What the planner returns. It runs when this is first asked for, and may decline."""
        returned = self.overload.entry.planner(self.plan, *self.arguments)
        return list(returned) if type(returned) is tuple else [] if returned is None else [returned]

    def deliver(self) -> Sequence[Result]:
        """What the operator returns, with each result where the overload wants it."""
        plan, results = self.plan, self.results
        if self.overload.form is Form.AS_WRITTEN:
            return results
        if isinstance(plan.outs[0], list):  # the operators on lists write in place themselves
            return []
        for out, result in zip(plan.outs, results, strict=True):
            require(isinstance(out, Tensor), "an output is not on the device")
            require(result is not None, "an output has no result to take")
            if result.slot != out.slot:
                copy(plan, plan.check_out(out, result.sizes, result.dtype, result.strides), result)
        return plan.outs


Planning = Callable[[Choices | None], structs.Plan]


class Planner:
    """`screen` may decline any call before its kernels are compiled. `settle` may plan it several times."""

    def __init__(
        self,
        target_of: Callable[[int], Target],
        screen: Callable[[Call], None] | None = None,
        settle: Callable[[int, int, Switches, Planning], structs.Plan] | None = None,
    ) -> None:
        self.overloads: dict[str, Overload] = {}
        self.target_of = target_of
        self._screen = screen
        self._settle = settle

    def __call__(
        self, op: str, arguments: list[Any], operands: int, device: int, switches: Switches
    ) -> structs.Plan:
        planning = functools.partial(self.plan_on, self.target_of(device), op, arguments, operands, switches)
        return self._settle(device, operands, switches, planning) if self._settle else planning()

    def plan_on(
        self,
        target: Target,
        op: str,
        arguments: list[Any],
        operands: int,
        switches: Switches,
        choices: Choices | None = None,
    ) -> structs.Plan:
        plan = Plan(target, switches, operands, choices)
        try:
            call = Call(self.overloads[op], plan, arguments)
            if self._screen:
                self._screen(call)
            answer = plan.finish(call.deliver())
        except Decline as decline:
            answer = structs.Plan(Verdict.DECLINE, reason=str(decline), tally=plan.note)
        except NeedsResize as need:
            answer = structs.Plan(Verdict.RESIZE, resizes=[need.resize])
        numbers = (value for value in _leaves(arguments) if isinstance(value, Number))
        return answer._replace(guards=[guard for number in numbers for guard in number.guards])


def _leaves(arguments: Sequence[object]) -> Iterator[object]:
    for argument in arguments:
        yield from argument if isinstance(argument, list) else [argument]
