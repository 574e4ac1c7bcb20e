"""The releases of PyTorch that are supported, and what to say when the installed one is not as expected.

Unlike the rest of the face, this module and shim.py can be imported beside any version of PyTorch.
"""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from torchport.errors import TorchportError
from torchport.toolchain import cxx

OLDEST, NEWEST = (2, 11), (2, 16)
SUPPORTED = "torch {}.{} to {}.{}".format(*OLDEST, *NEWEST)
# Read before a driver answers for it, and before we know that this PyTorch is one that we support.
IS_ROCM_BUILD = hasattr(torch, "version") and bool(torch.version.hip)
_REQUIREMENT = "torch>={}.{},<{}.{}".format(*OLDEST, NEWEST[0], NEWEST[1] + 1)


class ChangedError(Exception):
    """PyTorch, or another library, is not as torchport knows it."""


def installed() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", str(torch.__version__))[:2])


def since(major: int, minor: int) -> bool:
    return installed() >= (major, minor)


def explain(subject: str, error: Exception, package: str = "torch") -> str:
    """One line with the cause and the remedy. `subject` is such as "cannot start"."""
    if isinstance(error, cxx.CompileError):
        try:
            cxx.check_compiler()
        except TorchportError as fault:
            return f"{subject}: {_first_line(fault)}"
        cause = f"torchport's C++ does not compile with it ({error.first_error})"
    elif isinstance(error, TorchportError):  # it has a remedy of its own
        return f"{subject}: {_first_line(error)}"
    elif isinstance(error, ChangedError):
        cause = str(error)
    else:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {_first_line(error)}"
    if package != "torch":
        return f"{subject} beside this {package}: {cause}. Update torchport, or install an older {package}."
    return (
        f"{subject} beside torch {torch.__version__}: {cause.removesuffix('.')}. Update torchport, or "
        f"install a release that it supports: `pip install '{_REQUIREMENT}'`."
    )


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    """Around what no program can do without."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TorchportError) and not isinstance(error, cxx.CompileError):
            raise
        raise TorchportError(explain("cannot start", error)) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
