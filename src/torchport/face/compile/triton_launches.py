"""Triton's own back ends for NVIDIA and AMD. They launch by themselves, and we note each launch."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch import naming
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.drivers.writes import Span
from torchport.face.patching import get, replace, wrap


def names() -> tuple[str, str]:
    """The back end's module, and the prefix of its classes."""
    vendor, prefix = ("amd", "HIP") if torch.version.hip else ("nvidia", "Cuda")
    return f"triton.backends.{vendor}.driver", prefix


def install(backend: ModuleType, driver: Driver, part: Callable[[], Native], checks: bool) -> None:
    utilities, launcher, target = (
        get(backend, names()[1] + kind) for kind in ("Utils", "Launcher", "Driver")
    )

    @wrap(utilities, "__init__")
    def open_runtime(original: Any, self: Any) -> None:
        # Triton takes the HIP runtime that is loaded. Inductor's processes are forked after that.
        if torch.version.hip and not torch.cuda._is_in_bad_fork():
            torch.cuda.init()
        original(self)

    @wrap(launcher, "__init__")
    def prepare(original: Any, self: Any, source: Any, metadata: Any) -> None:
        original(self, source, metadata)
        self.torchport_name = metadata.name
        part().make_current()  # Triton loads the kernel next

    @wrap(launcher, "__call__")
    def launch(original: Any, self: Any, x: int, y: int, z: int, stream: int, *arguments: object) -> None:
        tensors = list(_tensors_in(arguments)) if checks else []

        def start() -> list[Span]:
            is_seen = checks and not torch.cuda.is_current_stream_capturing()
            watch = driver.watch_writes(map(_span_of, tensors)) if is_seen else None
            original(self, x, y, z, stream, *arguments)
            return watch.written() if watch else []

        part().launch(self.torchport_name, stream, start, tensors)

    if driver.capabilities.is_simulated:
        replace(
            target,
            get_benchmarker=lambda self: _try_once,
            get_empty_cache_for_benchmark=lambda self: torch.empty(0, dtype=torch.int, device="cuda"),
        )


def _try_once(call: Callable[[], object], quantiles: list[float]) -> list[float]:
    """A simulator's times say nothing, so the autotuner takes the first configuration that fits the card."""
    call()
    return [0.0] * len(quantiles)


def _tensors_in(arguments: tuple[object, ...]) -> Iterator[Tensor]:
    for each in arguments:
        if isinstance(each, tuple):
            yield from _tensors_in(each)
        # A descriptor or a reinterpreted tensor has one as its base.
        elif isinstance(tensor := getattr(each, "base", each), Tensor) and naming.is_on_device(tensor):
            yield tensor


def _span_of(tensor: Tensor) -> Span:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
