"""What a .cu file is compiled for. Each target is one class, with all that differs between them."""

import re

from torchport.errors import TorchportError
from torchport.extensions.targets.amd import Amd
from torchport.extensions.targets.base import Target
from torchport.extensions.targets.host import Host
from torchport.extensions.targets.intel import Intel
from torchport.extensions.targets.nvidia import Nvidia
from torchport.settings import Settings

TARGETS: tuple[type[Target], ...] = (Host, Intel, Nvidia, Amd)
BY_NAME = {target.name: target for target in TARGETS}
BY_DRIVER = {target.driver: target for target in TARGETS}


def refusal(settings: Settings) -> str:
    """Why .cu kernels cannot run under these settings, if they cannot."""
    if settings.face != "cuda":
        return f"a .cu extension needs tensors on `cuda`. Leave out `--as {settings.face}`."
    if settings.driver not in BY_DRIVER:
        first, *others = BY_DRIVER
        choices = _either([f"`--driver {first}`", *(f"`{name}`" for name in others)])
        return f"the `{settings.driver}` driver cannot run .cu extensions. Use {choices}."
    return BY_DRIVER[settings.driver].refusal(settings)


def for_architecture(architecture: str, lanes: int) -> Target:
    for target in TARGETS:
        if re.fullmatch(target.architecture_pattern, architecture):
            return target.for_architecture(architecture, lanes)
    choices = _either([example for target in reversed(TARGETS) for example in target.examples])
    raise TorchportError(f"unknown target {architecture!r}. Choose {choices}.")


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"
