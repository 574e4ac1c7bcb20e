"""What `--check` is told of a kernel that Inductor has generated."""

from collections.abc import Iterable
from typing import Any

from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V


def touches_all(nodes: Iterable[Any], name: str, writes: bool) -> bool:
    """Whether the scheduler's nodes read, or write, every element of that buffer."""
    buffer, real_name = V.graph.try_get_buffer(name), V.graph.scheduler.mutation_real_name
    return buffer is not None and any(
        isinstance(access, MemoryDep)
        and real_name.get(access.name, access.name) == name
        and not access.is_indirect()
        and V.graph.sizevars.statically_known_equals(access.get_numel(), buffer.get_numel())
        for node in nodes
        for access in (node.read_writes.writes if writes else node.read_writes.reads)
    )
