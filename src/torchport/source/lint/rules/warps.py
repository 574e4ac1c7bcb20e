"""`warp-size`, `warp-mask` and `launch-bounds`."""

import re
from collections.abc import Iterable, Iterator

from torchport.findings import Finding
from torchport.source.syntax.bounds import THREADS_PER_WAVE_SLOT, cuda_bounds
from torchport.source.syntax.lanes import Assumption, assumptions
from torchport.source.syntax.masks import (
    GIVE_MASKS,
    LaneCall,
    Mask,
    is_ported,
    lane_calls,
    masks_given_to_macros,
)
from torchport.source.syntax.project import Unit

_LANE_BIT = re.compile(r"\b1[uU]? ?<< ?(?i:(?:my_?)?lane(?:_?id|_?idx)?)\b")


def warp_size(unit: Unit, found: Iterable[Assumption] | None = None) -> Iterator[Finding]:
    for each in assumptions(unit) if found is None else found:
        if each.is_deliberate:
            continue
        if each.is_reduction:
            problem = "covers 32 lanes, half of an AMD wavefront of 64"
            fix = "step from warpSize / 2, or give every shuffle a width of 32"
        else:
            problem = "takes a warp to be 32 lanes, but an AMD wavefront can have 64"
            fix = "use warpSize, or confine every shuffle and vote to 32 lanes"
        message = f"`{each.spelling}` {problem}; {fix}"
        yield unit.document.finding(
            "warp-size", "error" if each.exchanges else "warning", each.offset, message
        )


def warp_mask(unit: Unit, calls: Iterable[LaneCall] | None = None) -> Iterator[Finding]:
    document = unit.document
    calls = list(lane_calls(unit) if calls is None else calls)
    yield from _narrow_lane_bits(unit, calls)
    for call in calls:
        if call.name.start in document.skipped:
            continue
        if call.mask and call.has_narrow_mask:
            yield _narrow_mask(unit, call.intrinsic, call.mask)
        if call.narrowed_at is not None:
            message = (
                f"the result of {call.intrinsic} is cut to 32 bits, which drops lanes 32 to 63 on AMD; "
                "hold it in unsigned long long, and use __popcll and __ffsll"
            )
            yield document.finding("warp-mask", "error", call.narrowed_at, message)


def masks_through_macros(unit: Unit) -> Iterator[Finding]:
    for intrinsic, mask in masks_given_to_macros(unit):
        if mask.bits == 32:
            yield _narrow_mask(unit, intrinsic, mask)


def _narrow_mask(unit: Unit, intrinsic: str, mask: Mask) -> Finding:
    message = (
        f"the mask `{unit.document.spelling(mask.span)}` of {intrinsic} has no bits for lanes 32 to 63, "
        "and HIP takes only 64-bit masks; on AMD pass __activemask() or a 64-bit mask"
    )
    return unit.document.finding("warp-mask", "error", mask.span.start, message)


def _narrow_lane_bits(unit: Unit, calls: list[LaneCall]) -> Iterator[Finding]:
    """`1u << lane` in a function that takes votes."""
    document = unit.document
    votes = [call for call in calls if call.intrinsic in GIVE_MASKS and not call.is_mask_of_other]
    if any(is_ported(unit, call) for call in votes):
        return
    for function in {unit.scopes.function_at(call.name.start) for call in votes}:
        for match in _LANE_BIT.finditer(document.code, *function.body) if function else ():
            if match.start() not in document.skipped and match.start() not in document.amd_only:
                message = f"`{match[0]}` has no bit for lanes 32 to 63 on AMD; shift 1ull, and keep 64 bits"
                yield document.finding("warp-mask", "error", match.start(), message)


def launch_bounds(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    for word, arguments in cuda_bounds(unit):
        if word.start not in document.skipped:
            message = (
                f"the second argument, `{document.spelling(arguments[1])}`, counts blocks on a "
                "multiprocessor "
                "in CUDA but wavefronts on an execution unit in HIP; on AMD pass blocks * threads / "
                f"{THREADS_PER_WAVE_SLOT}, as torchport hipify does, or leave it out"
            )
            yield document.finding("launch-bounds", "warning", word.start, message)
