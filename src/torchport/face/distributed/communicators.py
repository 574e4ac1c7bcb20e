"""A communicator of NCCL or RCCL, and the watchdog that ends a rank whose collective cannot finish."""

import atexit
import collections
import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Protocol

import torch.distributed as dist

from torchport.dispatch import naming
from torchport.dispatch.shim import Native
from torchport.drivers.nccl import Nccl, NcclError
from torchport.errors import say
from torchport.face.distributed.transport import Tensors

# A function of NCCL's, and its arguments before the communicator and the stream.
Request = tuple[Any, ...]
_SECONDS_BETWEEN_LOOKS, _SECONDS_AT_EXIT = 0.1, 30
_ADVICE = "Set NCCL_DEBUG=INFO to see more, or TORCHPORT_COLLECTIVES=gloo to go through the CPU."


class Queueing(Protocol):
    """What takes NCCL's requests: a Communicator, or the lender's process group."""

    members: Sequence[int]
    rank: int
    device: int

    def queue(
        self, name: str, requests: Sequence[Request], outputs: Tensors, inputs: Tensors, timeout: timedelta
    ) -> None: ...

    def destroy(self) -> None: ...

    def abort(self) -> None: ...


class _Queued(NamedTuple):
    mark: int
    name: str
    timeout: timedelta
    since: float


class Communicator:
    def __init__(
        self, library: Nccl, native: Native, identity: bytes, members: Sequence[int], rank: int, device: int
    ) -> None:
        """`members` and `rank` are ranks of the process group."""
        self.members, self.rank, self.device = members, rank, device
        self._library, self._native = library, native
        self._queued: collections.deque[_Queued] = collections.deque()
        self._lock = threading.Lock()  # against the watchdog
        self._is_in_a_graph = False
        native.make_current(device)
        try:
            self._handle = library.connect(identity, members.index(rank), len(members))
        except NcclError as error:
            raise dist.DistBackendError(f"{error}. {_ADVICE}") from None
        _watch(self)

    def queue(
        self, name: str, requests: Sequence[Request], outputs: Tensors, inputs: Tensors, timeout: timedelta
    ) -> None:
        """As one piece of work on the current stream."""
        stream = self._native.begin_library_call(name, self.device, outputs, inputs)
        try:
            with self._library.group():
                for request in requests:
                    self._library.call(*request, self._handle, stream)
        except NcclError as error:
            raise dist.DistBackendError(f"{error}. {_ADVICE}") from None
        if naming.device_module().is_current_stream_capturing():
            self._is_in_a_graph = True
        else:
            self._queued.append(_Queued(self._native.mark(self.device), name, timeout, time.monotonic()))

    def destroy(self) -> None:
        """When its work is done. The watchdog sets a limit to that."""
        self.await_work(math.inf)
        # NCCL would wait until every graph that holds its kernels is gone.
        if self._retire() and not self._is_in_a_graph:
            self._library.call("ncclCommDestroy", self._handle)

    def abort(self) -> None:
        is_busy = self._is_busy()
        if self._retire() and (is_busy or not self._is_in_a_graph):
            self._library.call("ncclCommAbort", self._handle)

    def await_work(self, seconds: float) -> bool:
        """Whether it is done."""
        deadline = time.monotonic() + seconds
        while (is_busy := self._is_busy()) and time.monotonic() < deadline:
            time.sleep(0.002)
        return not is_busy

    def trouble(self) -> str | None:
        is_busy = self._is_busy()
        with self._lock:
            if self not in _open:
                return None
            try:
                self._library.check_health(self._handle)
            except NcclError as error:
                return str(error)
            oldest = self._queued[0] if is_busy and self._queued else None
        if oldest and time.monotonic() - oldest.since > oldest.timeout.total_seconds():
            return f"{oldest.name} has not finished within {oldest.timeout.total_seconds():g} s"
        return None

    def _retire(self) -> bool:
        with self._lock:
            if was_open := self in _open:
                _open.remove(self)
            return was_open

    def _is_busy(self) -> bool:
        """Whether work is known to be unfinished."""
        with self._lock:
            while self._queued:
                if not (has_passed := self._native.drop_if_passed(self.device, self._queued[0].mark)):
                    return has_passed is not None
                self._queued.popleft()
            return False


_open: list[Communicator] = []
_watchdog: threading.Thread | None = None
_ending = threading.Event()


def _watch(communicator: Communicator) -> None:
    global _watchdog
    _open.append(communicator)
    if not _watchdog:
        _watchdog = threading.Thread(target=_look_for_trouble, name="torchport watchdog", daemon=True)
        _watchdog.start()
        atexit.register(_close_all, _watchdog)


def _look_for_trouble() -> None:
    """It ends the process, as PyTorch's does. Work behind an aborted collective would compute on garbage."""
    while not _ending.wait(_SECONDS_BETWEEN_LOOKS):
        for communicator in list(_open):
            if trouble := communicator.trouble():
                say(
                    f"rank {communicator.rank} lost touch with its group, and ends: {trouble}. Another rank "
                    f"has died, or has not made the same call in time: look for its error first. {_ADVICE}"
                )
                sys.stdout.flush()
                os._exit(1)


def _close_all(watchdog: threading.Thread) -> None:
    if not watchdog.is_alive():  # in a forked child, or after a fault of the device
        return
    _ending.set()
    watchdog.join()
    for communicator in list(_open):
        if not communicator.await_work(0 if hasattr(sys, "last_value") else _SECONDS_AT_EXIT):
            communicator.abort()
