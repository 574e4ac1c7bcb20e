"""QR, SVD and eigh, which need a vendor's library, and what is made of Householder reflectors."""

import contextlib
import itertools

import pytest
import torch
from conformance.launch import IS_LONG
from on_device.support import no_fallbacks
from torch import linalg
from torch.testing import assert_close

from torchport.dispatch import planned
from torchport.kernels.problems import Spectrum

from .checks import F32, agrees
from .test_solvers import C64, C128, F64, FLAGS, general, matches, positive

DTYPES = (F32, C64, F64, C128) if IS_LONG else (C64,)
# Alone, in a batch that is one call, and in one that is taken in turn.
SHAPES = (7, 7), (9, 4), (4, 9), (3, 2, 5, 3), (2, 3, 5), (2, 40, 36), (0, 3), (3, 0), (0, 2, 2)


def on_the_device():
    """Only where the driver has the library."""
    return no_fallbacks() if planned.planner.target_of(0).has_provider(Spectrum) else contextlib.nullcontext()


def is_near(actual, expected):
    tolerance = 2e-5 if actual.dtype in (F32, C64) else 1e-12
    assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=tolerance * max(1, *expected.shape[-2:]))


def is_orthonormal(q):
    is_near(q.cpu().mH @ q.cpu(), torch.eye(q.size(-1), dtype=q.dtype).expand(*q.shape[:-2], -1, -1))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_qr(dtype):
    for shape, mode in itertools.product(SHAPES, ("reduced", "complete")):
        a = torch.randn(shape, dtype=dtype)
        with on_the_device():
            (q, r), only_r = linalg.qr(a.cuda(), mode), linalg.qr(a.cuda(), "r").R
        expected = linalg.qr(a, mode)
        assert (q.shape, r.shape) == (expected.Q.shape, expected.R.shape)
        is_near(q.cpu() @ r.cpu(), a)
        is_near(only_r.cpu().abs(), linalg.qr(a, "r").R.abs())
        is_orthonormal(q)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_svd(dtype):
    for shape, is_full in itertools.product(SHAPES, FLAGS):
        a, count = torch.randn(shape, dtype=dtype), min(shape[-2:])
        for driver in (None, "gesvd"):
            with on_the_device():
                (u, s, vh), values = (
                    linalg.svd(a.cuda(), is_full, driver=driver),
                    linalg.svdvals(a.cuda(), driver=driver),
                )
            expected = linalg.svd(a, is_full)
            assert (u.shape, vh.shape) == (expected.U.shape, expected.Vh.shape)
            is_near(s, expected.S)
            is_near(values, expected.S)
            is_near(u.cpu()[..., :count] * s.cpu().unsqueeze(-2) @ vh.cpu()[..., :count, :], a)
            is_orthonormal(u)
            is_orthonormal(vh.mH)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_eigh(dtype):
    for shape, half in itertools.product(((7, 7), (3, 2, 5, 5), (2, 40, 40), (0, 0), (0, 2, 2)), "LU"):
        a = torch.randn(shape, dtype=dtype)
        a.diagonal(0, -2, -1).copy_(a.diagonal(0, -2, -1).real)
        with on_the_device():
            (values, vectors), alone = linalg.eigh(a.cuda(), half), linalg.eigvalsh(a.cuda(), half)
        kept = a.tril() if half == "L" else a.triu().mH
        is_near(values, linalg.eigvalsh(a, half))
        is_near(alone, values)
        is_near(vectors.cpu() * values.cpu().unsqueeze(-2) @ vectors.cpu().mH, kept + kept.tril(-1).mH)


def test_gradients_and_what_is_made_of_them():
    def run(a, b):
        a = a.clone().requires_grad_()
        u, _, vh = linalg.svd(a, full_matrices=False)
        values, vectors = linalg.eigh(a.mT @ a)
        results = (
            u @ vh,
            vectors * values.sqrt().unsqueeze(-2) @ vectors.mT,
            linalg.qr(a).R.square(),
            linalg.pinv(a),
        )
        results += tuple(linalg.lstsq(x, y, driver="gels").solution for x, y in ((a, b), (a.mT, b[:, :4])))
        return results, torch.autograd.grad(sum(x.sin().sum() for x in results), a), linalg.matrix_rank(a)

    a, b = general(2, 6, 4, dtype=F64), torch.randn(2, 6, 3, dtype=F64)
    with on_the_device():
        actual = run(a.cuda(), b.cuda())
    assert_close(actual, run(a, b), check_device=False)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_products_of_reflectors(dtype):
    packed, tau = torch.geqrf(torch.randn(2, 9, 4, dtype=dtype))
    matches(linalg.householder_product, packed, tau)
    matches(linalg.householder_product, packed, tau[:, :2] * torch.tensor([0, 0.7]))
    for left, is_adjoint in itertools.product(FLAGS, FLAGS):
        matches(
            torch.ormqr,
            packed,
            tau,
            torch.randn((2, 9, 3) if left else (2, 3, 9), dtype=dtype),
            left,
            is_adjoint,
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_matrix_exponential(dtype):
    a = torch.randn(4, 5, 5, dtype=dtype) * torch.tensor([0, 0.01, 1, 30]).view(-1, 1, 1)
    agrees(linalg.matrix_exp, a - a.mH, rtol=0, atol=1e-4 if dtype in (F32, C64) else 1e-12)


def test_a_graph_captures_the_libraries_on_its_own_stream():
    def run(a):
        factor = linalg.cholesky_ex(a).L
        solved = linalg.solve_triangular(factor, a, upper=False)
        return solved, linalg.lu_factor_ex(a).LU, torch.fft.irfft(torch.fft.rfft(a)), pattern.to(a.device) @ a

    pattern, graph = torch.eye(130).roll(1, 0).to_sparse_csr(), torch.cuda.CUDAGraph()
    a, later = positive(130, 130).cuda(), positive(130, 130)
    expected, pattern = run(later), pattern.cuda()
    run(a)
    with torch.cuda.graph(graph):
        results = run(a)
    a.copy_(later)
    graph.replay()
    assert_close(results, expected, check_device=False, rtol=0, atol=1e-4)


def test_errors_are_pytorchs():
    a = torch.ones(3, 4)
    for function, x, words in (
        (linalg.eigh, a, "must be batches of square matrices"),
        (linalg.svd, a[0], "at least 2 dimensions"),
        (linalg.qr, a.long(), "floating point or complex"),
        (lambda x: linalg.qr(x, "other"), a, "unrecognized mode"),
    ):
        with pytest.raises(RuntimeError, match=words):
            function(x.cuda())
