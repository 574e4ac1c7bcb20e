"""The `torchport` command. Only the chosen subcommand is imported, so each starts at once."""

import importlib
import sys

from torchport import __version__
from torchport.errors import TorchportError, say

__all__ = ["main"]

COMMANDS = {
    "run": "run a Python program that was written for CUDA",
    "hipify": "translate CUDA sources to HIP",
    "check": "name the lines that will break off NVIDIA",
    "build": "compile a folder's kernels for a GPU that need not be there",
    "explain": "show the route that an operator takes, and why",
    "setup": "fetch a vendor's compilers and headers",
    "cache": "show, prune or clear what has been compiled",
    "doctor": "show what this machine can run, and why",
}
USAGE = "usage: torchport COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:9}{summary}" for name, summary in COMMANDS.items()
)


def main(arguments: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name in ("-h", "--help", "--version"):
        print(f"torchport {__version__}" if name == "--version" else USAGE)
        return 0
    if name not in COMMANDS:
        problem = f"torchport: unknown command {name!r}\n" if name else ""
        print(problem + USAGE, file=sys.stderr)
        return 2
    try:
        status: int = importlib.import_module(f"torchport.commands.{name}").main(rest)
    except TorchportError as error:
        say(str(error))
        return 2
    return status
