"""`torchport explain`: the routes of an operator. It needs no device, and compiles nothing."""

import argparse
import difflib
import importlib
import importlib.util
import re
from collections.abc import Collection

from torchport import drivers
from torchport.errors import TorchportError
from torchport.session import activation
from torchport.settings import DRIVERS, FACES, Settings

_PREFIXES = re.compile(r"(torch\.ops\.|torch\.)?(nn\.functional\.|F\.|Tensor\.)?")
_LONGEST_NAME = 200


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchport explain",
        description="Show the routes of an operator, in the order in which a call tries them.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "op", metavar="OP", help="such as mm, aten::add.Tensor, linalg.inv_ex or torchvision::nms"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--driver", choices=DRIVERS, default="auto", help="it need not work on this machine")
    which.add_argument("--discrete", action="store_true", help="the virtual GPU with the shared kernels")
    parser.add_argument("--as", dest="face", choices=FACES, default="cuda", help="the device's name")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    asked = Settings(options.driver, face=options.face, discrete=options.discrete)
    activation.require_torch()
    if activation.active:
        raise TorchportError("`explain` reads an unchanged PyTorch. Run it outside `torchport run`.")
    from torchport.dispatch import shim

    shim.torch_build()  # refuses a PyTorch that is too old
    settings = Settings(activation.choose_driver(asked), face=asked.face, discrete=asked.discrete)
    print(_explain(_overloads(options.op), settings))
    return 0


def _explain(overloads: list[str], settings: Settings) -> str:
    import torch

    from torchport.dispatch import card, explanation, routes

    if settings.driver in ("native", "overlay"):
        return explanation.beside_pytorch(overloads, settings.driver)
    collectives: Collection[str] = ()
    if torch.distributed.is_available():
        from torchport.face.distributed.collectives import served

        collectives = served()
    capabilities = drivers.capabilities(settings)
    if capabilities.lender:
        activation.open_driver(settings)  # its routes are those of the installed build, so it needs one
    table = routes.table(capabilities, settings.face, collectives)
    told = explanation.of_routes(
        overloads, table, capabilities, settings.driver + " --discrete" * settings.discrete
    )
    rules = card.rules_of(card.profile_in_force(settings, capabilities))
    if ruled := [op for op in overloads if op in rules]:
        told += f"\n\nA rule of the virtual card comes first for {', '.join(ruled)}: see docs/running.md."
    return told


def _spellings(text: str) -> list[str]:
    """What the dispatcher may call it, with or without an overload."""
    if len(text) > _LONGEST_NAME:
        raise TorchportError(f"no operator's name has over {_LONGEST_NAME} characters.")
    name = _PREFIXES.sub("", text.strip(), count=1)
    if "::" in name:
        return [name]
    joined = name.replace(".", "_", 1)  # as linalg.inv is linalg_inv
    return [f"aten::{name}", f"aten::{joined}", name.replace(".ops.", ".", 1).replace(".", "::", 1)]


def _overloads(text: str) -> list[str]:
    import torch

    spellings, list_names = _spellings(text), torch._C._dispatch_get_all_op_names
    if not _find(spellings, list_names()):
        _import_library(spellings[-1])
    if found := _find(spellings, list_names()):
        return found
    known = {name.removeprefix("aten::") for op in list_names() for name in (op, op.partition(".")[0])}
    close = difflib.get_close_matches(spellings[0].removeprefix("aten::"), known)
    advice = f"Did you mean {' or '.join(close)}?" if close else "Write it like mm or aten::add.Tensor."
    raise TorchportError(f"PyTorch has no operator {text!r}. {advice}")


def _find(spellings: list[str], names: list[str]) -> list[str]:
    for spelling in spellings:
        if found := [name for name in names if spelling in (name, f"{name}.default", name.partition(".")[0])]:
            return sorted(found)
    return []


def _import_library(op: str) -> None:
    """A library's operators exist once it is imported."""
    library, separator, _ = op.partition("::")
    if separator and library.isidentifier() and library != "aten" and importlib.util.find_spec(library):
        try:
            importlib.import_module(library)
        except Exception as error:
            raise TorchportError(f"cannot import {library} for its operators: {error}") from error
