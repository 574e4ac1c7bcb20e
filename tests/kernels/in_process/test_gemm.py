"""Our own gemm, with the library out of the way. Whole numbers make every sum exact, in any order."""

import contextlib
import itertools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conformance.launch import IS_LONG
from on_device.support import no_fallbacks, to_device
from torch.testing import assert_close

from torchport.dispatch import planned
from torchport.kernels.plan import Plan
from torchport.kernels.problems import ByteGemm, Gemm

from .checks import BF16, F16, F32, planned_kernels, randn, tuned

IN_TILES = {"unit_work": 0, "plain_tile_work": 0, "has_plain_tiles": True}


@contextlib.contextmanager
def own_gemm(**numbers):
    """Yields the names of the kernels that get planned."""
    target = planned.planner.target_of(0)

    def routine(problem, routine=target.routine):
        return None if isinstance(problem, Gemm | ByteGemm) else routine(problem)

    with tuned(**numbers), mock.patch.object(target, "routine", routine), planned_kernels() as names:
        yield names


def whole(*sizes, dtype, is_transposed=False, pads=True):
    """NaNs lie around a matrix that `pads`, whose lines start at multiples of 16 bytes."""
    if is_transposed:
        return whole(*sizes[:-2], sizes[-1], sizes[-2], dtype=dtype, pads=pads).mT
    values = torch.randint(-3, 4, sizes).to(dtype)
    if not pads or not dtype.is_floating_point:
        return values
    padded = torch.full((*sizes[:-1], sizes[-1] // 8 * 8 + 8), torch.nan, dtype=dtype)
    return padded[..., : sizes[-1]].copy_(values)


def moved(x):
    storage = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    return to_device(storage).as_strided(x.shape, x.stride(), x.storage_offset())


def is_exact(function, *arguments):
    on_device = [moved(x) for x in arguments]
    with no_fallbacks():
        actual = function(*on_device)
    wide = function(*(x.to(torch.cdouble if x.is_complex() else torch.double) for x in arguments))
    assert_close(actual.cpu(), wide.to(actual.dtype), rtol=0, atol=0)


@contextlib.contextmanager
def tf32(is_allowed=True):
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, is_allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


LAYOUTS = list(itertools.product((False, True), repeat=2))
SOME = [
    (BF16, False, (False, False)),
    (F16, False, (True, True)),
    (F32, False, (True, False)),
    (F32, True, (False, True)),
]
ALL = [
    (*kind, layout) for kind in ((BF16, False), (F16, False), (F32, False), (F32, True)) for layout in LAYOUTS
]


@pytest.mark.parametrize(("dtype", "in_tf32", "layout"), ALL if IS_LONG else SOME)
def test_tiles_and_their_edges(dtype, in_tf32, layout):
    left = whole(2, 131, 203, dtype=dtype, is_transposed=layout[0])
    right = whole(2, 203, 136 + layout[0], dtype=dtype, is_transposed=layout[1])
    with own_gemm(**IN_TILES) as kernels, tf32(in_tf32):
        is_exact(torch.bmm, left, right)
    assert kernels == {"matrix_tiles"}


def test_bytes_in_tiles():
    left, right = (torch.randint(-128, 128, sizes, dtype=torch.int8) for sizes in ((37, 1104), (1104, 136)))
    with own_gemm() as kernels:
        assert torch.equal(torch._int_mm(left.cuda(), right.cuda()).cpu(), left.int() @ right.int())
    assert {"matrix_tiles", "add_parts"} <= kernels


def test_unaligned_and_shared_factors_are_copied():
    left, right = whole(3, 129, 75, dtype=BF16, pads=False), whole(75, 144, dtype=BF16, pads=False)
    with own_gemm(**IN_TILES) as kernels:
        is_exact(lambda a, b: torch.bmm(a, b[:, ::2].expand(3, -1, -1)), left, right)
    assert "matrix_tiles" in kernels


@pytest.mark.parametrize("depth", [72, 1100])
def test_the_epilogue_of_tiles(depth):
    left, right = whole(70, depth, dtype=BF16), whole(depth, 136, dtype=BF16, is_transposed=True)
    bias, addend = whole(136, dtype=BF16), whole(70, 136, dtype=BF16)
    with own_gemm(**IN_TILES) as kernels:
        is_exact(torch._addmm_activation, bias, left, right)
        assert kernels == {"matrix_tiles", *["add_parts"] * (depth > 1000)}
        is_exact(lambda *given: torch.addmm(*given, beta=2, alpha=-0.5), addend, left, right)


@pytest.mark.parametrize("has_library", [True, False])
def test_gelu_is_approximated_as_on_a_gpu(has_library):
    bias, left, right = randn(9), randn(5 + has_library, 7), randn(7, 9)
    with contextlib.nullcontext() if has_library else own_gemm(), no_fallbacks():
        actual = torch._addmm_activation(bias.cuda(), left.cuda(), right.cuda(), use_gelu=True)
    assert_close(actual.cpu(), F.gelu(left @ right + bias, approximate="tanh"))


def test_tf32_is_used_only_where_allowed():
    left, right = torch.full((130, 64), 1 + 2**-15), torch.ones(64, 130)
    with own_gemm(**IN_TILES):
        is_exact(torch.mm, left, right)
        with tf32():
            is_rounded = (left.cuda() @ right.cuda()).eq(64).all().item()
    assert is_rounded == ("TF32" in planned.planner.target_of(0).matrix_dtypes)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype", "is_transposed"),
    [(200, 1024, 1, BF16, False), (72, 5000, 3, F32, True), (1, 777, 131, F16, False)],
)
def test_a_matrix_times_vectors(rows, depth, columns, dtype, is_transposed):
    left, right = (
        whole(2, rows, depth, dtype=dtype, is_transposed=is_transposed),
        whole(2, depth, columns, dtype=dtype),
    )
    with own_gemm() as kernels:
        is_exact(
            lambda *given: torch.baddbmm(*given, beta=3), whole(2, rows, columns, dtype=dtype), left, right
        )
    assert "matrix_vector" in kernels


def test_long_sums_are_split():
    x, y = (torch.complex(*whole(2, 50_000, dtype=F32)) for _ in range(2))
    with own_gemm() as kernels:
        is_exact(torch.vdot, x, y)
        assert kernels == {"matrix_vector", "add_parts"}
        is_exact(torch.mm, whole(9, 1999, dtype=F32), whole(1999, 20, dtype=F32))
        assert kernels == {"matrix_vector", "matmul", "add_parts"}


CONVOLUTIONS = {
    "strided": (F.conv2d, (2, 70, 9, 8), (72, 70, 3, 3), {"stride": 2, "padding": 1}),
    "gaps": (F.conv1d, (3, 136, 50), (132, 68, 2), {"stride": 4, "dilation": 2, "padding": 3, "groups": 2}),
    "few filters": (F.conv2d, (2, 70, 9, 8), (130, 70, 2, 3), {}),
    "3d": (F.conv3d, (1, 72, 4, 5, 6), (72, 72, 2, 3, 1), {"dilation": (2, 1, 1), "padding": (0, 2, 1)}),
    "transposed": (
        F.conv_transpose2d,
        (2, 66, 4, 3),
        (66, 80, 3, 2),
        {"stride": (3, 2), "output_padding": 1},
    ),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    list(itertools.product(CONVOLUTIONS, (BF16, F32))) if IS_LONG else [("strided", BF16), ("gaps", BF16)],
)
def test_convolution_as_an_implicit_gemm(name, dtype):
    convolve, image, weight, options = CONVOLUTIONS[name]

    def with_gradients(*inputs):
        out = convolve(*(x.requires_grad_() for x in inputs), **options)
        grad = torch.randint(-2, 3, out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        return torch.cat([x.detach().flatten() for x in (out, *torch.autograd.grad(out, inputs, grad))])

    with own_gemm(**IN_TILES) as kernels, torch.backends.cudnn.flags(enabled=False):
        is_exact(with_gradients, whole(*image, dtype=dtype), whole(*weight, dtype=dtype))
    assert {"convolve", "convolve_for_weights"} <= kernels


@pytest.mark.parametrize("width", [64, 256])
def test_narrow_and_wide_tiles(width):
    """A card with little local memory has no wide ones."""
    left, right = whole(131, 330 + width, dtype=BF16, is_transposed=True), whole(330 + width, 328, dtype=BF16)

    def choose(plan, subject, sizes, work, options):
        return width if width in options else options[0]

    with own_gemm(**IN_TILES), mock.patch.object(Plan, "choose", choose):
        is_exact(torch.mm, left, right)
        is_exact(F.linear, left.contiguous(), right.T.contiguous())
