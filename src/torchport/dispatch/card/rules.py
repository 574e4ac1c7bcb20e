"""What a rule of the virtual card is.

Note [The card's rules]
The virtual GPU runs PyTorch's CPU kernels, which take calls that a GPU's refuse, wait for nobody, and lay
some results out otherwise. A rule stands before an operator's routes and mends that. It raises the card's
error, or returns the results, or returns None to let the call go on. Each follows the installed release of
PyTorch, and where that release's behaviour is not known, the call runs.
"""

import functools
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from torchport.dispatch.composites import binding
from torchport.kernels.declines import Decline


class When(Enum):
    """A rule costs a call of Python, so native code tests this first."""

    ALWAYS = auto()
    IF_DETERMINISTIC = auto()
    IF_NARROW = auto()  # if the first argument is of floats with 16 bits or fewer


class Call:
    """Its arguments are its attributes, by their names in the schema."""

    def __init__(self, op: Any, given: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.op, self.options = op, options
        self.arguments = _defaults(op) | dict(zip(_defaults(op), given, strict=False)) | options

    @classmethod
    def of(cls, op: str, given: tuple[Any, ...], options: dict[str, Any]) -> "Call":
        return cls(overload_named(op), given, options)

    def __getattr__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def first(self) -> Any:
        return next(iter(self.arguments.values()))

    def run(self, /, **changes: object) -> Any:
        """By the routes after the rule."""
        return self.op._op_dk(torch._C.DispatchKey.CUDA, **self.arguments | changes)


Function = Callable[[Call], Any]


class Rule(NamedTuple):
    function: Function
    when: When = When.ALWAYS

    def define(self, op: str) -> str:
        """Answers the name of an operator that native code can call."""

        def apply(*given: object, **options: object) -> Any:
            if (result := self.function(Call.of(op, given, options))) is None:
                raise Decline("the card takes the call as it is")
            return result

        return binding.define_like(op, binding.hidden_from_modes(apply), prefix="rule_")


RULES: dict[str, Rule] = {}


def rule(overloads: str, when: When = When.ALWAYS) -> Callable[[Function], Function]:
    """An operator that has a rule already gets this one after it."""

    def register(function: Function) -> Function:
        for op in (f"aten::{overload}" for overload in overloads.split()):
            RULES[op] = _both(RULES[op], Rule(function, when)) if op in RULES else Rule(function, when)
        return function

    return register


def _both(first: Rule, second: Rule) -> Rule:
    def apply(call: Call) -> Any:
        result = first.function(call)
        return second.function(call) if result is None else result

    return Rule(apply)  # so each must test for itself whether it applies


@functools.cache
def overload_named(op: str) -> Any:
    library, _, rest = op.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, library), name), overload or "default")


@functools.cache
def _defaults(op: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in op._schema.arguments}
