"""Making a fused program something to call. See Note [Fused programs]."""

import functools
from collections.abc import Callable
from typing import Any

from torchport.dispatch import planned
from torchport.dispatch.shim import Native
from torchport.kernels.fusion import flex_attention
from torchport.kernels.fusion.planner import plan_program
from torchport.kernels.fusion.program import Program
from torchport.kernels.registry import Entry
from torchport.toolchain import cache

_PLANNERS: dict[str, Callable[..., None]] = {
    "loops": plan_program,
    "flex_attention": flex_attention.plan_forward,
    "flex_attention_backward": flex_attention.plan_backward,
}


@functools.cache
def define(part: Native, planner: str, kinds: str, literal: tuple[Any, ...]) -> Callable[..., None]:
    """`part` is parts/fused.cpp, which explains `kinds`. Graphs with the same program share its plans."""
    program = Program.from_literal(literal)
    name, overload = f"torchport::{program.name}", cache.digest(kinds, repr(literal))
    entry = Entry(functools.partial(_PLANNERS[planner], program), takes_cpu_scalars=True, moves_bits=True)
    planned.add(f"{name}.{overload}", entry)
    return functools.partial(part.launch, part.define(name, overload, kinds))
