"""The operators that, with some arguments, make the CPU wait for the card. traits.WAITS has the rest."""

from collections.abc import Callable
from typing import Any

import torch

from torchport.dispatch import releases
from torchport.dispatch.card.rules import Call, rule
from torchport.profiles import Profile

aten = torch.ops.aten


def _waits(overloads: str, condition: Callable[[Call], object] = lambda call: True) -> None:
    @rule(overloads)
    def wait(call: Call) -> Any:
        tensor = next(each for each in call.arguments.values() if isinstance(each, torch.Tensor))
        if not (tensor.is_cuda and tensor.numel() and condition(call)):
            return None
        results = call.run()
        torch.cuda.current_stream(tensor.device).synchronize()
        return results


def register(profile: Profile) -> None:
    # For a solver's verdict, a count, or the bounds of the values.
    _waits("cholesky cholesky.out _linalg_eigh _linalg_eigh.eigenvalues")
    _waits("_to_sparse _to_sparse.sparse_dim _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc")
    _waits("linalg_matrix_exp", lambda call: call.self.size(-1) > 1)
    _waits("histc histc.out", lambda call: call.min == call.max)
    _waits("segment_reduce", lambda call: call.lengths is not None and not call.unsafe)
    _waits("isin.Tensor_Tensor isin.Tensor_Tensor_out", _sorts_its_values)
    _waits(
        """linalg_cholesky_ex linalg_cholesky_ex.L linalg_lu_factor_ex linalg_lu_factor_ex.out linalg_inv_ex
        linalg_inv_ex.inverse _linalg_solve_ex _linalg_solve_ex.result""",
        lambda call: call.check_errors,
    )
    if not releases.since(2, 14):  # to test the deviations' sign
        _waits("normal.Tensor_Tensor normal.Tensor_Tensor_out normal.float_Tensor normal.float_Tensor_out")

    @rule("_linalg_svd _linalg_svd.U")
    def singular_values(call: Call) -> Any:
        is_known = call.driver in ("gesvd", "gesvdj", "gesvda")  # the CPU's kernel refuses any
        left, values, right = call.run(driver=None) if is_known else call.run()
        if call.A.numel():
            torch.cuda.current_stream(call.A.device).synchronize()
        # The solver gives its transpose by columns.
        return left, values, right if "Vh" in call.arguments else right.contiguous()

    # These read the value to the CPU.
    @rule("masked_fill_.Tensor")
    def masked_fill(call: Call) -> Any:
        return (
            aten.masked_fill_.Scalar(call.self, call.mask, call.value.item())
            if _has_its_value_there(call)
            else None
        )

    @rule("index_fill_.int_Tensor")
    def index_fill(call: Call) -> Any:
        if not _has_its_value_there(call):
            return None
        return aten.index_fill_.int_Scalar(call.self, call.dim, call.index, call.value.item())

    @rule("repeat_interleave.Tensor")
    def repeat_in_a_graph(call: Call) -> Any:
        """The CPU's kernel cannot be rehearsed, as it compares the counts with the size."""
        repeats, size = call.repeats, call.output_size
        if size is None or repeats.dim() != 1 or not torch.cuda.is_current_stream_capturing():
            return None
        places = torch.arange(size, device=repeats.device)
        return torch.searchsorted(repeats.cumsum(0), places, right=True, out_int32=repeats.dtype == torch.int)


def register_between_devices() -> None:
    """Apart, as every `x[i] = number` pays for it."""

    @rule("fill_.Tensor")
    def fill(call: Call) -> Any:
        is_read = _has_its_value_there(call) and call.value.device != call.self.device
        return call.self.fill_(call.value.item()) if is_read else None


def _has_its_value_there(call: Call) -> bool:
    value = call.value
    return isinstance(value, torch.Tensor) and value.is_cuda and value.dim() == 0 and bool(call.self.is_cuda)


def _sorts_its_values(call: Call) -> bool:
    """With many values to test for, PyTorch sorts."""
    return bool(call.test_elements.numel() >= int(10 * call.elements.numel() ** 0.145))
