"""Converting, coalescing, adding and masking sparse tensors.

Most other operators of theirs are PyTorch's own code, which calls these: see `traits.ANY_DEVICE_IF_SPARSE`.
"""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.registry import composite
from torchport.dispatch.composites.support import broadcasts_to, with_out
from torchport.kernels.declines import Decline, require

aten = torch.ops.aten
_TRANSPOSE = "torchport::transpose_csr"
_FLIPPED = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}


def coo_like(like: Tensor, indices: Tensor, values: Tensor, is_coalesced: bool) -> Any:
    return aten._sparse_coo_tensor_with_dims_and_tensors(
        like.sparse_dim(),
        like.dense_dim(),
        like.shape,
        indices,
        values,
        dtype=values.dtype,
        layout=torch.sparse_coo,
        device=values.device,
        is_coalesced=is_coalesced,
    )


@composite("_convert_indices_from_coo_to_csr")
def starts_of(rows: Tensor, height: int, *, out_int32: bool = False) -> Tensor:
    """Where each row begins among sorted entries, and where the last ends."""
    require(rows.dim() == 1 and not rows.is_floating_point() and height >= 0, "an argument is not valid")
    if not rows.numel():
        return rows.new_zeros(height + 1, dtype=torch.int if out_int32 else torch.long)
    return torch.searchsorted(
        rows.contiguous(), torch.arange(height + 1, device=rows.device), out_int32=out_int32
    )


def rows_of(starts: Tensor, entries: int) -> Tensor:
    """The row of each entry, for each matrix of a batch."""
    if not entries or not starts.numel():
        return starts.new_zeros(*starts.shape[:-1], entries)
    places = torch.arange(entries, dtype=starts.dtype, device=starts.device).expand(*starts.shape[:-1], -1)
    return torch.searchsorted(starts[..., 1:].contiguous(), places.contiguous(), right=True)


