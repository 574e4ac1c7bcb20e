"""One device as the planners see it: its measures, its libraries and its loaded kernels."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from torchport.drivers.base import Kernel, Properties
from torchport.drivers.fragments import Units
from torchport.drivers.tuning import Tuning
from torchport.kernels.problems import Problem, routine_name
from torchport.kernels.structs import PreparedRoutine


class Services(Protocol):
    """What the native half offers: see dispatch/csrc/bindings/plans.cpp."""

    def load_kernel(self, device: int, image: bytes, name: str, /) -> int: ...
    def has_provider(self, kind: str, /) -> bool: ...
    def prepare_routine(self, device: int, problem: Problem, /) -> PreparedRoutine | None: ...
    def any_capture_under_way(self) -> bool: ...


@functools.cache
def source_file(name: str) -> str:
    return (Path(__file__).parent / name).read_text()


class Target:
    def __init__(
        self,
        device: int,
        properties: Properties,
        tuning: Tuning,
        services: Services,
        compile: Callable[[Kernel, Properties], bytes],
        shares_memory: bool = False,
        announce: Callable[[str], None] = lambda routine: None,
        prepare: Callable[[int, Problem], PreparedRoutine | None] | None = None,
    ) -> None:
        self.tuning = tuning
        self.shares_memory = shares_memory  # with the CPU, whose own kernels then serve most operators
        self.units = int(properties["multi_processor_count"])
        self.threads_per_unit = int(properties.get("max_threads_per_multi_processor", 2048))
        self.most_threads = min(1024, int(properties.get("max_threads_per_block", 256)))
        self.shared_bytes = int(properties.get("shared_memory_per_block", 32768))
        self.has_double = bool(properties.get("has_double", 1))
        self.take_units(Units.of(properties))
        self.ragged_attentions: set[object] = set()  # the shapes that the library was given
        # The option that was timed fastest for a question of `Plan.choose`. None if nothing is ever timed.
        self.recall: Callable[[str], int | None] | None = None
        self._device = device
        self._properties = properties
        self._services = services
        self._compile = compile
        self._prepare = prepare or services.prepare_routine
        self._announce = announce  # that a routine's library is missing, if it is
        self._loaded: dict[tuple[str, str], int] = {}

    def take_units(self, units: Units) -> None:
        self.matrix = units._replace(tile_bytes=max(units.tile_bytes, self.shared_bytes))
        self.matrix_dtypes = units.dtypes.split()

    @property
    def is_capturing(self) -> bool:
        return self._services.any_capture_under_way()

    def has_provider(self, kind: type[Problem]) -> bool:
        if not (is_there := self._services.has_provider(kind.__name__)):
            self._announce_missing(kind)
        return is_there

    def routine(self, problem: Problem) -> PreparedRoutine | None:
        """From the first of the driver's providers that takes the problem."""
        found = self._prepare(self._device, problem)
        if not found:
            self._announce_missing(type(problem))
        return found

    def _announce_missing(self, kind: type[Problem]) -> None:
        self._announce(routine_name(kind.__name__))

    def image(self, name: str, defines: str, source: str, pointers: int, cooperates: bool) -> bytes:
        kernel = Kernel(name, defines + source_file("dialect.inc") + source, pointers, cooperates)
        return self._compile(kernel, self._properties)

    def load(self, name: str, defines: str, source: str, pointers: int, cooperates: bool) -> int:
        if (defines, source) not in self._loaded:
            image = self.image(name, defines, source, pointers, cooperates)
            self._loaded[defines, source] = self._services.load_kernel(self._device, image, name)
        return self._loaded[defines, source]
