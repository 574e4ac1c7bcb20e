import contextlib
from unittest import mock

import torch
from on_device.support import no_fallbacks, to_device
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from torchport.dispatch import planned, shim

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def randn(*sizes, dtype=F32):
    return torch.randn(sizes).to(dtype)


def agrees(function, *arguments, **tolerances):
    """The results, and the arguments afterwards, are the CPU's; and nothing fell back to it."""
    on_device = tree_map(to_device, arguments)
    with no_fallbacks():
        actual = function(*on_device)
    assert_close(
        (actual, on_device),
        (function(*arguments), arguments),
        check_device=False,
        equal_nan=True,
        **tolerances,
    )


def trains(function, *arguments, tolerance=None):
    """The results and the gradients are as near to the CPU's in float64 as their dtype allows."""

    def run(convert):
        leaves = [
            convert(x).requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x for x in arguments
        ]
        results = tree_leaves(function(*leaves))
        weights = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).to(
            arguments[0].dtype
        )
        wanted = [x for x in leaves if torch.is_tensor(x) and x.requires_grad]
        return [*results, *torch.autograd.grad(results[0], wanted, weights.to(results[0]))]

    with no_fallbacks():
        actual = run(to_device)
    tolerance = tolerance or {F32: 2e-5, F16: 4e-3, BF16: 3e-2, torch.double: 1e-10}[arguments[0].dtype]
    for ours, exact in zip(
        actual, run(lambda x: x.double() if x.is_floating_point() else x.clone()), strict=True
    ):
        scale = exact.abs().nan_to_num(0, 0).max().item() if exact.numel() else 0
        assert_close(ours.cpu().to(exact.dtype), exact, rtol=0, atol=tolerance * scale, equal_nan=True)


@contextlib.contextmanager
def tuned(**numbers):
    """For calls of a kind that has not been planned before."""
    tuning = planned.planner.target_of(0).tuning
    before = dict(vars(tuning))
    vars(tuning).update(numbers)
    shim.part("templates").forget()
    try:
        yield
    finally:
        vars(tuning).update(before)
        shim.part("templates").forget()


@contextlib.contextmanager
def planned_kernels(rewrite=lambda source: source):
    """Yields the names of those that get planned."""
    target, names = planned.planner.target_of(0), set()

    def load(name, defines, source, *rest, load=target.load):
        names.add(name.removeprefix("torchport_"))
        return load(name, defines, rewrite(source), *rest)

    with mock.patch.object(target, "load", load):
        yield names


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
