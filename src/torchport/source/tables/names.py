"""The name tables: what each CUDA name and header is called in HIP."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from torchport.errors import TorchportError
from torchport.source.reading import read_text

RUNTIME_SETS = ("runtime", "driver", "graphs")
STANDARD_SETS = (
    *RUNTIME_SETS,
    *("device", "language", "headers", "rtc", "nvtx"),
    *("blas", "dnn", "rand", "fft", "sparse", "solver", "cub", "thrust", "nccl", "pytorch", "c10"),
)
_TABLES = Path(__file__).parent
# What torchport's own builds serve under CUDA's names, beside PTX.
_SERVED = re.compile(
    r"nvcuda|<(?:mma\.h|cuda_fp8\.h|cuda/barrier|cuda/pipeline)>|__cvta_(?!\w*grid)\w+|__is(?:Shared|Global|Local)"
    r"|__nv_(?:cvt_)?\w*fp8\w*|__NV_(?:E4M3|E5M2|NOSAT|SATFINITE)"
)
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_HEADER = re.compile(r"""(?:\#?\s*include\s*)?[<"]?([\w.+-]*[./][\w./+-]*)[>"]?""")


@cache
def table(name: str) -> list[list[str]]:
    """The rows of one set; trailing empty columns are left out."""
    lines = (_TABLES / f"{name}.tsv").read_text("ascii").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


@cache
def names_in(*sets: str) -> frozenset[str]:
    return frozenset(row[0] for name in sets for row in table(name))


class Names:
    """Some sets, and over them the user's own map. An empty equivalent means that HIP has none."""

    def __init__(
        self,
        sets: tuple[str, ...] = STANDARD_SETS,
        *,
        roc: bool = False,
        own: Mapping[str, str] = {},
        through_torchport: bool = False,
    ) -> None:
        self._sets, self._roc, self._own = sets, roc, own
        self.words: dict[str, str] = {}
        self.phrases: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        for name in sets:
            for row in table(name):
                equivalent = row[2] if roc and len(row) > 2 else row[1] if len(row) > 1 else ""
                if not (through_torchport and _SERVED.fullmatch(row[0])):
                    self._add(row[0], equivalent)
        for key, equivalent in own.items():
            self._add(key, equivalent)
        for key in own.keys() & self.words.keys():
            self.words[key] = self._last_in_chain(key)

    def _add(self, key: str, equivalent: str) -> None:
        if key.isidentifier():
            self.words[key] = equivalent
        elif header := _HEADER.fullmatch(key):
            target = _HEADER.fullmatch(equivalent)
            self.headers[header[1]] = target[1] if target else equivalent
        else:
            self.phrases[key] = equivalent

    def _last_in_chain(self, word: str) -> str:
        """An equivalent may have one of its own; a second run must find nothing left to rename."""
        chain = [word]
        while (equivalent := self.words.get(chain[-1])) and equivalent != chain[-1]:
            if equivalent in chain:
                raise TorchportError(
                    f"the name map goes round in a circle: {' -> '.join([*chain, equivalent])}"
                )
            chain.append(equivalent)
        return chain[-1] if self.words[word] else ""

    @cached_property
    def known_words(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def with_caffe2(self) -> "Names":
        return Names((*self._sets, "caffe2"), roc=self._roc, own=self._own)

    @cached_property
    def phrase_words(self) -> dict[str, frozenset[str]]:
        return {phrase: frozenset(_IDENTIFIER.findall(phrase)) for phrase in self.phrases}

    def header(self, name: str) -> str | None:
        """The equivalent of a header; None if the tables don't know it."""
        if name in self.headers:
            return self.headers[name]
        for folder in _folders_of(name):
            if (equivalent := self.headers.get(folder)) is not None:
                return (
                    equivalent + hip_spelling(name[len(folder) :]) if equivalent.endswith("/") else equivalent
                )
        return None


def _folders_of(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name + "/"


def hip_spelling(path: str) -> str:
    """How PyTorch's ROCm build respells its file and folder names."""
    return path.replace("cuda", "hip").replace("CUDA", "HIP").replace("THC", "THH")


def read_map(path: str) -> dict[str, str]:
    """A JSON object of names and their equivalents, bare or under "custom_map" as hipify_torch has it."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise TorchportError(f"{path} is not valid JSON: {error}") from None
    if isinstance(content, dict):
        content = content.get("custom_map", content)
    if not isinstance(content, dict):
        raise TorchportError(f'{path} must hold an object such as {{"cudaName": "hipName"}}')
    for key, equivalent in content.items():
        if not (_IDENTIFIER.search(key) and isinstance(equivalent, str) and (key + equivalent).isprintable()):
            raise TorchportError(f"{path}: {key!r} must hold a name, and map to a string of one line")
    return content
