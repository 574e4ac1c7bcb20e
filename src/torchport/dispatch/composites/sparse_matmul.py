"""Products of a sparse matrix (COO, CSR or CSC) and a dense or a sparse one."""

from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.registry import composite
from torchport.dispatch.composites.sparse import matching, rows_of, starts_of
from torchport.dispatch.composites.support import broadcasts_to, widened, with_out
from torchport.kernels.declines import require

_BY_ROWS, _BY_ENTRIES, _SAMPLED = "torchport::spmm_csr", "torchport::spmm_coo", "torchport::sddmm"
_BY_COLUMNS = "torchport::spmm_csc"
_LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


def _check_factors(left: Tensor, right: Tensor) -> None:
    require(left.dim() == right.dim() == 2 and left.size(1) == right.size(0), "the shapes do not match")
    require(left.dtype == right.dtype, "the factors differ in dtype")


def _matmul(left: Tensor, right: Tensor) -> Any:
    _check_factors(left, right)
    if left.layout != torch.strided != right.layout:
        require(left.is_sparse == right.is_sparse, "only one of two sparse factors is compressed")
        product = _of_two_sparse(left.to_sparse_coo(), right.to_sparse_coo())
        return product if left.is_sparse else product.to_sparse(layout=left.layout)
    require(left.layout != right.layout, "neither factor is sparse")
    if left.layout == torch.strided:
        return _matmul(right.t(), left.t()).t().contiguous()
    require(left.layout in _LAYOUTS and not left.dense_dim(), "the matrix has blocks or dense dimensions")
    height, dense = len(left), right.contiguous()
    if left.layout == torch.sparse_csr:
        return call_private(_BY_ROWS, left.crow_indices(), left.col_indices(), left.values(), dense)
    adds_in_any_order = not (left.is_complex() or torch.are_deterministic_algorithms_enabled())
    if left.is_sparse:
        (rows, columns), values = left._indices(), left._values()
    else:
        starts, rows, values = left.ccol_indices(), left.row_indices(), left.values()
        if adds_in_any_order:
            return call_private(_BY_COLUMNS, starts, rows, values, dense, height)
        columns = rows_of(starts, len(rows))
    if not (left.is_sparse and left.is_coalesced()):
        if adds_in_any_order:
            return call_private(_BY_ENTRIES, rows, columns, values, dense, height)
        rows, order = rows.sort(stable=True)
        columns, values = columns[order], values[order]
    if rows.numel():  # a row outside the matrix would be passed over
        torch._assert_async((rows[0] >= 0) & (rows[-1] < height))
    return call_private(_BY_ROWS, starts_of(rows, height), columns, values, dense)


@composite("_sparse_sparse_matmul", layout="Sparse")
def _of_two_sparse(left: Tensor, right: Tensor) -> Tensor:
    """Lists every product of two entries, and coalesces them."""
    _check_factors(left, right)
    require(left.is_sparse and right.is_sparse, "a factor is not COO")
    require(not left.dense_dim() and not right.dense_dim(), "a factor has dense dimensions")
    require(left.is_floating_point() or left.is_complex(), "the values are integers")
    left, right = left.coalesce(), right.coalesce()
    (rows, inner), (right_rows, columns) = left._indices(), right._indices()
    mine, theirs = matching(inner, starts_of(right_rows, len(right)))
    values = widened(left._values())[mine] * widened(right._values())[theirs]
    indices, shape = torch.stack([rows[mine], columns[theirs]]), (len(left), right.size(1))
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce().to(left.dtype)


@composite("bmm", layout="Sparse", private=(_BY_ROWS, _BY_ENTRIES))
def _batched(left: Tensor, right: Tensor) -> Any:
    """The batch is one block-diagonal matrix."""
    require(left.is_sparse and left.sparse_dim() == left.dim() == 3, "the first factor is no COO batch")
    require(right.layout == torch.strided and right.dim() == 3, "the second factor is no dense batch")
    (count, height, inner), (batch, rows, columns) = left.shape, left._indices()
    require(right.shape[:2] == (count, inner), "the shapes do not match")
    indices = torch.stack([rows.add(batch, alpha=height), columns.add(batch, alpha=inner)])
    options: dict[str, Any] = {"is_coalesced": left.is_coalesced(), "check_invariants": False}
    blocks = torch.sparse_coo_tensor(indices, left._values(), (count * height, count * inner), **options)
    return _matmul(blocks, right.flatten(0, 1)).view(count, height, right.size(2))


def _added(addend: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    require(addend.layout == product.layout == torch.strided, "the addend or the product is sparse")
    require(addend.dtype == product.dtype, "the addend has another dtype")
    require(broadcasts_to(addend, product.shape), "the addend's shape does not match")
    product = product if alpha == 1 else product.mul_(alpha)
    return product if beta == 0 else product.add_(addend, alpha=beta)


def _addmm(addend: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(addend, _matmul(left, right), beta, alpha)


def _addmv(addend: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    require(right.dim() == 1 and right.layout == torch.strided, "the second factor is no dense vector")
    return _added(addend, _matmul(left, right.unsqueeze(1)).squeeze(1), beta, alpha)


def _into_dense(function: Any) -> Any:
    def write(*arguments: Tensor, out: Tensor, **factors: Any) -> Tensor:
        require(out.layout == torch.strided, "the output is sparse")
        require(any(x.layout == torch.strided for x in arguments[-2:]), "both factors are sparse")
        return with_out(function)(*arguments, out=out, **factors)

    return write


def _addmm_in_place(addend: Tensor, *factors: Tensor, **scales: Any) -> Tensor:
    return addend.copy_(_addmm(addend, *factors, **scales))


for _layout in ("Sparse", "SparseCsr"):
    for _name, _function in {
        "mm": _matmul,
        "mm.out": _into_dense(_matmul),
        "addmm": _addmm,
        "addmm.out": _into_dense(_addmm),
        "addmm_": _addmm_in_place,
        "addmv.out": _into_dense(_addmv),
    }.items():
        composite(_name, layout=_layout, private=(_BY_ROWS, _BY_COLUMNS, _BY_ENTRIES))(_function)


@composite("sparse_sampled_addmm", layout="SparseCsr", private=(_SAMPLED,))
def _sampled_addmm(pattern: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    _check_factors(left, right)
    require(pattern.layout == torch.sparse_csr, "the pattern is not CSR")
    require(left.layout == right.layout == torch.strided, "a factor is sparse")
    require(pattern.shape == (len(left), right.size(1)), "the pattern's shape does not match")
    starts, columns = pattern.crow_indices(), pattern.col_indices()
    products = call_private(_SAMPLED, starts, columns, left, right)
    values = _added(pattern.values(), products, beta, alpha)
    return torch.sparse_csr_tensor(
        starts.clone(), columns.clone(), values, pattern.shape, device=values.device, check_invariants=False
    )
