"""Picking, summing and normalising the rows of sparse tensors."""

import functools
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.registry import composite
from torchport.dispatch.composites.sparse import coo_like, matching, rows_of, starts_of
from torchport.kernels.declines import require


def _sparse_axis(x: Tensor, dim: int) -> int:
    require(-x.dim() <= dim < x.dim(), "a dimension is out of range")
    require(dim % x.dim() < x.sparse_dim(), "the dimension is a dense one")
    return dim % x.dim()


@composite("index_select", layout="Sparse")
def _select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    require(x.is_sparse and index.layout == torch.strided, "the index is sparse")
    require(index.dim() == 1 and index.dtype == torch.long, "the index is not a vector of int64")
    require(index.device == x.device, "the index is on another device")
    axis, shape = _sparse_axis(x, dim), list(x.shape)
    size, shape[axis] = shape[axis], len(index)
    require(not ((index < -size) | (index >= size)).any(), "an index is out of range")
    keys, order = x._indices()[axis].sort(stable=True)
    places, entries = matching(index.where(index >= 0, index + size), starts_of(keys, size))
    indices = x._indices()[:, order[entries]]
    indices[axis] = places
    return torch.sparse_coo_tensor(indices, x._values()[order[entries]], shape, check_invariants=False)


def _lines(x: Tensor, dim: int) -> Tensor:
    """For each entry of a coalesced tensor, a number that it shares with those in its line along `dim`."""
    require(x.dtype in (torch.float, torch.double), "the values are not float32 or float64")
    axis, keys = _sparse_axis(x, dim), x._indices().new_zeros(x._nnz())
    for other, coordinates in enumerate(x._indices()):
        if other != axis:
            keys.mul_(x.size(other)).add_(coordinates)
    lines: Tensor = keys.unique(return_inverse=True)[1]
    return lines


def _sum_of_line(values: Tensor, lines: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add_(0, lines, values)[lines]


def _softmax(is_log: bool, x: Tensor, dim: int, half_to_float: bool) -> Any:
    require(not half_to_float, "the result is to be wider than the input")
    x = x.coalesce()
    lines, values = _lines(x, dim), x._values()
    if len(values):
        spread = lines.view(-1, *[1] * x.dense_dim()).expand_as(values)
        values = (
            values - torch.full_like(values, -torch.inf).scatter_reduce_(0, spread, values, "amax")[lines]
        )
    sums = _sum_of_line(values.exp(), lines)
    return coo_like(x, x._indices().clone(), values - sums.log() if is_log else values.exp() / sums, True)


def _softmax_backward(is_log: bool, grad: Tensor, output: Tensor, dim: int, x: Tensor) -> Any:
    require(grad.is_sparse and grad.sparse_dim() == output.sparse_dim(), "the gradient has another layout")
    output = output.coalesce()
    lines, values = _lines(output, dim), output._values()
    grads = grad.sparse_mask(output)._values()
    if is_log:
        found = grads - values.exp() * _sum_of_line(grads, lines)
    else:
        found = values * (grads - _sum_of_line(grads * values, lines))
    return coo_like(output, output._indices().clone(), found, True)


for _name, _is_log in (("_sparse_softmax", False), ("_sparse_log_softmax", True)):
    composite(_name, layout="Sparse")(functools.partial(_softmax, _is_log))
    composite(f"{_name}_backward_data", layout="Sparse")(functools.partial(_softmax_backward, _is_log))


@composite("_sparse_csr_sum.dim_dtype", layout="SparseCsr")
def _sum_compressed(
    x: Tensor, dims: list[int], keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    require(x.layout == torch.sparse_csr and x.dim() == 2, "the input is no CSR matrix")
    require(keepdim and all(-2 <= dim < 2 for dim in dims), "a dimension is dropped or out of range")
    require(
        x.is_floating_point() and dtype in (None, x.dtype), "the values are integers, or change their dtype"
    )
    axes = {dim % 2 for dim in dims or (0, 1)}
    indices = torch.stack([rows_of(x.crow_indices(), x._nnz()), x.col_indices().long()])
    for axis in axes:
        indices[axis] = 0
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return (
        torch.sparse_coo_tensor(indices, x.values(), shape, check_invariants=False).coalesce().to_sparse_csr()
    )
