"""A kernel as the native half runs it: its steps, its arguments and the first state of its waves."""

import ctypes
import functools
import struct
from ctypes import POINTER, c_char_p, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import msgpack

from torchport.drivers.hip.simulator import library, lowering
from torchport.drivers.hip.simulator.architectures import Architecture
from torchport.drivers.hip.simulator.code_objects import CodeObject, ImageError
from torchport.drivers.hip.simulator.lowering.steps import SINK
from torchport.toolchain import cache

# In the order of their numbers in runtime/kernel.h. Any other hidden argument is zero.
_HIDDEN = [
    *(f"hidden_{kind}_{axis}" for kind in ("block_count", "group_size") for axis in "xyz"),
    *("hidden_grid_dims", "hidden_dynamic_lds_size", "hidden_hostcall_buffer", "hidden_multigrid_sync_arg"),
    *("hidden_private_base", "hidden_shared_base", "hidden_heap_v1"),
]
_GIVEN = len(_HIDDEN)
# The user SGPRs that a descriptor may ask for, in order, with their sizes.
_USER_REGISTERS = {
    "buffer": 4,
    "dispatch": 2,
    "queue": 2,
    "arguments": 2,
    "id": 2,
    "flat_scratch": 2,
    "size": 1,
}
_PRELOAD_HEADER_BYTES = 256  # of code for firmware that preloads no arguments
_DYNAMIC_STACK_BYTES = 16 << 10
_FLOAT32_DENORMALS = 3 << 4


class _Descriptor(NamedTuple):
    lds_bytes: int
    scratch_bytes: int
    entry: int
    resources: int
    more_resources: int
    properties: int
    preload: int


class Program(ctypes.Structure):
    _fields_ = (
        *(("steps", c_void_p), ("labels", c_char_p), ("messages", c_char_p), ("handlers", c_void_p)),
        *(("step_count", c_uint32), ("label_count", c_uint32)),
    )


class Kernel(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("code", POINTER(Program)), ("functions", POINTER(Program))),
        *(("arguments", c_char_p), ("code_base", c_uint64)),
        *(
            (name, c_uint32)
            for name in (
                "entry lanes mode has_ocp_fp8 lds_bytes scratch_bytes max_threads registers argument_bytes "
                "argument_count buffer_at dispatch_at queue_at arguments_at "
                "preload_at preload_first preload_count thread_mask"
            ).split()
        ),
        ("group_at", c_uint32 * 3),
    )


