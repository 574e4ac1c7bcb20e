"""Inductor's Triton back end on our runtime.

Inductor generates and compiles its kernels as it always does. Its launcher is part of PyTorch's own CUDA
runtime, so parts/generated.cpp takes its place, and a kernel is launched as one of ours is.
"""

import functools
import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.runtime import benchmarking, static_triton_launcher, triton_heuristics
from torch._inductor.runtime.triton_compat import OutOfResources
from torch._inductor.virtualized import V
from torch.autograd import profiler

from torchport.dispatch import releases
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.face.compile.accesses import touches_all
from torchport.face.compile.paths import set_defaults
from torchport.face.patching import get, provide_device_calls, replace, wrap

_OLDEST_NVIDIA_CARD = 7  # as Inductor has it
_AMD_CARDS = re.compile(r"gfx(908|90a|9[45].|103.|1[12]..)\b")
_WHOLE = "torchport_whole"  # in a kernel's inductor_meta: the arguments of which it touches every element


def knows_the_card() -> bool:
    card: Any = torch.cuda.get_device_properties()
    return bool(
        _AMD_CARDS.match(card.gcnArchName) if torch.version.hip else card.major >= _OLDEST_NVIDIA_CARD
    )


class _Launcher:
    """Stands for torch._C._StaticCudaLauncher."""

    def __init__(self, part: Callable[[], Native]) -> None:
        self._part = part
        self._loaded: dict[int, tuple[str, int]] = {}  # by function: its name, and the lanes of a warp

    def _load_kernel(self, path: str, name: str, shared: int, device: int) -> tuple[int, ...]:
        torch.cuda.init()
        triton = importlib.import_module("triton.runtime").driver.active.utils
        self._part().make_current(device)
        card: Any = torch.cuda.get_device_properties(device)
        if shared > card.shared_memory_per_block_optin:
            raise OutOfResources(shared, card.shared_memory_per_block_optin, "shared memory")
        module, function, registers, spills, _ = triton.load_binary(
            name, Path(path).read_bytes(), shared, device
        )
        self._loaded[function] = name, card.warp_size
        return (
            (module, function, registers, spills) if releases.since(2, 13) else (function, registers, spills)
        )

    def _unload_kernel(self, module: int) -> None:
        """It stays, as a graph may hold its kernel."""

    def _launch_kernel(self, function: int, x: int, y: int, z: int, *rest: Any) -> None:
        warps, shared, types, arguments, stream = rest[:5]
        self.bind(function, warps, shared, types, "R" * len(types))(x, y, z, stream, *arguments)

    def bind(self, function: int, warps: int, shared: int, types: str, modes: str) -> Callable[..., None]:
        (name, lanes), part = self._loaded[function], self._part()
        return functools.partial(
            part.launch, part.describe(name, function, warps * lanes, shared, types, modes)
        )


def _mode(name: str, meta: dict[str, Any]) -> str:
    """See run_python in parts/host_work.cpp."""
    writes = name.startswith(("out_ptr", "in_out_ptr")) or name in meta.get("mutated_arg_names", ())
    letter = "w" if writes else "r"
    return letter if name in meta.get(_WHOLE, ()) else letter.upper()


def _install_launcher(part: Callable[[], Native]) -> None:
    launcher = _Launcher(part)
    replace(static_triton_launcher.StaticallyLaunchedCudaKernel, C_impl=launcher)
    if releases.since(2, 13):
        set_defaults(config, use_fast_triton_launcher=False)

    @wrap(triton_heuristics.CompileResult, "_gen_launcher_code")
    def name_its_file(original: Any, *arguments: Any, **options: Any) -> Any:
        made = original(*arguments, **options)  # by `exec`, so a finding would take it for the user's code
        made.__code__ = made.__code__.replace(co_filename=triton_heuristics.__file__)
        return made

    @wrap(triton_heuristics.StaticTritonCompileResult, "make_launcher")
    def launch_directly(original: Any, self: Any) -> Any:
        made, kernel = original(self), self.kernel
        names = [name for place, name in enumerate(kernel.arg_names) if place not in kernel.full_constexprs]
        # Inductor's own `run` picks the function of a kernel for several devices, and allocates scratch.
        if (
            kernel.function
            and len(names) == len(kernel.arg_tys)
            and not getattr(kernel, "global_scratch_size", 0)
        ):
            modes = "".join(_mode(name, self.inductor_meta) for name in names)
            bound = launcher.bind(kernel.function, kernel.num_warps, kernel.shared, kernel.arg_tys, modes)
            made.__globals__["runner"] = bound
        return made


def skip_settled_tuning() -> None:
    """Before 2.13, each launch asks again whether its kernel is yet to be compiled, tuned or dumped."""
    if releases.since(2, 13):
        return
    tuner, count_modes = triton_heuristics.CachingAutotuner, torch._C._len_torch_dispatch_stack
    run_fully = get(tuner, "run")

    @functools.wraps(run_fully)
    def run(self: Any, *arguments: object, stream: int, **options: object) -> Any:
        launchers = self.launchers
        is_watched = profiler._is_profiler_enabled or count_modes()
        if launchers and "is_settled" in launchers[0].__dict__ and not (options or is_watched):
            return launchers[0](*arguments, stream=stream)
        result = run_fully(self, *arguments, stream=stream, **options)
        is_plain = not (
            options or self.triton_interpret or self.dump_launch_params or self.dump_launch_tensors
        )
        # Triton's own launcher may ask for the allocator that `run_fully` sets.
        if is_plain and getattr(self.launchers[0], "_is_static", False):
            self.launchers[0].is_settled = True
        return result

    replace(tuner, run=run)


def _note_whole_accesses() -> None:
    describe = get(TritonKernel, "inductor_meta_common").__func__

    def describe_with_accesses(kind: type) -> Any:
        meta, kernel = describe(kind), V.kernel
        if type(kernel) is not TritonKernel or V.graph.scheduler is None:  # as for a template
            return meta
        nodes, formals = list(kernel.features.scheduler_nodes()), kernel.args
        in_place = {
            buffer: getattr(each, "inner_name", None) for buffer, each in formals.inplace_buffers.items()
        }
        whole = {
            name
            for names, writes in (
                (formals.input_buffers, False),
                (formals.output_buffers, True),
                (in_place, True),
            )
            for buffer, name in names.items()
            if isinstance(name, str) and touches_all(nodes, buffer, writes)
        }
        return meta | {_WHOLE: sorted(whole)}

    replace(TritonKernel, inductor_meta_common=classmethod(describe_with_accesses))


def _take_the_first_choice() -> None:
    """A simulator's times say nothing."""

    def run_once(self: object, call: Callable[[], object], *arguments: object, **options: object) -> float:
        call()
        return 1.0

    set_defaults(config, **{"triton.autotune_pointwise": False})
    for kind in (benchmarking.TritonBenchmarker, benchmarking.InductorBenchmarker):
        replace(kind, benchmark_gpu=run_once)


def install(driver: Driver, part: Callable[[], Native], checks: bool) -> None:
    _install_launcher(part)
    skip_settled_tuning()
    if checks:
        _note_whole_accesses()
    if driver.capabilities.is_simulated:
        _take_the_first_choice()
    replace(CudaInterface, get_raw_stream=staticmethod(torch._C._cuda_getCurrentRawStream))


def call_natively(part: Native) -> None:
    """Generated code looks these up as it is loaded."""
    replace(torch._C._dynamo.guards, _empty_strided_cuda=part.new_buffer)
    provide_device_calls(getCurrentRawStream=part.stream_handle)
