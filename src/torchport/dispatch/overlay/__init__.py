"""`--driver overlay`: PyTorch's own CUDA runtime stays, and our kernels take the calls that they speed up."""

import functools
import os
from typing import Any

import torch

from torchport.dispatch import planned, shim
from torchport.dispatch.overlay import calls
from torchport.drivers.base import Driver
from torchport.errors import TorchportError, say_once
from torchport.kernels import structs
from torchport.kernels.declines import require
from torchport.kernels.planning import Call, Overload
from torchport.kernels.structs import Switches, Verdict
from torchport.report.recorder import Recorder
from torchport.settings import Settings
from torchport.toolchain.native import TorchBuild


@functools.cache
def overloads() -> dict[str, Overload]:
    """By names such as "aten::add.Tensor", those of which some calls are taken. It needs no GPU."""
    return planned.overloads_of(calls.PREDICATES.__contains__)


def serves(op: str) -> bool:
    return op in overloads()


def screen(call: Call) -> None:
    require(calls.takes(call), "PyTorch's own kernel is as fast")


def install(build: TorchBuild, driver: Driver, settings: Settings, recorder: Recorder) -> shim.Native:
    if not (torch.version.cuda or torch.version.hip):
        raise TorchportError(
            f"`--driver overlay` adds to a CUDA build or a ROCm build of PyTorch, and torch {build.version} "
            "is neither. Use `--driver cuda` or `--driver hip`, which need none."
        )
    native, overlay = shim.load(build, driver), shim.part("overlay")
    c10 = "libc10_hip.so" if torch.version.hip else "libc10_cuda.so"  # their symbols have the same names
    overlay.install(os.fsencode(build.folder / "lib" / c10))
    planner = planned.make_planner(native, driver, settings, screen)
    planner.overloads.update(overloads())

    def plan(op: str, arguments: list[Any], operands: int, device: int, switches: Switches) -> structs.Plan:
        if torch.cuda.get_allocator_backend() == "pluggable":  # our results would not come from it
            return structs.Plan(Verdict.DECLINE, reason="the allocator is a pluggable one")
        with torch.cuda.device(device):  # loading a kernel makes its device current
            if torch.cuda.is_current_stream_capturing():  # and could spoil PyTorch's capture
                return structs.Plan(Verdict.DECLINE_ONCE, reason="a graph is being captured")
            try:
                return planned.plan_with_templates(planner, op, arguments, operands, device, switches)
            except Exception as error:  # what ran without us must still run
                say_once(f"warning: PyTorch's own kernel serves {op}, because {error}")
                return structs.Plan(Verdict.DECLINE, reason="planning failed")

    planned.connect(native, plan)
    for op, overload in planner.overloads.items():
        overlay.claim_planned(op, bool(overload.entry.routines), calls.FEWEST_ELEMENTS)
    recorder.share_ledger(native)
    return native
