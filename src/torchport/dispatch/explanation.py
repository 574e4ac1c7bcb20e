"""Rows of the route table, in words."""

import ast
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torchport.dispatch import overlay
from torchport.dispatch.routes import Last, Routes, Table, describe_layout
from torchport.drivers.capabilities import Capabilities
from torchport.kernels.registry import ENTRIES

_PACKAGE = Path(__file__).parents[1]
_LABELS = {
    Last.AS_IS: "PyTorch",
    Last.PARTS: "PyTorch",
    Last.REFUSAL: "error",
    Last.RUNTIME: "runtime",
    Last.OWN: "its own",
}
_UNLISTED = "PyTorch or its library makes it of other operators, and each of those takes its own route"


def of_routes(overloads: Sequence[str], table: Table, capabilities: Capabilities, driver: str) -> str:
    """Overloads that go the same way are told together."""
    rows = [(op, "", table.get((op, ""), Routes(Last.PARTS, _UNLISTED))) for op in overloads]
    rows += sorted((op, layout, row) for (op, layout), row in table.items() if layout and op in overloads)
    alike = defaultdict(list)
    for op, layout, row in rows:
        steps = enumerate(_steps(row, capabilities), 1)
        alike[layout, "".join(f"\n  {number}. {label:<10} {text}" for number, (label, text) in steps)].append(
            op
        )
    return "\n\n".join(
        f"{', '.join(ops)}{f' of {describe_layout(layout)} tensors' * bool(layout)}, on {driver}:{steps}"
        for (layout, steps), ops in alike.items()
    )


def beside_pytorch(overloads: Sequence[str], driver: str) -> str:
    ours = "a shared kernel for the large calls that it serves faster, and else "
    return "\n".join(
        f"{op}, on {driver}: {ours * (driver == 'overlay' and overlay.serves(op))}PyTorch's own kernel"
        for op in overloads
    )


def _steps(row: Routes, capabilities: Capabilities) -> Iterator[tuple[str, str]]:
    if row.is_lent:
        yield (
            "borrowed",
            f"PyTorch's `{capabilities.lender}` kernel, if all of the call's tensors are on one GPU",
        )
        return
    if row.planned:
        libraries = (capabilities.libraries.get(routine) for routine in row.planned.routines[:1])
        for library in filter(None, libraries):
            yield "library", f"{library}, if it is installed and takes the call"
        yield "kernel", _describe(row.planned.planner)
    if row.composite:
        kernels = (
            f"\n{'':<16}Its kernel is {_describe(ENTRIES[op].planner)}" for op in row.composite.private
        )
        yield "composite", _describe(row.composite.function) + "".join(kernels)
    if row.last is not Last.CPU:
        yield _LABELS[row.last], row.why
        return
    what = _place(row.cpu_composite.function) if row.cpu_composite else "PyTorch's CPU kernel"
    if capabilities.shares_memory:
        yield "CPU", f"{what}, on the device's own bytes. That is no fallback"
    else:
        why = row.why if row.always_takes_the_cpu else "the report has each call's reason"
        yield "CPU", f"{what}, on copies of the tensors. That is a fallback: {why}"


def _describe(function: Callable[..., Any]) -> str:
    reasons = "".join(f"\n{'':<18}{reason}" for reason in _reasons(_unwrapped(function)))
    return _place(function) + (f". It declines a call if, for example:{reasons}" if reasons else "")


def _unwrapped(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _place(function: Callable[..., Any]) -> str:
    code = _unwrapped(function).__code__
    return f"{Path(code.co_filename).relative_to(_PACKAGE)}:{code.co_firstlineno}"


def _reasons(function: Any) -> list[str]:
    """Those that it gives, and the functions and classes of its own file that it uses."""
    module = ast.parse(inspect.getsource(inspect.getmodule(function) or function))
    unvisited = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    reasons: list[str] = []

    def visit(name: str) -> None:
        for node in ast.walk(unvisited.pop(name)) if name in unvisited else ():
            match node:
                case ast.Call(ast.Name("require" | "Decline"), [*_, ast.Constant(str(reason))]):
                    reasons.append(reason)
                case ast.Name(used):
                    visit(used)

    visit(function.__qualname__.partition(".")[0])
    return list(dict.fromkeys(reasons))
