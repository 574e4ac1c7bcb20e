"""What several composites share."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


def check(condition: object, message: str, error: type[Exception] = RuntimeError) -> None:
    """For what a GPU refuses."""
    if not condition:
        raise error(message)


def widened(tensor: Tensor) -> Tensor:
    """GPU kernels compute on 16-bit values in 32 bits."""
    return tensor.to(widened_dtype(tensor.dtype))


def widened_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float if dtype in (torch.half, torch.bfloat16) else dtype


def is_float8(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float8")


def broadcasts_to(tensor: Tensor, shape: torch.Size) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(own in (1, size) for own, size in pairs)


def store(out: Tensor, result: Tensor) -> Tensor:
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def with_out(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def write(*arguments: object, out: Tensor, **options: object) -> Tensor:
        result = function(*arguments, **options)
        if out.dtype != result.dtype:
            raise RuntimeError(
                f"Expected out tensor to have dtype {result.dtype}, but got {out.dtype} instead"
            )
        return store(out, result)

    return write
