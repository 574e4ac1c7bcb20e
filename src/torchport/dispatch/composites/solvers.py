"""The solvers that wait for a value, as a plan cannot, and those that are made of others."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.forms import in_all_forms
from torchport.dispatch.composites.registry import composite
from torchport.dispatch.composites.support import store, widened
from torchport.kernels.declines import require

aten = torch.ops.aten
_DTYPES = torch.float, torch.double, torch.cfloat, torch.cdouble
# Each operator's `out=` overload, and its name in PyTorch's errors.
_CHECKED = {
    "linalg_cholesky_ex": ("L", "torch.linalg.cholesky_ex"),
    "linalg_lu_factor_ex": ("out", "torch.linalg.lu_factor_ex"),
    "linalg_inv_ex": ("inverse", "linalg.inv_ex"),
    "_linalg_solve_ex": ("result", "torch.linalg.solve_ex"),
}


def _checked(op: Any, name: str, *tensors: Tensor, check_errors: bool = False, **options: object) -> Any:
    require(check_errors, "no errors are to be checked")
    results = op(*tensors, **options)
    aten._linalg_check_errors(results[-1], name, is_matrix=tensors[0].dim() == 2)
    return results


for _name, (_out, _in_errors) in _CHECKED.items():
    _packet = getattr(aten, _name)
    composite(_name)(functools.partial(_checked, _packet.default, _in_errors))
    composite(f"{_name}.{_out}")(functools.partial(_checked, getattr(_packet, _out), _in_errors))


@composite("cholesky")
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    require(x.dim() >= 2 and x.size(-1) == x.size(-2), "the input is no square matrix")
    require(x.dtype in _DTYPES, "the input is integral or of low precision")
    aten.cholesky(torch.empty(0, 0))  # for PyTorch's own notice that this operator is deprecated
    results: tuple[Tensor, Tensor] = aten.linalg_cholesky_ex(x, upper=upper)
    factor, info = results
    aten._linalg_check_errors(info, "cholesky", is_matrix=x.dim() == 2)
    return factor


@composite("cholesky.out")
def cholesky_out(x: Tensor, upper: bool = False, *, out: Tensor) -> Tensor:
    require(out.dtype == x.dtype and out.device == x.device, "the output does not match the input")
    return store(out, cholesky(x, upper))


@in_all_forms("linalg_lstsq")
def least_squares(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """By QR, the only method that a GPU has. It takes the matrix for one of full rank."""
    require(driver in (None, "gels"), "only the CPU has this driver")
    require(
        a.dtype in _DTYPES and a.dtype == b.dtype, "a dtype is integral, of low precision or not the other's"
    )
    require(a.dim() >= 2 and a.dim() - b.dim() in (0, 1), "an input has the wrong number of dimensions")
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    b, (rows, columns) = b.unsqueeze(-1) if is_vector else b, a.shape[-2:]
    require(b.dim() == a.dim() and b.size(-2) == rows, "the right-hand side does not match the matrix")
    q, r = torch.linalg.qr(a if rows >= columns else a.mH)
    if rows >= columns:
        x = torch.linalg.solve_triangular(r, _exact_product(q.mH, b), upper=True)
    else:
        x = _exact_product(q, torch.linalg.solve_triangular(r.mH, b, upper=False))
    nothing = a.new_empty(0, dtype=a.dtype.to_real())
    residuals = (_exact_product(a, x) - b).abs().square().sum(-2) if rows > columns else nothing.clone()
    return x.squeeze(-1) if is_vector else x, residuals, a.new_empty(0, dtype=torch.long), nothing


def _exact_product(left: Tensor, right: Tensor) -> Tensor:
    """Never in TF32, whose switch is the whole process's."""
    if torch.backends.cuda.matmul.fp32_precision != "tf32":
        return left @ right
    wide = torch.promote_types(left.dtype, torch.double)
    return (left.to(wide) @ right.to(wide)).to(left.dtype)


@composite("linalg_matrix_exp")
def matrix_exponential(a: Tensor) -> Tensor:
    """Halves each matrix until its norm is at most 1, sums Taylor's series, and squares the sum as often."""
    require(a.dim() >= 2 and a.size(-1) == a.size(-2), "the input is no square matrix")
    require(a.is_floating_point() or a.is_complex(), "the input is integral")
    if a.size(-1) <= 1 or not a.numel():
        return a.exp()
    x = widened(a)
    halvings = (
        x.abs().sum(-2, keepdim=True).amax(-1, keepdim=True).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    )
    powers = [torch.eye(a.size(-1), dtype=x.dtype, device=a.device), x * halvings.neg().exp2()]
    while len(powers) < 5:
        powers.append(_exact_product(powers[-1], powers[1]))
    total = None
    for first in reversed(
        range(0, 20 if x.dtype.to_real() == torch.double else 12, 4)
    ):  # Horner's rule in x ** 4
        total = torch.zeros_like(x) if total is None else _exact_product(total, powers[4])
        for degree, power in enumerate(powers[:4], first):
            total.add_(power, alpha=1 / math.factorial(degree))
    assert total is not None
    for done in range(int(halvings.max())):
        total = _exact_product(total, total).where(halvings > done, total)
    return total.to(a.dtype).contiguous()
