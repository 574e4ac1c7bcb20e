"""What a .cu file's object holds for the device. cudart/opencl/image.cpp reads it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Kernel:
    symbol: str
    name: str
    place: str
    most_threads: int = 0
    shared_bytes: int = 0
    can_fail: bool = False
    spins: bool = False  # whether a thread may wait in a loop for another
    parameters: list[tuple[int, bool]] = field(default_factory=list)  # size, and whether it is a pointer
    needs: dict[str, str] = field(default_factory=dict)  # by feature of a device, where it is first used
    module: bytes = b""  # SPIR-V, with the one entry point `entry`


@dataclass
class Image:
    initial_values: bytes = b""  # of all __device__ variables, which lie in one allocation
    offsets: dict[str, int] = field(default_factory=dict)
    faults: list[tuple[int, str]] = field(default_factory=list)  # CUDA's code, and the reason
    kernels: list[Kernel] = field(default_factory=list)

    def pack(self) -> bytes:
        kernels = [
            (
                *(each.symbol, each.name, each.most_threads, each.shared_bytes, each.can_fail, each.spins),
                *(each.parameters, list(each.needs.items()), each.module),
            )
            for each in self.kernels
        ]
        return _pack((self.initial_values, list(self.offsets.items()), self.faults, kernels))


def _pack(values: Iterable[Any]) -> bytes:
    """A number has 8 bytes. A text or a list follows its length."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts.append(value.to_bytes(8, "little"))
        elif isinstance(value, str | bytes):
            parts += [_pack([len(os.fsencode(value))]), os.fsencode(value)]
        else:
            parts.append(_pack([len(value), *value] if isinstance(value, list) else value))
    return b"".join(parts)
