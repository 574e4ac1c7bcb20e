"""How many neighbouring positions a thread of a fused kernel takes at once."""

from collections.abc import Sequence

from torchport.kernels.fusion.facts import Access, Facts, takes_vectors
from torchport.kernels.fusion.program import KEPT
from torchport.kernels.tensors import VECTOR_BYTES

_MUCH_REPEATED = 16  # an element that is read so often comes from the cache


def large_accesses(facts: Facts) -> list[Access]:
    work = facts.kept * facts.folded
    return [
        access
        for access in facts.accesses
        if facts.axes[access.index_value] and access.tensor.span * _MUCH_REPEATED > work
    ]


def widest_run(facts: Facts, axis: int, accesses: Sequence[Access]) -> int:
    """Where an access takes no vectors, wide runs would keep neighbouring threads far apart."""
    if not accesses or any(effect.code == "add" for effect in facts.program.effects):
        return 1
    sizes = [access.tensor.dtype.size for access in accesses]
    widest = VECTOR_BYTES // (8 if min(sizes) == 8 else max(2, min(max(sizes), 4)))
    extent = facts.program.kept if axis == KEPT else facts.program.folded
    # A size that varies gets few classes, as each compiles a kernel.
    for width in (8, 4, 2) if facts.is_constant(extent) else (widest,):
        if width > widest or facts.known(extent) % width:
            continue
        patterns = facts.patterns(axis, width)
        moving = [access for access in accesses if patterns[access.index_value].step != 0]
        vectors = sum(takes_vectors(access, patterns, width) for access in moving)
        if vectors and 3 * vectors >= 2 * len(moving):
            return width
    return 1