class Module:
    """A code object in a device's memory."""

    def __init__(self, data: bytes, code_object: CodeObject, base: int, architecture: Architecture) -> None:
        self.code_object, self.base, self._architecture = code_object, base, architecture
        self._digest = cache.digest(data, library.identity())
        self._kernels: dict[str, Kernel] = {}
        self._functions: dict[int, Program] = {}
        self._memory: list[object] = []  # that the native half points into

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            self._kernels.setdefault(name, self._load(name))
        return self._kernels[name]

    def _descriptor(self, name: str) -> tuple[_Descriptor, tuple[int, int]]:
        """With the range of the kernel's code."""
        symbols = self.code_object.symbols
        offset = symbols[self.code_object.kernels[name][".symbol"]].offset
        descriptor = _Descriptor(*struct.unpack_from("<II8xq24xIIHH", self.code_object.image, offset))
        start = offset + descriptor.entry
        size = symbols[name].size if name in symbols else 0
        return descriptor, (start, start + size if size else max(end for _, end in self.code_object.code))

    def _load(self, name: str) -> Kernel:
        metadata, (descriptor, (start, end)) = self.code_object.kernels[name], self._descriptor(name)
        lanes = 32 if descriptor.properties >> 10 & 1 else 64
        mode = descriptor.resources >> 12 & 0xFF | (descriptor.resources >> 26 & 1) << 23
        if self._architecture.family != "rdna4":
            mode |= (descriptor.resources >> 21 & 1) << 8 | (descriptor.resources >> 23 & 1) << 9
        if mode & 0xCF != 0xC0:
            raise ImageError(f"has the kernel {name}, whose mode of rounding is not simulated")
        flushes = mode & _FLOAT32_DENORMALS != _FLOAT32_DENORMALS
        code, calls = self._program(name, [(start, end)], lanes, flushes)
        arguments = [
            (_HIDDEN.index(kind) if kind in _HIDDEN else _GIVEN, each[".offset"], each[".size"])
            for each in metadata.get(".args", ())
            if (kind := each[".value_kind"]) in _HIDDEN or not kind.startswith("hidden_")
        ]
        grows = _DYNAMIC_STACK_BYTES * bool(metadata.get(".uses_dynamic_stack"))
        return Kernel(
            name=name.encode(),
            code=ctypes.pointer(code),
            functions=ctypes.pointer(self._other_code(lanes)) if calls else None,
            arguments=b"".join(struct.pack("<3I", *each) for each in arguments),
            argument_count=len(arguments),
            argument_bytes=metadata[".kernarg_segment_size"],
            code_base=self.base,
            entry=start + _PRELOAD_HEADER_BYTES * bool(descriptor.preload & 0x7F),
            lanes=lanes,
            mode=mode,
            has_ocp_fp8=self._architecture.has_ocp_fp8,
            lds_bytes=descriptor.lds_bytes,
            scratch_bytes=descriptor.scratch_bytes + grows,
            max_threads=metadata[".max_flat_workgroup_size"],
            registers=metadata[".vgpr_count"],
            **_first_registers(descriptor),
        )

    @functools.cached_property
    def _gaps(self) -> list[tuple[int, int]]:
        """The code between the kernels, which is that of the functions."""
        kernels = sorted(self._descriptor(name)[1] for name in self.code_object.kernels)
        gaps = []
        for start, end in self.code_object.code:
            for first, last in (*(each for each in kernels if start <= each[0] < end), (end, end)):
                gaps.append((start, first))
                start = max(start, last)
        return [(start, end) for start, end in gaps if start < end]

    def _other_code(self, lanes: int) -> Program:
        if lanes not in self._functions:
            self._functions[lanes] = self._program("", self._gaps, lanes, flushes=True)[0]
        return self._functions[lanes]

    def _program(
        self, name: str, ranges: list[tuple[int, int]], lanes: int, flushes: bool
    ) -> tuple[Program, bool]:
        steps_of = library.load(self._architecture.family, lanes)

        def lowered() -> bytes:
            packed: bytes = msgpack.packb(
                lowering.lower(self.code_object.image, ranges, self._architecture, lanes, flushes)
            )
            return packed

        file = f"kernel-steps-{cache.digest(self._digest, name, str(lanes))}.bin"
        made: lowering.Program = msgpack.unpackb(
            cache.content(file, lambda path: path.write_bytes(lowered()))
        )
        steps = ctypes.create_string_buffer(made["steps"])
        counts = len(made["steps"]) // lowering.STEP.size, len(made["labels"]) // 8
        program = Program(
            ctypes.addressof(steps), made["labels"], made["messages"], steps_of.handlers, *counts
        )
        self._memory += steps, program
        return program, made["calls"]


def _first_registers(descriptor: _Descriptor) -> dict[str, object]:
    """Where a wave is given each value. One that the kernel does not ask for goes to the sink."""
    places, count = {}, 0
    for bit, (name, size) in enumerate(_USER_REGISTERS.items()):
        is_wanted = descriptor.properties >> bit & 1
        places[f"{name}_at"] = count if is_wanted else SINK
        count += size * is_wanted
    groups, place = [], descriptor.more_resources >> 1 & 31
    for axis in range(3):
        is_wanted = descriptor.more_resources >> 7 + axis & 1
        groups.append(place if is_wanted else SINK)
        place += is_wanted
    return {
        **{name: places[name] for name in ("buffer_at", "dispatch_at", "queue_at", "arguments_at")},
        "preload_at": count,
        "preload_first": descriptor.preload >> 7,
        "preload_count": descriptor.preload & 0x7F,
        "thread_mask": (1 << 10 * (1 + (descriptor.more_resources >> 11 & 3))) - 1,
        "group_at": (c_uint32 * 3)(*groups),
    }
