"""`--check` under `overlay`: what only Python sees of PyTorch's runtime.

See Note [Watching PyTorch's runtime].
"""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from torchport.dispatch import releases, shim
from torchport.dispatch.overlay import accesses
from torchport.dispatch.shim import Native
from torchport.face import patching
from torchport.face.api import autograd, observers
from torchport.face.patching import replace, wrap
from torchport.report.recorder import Recorder
from torchport.settings import Settings

Original = Callable[..., Any]


def install(native: Native, settings: Settings, recorder: Recorder) -> None:
    patching.refuse_if_initialized()
    watcher = shim.part("watcher")
    with patching.transaction():
        observers.install(native, settings, recorder)
        autograd.install()
        _watch_queries(watcher)
        _watch_registered_memory(watcher)
        for name in ("_CUDAGraph", "_acceleratorGraph"):
            if name == "_CUDAGraph" or hasattr(torch._C, name):
                _watch_graphs(watcher, patching.get(torch._C, name))
        replace(torch._C, _activate_gpu_trace=watcher.pass_trace_to_python)
        # Newer releases call a custom operator's Python kernel past the dispatcher, where nothing sees it.
        if patching.has(torch._ops.OpOverload, "_enable_pyobj_dispatch"):
            replace(torch._ops.OpOverload, _enable_pyobj_dispatch=patching.do_nothing)
        if torch.distributed.is_available():
            _watch_collectives(watcher, torch.distributed)
    watcher.describe_operators(accesses.UNTOUCHING, accesses.WAITING, accesses.WRITTEN, accesses.INDEXED)
    watcher.watch_pinned_memory()
    patching.get(torch.cuda, "_lazy_call")(watcher.watch_device)


def _watch_queries(watcher: Native) -> None:
    """torch.Stream and torch.Event ask through the device guard, which is watched. These two do not."""

    @wrap(torch.cuda.Stream, "query")
    def query_stream(original: Original, stream: torch.cuda.Stream) -> bool:
        return torch.Stream.query(stream)

    @wrap(torch.cuda.Event, "query")
    def query_event(original: Original, event: torch.cuda.Event) -> Any:
        if passed := original(event):
            watcher.note_event_passed(event.cuda_event)
        return passed


def _watch_registered_memory(watcher: Native) -> None:
    runtime = patching.get(torch._C, "_cudart")

    @wrap(runtime, "cudaHostRegister")
    def register(original: Original, data: int, size: int, flags: int) -> Any:
        if (status := original(data, size, flags)) == runtime.cudaError.success:
            watcher.note_registered(data, size)
        return status

    @wrap(runtime, "cudaHostUnregister")
    def unregister(original: Original, data: int) -> Any:
        watcher.note_unregistered(data)
        return original(data)


def _watch_graphs(watcher: Native, kind: type) -> None:
    captures: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def hidden() -> Iterator[None]:
        """A graph fills its generators' seeds on whichever stream is current, and orders none of that."""
        before = watcher.hide_operators(True)
        try:
            yield
        finally:
            watcher.hide_operators(before)

    @wrap(kind, "capture_begin")
    def capture_begin(original: Original, graph: object, *arguments: object, **options: object) -> None:
        with hidden():
            original(graph, *arguments, **options)
        captures[graph] = watcher.begin_capture()

    def capture_end(original: Original, graph: object) -> None:
        if graph in captures:
            watcher.end_capture(captures[graph])
        with hidden():
            original(graph)

    wrap(kind, "capture_end")(capture_end)
    if patching.has(kind, "capture_end_pre"):  # newer releases end a capture in two steps
        wrap(kind, "capture_end_pre")(capture_end)

    @wrap(kind, "replay")
    def replay(original: Original, graph: object) -> None:
        with hidden():
            original(graph)
        if graph in captures:
            watcher.note_replay(captures[graph])

    @wrap(kind, "reset")
    def reset(original: Original, graph: object) -> None:
        captures.pop(graph, None)
        original(graph)


def _watch_collectives(watcher: Native, distributed: ModuleType) -> None:
    """A process group asks the vendor's runtime directly whether its work is done."""
    ask, wait_for = (patching.get(distributed.Work, name) for name in ("is_completed", "wait"))
    # The newer NCCL backend makes no stream wait for work that it finds done. Such a wait shows only if
    # Python calls it, so a collective that C++ has queued counts as done at once.
    may_skip_waits = releases.since(2, 14)

    def is_called_by_python() -> bool:
        caller = sys._getframe().f_back
        return caller is not None and caller.f_globals is vars(distributed.distributed_c10d)

    if may_skip_waits:
        watcher.doubt_waits(is_called_by_python)

    # pybind11 knows a subclass's call of its base by the caller's name and first argument, so no `wrap`.
    def is_completed(work: object) -> Any:
        if completed := ask(work):
            watcher.note_collectives_passed()
        return completed

    def wait(work: object, *timeout: object, **options: object) -> Any:
        answer = wait_for(work, *timeout, **options)
        blocks = (os.environ.get(f"{prefix}NCCL_BLOCKING_WAIT", "0") != "0" for prefix in ("TORCH_", ""))
        if may_skip_waits or any(timeout) or any(options.values()) or any(blocks):
            watcher.note_collectives_passed()
        return answer

    replace(distributed.Work, is_completed=is_completed, wait=wait)
