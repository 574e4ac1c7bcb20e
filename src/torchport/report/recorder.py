"""This process's part of the report, which it hands to the run's collectors: see Note [Collectors]."""

import atexit
import importlib
import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from torchport.errors import say
from torchport.findings import Finding
from torchport.report import channel, ledger, tally
from torchport.settings import Settings

if TYPE_CHECKING:
    from torchport.report.silencing import Silencer

_NAMED_FALLBACKS = 3


class LedgerKeeper(Protocol):
    """The native runtime: see Note [The ledger]."""

    def move_ledger(self, file: int, address: bytes, request: bytes, /) -> None: ...
    def read_counts(self) -> dict[str, int]: ...
    def note_loss(self) -> None: ...


def before_hard_exit(action: Callable[[int], int]) -> None:
    """os._exit skips atexit, and multiprocessing's children end with it. `action` may change the status."""
    leave = os._exit

    def _exit(status: int) -> NoReturn:
        try:
            status = action(status)
        finally:
            leave(status)

    os._exit = _exit


def _rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(os.environ["RANK"]) if os.environ.get("RANK", "").isdecimal() else None


class Recorder:
    """Findings are sent as they come. Counts stay in the ledger, where the collectors read them."""

    _finished: bool
    _earlier_counts: Counter[str]  # of this process's earlier ledgers
    _forward: Callable[[Finding], None]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._driver = settings.driver
        self._collectors = list(settings.collectors)
        self._keeper: LedgerKeeper | None = None
        self._silencer: Silencer | None = None
        if settings.check:  # now, as a process may be out of file descriptors when it finds something
            importlib.import_module("torchport.report.silencing")
        self._start_part()
        self.tell({"driver": self._driver})

    def share_ledger(self, keeper: LedgerKeeper) -> None:
        self._keeper = keeper
        self._open_ledger()

    def finish_at_exit(self) -> None:
        atexit.register(self.finish)
        before_hard_exit(self.finish)
        os.register_at_fork(after_in_child=self._start_part)

    def add_finding(self, finding: Finding) -> bool:
        """False if it is a repeat, or if the user has silenced it."""
        from torchport.report import baseline, silencing  # slow to import, and most runs find nothing

        self._silencer = self._silencer or silencing.Silencer(self._settings)
        sighting = finding.place, finding.file, finding.line, finding.library
        if sighting in self._sightings or self._silencer.silences(finding):
            return False
        self._sightings.add(sighting)
        entry = baseline.entry_for(finding)
        if self._silencer.knows(finding):
            self._announce({"known": {baseline.digest(entry): entry}})
            return False
        self._findings.append(finding)
        is_first_here = self._by_place.setdefault(finding.place, finding) is finding
        # First, so that what is printed is reported. Of ranks that share a bug, one hears that it is new.
        is_new = self._announce({"finding": finding.as_json(), "entry": entry})
        if is_first_here and (any(is_new) or not is_new):
            say(finding.as_text())
        if self._collectors and not is_new:
            say("warning: that finding is in no report, as the run is over or cannot be reached from here")
        self._forward(finding)
        return True

    def findings(self) -> list[Finding]:
        return list(self._by_place.values())

    def start_afresh(self) -> None:
        """Between two tests: what the first has found may be found again."""
        self._sightings: set[object] = set()
        self._by_place: dict[object, Finding] = {}

    def forward_findings(self, receiver: Callable[[Finding], None]) -> None:
        """Those so far, and all that come."""
        self._forward = receiver
        for finding in self._findings:
            receiver(finding)

    def fallbacks(self) -> Counter[str]:
        return tally.fallbacks(self._counts())

    def device_calls(self) -> int:
        return self._counts()["device"]

    def routines(self) -> Counter[str]:
        """Calls by "operation implementation", where there is a choice of them."""
        return tally.named(self._counts(), "routine")

    def add_collector(self, address: str) -> None:
        """It is told of all that has happened so far."""
        if address in self._collectors:
            return
        counts = self._counts()
        channel.ask(address, {"driver": self._driver, "counts": counts})
        for message in self._announced:
            channel.ask(address, message)
        self._collectors.append(address)
        self._earlier_counts = counts
        self._open_ledger()

    def describe_memory(self, device: int, figures: channel.Json) -> None:
        self.tell({"memory": figures, "pid": os.getpid(), "device": device})

    def finish(self, status: int = 0, quietly: bool = False) -> int:
        if self._collectors and (rank := _rank()) is not None:
            self.tell({"rank": rank, "pid": os.getpid()})
        while self._collectors and self.before_finishing:
            self.before_finishing.pop(0)()
        fallbacks = self.fallbacks()
        if fallbacks and not (quietly or self._finished):
            most = ", ".join(f"{name} ({count})" for name, count in fallbacks.most_common(_NAMED_FALLBACKS))
            say(f"{fallbacks.total()} calls had no device kernel and fell back to the CPU; most often {most}")
        self._finished = True
        return status

    def _start_part(self) -> None:
        self._open_ledger()  # first, as a forked child would count in its parent's
        self._earlier_counts = Counter()
        self._findings: list[Finding] = []
        self._announced: list[channel.Json] = []
        self.start_afresh()
        self._forward = lambda finding: None
        self._finished = False
        self.before_finishing: list[Callable[[], object]] = []  # a fork has nothing of its own to tell

    def _open_ledger(self) -> None:
        """The new one starts from nothing."""
        if not self._keeper:
            return
        if not self._collectors:
            return self._keeper.move_ledger(-1, b"", b"")
        name, outermost = os.urandom(8).hex(), self._collectors[0]  # only that one writes a trace
        when_full = channel.socket_name(outermost), channel.encode(outermost, {"full": name})
        try:
            file = ledger.create()
        except OSError as error:
            self._keeper.move_ledger(-1, *when_full)
            say(f"cannot share this process's counts and trace: {error.strerror}")
            self.tell({"counts": {"lost": 1}})
            return
        try:
            self._keeper.move_ledger(file, *when_full)
            self.tell({"ledger": name, "pid": os.getpid()}, file)
        finally:
            os.close(file)

    def _announce(self, message: channel.Json) -> list[Any]:
        """Also to the collectors that are added later."""
        self._announced.append(message)
        return self.tell(message)

    def tell(self, message: channel.Json, file: int | None = None) -> list[Any]:
        try:
            return channel.tell(self._collectors, message, file)
        except OSError as error:  # such as too many open files
            say(f"cannot hand over this process's results: {error.strerror}")
            if self._keeper:
                self._keeper.note_loss()
            return []

    def _counts(self) -> Counter[str]:
        return self._earlier_counts + Counter(self._keeper.read_counts() if self._keeper else {})
