"""Which function plans which of PyTorch's operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    """`planner` takes a Plan and the operator's arguments, and returns its results or raises Decline."""

    planner: Callable[..., Any]
    takes_cpu_scalars: bool = False  # as a Number in the place of a Tensor
    takes_lazy_views: bool = False  # with the conjugate or the negative bit
    moves_bits: bool = False  # so it also takes dtypes that kernels cannot compute on
    takes_float8: bool = False  # as all do that move bits
    routines: tuple[str, ...] = ()  # that it asks a library for, so their switches are part of a call's kind
    on_shared_memory: bool = False  # it runs even where PyTorch's CPU kernel could
    schema: str = ""  # without the name, of an operator beyond ATen: see Note [Other libraries' operators]


# By overload; "name.*" stands for all that have no more arguments than the planner takes. The
# in-place and `out=` forms of an overload come with it. An operator beyond ATen has its namespace, and
# stands for itself alone.
ENTRIES: dict[str, Entry] = {}


def serves(overloads: str, **traits: Any) -> Callable[[Function], Function]:
    def register(planner: Function) -> Function:
        assert ("::" in overloads) == ("schema" in traits)
        ENTRIES.update(dict.fromkeys(overloads.split(), Entry(planner, **traits)))
        return planner

    return register
