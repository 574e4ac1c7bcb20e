"""The cards that the virtual GPU can stand for. Each is one JSON file, in this folder or the user's."""

import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchport.errors import TorchportError

DEFAULT = "h100"
_FOLDER = Path(__file__).parent
_MAX_FILE_BYTES = 1 << 16
_MAX_NUMBER = 1 << 46
_CHOICES = {"platform": ("CUDA", "HIP"), "vendor": ("NVIDIA", "AMD", "Intel"), "warp_size": (32, 64)}
_CONTEXT_BASE, _CONTEXT_PER_THREAD = 64 << 20, 2150


@dataclass(frozen=True)
class Profile:
    platform: str  # "CUDA" or "HIP": the kind of PyTorch build that goes with the card
    version: str  # of that platform
    dnn_version: tuple[int, int, int]
    architecture: str  # as the drivers' tables of tunings name it
    vendor: str  # "NVIDIA", "AMD" or "Intel"
    float8: list[str] | None  # the dtypes that its matrix units multiply, if that is known
    properties: dict[str, int | str]  # as torch.cuda.get_device_properties names them
    context_bytes: int | None = None  # see `context`

    @property
    def capability(self) -> tuple[int, int]:
        return int(self.properties["major"]), int(self.properties["minor"])

    @property
    def context(self) -> int:
        """What a process takes outside PyTorch's allocator. Most is a stack for each resident thread."""
        if self.context_bytes is not None:
            return self.context_bytes
        units, threads = (
            int(self.properties[name])
            for name in ("multi_processor_count", "max_threads_per_multi_processor")
        )
        return (_CONTEXT_BASE + units * threads * _CONTEXT_PER_THREAD) >> 20 << 20


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def is_file(name: str) -> bool:
    return name.lower().endswith(".json")


def load(name: str) -> Profile:
    """`name` is that of a card, or the path of a user's file."""
    data = _read_users(name) if is_file(name) else _read_ours(name)
    data["dnn_version"] = tuple(data["dnn_version"])
    return Profile(**data)


def _read_ours(name: object) -> dict[str, Any]:
    if name not in names():
        raise TorchportError(
            f"unknown profile {name!r}. Choose from {', '.join(names())}, or name a FILE.json."
        )
    data: dict[str, Any] = json.loads((_FOLDER / f"{name}.json").read_bytes())
    return data


def _read_users(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 10} KiB")
        return _completed(json.loads(text))
    except (OSError, ValueError, RecursionError) as error:
        raise TorchportError(
            f"cannot read the profile {path!r}: {getattr(error, 'strerror', error)}. A profile is such as "
            '{"base": "a100", "properties": {"name": "My card", "total_memory": 51539607552}}.'
        ) from None


def _completed(given: Any) -> dict[str, Any]:
    """With what its `base` says. Raises ValueError."""
    if not isinstance(given, dict) or not isinstance(given.get("properties", {}), dict):
        raise ValueError("it and its `properties` must be JSON objects")
    base = _read_ours(given.pop("base")) if "base" in given else {"properties": {}}
    data = base | given | {"properties": base["properties"] | given.get("properties", {})}
    model = _read_ours(DEFAULT)
    fields = {field.name for field in dataclasses.fields(Profile)}
    for own, needed, known in (
        (data, model, fields),
        (data["properties"], model["properties"], model["properties"]),
    ):
        if unknown := [key for key in own if key not in known]:
            raise ValueError(f"it has the unknown key {unknown[0]!r}")
        if missing := [key for key in needed if key not in own]:
            raise ValueError(f"it has no `base`, and lacks {', '.join(missing)}")
        for key, value in own.items():
            if key != "properties" and (wanted := _fault(key, value, needed.get(key))):
                raise ValueError(f"`{key}` must be {wanted}")
    return data


def _fault(key: str, value: Any, example: object) -> str | None:
    """What the value should have been."""

    def is_number(each: object, least: int = 0) -> bool:
        return type(each) is int and least <= each <= _MAX_NUMBER

    if key in _CHOICES:
        fits = value in _CHOICES[key] and type(value) is type(example)
        return None if fits else " or ".join(map(str, _CHOICES[key]))
    if key == "version":
        return None if re.fullmatch(r"'\d{1,9}(\.\d{1,9}){1,2}'", repr(value)) else 'such as "13.0"'
    if key == "dnn_version":
        fits = isinstance(value, list) and len(value) == 3 and all(map(is_number, value))
        return None if fits else "three whole numbers"
    if key == "float8":
        fits = isinstance(value, list) and all(str(each).startswith("float8_") for each in value)
        return None if fits or value is None else 'a list such as ["float8_e4m3fn"], or null'
    if isinstance(example, str):
        return None if isinstance(value, str) and value and value.isprintable() else "a line of text"
    least = int(key not in ("minor", "context_bytes"))
    return None if is_number(value, least) else f"a whole number from {least} to 2**46"
