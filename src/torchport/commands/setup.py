"""`torchport setup`: fetch a vendor's compilers and headers."""

import argparse

from torchport.drivers.hip import toolchain as amd
from torchport.drivers.opencl import toolchain as spirv
from torchport.errors import TorchportError

TOOLCHAINS = {"amd": amd.components, "spirv": spirv.components}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchport setup",
        description="Fetch a vendor's compilers and headers at pinned versions, with no root. They go in "
        "XDG_DATA_HOME/torchport, by default ~/.local/share/torchport. What is installed already is kept.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "toolchain",
        choices=TOOLCHAINS,
        help="amd: for `run --simulate` and `build`; spirv: for extensions on Intel",
    )
    parser.add_argument("--only", choices=("headers", "compilers"), help="leave the other out")
    parser.add_argument("--dry-run", action="store_true", help="say what would be installed where, and stop")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    chosen = [each for each in TOOLCHAINS[options.toolchain]() if options.only in (None, each.name)]
    if not chosen:
        raise TorchportError(f"{options.toolchain} has no {options.only} of its own. Leave out --only.")
    missing = [each for each in chosen if not each.is_installed()]
    for each in chosen:
        cost = f"about {each.download_mib} MiB to download, and {each.disk_mib} MiB on disk"
        print(
            f"{each.contents}\n  {each.folder}: {cost if each in missing else 'installed already'}",
            flush=True,
        )
    if options.dry_run:
        return 0
    for each in missing:
        each.check_tools()
    for each in missing:
        print(f"Installing the {each.name}...", flush=True)
        each.install()
    if missing:
        print("Done. To uninstall, delete those folders.")
    return 0
