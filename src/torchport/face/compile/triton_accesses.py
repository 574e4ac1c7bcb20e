"""What `--check` sees of a Triton kernel: which bytes it touches, and whether they lie in its tensors.

A pointer remembers the storage that it was made from, in its dtype, which the interpreter hands on. So an
overrun is found even where another tensor follows at once.
"""

import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
from torch import Tensor

from torchport.face.compile.triton_numbers import Array
from torchport.face.host_work import part
from torchport.face.patching import wrap
from torchport.findings import Finding, Frame
from torchport.report.recorder import Recorder
from torchport.runtime.locator import FRAMEWORK, USER, Locator

Span = tuple[int, int]  # the first address, and the one after the last
_ROUNDING = 512  # of the allocator's blocks


class Report(NamedTuple):
    recorder: Recorder
    locator: Locator

    def __call__(self, kernel: str, message: str) -> None:
        """At the kernel's line, or if that is in a library, at the user's line that led there."""
        triton = os.path.join(os.path.dirname(sys.modules["triton"].__file__ or ""), "")
        frames = []
        for frame, line in traceback.walk_stack(None):
            index, rank = self.locator.classify(frame.f_code.co_filename)
            if rank != FRAMEWORK and not frame.f_code.co_filename.startswith(triton):
                frames.append((Frame(self.locator.file(index), line, kernel), rank))
        access = frames[0][0] if frames else Frame(self.locator.file(-1), 0)
        own = next((frame for frame, rank in frames if rank == USER), access)
        library = access if access.package else None
        where = "" if own is access else f" (in {access.file}:{access.line})"
        self.recorder.add_finding(
            Finding(
                "out-of-bounds", "error", own.file, own.line, f"{kernel}{where} {message}", library, library
            )
        )


