"""Finding out on the user's own card which way is fastest, and whether its matrix units are right.

Note [Trials]
A planner that has several ways asks `Plan.choose`, and gets the first until they have been timed. The call is
then planned once for each way, and each plan runs a few times on the call's own tensors. Its results are
dropped, so only calls that write to no argument are tried. The answer is kept in the cache, for that card and
sizes of that magnitude. Nothing is tried during a capture, in deterministic mode, or past a process's time.
"""

import functools
import math
import time
from collections.abc import Callable

import torch

from torchport import __version__
from torchport.dispatch.shim import Native
from torchport.drivers.base import Properties
from torchport.drivers.fragments import Units
from torchport.errors import TorchportError, say_once
from torchport.kernels import structs
from torchport.kernels.plan import Choices, Plan
from torchport.kernels.planning import Planning
from torchport.kernels.proof import compare_units
from torchport.kernels.structs import Switches, Verdict
from torchport.kernels.target import Target
from torchport.toolchain import cache, space

_ROUNDS, _MOST_CALLS = 4, 8
_ROUND_MILLISECONDS = 1  # that several calls fill, so that the time between launches does not count
_LEAST_GAIN = 1.03  # over the first way, or noise would decide


class Trials:
    """Of one device."""

    def __init__(self, native: Native, target: Target, properties: Properties) -> None:
        self._native, self._target = native, target
        names = "name", "multi_processor_count", "platform_name", "driver_version"
        self._card = str([__version__, *(properties.get(name) for name in names)])
        self._answers: dict[str, int | None] = {}
        self._seconds = 0.0
        self._unproven: Units | None = None
        if not target.matrix.is_proven:
            self._unproven = target.matrix
            target.take_units(Units())
        target.recall = self._recall

    def settle(self, operands: int, switches: Switches, planning: Planning) -> structs.Plan:
        if self._target.is_capturing:
            return planning(None)
        if units := self._unproven:
            self._unproven = None
            self._prove(units, operands, switches)
        choices = Choices({}, {})
        plan = planning(choices)
        if plan.verdict is not Verdict.RUN or not plan.results or any(use.is_written for use in plan.uses):
            return plan
        while choices.open and self._seconds < self._target.tuning.trial_seconds:
            began, (question, count) = time.monotonic(), next(iter(choices.open.items()))
            times = [self._time(planning(Choices({question: option}, {}))) for option in range(count)]
            times[0] /= _LEAST_GAIN
            self._remember(question, times.index(min(times)))
            self._seconds += time.monotonic() - began
            choices = Choices({}, {})
            plan = planning(choices)
        return plan

    def _time(self, plan: structs.Plan) -> float:
        """The least of several rounds, as other programs may use the card."""
        if plan.verdict is not Verdict.RUN:
            return math.inf
        run: Callable[[int], tuple[float, int]] = functools.partial(
            self._native.try_plan, plan._replace(draws=0)
        )
        try:
            first = min(run(1)[0] for _ in range(2))
            calls = min(int(_ROUND_MILLISECONDS / max(first, 1e-3)), _MOST_CALLS)
            return min([first, *(run(calls)[0] / calls for _ in range(_ROUNDS * bool(calls)))])
        except torch.OutOfMemoryError:  # this way needs more scratch than there is
            return math.inf

    def _prove(self, units: Units, operands: int, switches: Switches) -> None:
        question, target, reason = (
            f"do these agree with plain arithmetic: {units}",
            self._target,
            "give wrong results",
        )
        target.take_units(units)
        if (differs := self._stored(question)) is None:
            plan = Plan(target, switches, operands)
            try:
                differs = self._native.try_plan(plan.finish([compare_units(plan)]), 1)[1]
            except space.DiskFullError:
                raise
            except TorchportError as error:
                differs, reason = 1, f"cannot be used ({str(error).splitlines()[0]})"
            else:
                self._remember(question, differs)
        if differs:
            target.take_units(Units())
            say_once(
                f"warning: this card's matrix units {reason}, so products will be slower. Please report it, "
                "with the output of `torchport doctor`."
            )

    def _file(self, question: str) -> str:
        return f"kernel-trial-{cache.digest(self._card, question)}.bin"

    def _recall(self, question: str) -> int | None:
        if question not in self._answers:
            self._answers[question] = self._stored(question)
        return self._answers[question]

    def _stored(self, question: str) -> int | None:
        found = cache.content_if_any(self._file(question))
        return found[0] if found else None

    def _remember(self, question: str, answer: int) -> None:
        """Another process may have been first. A trial holds no lock, as it may wait for that one."""
        self._answers[question] = cache.content(
            self._file(question), lambda path: path.write_bytes(bytes([answer]))
        )[0]
