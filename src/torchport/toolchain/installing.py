"""Installing pinned tools from PyPI and conda-forge into a folder of the user's, with no root."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchport.errors import TorchportError, say
from torchport.toolchain import space
from torchport.toolchain.cache import locks

_STAMP = ".torchport-installed"
_SHOWN_LINES = 12
_MIB = 1 << 20


def data_folder() -> Path:
    named = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(named, "torchport").absolute()


@dataclass(frozen=True)
class Component:
    """One folder of a toolchain, which appears whole or not at all."""

    name: str
    folder: Path
    contents: str  # with the versions, as an installation of other contents is replaced
    download_mib: int
    disk_mib: int
    make: Callable[[Path, Path], None]  # is given the folder to make, and one to work in
    check_tools: Callable[[], object]
    landmarks: Sequence[str]  # files whose loss shows that the folder was damaged

    def is_installed(self) -> bool:
        try:
            stamp = (self.folder / _STAMP).read_text(errors="replace")
        except OSError:
            return False
        return stamp == self.contents and all((self.folder / name).exists() for name in self.landmarks)

    def install(self) -> None:
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with locks.making(self.folder, lambda: say(f"waiting for another set-up of {self.folder}")):
                if not self.is_installed():
                    self._replace()
        except OSError as error:
            raise TorchportError(
                f"cannot install in {self.folder}: {error.strerror}. Set XDG_DATA_HOME to a folder of your "
                f"own with {self._room_mib()} MiB free."
            ) from None

    def _room_mib(self) -> int:
        return self.download_mib + 2 * self.disk_mib

    def _replace(self) -> None:
        parent, partial = self.folder.parent, f"{self.folder.name}.partial-"
        for abandoned in parent.glob(f"{partial}*"):
            shutil.rmtree(abandoned)
        if (free := shutil.disk_usage(parent).free) < self._room_mib() * _MIB:
            raise TorchportError(
                f"the {self.name} need {self._room_mib()} MiB in {parent} while they are unpacked, and "
                f"{space.readable(free)} is free. Free some space, or set XDG_DATA_HOME to another folder."
            )
        with tempfile.TemporaryDirectory(prefix=partial, dir=parent) as temporary:
            made, work = Path(temporary, "made"), Path(temporary, "work")
            work.mkdir()
            self.make(made, work)
            if lacking := [name for name in self.landmarks if not (made / name).exists()]:
                raise TorchportError(f"the download of {self.contents} lacks {', '.join(lacking)}.")
            (made / _STAMP).write_text(self.contents)
            if os.path.lexists(self.folder):
                self.folder.rename(Path(temporary, "replaced"))
            made.rename(self.folder)


def find_pip() -> list[str]:
    if not importlib.util.find_spec("pip"):
        raise TorchportError(f"pip is missing. Install it with `{sys.executable} -m ensurepip`.")
    return [sys.executable, "-m", "pip"]


def find_micromamba() -> str:
    if not (found := shutil.which("micromamba") or shutil.which(os.environ.get("MAMBA_EXE", ""))):
        raise TorchportError(
            "micromamba was not found, and the compilers come from conda-forge through it. It is one file "
            "and needs no root: run `conda install -c conda-forge micromamba`, or see https://mamba."
            "readthedocs.io/en/latest/installation/micromamba-installation.html. Put it on PATH, or name it "
            "in MAMBA_EXE."
        )
    return found


def download_wheel(requirement: str, tags: Sequence[str], sha256: str, work: Path) -> Path:
    """`tags` are pip's options that choose the wheel, whatever Python this is."""
    download = "download", "--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:", f"--dest={work}"
    _fetch("pip", requirement, [*find_pip(), *download, *tags, requirement], {"TMPDIR": str(work)})
    (wheel,) = work.glob("*.whl")
    with open(wheel, "rb") as file:
        if (found := hashlib.file_digest(file, "sha256").hexdigest()) != sha256:
            raise TorchportError(
                f"{wheel.name} has the SHA-256 {found}, not {sha256}. Check the index that pip uses."
            )
    return wheel


def create_environment(prefix: Path, packages: Sequence[str], dependencies: bool = True) -> Path:
    """Its downloads lie beside it, so that they go when it does."""
    create = "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"
    command = [find_micromamba(), *create, *["--no-deps"] * (not dependencies), "--prefix", str(prefix)]
    private = {"CONDA_PKGS_DIRS": str(prefix.with_name("packages"))}
    _fetch("micromamba", ", ".join(packages), [*command, *packages], private)
    return prefix


def _fetch(tool: str, what: str, command: Sequence[str], variables: dict[str, str]) -> None:
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=os.environ | variables,
    )
    if done.returncode:
        problem = (
            f"{tool} could not fetch {what}. Check the network and {tool}'s settings, and run this again."
        )
        raise TorchportError("\n  ".join([problem, *done.stdout.splitlines()[-_SHOWN_LINES:]]))
