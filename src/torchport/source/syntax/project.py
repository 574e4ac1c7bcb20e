"""Files in their surroundings: what they include, and what includes them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from torchport.source.reading import Encoding, SourceError, decode, has_suffix, read_bytes
from torchport.source.syntax.document import Document, words_of
from torchport.source.syntax.guards import Guard, settle_guards
from torchport.source.syntax.platforms import presumed_on_amd, presumed_through_torchport
from torchport.source.syntax.preprocessor import Include, Macro, Switch
from torchport.source.syntax.scopes import Scopes
from torchport.source.tables.names import Names

T = TypeVar("T")

_DEVICE_KEYWORDS = frozenset({"__device__", "__global__"})
# Marks that libraries define, such as C10_HOST_DEVICE, CUTLASS_DEVICE and GPU_LAMBDA.
_LIBRARY_MARK = re.compile(r"_*[A-Z\d_]*(?:_DEVICE(?:_INLINE|_FUNC|_FUNCTION)?|GPU_LAMBDA)_*")
_MAX_MACRO_DEPTH = 12
_TOOLKIT_FILES = ("cuda_runtime_api.h", "hip/hip_runtime_api.h", "c10/core/Device.h", "cub/cub.cuh")
_TORCH_FOLDERS = ("torch/", "ATen/", "c10/", "THC/", "THH/")


class Project:
    """The sources named by the user. Each is read at most once, and only when asked for."""

    def __init__(
        self,
        names: Names,
        files: Iterable[str] = (),
        include_folders: Iterable[str] = (),
        *,
        through_torchport: bool = False,
        serves_ptx: bool = False,
        unread: tuple[str, ...] = (),
    ) -> None:
        """With `through_torchport`, its AMD build is torchport's and not plain HIP. That `serves_ptx` too.

        An include whose name begins as one of `unread` is taken for no file of the project's.
        """
        self._unread = unread
        self.serves_ptx = serves_ptx or through_torchport
        self.names = names
        self.through_torchport = through_torchport
        self.files = list(files)
        self.include_folders = [folder for folder in include_folders if not is_toolkit(folder)]
        self._units: dict[str, Unit | SourceError] = {}
        self._resolved: dict[tuple[str, str], str | None] = {}
        self._remembered: dict[Callable[[Project], Any], Any] = {}

    def unit(self, path: str) -> "Unit":
        """Raises SourceError if the file can't be read as source."""
        if path not in self._units:
            absolute = os.path.abspath(path)
            self._units[path] = self._units[absolute] = self._units.get(absolute) or self._read(path)
        unit = self._units[path]
        if isinstance(unit, SourceError):
            raise unit.with_traceback(None)
        return unit

    def _read(self, path: str) -> "Unit | SourceError":
        try:
            return Unit(self, path, *decode(path, read_bytes(path)))
        except SourceError as error:
            return error

    def readable(self, paths: Iterable[str | None]) -> Iterator["Unit"]:
        """The units among these; a bad file is reported when its own turn comes."""
        for path in paths:
            try:
                if path is not None:
                    yield self.unit(path)
            except SourceError:
                continue

    @cached_property
    def units(self) -> list["Unit"]:
        return list(self.readable(self.files))

    def remembered(self, compute: Callable[["Project"], T]) -> T:
        if compute not in self._remembered:
            self._remembered[compute] = compute(self)
        result: T = self._remembered[compute]
        return result

    def resolve(self, includer: str, include: Include) -> str | None:
        """The project's own file that the compiler would find for an include."""
        if include.name.startswith(self._unread):
            return None
        key = (os.path.dirname(includer) or "." if include.quoted else "", include.name)
        if key not in self._resolved:
            folders = [key[0], *self.include_folders] if include.quoted else self.include_folders
            paths = (os.path.join(folder, include.name) for folder in folders)
            self._resolved[key] = next((os.path.normpath(p) for p in paths if os.path.isfile(p)), None)
        return self._resolved[key]

    def likely_file(self, includer: str, include: Include) -> str | None:
        """The file of the project that an include means when the build's -I flags were not given."""
        if self.names.header(include.name) is not None and "/" not in include.name:
            return None
        if "." not in include.name:
            return None
        candidates = self._by_base_name.get(os.path.basename(include.name), [])
        here = os.path.abspath(includer)
        fitting = [each for each in candidates if each[0].endswith("/" + include.name) and each[0] != here]
        nearest = max(fitting, key=lambda each: len(os.path.commonpath([each[0], here])), default=None)
        return nearest[1] if nearest else None

    @cached_property
    def _by_base_name(self) -> dict[str, list[tuple[str, str]]]:
        files: dict[str, list[tuple[str, str]]] = {}
        for path in self.files:
            files.setdefault(os.path.basename(path), []).append((os.path.abspath(path), path))
        return files

    @cached_property
    def includers(self) -> dict["Unit", list["Unit"]]:
        includers: dict[Unit, list[Unit]] = {}
        for unit in self.units:
            for header in unit.headers.values():
                includers.setdefault(header, []).append(unit)
        return includers


