"""Which findings of a run the user has silenced."""

import os
import sys
from pathlib import PurePath

from torchport.errors import TorchportError, say
from torchport.findings import Finding, Frame, path_in_library
from torchport.report import baseline
from torchport.settings import Settings, split_origin
from torchport.source.lint.suppress import Suppressions


class Silencer:
    def __init__(self, settings: Settings) -> None:
        self._packages = [name.replace("-", "_") for name in settings.ignore_packages]
        self._origins = [split_origin(text) for text in settings.ignore_origins]
        self._known = frozenset(settings.baseline)
        self._suppressions = Suppressions()

    def silences(self, finding: Finding) -> bool:
        origin = finding.origin or Frame(finding.file, finding.line)
        frames = [frame for frame in (finding.origin, finding.library) if frame]
        return (
            any(_is_in_package(origin.file, name) for name in self._packages)
            or any(_is_at(origin, file, line) for file, line in self._origins)
            or any(self._suppressions.has_comment(finding.rule, frame.file, frame.line) for frame in frames)
            or self._is_silenced_at_its_line(finding)
        )

    def knows(self, finding: Finding) -> bool:
        return bool(self._known) and not self._known.isdisjoint(baseline.digests_of(finding))

    def _is_silenced_at_its_line(self, finding: Finding) -> bool:
        try:
            return self._suppressions.covers(finding)
        except TorchportError as error:
            say(f"warning: {error}")
            return False


def _is_in_package(file: str, name: str) -> bool:
    module = path_in_library(file).removesuffix(".py").replace("/", ".")
    if f"{module}.".startswith(f"{name}."):
        return True
    imported = sys.modules.get(name)  # it may be installed from a checkout
    places = getattr(imported, "__path__", None) or [getattr(imported, "__file__", None)]
    return any(place and PurePath(file).is_relative_to(os.path.abspath(place)) for place in places)


def _is_at(origin: Frame, file: str, line: int | None) -> bool:
    ending = PurePath(file).parts
    return PurePath(origin.file).parts[-len(ending) :] == ending and line in (None, origin.line)
