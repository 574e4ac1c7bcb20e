"""Connecting the planners to native code, and finding the overloads that they serve."""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from torchport.dispatch import dtypes, naming, releases, shim, traits
from torchport.dispatch.shim import Native
from torchport.dispatch.trials import Trials
from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.capabilities import Capabilities
from torchport.errors import say, say_once
from torchport.kernels import operators, problems, structs, templates
from torchport.kernels.dtypes import dtype_named, use_codec
from torchport.kernels.dump import dump
from torchport.kernels.planning import Call, Form, Overload, Planner, Planning
from torchport.kernels.registry import ENTRIES, Entry
from torchport.kernels.structs import Switches
from torchport.kernels.target import Target
from torchport.kernels.tensors import Number, Tensor
from torchport.settings import Settings

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_SECONDS_BETWEEN_WORDS = 3
_PLANS_WITHOUT_TEMPLATES = 256  # a small program does not repay compiling their part
_plans_made = itertools.count()

planner: Planner  # once installed


class _Progress:
    """Says so when compiling holds the program up."""

    def __init__(self, compile: Callable[[Kernel, Properties], bytes]) -> None:
        self._compile = compile
        self._kernels = 0
        self._seconds = self._said_at = 0.0

    def __call__(self, kernel: Kernel, properties: Properties) -> bytes:
        start = time.monotonic()
        image = self._compile(kernel, properties)
        if (seconds := time.monotonic() - start) > 0.02:  # else it came from the cache
            self._kernels += 1
            self._seconds += seconds
        if self._seconds - self._said_at > max(_SECONDS_BETWEEN_WORDS, self._said_at / 2):
            self._said_at = self._seconds
            say(
                f"compiling kernels for this device: {self._kernels} so far ({self._seconds:.0f} s). "
                "They are kept for later runs."
            )
        return image


def make_planner(
    native: Native, driver: Driver, settings: Settings, screen: Callable[[Call], None] | None = None
) -> Planner:
    progress = _Progress(driver.compile)

    def compile(kernel: Kernel, properties: Properties) -> bytes:
        if settings.dump_kernels is not None:  # first, so that one that fails to compile can be read
            dump(kernel, Path(settings.dump_kernels))
        return progress(kernel, properties)

    @functools.cache
    def announce(routine: str) -> None:
        if remedy := driver.missing_library(routine):
            library = driver.capabilities.libraries[routine]
            say_once(f"warning: {library} is not installed, so slower routes do its work. {remedy}.")

    def prepare(device: int, problem: problems.Problem) -> Any:
        try:
            return native.prepare_routine(device, problem)
        except torch.OutOfMemoryError:  # the library tries its algorithms on memory of its own
            if not native.any_capture_under_way():
                naming.device_module().empty_cache()
        return native.prepare_routine(device, problem)

    trials: dict[int, Trials] = {}

    @functools.cache
    def target_of(device: int) -> Target:
        properties, capabilities = (
            driver.describe(device, native.driver_properties(device)),
            driver.capabilities,
        )
        shares_memory = capabilities.shares_memory
        tuning = driver.tuning(properties)
        # Times would say nothing there, or the trials would show among the program's own work.
        if capabilities.is_virtual or capabilities.is_simulated or settings.check or settings.trace:
            tuning.trial_seconds = 0
        target = Target(device, properties, tuning, native, compile, shares_memory, announce, prepare)
        trials[device] = Trials(native, target, properties)
        return target

    def settle(device: int, operands: int, switches: Switches, planning: Planning) -> structs.Plan:
        return trials[device].settle(operands, switches, planning)

    return Planner(target_of, screen, settle)


