"""cuBLAS and cuBLASLt for extensions, as PyTorch's operators: see Note [cuBLAS]."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from torchport.errors import say_once
from torchport.face.blas import gemm, lt, matrices, vectors
from torchport.face.blas.operands import SPANS, Call, Status, StatusError

_ROUTINES: dict[str, Callable[..., None]] = gemm.ROUTINES | lt.ROUTINES | matrices.ROUTINES | vectors.ROUTINES


def answer(routine: str, words: Sequence[int]) -> tuple[Status, list[tuple[int, int]]]:
    """With the address and size of each operand."""
    spans: list[tuple[int, int]] = []
    SPANS.set(spans)
    return _call(routine, words), spans


def _call(routine: str, words: Sequence[int]) -> Status:
    """A failure is also said, as many callers drop the status."""
    stream, pointer_mode, math_mode, *arguments = words
    try:
        if routine not in _ROUTINES:
            raise StatusError(Status.NOT_SUPPORTED, "a newer torchport built this extension")
        with _on_stream(stream), _as_plain_operators():
            _ROUTINES[routine](Call(bool(pointer_mode), math_mode), *arguments)
    except StatusError as error:
        status, why = error.status, str(error)
    except RuntimeError as error:
        status = Status.ALLOC_FAILED if isinstance(error, torch.OutOfMemoryError) else Status.EXECUTION_FAILED
        why = str(error).partition("\n")[0]
    else:
        return Status.SUCCESS
    say_once(f"warning: cuBLAS's {routine} returns CUBLAS_STATUS_{status.name}: {why}")
    return status


def _on_stream(stream_id: int) -> contextlib.AbstractContextManager[object]:
    current = torch.cuda.current_stream()
    if current.stream_id == stream_id:
        return contextlib.nullcontext()
    where = {"device_index": current.device_index, "device_type": current.device_type}
    return torch.cuda.stream(torch.cuda.Stream(stream_id=stream_id, **where))


@contextlib.contextmanager
def _as_plain_operators() -> Iterator[None]:
    """Whatever the program has set up for its own tensors does not reach into a library."""
    native: Any = torch._C
    with (
        native.DisableTorchFunction(),
        native._DisableTorchDispatch(),
        native._DisableAutocast(),
        native._DisableFuncTorch(),
    ):
        yield
