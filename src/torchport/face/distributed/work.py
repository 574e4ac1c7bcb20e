"""When a collective is over, and for which streams.

Note [Collectives and streams]
As with NCCL, a group works on a stream of its own, which first waits for the current one, and `wait()`
makes the current stream wait in turn. So `--check` sees a result that is used before `wait()`. Over gloo
the data has in truth arrived when the call returns. Only sends and receives go on in the background, since
two ranks that each start with one would wait for each other.
"""

import atexit
import functools
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchport.dispatch import naming
from torchport.face.patching import get, replace

_c10d: Any = torch._C._distributed_c10d
_Future = torch.futures.Future[list[Tensor]]


@dataclass
class _Progress:
    """What Python may ask of a work beyond what C++ does, which needs only its future."""

    future: _Future
    event: torch.Event
    thread: threading.Thread | None = None
    source: int = -1

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self.thread:
            self.thread.join(timeout.total_seconds() if timeout else None)
            if self.thread.is_alive():
                raise dist.DistBackendError(f"a send or receive found no partner within {timeout}")
        self.future.wait()
        if timeout:  # NCCL then holds up the CPU too
            self.event.synchronize()
        _local.latest = None
        return True

    synchronize = block_current_stream = wait

    def is_completed(self) -> bool:
        return self.future.done() and self.event.query()

    def _source_rank(self) -> int:
        return self.source


_streams: dict[tuple[str, torch.device, object], torch.Stream] = {}
_progress: weakref.WeakKeyDictionary[object, _Progress] = weakref.WeakKeyDictionary()
_transfers: dict[threading.Thread, _Future] = {}
_local = threading.local()


def stream_for(group: Any, device: torch.device, pair: object = None) -> torch.Stream:
    """The stream of the group, or of a pair of its ranks, behind all that the current one has been given."""
    key = group.group_name, device, pair
    if key not in _streams:
        _streams[key] = naming.device_module().Stream(device)
    _streams[key].wait_stream(naming.device_module().current_stream(device))
    return _streams[key]


def _start(stream: torch.Stream) -> tuple[Any, _Progress]:
    progress = _Progress(torch.futures.Future(devices=[stream.device]), naming.device_module().Event())
    work = _c10d._create_work_from_future(progress.future)
    _progress[work] = progress
    _local.latest = work  # the caller gets this very object back from C++ only if it still lives
    return work, progress


def finished(stream: torch.Stream, results: list[Tensor], source: int | None = None) -> Any:
    """It is done when the stream has come so far."""
    work, finish = promised(stream, results, source)
    finish()
    return work


def promised(
    stream: torch.Stream, results: list[Tensor], source: int | None
) -> tuple[Any, Callable[[], None]]:
    """The work of a call that is not queued yet, and what to call once it is."""
    work, progress = _start(stream)
    progress.source = -1 if source is None else source

    def finish() -> None:
        progress.event.record(stream)
        with naming.device_module().stream(stream):
            progress.future.set_result(results)

    return work, finish


def join(works: Iterable[Any]) -> None:
    """Waits for those that go on in the background, and raises their errors."""
    for work in works:
        if thread := _progress[work].thread:
            thread.join()
            _progress[work].future.value()


def in_background(stream: torch.Stream, results: list[Tensor], finish: Callable[[], int]) -> Any:
    """`finish` waits for a transfer, and answers the rank that it came from."""
    work, progress = _start(stream)
    progress.event.record(stream)

    def complete() -> None:
        try:
            with naming.device_module().stream(stream):
                progress.source = finish()
                progress.future.set_result(results)
        except Exception as error:
            progress.future.set_exception(error)  # type: ignore[arg-type]
        finally:
            del _transfers[threading.current_thread()]

    # A daemon, so that a rank that fails can end while a transfer is unmatched.
    progress.thread = threading.Thread(target=complete, name="torchport transfer", daemon=True)
    _transfers[progress.thread] = progress.future
    progress.thread.start()
    return work


def _finish(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        thread.join()


def _after_transfers(synchronize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(synchronize)
    def wait(*arguments: object) -> None:
        if _transfers:
            _finish(list(_transfers))
        synchronize(*arguments)

    return wait


def _answer_from_progress(name: str) -> None:
    original = get(_c10d.Work, name)

    def method(self: object, *arguments: object, **options: object) -> Any:
        progress = _progress.get(self)
        answer = getattr(progress, name) if progress else functools.partial(original, self)
        return answer(*arguments, **options)

    # By this name pybind11 knows that a Python subclass is calling its base.
    method.__code__ = method.__code__.replace(co_name=name)
    replace(_c10d.Work, **{name: method})


def install() -> None:
    for name in ("wait", "synchronize", "block_current_stream", "is_completed", "_source_rank"):
        _answer_from_progress(name)
    for name in (f"_{naming.device_type()}_synchronize", "_accelerator_synchronizeDevice"):
        replace(torch._C, **{name: _after_transfers(get(torch._C, name))})
    # A thread that is still inside C++ when Python ends would abort the process.
    atexit.register(lambda: _finish([thread for thread, future in list(_transfers.items()) if future.done()]))