class Memory:
    """Stands for the interpreter's loads and stores. One that is out of bounds is reported and left out."""

    def __init__(self, real: Any, kernel: str, report: Report, is_captured: bool) -> None:
        self._real, self._kernel, self._report, self._is_captured = real, kernel, report, is_captured
        self._touched: dict[str, list[Array]] = {}
        self.origin: Span | None = None  # of the pointers that come next
        self.program: tuple[int, ...] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def load(self, pointers: Array, mask: Array, other: Array, dtype: Any) -> Array:
        return self._real.load(pointers, self._allowed("r", pointers, mask, dtype.itemsize), other, dtype)

    def store(self, pointers: Array, values: Array, mask: Array) -> Array:
        return self._real.store(pointers, values, self._allowed("w", pointers, mask, values.itemsize))

    def atomic_rmw(
        self, operation: object, pointers: Array, values: Array, mask: Array, order: object
    ) -> Array:
        mask = self._allowed("a", pointers, mask, values.itemsize)
        return self._real.atomic_rmw(operation, pointers, values, mask, order)

    def atomic_cas(self, pointers: Array, expected: Array, values: Array, order: object) -> Array:
        mask, spare = self._allowed("a", pointers, True, values.itemsize), numpy.zeros(1, numpy.uint64)
        return self._real.atomic_cas(
            numpy.where(mask, pointers, numpy.uint64(spare.ctypes.data)), expected, values, order
        )

    def modes(self, tensors: list[Tensor]) -> Iterator[str]:
        """See run_python in parts/host_work.cpp. Atomics count as partial, so two never conflict."""
        seen = {letter: numpy.sort(numpy.concatenate(each)) for letter, each in self._touched.items()}
        seen = {letter: each[numpy.diff(each, prepend=numpy.uint64(0)) != 0] for letter, each in seen.items()}
        for tensor in tensors:
            span = 1 + sum(
                (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
            )
            span *= bool(tensor.numel())
            bounds = numpy.array(
                [tensor.data_ptr(), tensor.data_ptr() + span * tensor.itemsize], numpy.uint64
            )
            count = {letter: int(numpy.diff(each.searchsorted(bounds))[0]) for letter, each in seen.items()}
            letter = "w" if count.get("w") or count.get("a") else "r"
            yield letter if count.get(letter) == span else letter.upper()

    def _allowed(self, letter: str, pointers: Array, mask: Array, size: int) -> Array:
        mask = numpy.broadcast_to(numpy.asarray(mask, bool), pointers.shape)
        addresses = pointers[mask]
        begin, end = self.origin or (0, 0)
        if addresses.size and (int(addresses.min()) < begin or int(addresses.max()) + size > end):
            is_stray = self._strays(addresses, size)
            if is_stray.any():
                self._complain(letter, int(addresses[is_stray][0]), size)
                mask = mask.copy()
                mask[mask], addresses = ~is_stray, addresses[~is_stray]
        if not self._is_captured:
            self._touched.setdefault(letter, []).append(addresses)
        return mask

    def _strays(self, addresses: Array, size: int) -> Array:
        """A kernel may reach any live tensor by its address, but not by running off another."""
        is_stray = numpy.ones(addresses.shape, bool)
        if self.origin:
            begin, end = self.origin
            is_stray = (addresses < begin) | (addresses + numpy.uint64(size) > end)
            reach = addresses.size * size + _ROUNDING
            if ((addresses + numpy.uint64(reach) >= begin) & (addresses < end + reach) & is_stray).any():
                return is_stray
        unjudged = is_stray.copy()
        while unjudged.any():
            begin, live, whole = part().block_around(address := int(addresses[unjudged][0]))
            inside = (addresses >= begin) & (addresses < begin + whole) | (addresses == address)
            # What a graph has allocated counts as free between its replays.
            last = begin + (whole if self._is_captured and not live else live)
            is_stray &= ~(inside & (addresses < max(last - size + 1, 0)))
            unjudged &= ~inside
        return is_stray

    def _complain(self, letter: str, address: int, size: int) -> None:
        verb, where = {"r": "reads", "w": "writes", "a": "updates"}[letter], "outside every tensor"
        if self.origin:
            offset = (address - self.origin[0] + 2**63) % 2**64 - 2**63
            where = f"at offset {offset} of a tensor of {self.origin[1] - self.origin[0]} bytes"
        self._report(
            self._kernel, f"{verb} {size} bytes {where}, in program {self.program}. Give the access a mask."
        )


def install(interpreter: Any) -> None:
    builder, language = interpreter.InterpreterBuilder, interpreter.tl

    def with_origin(handle: Any, origin: Span | None) -> Any:
        if handle.dtype.scalar.is_ptr():
            handle.dtype = language.pointer_type(handle.dtype.scalar.element_ty)
            handle.dtype.origin = origin
        return handle

    def origin_of(handle: Any) -> Span | None:
        return getattr(handle.dtype.scalar, "origin", None)

    @wrap(interpreter, "_implicit_cvt")
    def make_pointer(original: Any, argument: Any) -> Any:
        made = original(argument)
        tensor = argument if isinstance(argument, Tensor) else getattr(argument, "base", None)
        if isinstance(tensor, Tensor) and isinstance(made, language.tensor):
            storage = tensor.untyped_storage()
            with_origin(made.handle, (storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        return made

    for name in ("create_bitcast", "create_select", "create_cat", "create_join"):

        @wrap(builder, name)
        def hand_on(original: Any, self: Any, *arguments: Any) -> Any:
            handles = (each for each in arguments if isinstance(each, interpreter.TensorHandle))
            origins = {origin_of(handle) for handle in handles if handle.dtype.scalar.is_ptr()}
            return with_origin(original(self, *arguments), origins.pop() if len(origins) == 1 else None)

    for name in ("create_masked_load", "create_masked_store", "create_atomic_rmw", "create_atomic_cas"):

        @wrap(builder, name)
        def access(original: Any, self: Any, *arguments: Any, **options: object) -> Any:
            if isinstance(memory := interpreter._interpreter, Memory):
                pointers = next(each for each in arguments if isinstance(each, interpreter.TensorHandle))
                memory.origin, memory.program = origin_of(pointers), self.grid_idx
            return original(self, *arguments, **options)