def connect(native: Native, plan: Callable[[str, list[Any], int, int, Switches], structs.Plan]) -> None:
    """Native code asks `plan`. Raises TypeError if they disagree on a type: see Note [Bound by name]."""
    shared = [
        value
        for module in (structs, problems)
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    native.bind_types([*shared, Tensor, Number])
    if not releases.since(2, 13):
        use_codec("Float8_e4m3fn", "unsaturated_e4m3fn")
    if not releases.since(2, 16):
        use_codec("Float8_e8m0fnu", "sticky_e8m0fnu")
    native.set_planner(plan, dtype_named)


def start(native: Native, driver: Driver, settings: Settings) -> None:
    global planner
    planner = make_planner(native, driver, settings)
    planner.overloads.update(overloads_for(driver.capabilities))
    connect(native, functools.partial(plan_with_templates, planner))


def plan_with_templates(
    planner: Planner, op: str, arguments: list[Any], operands: int, device: int, switches: Switches
) -> structs.Plan:
    """See Note [Templates]."""
    plan = planner(op, arguments, operands, device, switches)
    if next(_plans_made) >= _PLANS_WITHOUT_TEMPLATES and (part := shim.part("templates")).is_wanted():

        def again(symbols: list[Any], target: Target) -> structs.Plan:
            return planner.plan_on(target, op, symbols, operands, switches)

        if made := templates.trace(plan, arguments, planner.target_of(device), again):
            part.offer(*made)
    return plan


def add(op: str, entry: Entry) -> None:
    """For an operator beyond ATen."""
    planner.overloads[op] = Overload(op, entry)


def overloads_for(capabilities: Capabilities) -> dict[str, Overload]:
    return {} if capabilities.lender else _overloads_for(capabilities.runs_kernels)


@functools.cache
def _overloads_for(runs_kernels: bool) -> dict[str, Overload]:
    return overloads_of(lambda pattern: runs_kernels or ENTRIES[pattern].on_shared_memory)


def overloads_of(is_wanted: Callable[[str], bool]) -> dict[str, Overload]:
    """Each overload of this version of ATen that an entry with a wanted pattern serves."""
    operators.register_all()
    by_name = defaultdict(list)
    for op in torch._C._dispatch_get_all_op_names():
        by_name[op.partition(".")[0]].append(op)
    found = {}
    for pattern in filter(is_wanted, ENTRIES):
        if ENTRIES[pattern].schema:
            continue
        name = f"aten::{pattern.partition('.')[0]}"
        as_written = Overload(
            pattern,
            ENTRIES[pattern],
            refused=dtypes.refused_by(name),
            refuses_cpu_scalars=name.removeprefix("aten::") in traits.NO_CPU_SCALARS,
        )
        schemas = {op: _schema(op) for op in (*by_name[name], *by_name[f"{name}_"])}
        for op in by_name[name]:
            if op == f"aten::{pattern}" or (pattern.endswith(".*") and not schemas[op].is_mutable):
                for form, overload in _forms(op, schemas, as_written):
                    if (
                        not _has_kernel(form, "CompositeImplicitAutograd")
                        or _has_kernel(form, "CPU")
                        or form in _FUSED_ON_A_GPU
                    ):
                        found[form] = overload
    return found


# These are composite on the CPU, but have kernels and derivatives of their own on a GPU.
_FUSED_ON_A_GPU = {"aten::_fused_rms_norm"}


def _forms(
    op: str, schemas: dict[str, torch.FunctionSchema], overload: Overload
) -> Iterator[tuple[str, Overload]]:
    """`op`, and the overloads that differ from it only in where the results go."""
    yield op, overload
    if schemas[op].is_mutable:
        return
    inputs = inputs_of(schemas[op])
    for other, schema in schemas.items():
        if not schema.is_mutable or inputs_of(schema) != inputs:
            continue
        outs = [argument for argument in schema.arguments if argument.is_out]
        if not outs:
            yield other, replace(overload, form=Form.IN_PLACE)
        elif len(outs) == len(schema.returns) and (_has_kernel(other, "CPU") or _has_kernel(other, "CUDA")):
            yield other, replace(overload, form=Form.OUT, outs=len(outs))


def _schema(op: str) -> torch.FunctionSchema:
    name, _, overload = op.partition(".")
    return torch._C._dispatch_find_schema_or_throw(name, overload).schema()


def inputs_of(schema: torch.FunctionSchema) -> list[str]:
    return [str(argument.type) for argument in schema.arguments if not argument.is_out]
