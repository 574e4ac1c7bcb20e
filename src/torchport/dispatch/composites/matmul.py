"""Matrix products with an `out_dtype`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.registry import gpu_only
from torchport.dispatch.composites.support import widened, widened_dtype, with_out


def _with_out_dtype(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def multiply(*arguments: Any, **factors: Any) -> Tensor:
        *tensors, dtype = arguments
        left, right = tensors[-2:]
        if left.dtype != right.dtype:
            raise RuntimeError(f"input dtypes must be the same, but got {left.dtype} and {right.dtype}")
        if dtype not in (left.dtype, widened_dtype(left.dtype)):
            raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
        if not (left.is_floating_point() or left.is_complex()):
            raise NotImplementedError(f'"{product.__name__}" not implemented for {left.dtype} on a GPU')
        return product(*map(widened, tensors), **factors).to(dtype)

    return multiply


for _product in (torch.mm, torch.bmm, torch.addmm, torch.baddbmm):
    gpu_only(f"{_product.__name__}.dtype")(_with_out_dtype(_product))
    gpu_only(f"{_product.__name__}.dtype_out")(with_out(_with_out_dtype(_product)))
