"""Fourier transforms, by each of the three algorithms."""

from functools import partial

import pytest
import torch
from on_device.support import no_fallbacks, to_device
from torch.testing import assert_close

from kernels.in_process.checks import F16, F32, randn, trains, tuned

fft = torch.fft


def is_near(function, x, tolerance=None):
    """To the CPU's result in float64, as a share of its largest value."""
    with no_fallbacks():
        actual = function(to_device(x))
    exact = function(x.to(torch.cdouble if x.is_complex() else torch.double))
    tolerance = tolerance or 25 * torch.finfo(x.dtype).eps
    assert_close(actual.cpu().to(exact.dtype), exact, rtol=0, atol=tolerance * exact.abs().max().item())
    return actual


@pytest.mark.parametrize("length", [1, 2, 3, 8, 60, 343, 400, 2048, 11, 97, 4096, 6300, 2053])
def test_every_kind_of_length(length):
    for function in (fft.fft, fft.ifft, lambda x: fft.irfft(x, length, norm="ortho")):
        is_near(function, randn(3, length, dtype=F32) + 1j * randn(3, length))
    is_near(fft.rfft, randn(3, length))


def test_float64():
    for length in (30, 13, 2000):
        is_near(lambda x: fft.irfft(fft.rfft(x) * 1j, x.size(-1)), torch.randn(2, length, dtype=torch.double))


def test_a_length_that_is_split_twice():
    with tuned(fft_bytes=128):
        is_near(fft.fft, torch.randn(2, 840, dtype=torch.cfloat))


def test_more_signals_than_a_group_takes():
    is_near(lambda x: fft.rfft(x, dim=0), randn(6, 701))
    is_near(fft.rfft, randn(701, 6))


# Of rfftn, of fftn and ifftn, and of irfftn, as stock PyTorch gives them on an NVIDIA GPU.
STRIDES = {
    (3,): [(24, 96, 4, 1), (36, 144, 6, 1), (300, 60, 10, 1)],
    (1,): [(18, 1, 3, 72), (30, 1, 5, 120), (288, 1, 48, 8)],
    (2, 3): [(24, 96, 4, 1), (36, 144, 1, 6), (300, 60, 10, 1)],
    (0, 1): [(1, 4, 12, 72), (1, 4, 20, 120), (8, 1, 32, 192)],
    (3, 0): [(1, 108, 18, 3), (1, 144, 24, 4), (1, 216, 36, 6)],
    (1, 0, 2): [(4, 16, 1, 80), (6, 24, 1, 120), (10, 40, 1, 200)],
    (0, 1, 2, 3): [(6, 24, 1, 120), (30, 1, 5, 120), (60, 240, 10, 1)],
}


@pytest.mark.parametrize("dims", STRIDES)
def test_several_dimensions_and_the_strides_of_a_gpu(dims):
    real, (of_real, of_complex, to_real) = randn(5, 6, 4, 7).permute(2, 0, 3, 1)[:, :, 1:], STRIDES[dims]
    for function, x, strides in (
        (fft.rfftn, real, of_real),
        (fft.fftn, real, of_complex),
        (fft.ifftn, real * 1j, of_complex),
        (fft.irfftn, real * (1 + 2j), to_real),
    ):
        assert is_near(partial(function, dim=dims, norm="forward"), x).stride() == strides


def test_half_precision():
    assert is_near(fft.rfft2, randn(2, 8, 16, dtype=F16), 2e-3).dtype == torch.chalf
    with pytest.raises(RuntimeError, match="powers of two"):
        fft.rfft(randn(12, dtype=F16).cuda())


def test_gradients():
    trains(lambda x: fft.irfft2(fft.rfft2(x)[..., :3, :3], (6, 9)), randn(2, 6, 9))
    trains(lambda x, w: torch.stft(x, 20, window=w, return_complex=True).abs(), randn(2, 90), randn(20))


@pytest.mark.parametrize(("size", "step"), [(5, 2), (2, 3), (11, 1)])
def test_overlapping_windows_are_added(size, step):
    trains(lambda x: x.unfold(1, size, step), randn(2, 11, 3))


def test_a_bad_size_gets_pytorchs_error():
    with pytest.raises(RuntimeError, match=r"Invalid number of data points \(0\)"):
        fft.irfft(torch.ones(1, dtype=torch.cfloat, device="cuda"))
