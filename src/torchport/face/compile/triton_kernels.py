"""Triton kernels, which Triton's own interpreter runs on the virtual GPU's bytes, on the current stream."""

import copy
import functools
import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from torchport.dispatch import naming
from torchport.drivers.base import Driver
from torchport.face.compile import triton_accesses, triton_language, triton_libdevice, triton_numbers
from torchport.face.compile.triton_accesses import Memory, Report
from torchport.face.host_work import as_a_kernel, part
from torchport.face.patching import do_nothing, replace, unsupported

_one_at_a_time = threading.RLock()  # the interpreter's state is global


def _map_tensors(function: Callable[[Any], object], value: Any, kind: type = Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {name: _map_tensors(function, item, kind) for name, item in value.items()}
    if isinstance(value, tuple):
        items = [_map_tensors(function, item, kind) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(getattr(value, "base", None), kind):  # a descriptor, or a reinterpreted tensor
        value = copy.copy(value)
        value.base = function(value.base)
    return value


class _Operand:
    """Stands for a device tensor among a launch's arguments, which a graph must not keep alive."""

    def __init__(self, index: int) -> None:
        self.index = index


def _launcher(interpreter: Any, report: Report | None) -> Callable[..., None]:
    interpret, real_memory = interpreter.GridExecutor.__call__, interpreter._interpreter

    def launch(executor: Any, *arguments: object, **options: object) -> None:
        tensors: list[Tensor] = []
        on_cpu: list[Tensor] = []

        def set_aside(tensor: Tensor) -> object:
            (tensors if naming.is_on_device(tensor) else on_cpu).append(tensor)
            return _Operand(len(tensors) - 1) if naming.is_on_device(tensor) else tensor

        named = triton_language.bind(executor, arguments, options)
        template = _map_tensors(set_aside, triton_language.with_typed_scalars(interpreter, executor, named))
        if tensors and not all(tensor.is_pinned() for tensor in on_cpu):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if not tensors:
            with _one_at_a_time:
                return interpret(executor, **template)  # type: ignore[no-any-return]
        name, is_captured = executor.fn.__name__, naming.device_module().is_current_stream_capturing()
        memory = Memory(real_memory, name, report, is_captured) if report else real_memory

        def work(*operands: Tensor) -> None:
            given = _map_tensors(lambda operand: operands[operand.index], template, _Operand)
            with (
                _one_at_a_time,
                as_a_kernel(),
                numpy.errstate(all="ignore"),
            ):  # a GPU's arithmetic never warns
                interpreter._interpreter = memory
                try:
                    interpret(executor, **given)
                finally:
                    interpreter._interpreter = real_memory

        part().run_on_host(name, work, "R" * len(tensors), tensors)
        if report and not is_captured:  # only now is it known what the kernel touches
            part().run_on_host(name, do_nothing, "".join(memory.modes(tensors)), tensors)

    return launch


class _VirtualGpu:
    """What programs and the autotuner ask of `triton.runtime.driver.active`."""

    def __init__(self) -> None:
        self.utils, module = self, naming.device_module()
        self.get_current_device, self.set_current_device = module.current_device, module.set_device
        self.get_device_capability = module.get_device_capability

    def get_current_target(self) -> Any:
        card, target = (
            torch.cuda.get_device_properties(),
            importlib.import_module("triton.backends.compiler").GPUTarget,
        )
        if torch.version.hip:
            return target("hip", card.gcnArchName.split(":")[0], card.warp_size)
        return target("cuda", card.major * 10 + card.minor, card.warp_size)

    def get_device_properties(self, index: int) -> dict[str, int]:
        card: Any = torch.cuda.get_device_properties(index)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": card.warp_size,
            "sm_clock_rate": card.clock_rate,
            "mem_clock_rate": card.memory_clock_rate,
            "mem_bus_width": card.memory_bus_width,
        }

    def get_active_torch_device(self) -> torch.device:
        return torch.device(naming.device_type(), self.get_current_device())

    def get_current_stream(self, index: int) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    def get_device_interface(self) -> Any:
        return naming.device_module()

    def get_benchmarker(self) -> Callable[..., list[float]]:
        """The interpreter's times say nothing, so all configurations tie and the first is taken."""
        return lambda call, quantiles: [0.0] * len(quantiles)

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    clear_cache = do_nothing


def install(driver: Driver, report: Report | None) -> None:
    """With `report`, accesses are checked."""
    interpreter, runtime = (importlib.import_module(f"triton.runtime{part}") for part in (".interpreter", ""))
    launch: Callable[..., None] = unsupported(
        "Triton kernels on this driver, whose memory the interpreter cannot read",
        "Use `--driver host` without --discrete, `--simulate gfx942` or `--driver native`.",
    )
    if driver.capabilities.shares_memory:
        for mending in (triton_numbers, triton_libdevice, triton_language):
            mending.install(interpreter)
        if report:
            triton_accesses.install(interpreter)
        launch = _launcher(interpreter, report)
    replace(interpreter.GridExecutor, __call__=launch)
    runtime.driver.set_active(_VirtualGpu())
    for kind in (interpreter.InterpretedFunction, runtime.Autotuner, runtime.Heuristics):
        replace(kind, run=_hidden_from_dynamo(kind.run))


def _hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would trace the interpreter itself."""
    hidden: Callable[..., Any] = torch._compile._disable_dynamo(function)

    @functools.wraps(function)
    def call(*arguments: object, **options: object) -> Any:
        return (hidden if "torch._dynamo" in sys.modules else function)(*arguments, **options)

    return call
