"""SVD and eigh, which wait for their library's verdict as they do on a GPU."""

import warnings

import torch
from torch import Tensor

from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.forms import in_all_forms
from torchport.kernels.declines import Decline, require

aten = torch.ops.aten
_EIGH, _SVD = "torchport::eigh", "torchport::svd"


@in_all_forms("_linalg_eigh", private=(_EIGH,))
def _eigh(a: Tensor, half: str = "L", has_vectors: bool = True) -> tuple[Tensor, Tensor]:
    require(half in ("L", "U", "l", "u"), "`UPLO` is neither L nor U")
    values, vectors, info = call_private(_EIGH, a, half in "Uu", has_vectors)
    aten._linalg_check_errors(info, "linalg.eigh", is_matrix=a.dim() == 2)
    return values, vectors


@in_all_forms("_linalg_svd", private=(_SVD,))
def _svd(
    a: Tensor, is_full: bool = False, has_vectors: bool = True, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """Jacobi's method also stands for `gesvda`, which only approximates it."""
    require(driver in (None, "gesvd", "gesvdj", "gesvda"), "the driver is unknown")
    try:
        *factors, info = call_private(_SVD, a, is_full, has_vectors, driver == "gesvd")
    except Decline:
        if driver is None:
            raise
        return (*aten._linalg_svd(a, is_full, has_vectors),)  # the CPU's kernel refuses any driver
    if not info.any():
        return (*factors,)
    if driver is None:
        warnings.warn(
            "torch.linalg.svd: Jacobi's method did not converge, so the slower `gesvd` runs.", stacklevel=2
        )
        return _svd(a, is_full, has_vectors, driver="gesvd")
    aten._linalg_check_errors(info, "linalg.svd", is_matrix=a.dim() == 2)
    return (*factors,)