class Unit:
    """One file of a project. `document` is the file once its guards are rewritten."""

    def __init__(self, project: Project, path: str, text: str, encoding: Encoding) -> None:
        self.project = project
        self.path = path
        self.text = text
        self.encoding = encoding
        self.document, self._guards = settle_guards(Document(path, text), project.names, project.serves_ptx)
        self.document.consult(
            self._switches, presumed_through_torchport if project.through_torchport else presumed_on_amd
        )
        self._macros: dict[str, list[tuple[Unit, Macro]]] = {}
        self._marks: dict[str, frozenset[str]] = {}
        self._remembered: dict[Callable[[Unit], Any], Any] = {}

    def remembered(self, compute: Callable[["Unit"], T]) -> T:
        if compute not in self._remembered:
            self._remembered[compute] = compute(self)
        result: T = self._remembered[compute]
        return result

    def _switches(self) -> dict[str, Switch]:
        return {
            name: switch for unit in reversed(self.visible) for name, switch in unit.document.switches.items()
        }

    @cached_property
    def guards(self) -> list[Guard]:
        """The version and architecture guards that an AMD build reaches."""
        if not self._guards:
            return []
        document = self.document
        reached = (chain for chain in document.chains if chain[0].directive.start not in document.skipped)
        lines = {document.line_of(branch.directive.rest) for chain in reached for branch in chain}
        return [guard for guard in self._guards if guard.line in lines]

    @cached_property
    def headers(self) -> dict[Include, "Unit"]:
        """The project's own files that this one includes."""
        project = self.project
        headers = {}
        for include in self.document.includes:
            path = project.resolve(self.path, include) or project.likely_file(self.path, include)
            for header in project.readable([path]):
                headers[include] = header
        return headers

    @cached_property
    def visible(self) -> list["Unit"]:
        """This file, and all of the project that it includes, nearest first."""
        return _reachable(self, lambda unit: unit.headers.values())

    @cached_property
    def users(self) -> list["Unit"]:
        """The files that include this one, directly or not."""
        return _reachable(self, lambda unit: self.project.includers.get(unit, ()))[1:]

    @cached_property
    def names(self) -> Names:
        caffe2 = any(include.name.startswith("caffe2/") for include in self.document.includes)
        return self.project.names.with_caffe2 if caffe2 else self.project.names

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.document, self._marks_of)

    @cached_property
    def uses_torch(self) -> bool:
        includes = (include for unit in self.visible for include in unit.document.includes)
        return any(include.name.startswith(_TORCH_FOLDERS) for include in includes)

    @cached_property
    def is_hip(self) -> bool:
        """Whether the file is HIP already: it includes HIP's headers, and has none of CUDA's names."""
        document = self.document
        names = [include.name for include in document.includes if include.start not in document.skipped]
        shared = [include.name for include in document.includes if include.start not in document.conditional]
        if not (has_suffix(self.path, ".hip") or any(name.startswith("hip/") for name in shared)):
            return False
        renamed = {word for word in document.words if self.names.words.get(word) not in (None, "", word)}
        unported = (word for word in document.find_live(renamed) if not document.is_member_access(word.start))
        return not any(map(self.names.header, names)) and next(unported, None) is None

    def macros(self, name: str) -> list[tuple["Unit", Macro]]:
        """The definitions of a macro here, or else in the nearest header that has any."""
        if name not in self._macros:
            mentioning = (unit for unit in self.visible if name in unit.document.words)
            owner = next((unit for unit in mentioning if name in unit.document.macros), None)
            self._macros[name] = [(owner, macro) for macro in owner.document.macros[name]] if owner else []
        return self._macros[name]

    def expanded_words(self, words: Iterable[str]) -> set[str]:
        """The words, and those in the bodies of the macros among them."""
        found = set(words)
        latest = found
        for _ in range(_MAX_MACRO_DEPTH):
            bodies = (
                owner.document.spelling(macro.body) for word in latest for owner, macro in self.macros(word)
            )
            latest = set(words_of(" ".join(bodies)) - found)
            if not latest:
                break
            found |= latest
        return found

    def _marks_of(self, word: str) -> frozenset[str]:
        if word not in self._marks:
            words = self.expanded_words([word])
            marks = _DEVICE_KEYWORDS & words
            if not marks and any(_LIBRARY_MARK.fullmatch(each) and not self.macros(each) for each in words):
                marks = frozenset({"__device__"})
            self._marks[word] = marks
        return self._marks[word]


def is_toolkit(folder: str) -> bool:
    """Whether an include folder is CUDA's, ROCm's or PyTorch's rather than the project's."""
    return any(os.path.isfile(os.path.join(folder, file)) for file in _TOOLKIT_FILES)


def _reachable(first: Unit, neighbours: Callable[[Unit], Iterable[Unit]]) -> list[Unit]:
    found, seen = [first], {first}
    for unit in found:
        for neighbour in neighbours(unit):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found
