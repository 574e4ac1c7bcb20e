"""Products and convolution: by the driver's libraries, and by our own kernels."""

import pytest
import torch
import torch.nn.functional as F
from conformance.launch import IS_LONG

from torchport.session import activation

from .checks import BF16, F32, randn, trains, tuned

CONVOLUTIONS = {
    "strided": (F.conv2d, (3, 8, 11, 9), (16, 8, 3, 3), {"stride": 2, "padding": 1}),
    "grouped": (F.conv2d, (2, 6, 9, 9), (4, 3, 2, 3), {"groups": 2, "dilation": (2, 1)}),
    "transposed": (F.conv_transpose2d, (2, 4, 5, 6), (4, 4, 3, 3), {"stride": 2, "output_padding": 1}),
    "1d": (F.conv1d, (2, 4, 20), (4, 1, 5), {"groups": 4, "padding": 2}),
    "3d": (F.conv3d, (2, 2, 5, 6, 7), (3, 2, 2, 3, 3), {}),
}


@pytest.fixture(autouse=True)
def exact_floats():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_products(dtype):
    trains(F.linear, randn(70, 40, dtype=dtype), randn(72, 40, dtype=dtype), randn(72, dtype=dtype))
    trains(lambda a, b: a.mT @ b[:, ::2], randn(3, 17, 65, dtype=dtype), randn(3, 34, 5, dtype=dtype))


def test_unaligned_products_are_padded():
    with tuned(padded_edge=8, padded_work=8):
        trains(F.linear, randn(33, 40, dtype=BF16), randn(67, 40, dtype=BF16), randn(67, dtype=BF16))


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("enabled", [True, False])
def test_convolution(name, enabled):
    function, x, weight, options = CONVOLUTIONS[name]
    with torch.backends.cudnn.flags(enabled=enabled, allow_tf32=False):
        trains(lambda *tensors: function(*tensors, **options), randn(*x), randn(*weight), randn(weight[0]))


DIRECT = {
    "depthwise": (F.conv2d, (2, 6, 21, 19), (6, 1, 5, 5), {"groups": 6, "padding": 2}),
    "small groups": (F.conv2d, (2, 12, 23, 18), (24, 4, 3, 3), {"groups": 3, "stride": 2, "padding": 1}),
    "dilated": (F.conv1d, (3, 4, 301), (12, 1, 4), {"groups": 4, "dilation": 3, "stride": 9, "padding": 5}),
    "patches": (F.conv3d, (2, 3, 6, 11, 16), (5, 3, 2, 5, 5), {"stride": (2, 5, 5)}),
}


@pytest.mark.parametrize(
    ("name", "is_channels_last"),
    [
        *((name, name == "small groups") for name in DIRECT),
        *[("depthwise", True), ("small groups", False)] * IS_LONG,
    ],
)
def test_direct_convolution_in_runs(name, is_channels_last):
    function, x, weight, options = DIRECT[name]
    x = randn(*x).contiguous(
        memory_format=torch.channels_last if is_channels_last else torch.contiguous_format
    )
    with torch.backends.cudnn.flags(enabled=False), tuned(small=64):
        trains(lambda *tensors: function(*tensors, **options), x, randn(*weight))


def test_a_group_sees_no_nan_of_another():
    x = randn(2, 8, 20, 21)
    x[:, :4] = torch.nan
    with torch.backends.cudnn.flags(enabled=False), tuned(small=64):
        out = F.conv2d(x.cuda(), randn(8, 4, 3, 3).cuda(), groups=2).cpu()
    assert out[:, :4].isnan().all() and out[:, 4:].isfinite().all()


@pytest.mark.parametrize(
    "flags",
    [{"enabled": False}, {"enabled": True, "benchmark": True}, {"enabled": True, "deterministic": True}],
)
def test_channels_last_convolution(flags):
    x = randn(3, 8, 11, 9, dtype=BF16).contiguous(memory_format=torch.channels_last)
    with torch.backends.cudnn.flags(**flags):
        trains(lambda a, w: F.conv2d(a, w, padding=1), x, randn(16, 8, 3, 3, dtype=BF16))
        assert F.conv2d(x.cuda(), randn(16, 8, 3, 3, dtype=BF16).cuda()).stride(1) == 1


def test_the_report_says_which_convolution_ran():
    x, weight = randn(1, 2, 5, 5).cuda(), randn(2, 2, 3, 3).cuda()
    before = activation.recorder.routines()
    with torch.backends.cudnn.flags(enabled=False):
        F.conv2d(x, weight)
    assert activation.recorder.routines() - before == {"convolution torchport": 1}
    F.conv2d(x, weight)
    if activation.active.driver == "cuda":
        assert (activation.recorder.routines() - before)["convolution cuDNN"] == 1
