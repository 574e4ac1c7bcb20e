"""Tensors and numbers from the addresses that cuBLAS is given."""

import ctypes
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

Scale = Tensor | complex  # a tensor, if it is in the device's memory

# By cudaDataType.
_DTYPES = {
    0: torch.float32,
    1: torch.float64,
    2: torch.float16,
    3: torch.int8,
    4: torch.complex64,
    5: torch.complex128,
    10: torch.int32,
    14: torch.bfloat16,
    28: torch.float8_e4m3fn,
    29: torch.float8_e5m2,
}
SPANS: ContextVar[list[tuple[int, int]]] = ContextVar("operands")  # of this thread's call
PLAIN, TRANSPOSED, CONJUGATED = range(3)  # cublasOperation_t


class Status(IntEnum):
    SUCCESS = 0
    ALLOC_FAILED = 3
    INVALID_VALUE = 7
    EXECUTION_FAILED = 13
    NOT_SUPPORTED = 15


class StatusError(Exception):
    def __init__(self, status: Status, why: str) -> None:
        super().__init__(why)
        self.status = status


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise StatusError(Status.INVALID_VALUE, complaint)


def check_supported(condition: object, complaint: str) -> None:
    if not condition:
        raise StatusError(Status.NOT_SUPPORTED, complaint)


def dtype_of(data_type: int) -> torch.dtype:
    check_supported(data_type in _DTYPES, f"it takes no cudaDataType {data_type}")
    return _DTYPES[data_type]


def widened(dtype: torch.dtype) -> torch.dtype:
    """That of its sums."""
    if dtype.itemsize >= 4:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def on_device(address: int, dtype: torch.dtype, sizes: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    check(min(sizes, default=0) >= 0, "a size is negative")
    check_supported(min(strides, default=0) >= 0, "a stride is negative")
    device = torch.device("cuda", torch.cuda.current_device())
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype, device=device)
    check(address, "an operand is a null pointer")
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    SPANS.get().append((address, span * dtype.itemsize))
    storage = torch._C._construct_storage_from_data_pointer(address, device, span * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, sizes, strides)


def on_host(address: int, dtype: torch.dtype) -> Tensor:
    """One element."""
    check(address, "a scalar is a null pointer")
    return torch.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype=dtype)[0]


def matrix(
    address: int,
    dtype: torch.dtype,
    rows: int,
    columns: int,
    ld: int,
    op: int = PLAIN,
    batch: tuple[int, ...] = (),
) -> Tensor:
    """Its sizes are those after `op`. A batch is a count and a stride."""
    if op != PLAIN:
        rows, columns = columns, rows
    check(ld >= max(rows, 1), f"a leading dimension is {ld}, and its matrix has {rows} rows")
    return applied(op, on_device(address, dtype, (*batch[:1], rows, columns), (*batch[1:], 1, ld)))


def applied(op: int, operand: Tensor) -> Tensor:
    check(op in (PLAIN, TRANSPOSED, CONJUGATED), f"{op} is no cublasOperation_t that it takes")
    return operand if op == PLAIN else operand.mT if op == TRANSPOSED else operand.mH


def addresses(array: int, count: int) -> list[int]:
    """They are in the device's memory, so this waits for the stream."""
    check_supported(
        not torch.cuda.is_current_stream_capturing(),
        "torchport cannot capture a call with arrays of pointers in a graph. Use the strided form.",
    )
    return on_device(array, torch.int64, (count,), (1,)).tolist()


@dataclass(frozen=True)
class Vector:
    """With a negative increment, BLAS starts at the far end."""

    address: int
    dtype: torch.dtype
    size: int
    increment: int

    def stored(self) -> Tensor:
        return on_device(self.address, self.dtype, (max(self.size, 0),), (abs(self.increment),))

    def read(self) -> Tensor:
        return self.stored().flip(0) if self.increment < 0 else self.stored()

    def write(self, values: Tensor) -> None:
        self.stored().copy_(values.flip(0) if self.increment < 0 else values)


@dataclass(frozen=True)
class Call:
    """What its handle says."""

    has_device_scalars: bool
    math_mode: int

    def scale(self, address: int, dtype: torch.dtype) -> Scale:
        return (
            on_device(address, dtype, (), ()) if self.has_device_scalars else on_host(address, dtype).item()
        )

    def give(self, address: int, dtype: torch.dtype, result: Tensor) -> None:
        (on_device(address, dtype, (), ()) if self.has_device_scalars else on_host(address, dtype)).copy_(
            result
        )


def is_zero(scale: Scale) -> bool:
    return not isinstance(scale, Tensor) and scale == 0


def scaled(scale: Scale, values: Tensor) -> Tensor:
    """As in BLAS, a scale of zero leaves the values unread, so their NaNs do not spread."""
    dtype = widened(values.dtype)
    if isinstance(scale, Tensor):
        return torch.where(scale == 0, 0, values.to(dtype) * scale.to(widened(scale.dtype)))
    if scale == 0:
        return values.new_zeros(values.shape, dtype=dtype)
    return values.to(dtype) if scale == 1 else values.to(dtype) * scale


def store(out: Tensor, values: Tensor) -> None:
    """Narrow results saturate."""
    if out.dtype is torch.int8:
        values = (values.round() if values.is_floating_point() else values).clamp(-128, 127)
    elif out.dtype.itemsize == 1:
        values = values.clamp(torch.finfo(out.dtype).min, torch.finfo(out.dtype).max)
    out.copy_(values)
