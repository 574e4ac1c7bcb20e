"""What an extension's library asks of Python: see Note [The bridge]."""

import ctypes
import functools
import os
import struct
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torchport.drivers.base import Driver, SpirvLoader
from torchport.drivers.writes import Watch
from torchport.errors import TorchportError, say, say_once
from torchport.findings import Finding, Severity
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator
from torchport.settings import Settings

_ANSWER_BYTES = 8192
_MOST_SPANS = _ANSWER_BYTES // 32
_ASK = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64, ctypes.c_void_p
)


# Gives the status, and the address and size of each operand: see Note [cuBLAS].
Blas = Callable[[str, Sequence[int]], tuple[int, list[tuple[int, int]]]]


class Devices(Protocol):
    """The part of torch.cuda that the answers need."""

    def init(self) -> None: ...
    def get_device_properties(self, device: int, /) -> Any: ...


class Answers:
    def __init__(
        self,
        devices: Devices,
        driver: Driver,
        settings: Settings,
        recorder: Recorder,
        locator: Locator,
        blas: Blas,
    ) -> None:
        self._devices = devices
        self._driver = driver
        self._platform = driver.platform
        self._watches: dict[int, Watch] = {}  # by thread
        self._settings = settings
        self._recorder = recorder
        self._locator = locator
        self._reported: set[tuple[str, str, int, Severity]] = set()
        self._answers: dict[str, Callable[[str, int], object]] = {
            "initialize": lambda text, number: devices.init(),
            "say": lambda text, number: say(text),
            "say once": lambda text, number: say_once(text),
            "file index": lambda file, number: locator.classify(file)[0],
            "is a dry run": lambda text, number: "yes" if settings.dry_run else "",
            "property": self._property,
            "report": lambda text, number: self._report("warning" if number else "error", *text.split("\0")),
            "checked twin": self._instrumented_build,  # released extensions ask in these words
            "line at": _line_at,
            "function at": lambda library, offset: _functions_of(library).get(offset),
            "parameter sizes": lambda text, number: _parameter_sizes(*text.split("\0")),
            "watch writes": self._watch_writes,
            "written": self._written,
            "SPIR-V table": lambda text, number: self._spirv(0).table,
            "SPIR-V lacks": lambda feature, device: "" if self._spirv(device).has(feature) else "yes",
            "SPIR-V program": self._program,
            "cuBLAS": functools.partial(_call_blas, blas),
        }

    def callback(self) -> Any:
        callback = _ASK(self._ask)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # native code holds it for ever
        return callback

    def _ask(self, question: bytes, text: int, size: int, number: int, room: int) -> None:
        try:
            answer = self._answers[question.decode()](os.fsdecode(ctypes.string_at(text, size)), number)
        except (TorchportError, OSError) as error:
            return say(f"warning: {error}")
        data = os.fsencode("" if answer is None else str(answer))[: _ANSWER_BYTES - 1] + b"\0"
        ctypes.memmove(room, data, len(data))

    def _property(self, name: str, device: int) -> object:
        card = self._devices.get_device_properties(device)
        if name == "logical_warp_size":
            return self._settings.warp or 32
        if name == "max_block_depth":
            return self._platform.max_block_depth(card.max_threads_per_block)
        if name == "max_threads_along_axis":
            return self._platform.max_threads_along_axis
        return getattr(card, name)

    def _instrumented_build(self, text: str, number: int) -> object:
        from torchport.extensions.lowering import instrumented

        library, _, packed = os.fsencode(text).partition(b"\0")
        for file, line, message in instrumented.host_uses(packed):
            self._report("warning", "host-only", f"{line}:{file}", "", "This", message)
        try:
            return instrumented.build(packed, os.fsdecode(library), with_alignments=bool(number))
        except TorchportError as error:
            raise TorchportError(f"a file's kernels go unchecked, as {error}") from None

    def _spirv(self, device: int) -> SpirvLoader:
        self._devices.init()
        if not (loader := self._driver.spirv(device)):
            raise TorchportError(f"the {self._driver.name} driver runs no SPIR-V")
        return loader

    def _program(self, text: str, device: int) -> object:
        """Its handle, or else why there is none."""
        name, constant, module = os.fsencode(text).split(b"\0", 2)
        try:
            return self._spirv(device).load(os.fsdecode(name), module, int(constant) if constant else None)
        except TorchportError as error:
            return f"cannot be loaded: {error}"

    def _watch_writes(self, packed: str, number: int) -> str:
        if watch := self._driver.watch_writes(struct.iter_unpack("QQ", os.fsencode(packed))):
            self._watches[threading.get_ident()] = watch
        return "yes" if watch else ""

    def _written(self, text: str, number: int) -> str:
        spans = self._watches.pop(threading.get_ident()).written()
        return " ".join(f"{address} {size}" for address, size in spans[:_MOST_SPANS])

    def _line_of_python(self) -> str:
        """The innermost that is the user's, or else a library's."""
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        file, line = max(frames, key=lambda frame: self._locator.classify(frame[0])[1])
        return f"{line}:{file}"

    def _report(
        self, severity: Severity, rule: str, place: str, other: str, kernel: str, message: str
    ) -> None:
        place = place or self._line_of_python()
        (line, _, file), (other_line, _, other_file) = place.partition(":"), other.partition(":")
        key = (rule, os.path.abspath(file), int(line))
        if self._reported.isdisjoint({(*key, "error"), (*key, severity)}):
            self._reported.add((*key, severity))
            text = f"{kernel} {message.replace('{}', f'{os.path.abspath(other_file)}:{other_line}')}"
            self._recorder.add_finding(Finding(rule, severity, key[1], key[2], text))


def _call_blas(blas: Blas, text: str, wants_operands: int) -> str:
    routine, _, words = os.fsencode(text).partition(b"\0")
    status, operands = blas(routine.decode(), memoryview(words).cast("q").tolist())
    spans = operands[:_MOST_SPANS] if wants_operands else []
    return f"{status:d}" + "".join(f" {address} {size}" for address, size in spans)


@functools.cache
def _parameter_sizes(library: str, kernel: str) -> str:
    from torchport.extensions import code_objects

    try:
        return " ".join(map(str, code_objects.parameter_sizes(library)[kernel]))
    except KeyError:
        say_once(f"warning: {library} does not describe the kernel {kernel}, which goes unchecked")
    except (TorchportError, OSError) as error:
        say_once(f"warning: {error}")
    return ""


@functools.cache
def _line_at(library: str, offset: int) -> str:
    from torchport.extensions.lowering import instrumented

    place = instrumented.line_at(library, offset)
    return f"{place[1]}:{place[0]}" if place else ""


@functools.cache
def _functions_of(library: str) -> dict[int, str]:
    from torchport.extensions.lowering import instrumented

    functions = instrumented.functions_of(library)
    if not functions:
        say(f"warning: {library} is stripped, so kernels that it launches through a pointer go unchecked")
    return functions