def matching(rows: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs each place in `rows` with each entry of the row that it names."""
    if not len(rows):
        return rows.long(), rows.long()
    firsts = starts.index_select(0, rows)
    counts = starts[1:].index_select(0, rows) - firsts
    places = torch.repeat_interleave(counts)
    return places, torch.arange(len(places), device=rows.device) + (firsts + counts - counts.cumsum(0))[
        places
    ]


@composite("_convert_indices_from_csr_to_coo")
def _coordinates(
    starts: Tensor, columns: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    require(starts.dim() == columns.dim() > 0 and starts.size(-1), "an argument is not valid")
    indices = [rows_of(starts, columns.size(-1)), columns][:: -1 if transpose else 1]
    batch = (torch.arange(size, device=starts.device) for size in columns.shape[:-1])
    grids = torch.meshgrid(*batch, indexing="ij") if columns.dim() > 1 else ()
    whole = (*(grid.unsqueeze(-1).expand_as(columns) for grid in grids), *indices)
    return torch.stack([each.flatten().to(torch.int if out_int32 else torch.long) for each in whole])


composite("_convert_indices_from_coo_to_csr.out")(with_out(starts_of))
composite("_convert_indices_from_csr_to_coo.out")(with_out(_coordinates))


def _keys(x: Tensor) -> Tensor:
    """Each entry's place, were the sparse dimensions one."""
    keys = x._indices().new_zeros(x._nnz())
    for size, coordinates in zip(x.shape, x._indices(), strict=False):
        keys.mul_(size).add_(coordinates)
    return keys


@composite("_coalesce", layout="Sparse")
def _coalesce(x: Tensor) -> Any:
    indices, values = x._indices(), x._values()
    if len(values) < 2:
        return coo_like(x, indices.clone(), values.clone(), True)
    require(values.numel(), "the values are empty")
    unique, owners = _keys(x).unique(return_inverse=True)
    if values.is_floating_point() or values.is_complex():  # this adds in a fixed order, as PyTorch does
        parts = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        sums = aten.embedding_dense_backward(parts.reshape(len(values), -1), owners, len(unique), -1, False)
        sums = sums.view(len(unique), *parts.shape[1:])
        sums = torch.view_as_complex(sums) if values.is_complex() else sums
    else:
        sums = values.new_zeros(len(unique), *values.shape[1:]).index_add_(0, owners, values)
    return coo_like(
        x, indices.new_empty(len(indices), len(unique)).index_copy_(1, owners, indices), sums, True
    )


def _transposed(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    with contextlib.suppress(Decline):
        parts: tuple[Tensor, Tensor, Tensor] = call_private(_TRANSPOSE, starts, columns, values, width)
        return parts
    keys, order = columns.sort(stable=True)
    rows = rows_of(starts, len(columns))[order].to(starts.dtype)
    return starts_of(keys, width, out_int32=starts.dtype == torch.int), rows, values[order]


def _converted(layout: torch.layout | None, x: Tensor, /, *arguments: Any, **options: Any) -> Tensor:
    """From a compressed layout. PyTorch's own code does more than this, but some of it only on the CPU."""
    layout = layout or options.get("layout") or torch.sparse_coo
    require(options.get("blocksize") is None, "the result is to have blocks")
    require(options.get("dense_dim") is None and arguments in ((), (None,)), "the dense dimensions are given")
    if layout == torch.sparse_coo:
        found: Tensor = aten._to_sparse.default._op_dk(torch._C.DispatchKey.SparseCsrCPU, x)
        return found
    require(_FLIPPED.get(x.layout) == layout and x.dim() == 2, "it is not between plain CSR and CSC matrices")
    rows = x if x.layout == torch.sparse_csr else x.t()
    parts = _transposed(rows.crow_indices(), rows.col_indices(), rows.values(), rows.size(1))
    return torch.sparse_compressed_tensor(
        *parts, x.shape, layout=layout, device=x.device, check_invariants=False
    )


for _name, _layout in (
    ("_to_sparse", None),
    ("_to_sparse_csr", torch.sparse_csr),
    ("_to_sparse_csc", torch.sparse_csc),
):
    composite(_name, layout="SparseCsr", private=(_TRANSPOSE,))(functools.partial(_converted, _layout))


def _check_result(out: Tensor, x: Any, y: Any) -> torch.dtype:
    dtype = torch.result_type(x, y)
    require(torch.can_cast(dtype, out.dtype), "the output's dtype does not match the result")
    return dtype


@composite("add.out", layout="Sparse")
def _add(x: Tensor, y: Tensor, *, alpha: Any = 1, out: Tensor) -> Tensor:
    require(isinstance(y, Tensor) and y.is_sparse, "the second operand is not sparse")
    require(x.shape == y.shape and x.layout == out.layout, "the shapes or the layouts differ")
    dtype = _check_result(out, x, y)
    require(
        dtype.is_floating_point or dtype.is_complex or isinstance(alpha, int), "`alpha` is not an integer"
    )
    require(y.sparse_dim(), "the second operand has no sparse dimension")
    values = y._values().to(dtype) if alpha == 1 else y._values().to(dtype) * alpha
    if not x.is_sparse:
        require(dtype == out.dtype, "the output has another dtype than the sum")
        if out is not x:
            out.resize_(x.shape).copy_(x)
        return out.index_put_(tuple(y._indices()), values, accumulate=True) if values.numel() else out
    require(x.sparse_dim() == y.sparse_dim(), "the operands differ in their sparse dimensions")
    indices, values = torch.cat([x._indices(), y._indices()], 1), torch.cat([x._values().to(dtype), values])
    total = coo_like(x, indices, values.to(out.dtype), False)
    # Without the second reason, a sum that is added to again and again would grow for ever.
    is_to_merge = (x.is_coalesced() and y.is_coalesced()) or len(values) > x.numel()
    return out.copy_(total.coalesce() if is_to_merge else total)


@composite("add.out", layout="SparseCsr")
def _add_compressed(x: Tensor, y: Tensor, *, alpha: Any = 1, out: Tensor) -> Tensor:
    require(isinstance(y, Tensor) and y.layout == torch.sparse_csr, "the sparse operand is not CSR")
    require(x.layout == out.layout in (torch.strided, y.layout), "the layouts differ")
    if x.layout == torch.strided:
        return _add(x, y.to_sparse_coo(), alpha=alpha, out=out)
    require(x.dim() == 2 and x.shape == y.shape, "the operands are not matrices of one shape")
    require(x.dtype == y.dtype == out.dtype, "the dtypes differ")
    total = x.to_sparse_coo().add(y.to_sparse_coo(), alpha=alpha).to_sparse_csr()
    return out.resize_as_sparse_(total).copy_(total)


@composite("mul.out", layout="Sparse")
def _multiply(x: Any, y: Any, *, out: Tensor) -> Tensor:
    sparse, other = (x, y) if isinstance(x, Tensor) and x.is_sparse else (y, x)
    require(out.is_sparse and sparse.is_sparse, "the output or both operands are dense")
    dtype = _check_result(out, x, y)
    if isinstance(other, Tensor):
        require(other.layout == torch.strided, "both operands are sparse")
        if other.dim():
            is_within = broadcasts_to(other, sparse.shape)
            require(is_within and sparse.sparse_dim(), "the sparse operand has to be broadcast")
            other = other.expand(sparse.shape)[tuple(sparse._indices())]
    values = (sparse._values().to(dtype) * other).to(out.dtype)
    return out.copy_(coo_like(sparse, sparse._indices(), values, sparse.is_coalesced()))


@composite("sparse_mask", layout="Sparse")
def _mask(x: Tensor, mask: Tensor) -> Any:
    require(mask.is_sparse and (x.is_sparse or x.layout == torch.strided), "a tensor is compressed")
    require(x.shape == mask.shape and mask.sparse_dim(), "the shapes differ, or no dimension is sparse")
    values = _values_at(x, mask) if x.is_sparse else x[tuple(mask._indices())]
    return coo_like(mask, mask._indices().clone(), values, mask.is_coalesced())


def _values_at(x: Tensor, mask: Tensor) -> Tensor:
    require(x.sparse_dim() == mask.sparse_dim(), "the operands differ in their sparse dimensions")
    x, wanted = x.coalesce(), _keys(mask)
    if not x._nnz() or not len(wanted):
        return x._values().new_zeros(mask._values().shape)
    keys = _keys(x)
    places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return x._values()[places].masked_fill_((keys[places] != wanted).view(-1, *[1] * x.dense_dim()), 0)
