"""Connecting the native checker, trace and counters to the report."""

import contextlib
import json
import os

import torch

import torchport
from torchport.dispatch import naming, reads, shim
from torchport.dispatch.shim import Native
from torchport.face.api import host_accesses
from torchport.findings import Frame
from torchport.report.recorder import Recorder
from torchport.runtime import hazards
from torchport.runtime.locator import Locator
from torchport.settings import Settings
from torchport.toolchain.packages import package_folder

_NativeParty = tuple[str, int, int, int, int, int, bool]  # see `party`
_native: Native = None
_locator: Locator


class _NamingLocator(Locator):
    def classify(self, file: str) -> tuple[int, int]:
        index, rank = super().classify(file)
        _native.name_file(index, os.fsencode(self.file(index)))  # the trace is read by another process
        return index, rank


def start_afresh() -> None:
    """Between two tests: nothing of the first is in flight, and its findings can be found again."""
    module = naming.device_module()
    if module.is_initialized():
        with contextlib.suppress(RuntimeError):  # a test left a capture open
            for device in range(module.device_count()):
                module.synchronize(device)
    # The checker reports each site once, and a site is a file's index and a line.
    _locator.forget_files()
    _native.forget_files()


def install(native: Native, settings: Settings, recorder: Recorder) -> Locator:
    """Starts the trace and the checker, if they are asked for."""
    global _native, _locator
    framework = [os.path.dirname(package.__file__ or "") for package in (torch, torchport)]
    locator = _NamingLocator([*framework, *map(str, filter(None, [package_folder("triton")]))])
    _native, _locator = native, locator

    def stream_name(slot: int) -> str | None:
        return native.stream_name(slot) if slot >= 0 else None

    def party(
        operator: str, file: int, line: int, library_file: int, library_line: int, slot: int, writes: bool
    ) -> hazards.Party:
        library = Frame(locator.file(library_file), library_line, operator) if library_file >= 0 else None
        return hazards.Party(operator, locator.file(file), line, stream_name(slot), writes, library)

    def receive(kind: str, later: _NativeParty, earlier: _NativeParty, home_slot: int) -> None:
        finding = hazards.explain(kind, party(*later), party(*earlier), stream_name(home_slot))
        if recorder.add_finding(finding) and settings.trace:
            native.trace_finding(json.dumps(finding.as_json()), later[5])

    native.locate_with(locator.classify)
    if settings.trace:
        native.start_tracing()
    if settings.counts_waits or settings.html or settings.dry_run:
        native.count_waits()
    if settings.check:
        checker = shim.part("checker")
        checker.start_checking(receive, reads.roles)
        host_accesses.install(checker)
    return locator
