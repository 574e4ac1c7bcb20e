"""Which of AMD's GPUs this machine has. Nothing here starts the runtime in this process."""

import functools
import re
from pathlib import Path

from torchport.drivers import asking, hardware
from torchport.drivers.hip import rocm
from torchport.errors import TorchportError

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
# The graphics in AMD's processors, which LLVM calls APUs.
_INTEGRATED = re.compile(r"gfx(?:70[035]|801|810|90[29c]|1013|103[3567]|1103|11[57].)")


def has_node() -> bool:
    """Whether there is a way to a GPU. Under WSL it is the same for all vendors."""
    return any((hardware.NODES / name).exists() for name in ("kfd", "dxg"))


def architectures() -> list[str]:
    """Those that the kernel's driver shows."""
    if not (hardware.NODES / "kfd").exists():
        return []
    found = []
    for file in sorted(TOPOLOGY.glob("*/properties")):
        try:
            version = re.search(r"^gfx_target_version ([1-9]\d*)", file.read_text(), re.MULTILINE)
        except OSError:  # a container may not read those of other containers' cards
            continue
        if version:  # a CPU has 0
            number = int(version[1])
            found.append(f"gfx{number // 10_000}{number // 100 % 100:x}{number % 100:x}")
    return found


def has_discrete() -> bool:
    return not all(map(_INTEGRATED.fullmatch, architectures()))


def has_working() -> bool:
    """Whether ROCm is installed, and finds a GPU."""
    if not has_node():
        return False
    try:
        return _count(rocm.find().runtime) > 0
    except TorchportError:  # `unused` gives it as the reason
        return False


@functools.cache
def _count(runtime: Path) -> int:
    return asking.ask(runtime, "hipGetDeviceCount") or 0


def unused() -> str | None:
    """Given that none works: why not, if there is one."""
    if not (hardware.NODES / "kfd").exists():
        return None
    try:
        rocm.find()
    except TorchportError as error:
        return f"AMD's integrated graphics cannot be used: {error}"
    return f"HIP finds no GPU: {diagnosis()}"


def diagnosis() -> str:
    """Of a runtime that shows no GPU."""
    kfd = hardware.NODES / "kfd"
    if kfd.exists():
        return hardware.denied_access([kfd, *hardware.render_nodes()]) or (
            "this ROCm may not support the card. Check `rocminfo`, or use `--driver host`."
        )
    if has_node():
        return (
            "under WSL, ROCm needs AMD's driver for Windows and its own support for WSL (the package "
            "`amdrocm-wsl`, and before ROCm 7.13 HSA_ENABLE_DXG_DETECTION=1). Or use `--driver host`."
        )
    return (
        f"{kfd} is missing. Load the amdgpu kernel driver; in Docker, add "
        "`--device /dev/kfd --device /dev/dri`. Or use `--driver host`."
    )
