"""The cards that the virtual GPU can stand for. Each is one JSON file in this folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from torchport.errors import TorchportError

DEFAULT = "h100"
_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Profile:
    platform: str  # "CUDA" or "HIP": the kind of PyTorch build that goes with the card
    version: str  # of that platform
    dnn_version: tuple[int, int, int]
    architecture: str  # as the drivers' tables of tunings name it
    vendor: str  # "NVIDIA", "AMD" or "Intel"
    float8: list[str] | None  # the dtypes that its matrix units multiply, if that is known
    properties: dict[str, int | str]  # as torch.cuda.get_device_properties names them


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def load(name: str) -> Profile:
    if name not in names():
        raise TorchportError(f"unknown profile {name!r}. Choose from {', '.join(names())}.")
    data = json.loads((_FOLDER / f"{name}.json").read_bytes())
    return Profile(
        data["platform"],
        data["version"],
        tuple(data["dnn_version"]),
        data["architecture"],
        data["vendor"],
        data["float8"],
        data["properties"],
    )
