"""Rarer operators, and rarer calls of common ones, stay on the device."""

import pytest
import torch
import torch.nn.functional as F
from on_device.support import no_fallbacks
from torch import distributions

from .checks import agrees, randn, trains


@pytest.mark.parametrize("how", ["sum", "mean", "max", "prod"])
def test_segments(how):
    x, lengths = randn(2, 6, 3).round(), torch.tensor([[2, 0, 4], [1, 5, 0]])
    trains(lambda x, n: torch.segment_reduce(x, how, lengths=n, axis=1, initial=1), x, lengths)
    agrees(lambda x, n: torch.segment_reduce(x, how, offsets=n), x[0], torch.tensor([0, 2, 2, 5]))


@pytest.mark.parametrize("lengths", [[2, 9], [5, -1], [1, 1]])
def test_wrong_segments_are_reported(lengths):
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.segment_reduce(randn(4).cuda(), "sum", lengths=torch.tensor(lengths).cuda())
        torch.cuda.synchronize()


def test_sets():
    x = torch.randint(2, (12, 3, 1))
    agrees(lambda x: (x.mode(0), x.mode(1, True), x.nonzero_static(size=30, fill_value=-7)), x)
    for dim in (0, 1):
        agrees(
            lambda x, dim: (x.unique(True, True, True, dim), x.unique_consecutive(True, True, dim)), x, dim
        )


@pytest.mark.parametrize("offset", [-9, -1, 0, 2, 9])
def test_triangles(offset):
    for places in (torch.tril_indices, torch.triu_indices):
        agrees(lambda x, places=places: places(4, 6, offset, device=x.device), randn(1))


def test_distances_and_margins():
    x, labels = randn(3, 4), torch.tensor([[3, 0, -1, 1], [1, 1, 2, -1], [-1, 0, 0, 0]])
    trains(F.pdist, x)
    trains(lambda x, t: F.multi_margin_loss(x, t, 2, 0.7, x.detach()[0].abs()), x, torch.tensor([1, 0, 3]))
    trains(lambda x, t: F.multilabel_margin_loss(x, t, reduction="none"), x, labels)


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling(rank):
    pool = getattr(F, f"fractional_max_pool{rank}d_with_indices")
    samples, counts = torch.rand(2, 2, rank), (3, 5, 4)[:rank]
    trains(lambda x: pool(x, 2, counts, _random_samples=samples.to(x)), randn(2, 2, *(7, 9, 11)[:rank]))


def test_fake_quantisation():
    x, scales, zeros = randn(3, 9), torch.tensor([0.1, 0.2, 0.03]), torch.tensor([0, 3, 7], dtype=torch.int)
    agrees(torch.ops.aten.fake_quantize_per_tensor_affine_cachemask, x, 0.1, 3, 0, 15)
    agrees(torch.fake_quantize_per_tensor_affine, x, scales[:1], zeros[1:2], 0, 15)
    agrees(torch.ops.aten.fake_quantize_per_channel_affine_cachemask, x, scales, zeros, 0, 0, 15)


def test_empty_and_integral_inputs():
    agrees(lambda x: (F.glu(x, 1), x.roll(1, 0), F.pixel_shuffle(x, 2), F.logsigmoid(x)), randn(0, 4, 2, 2))
    trains(lambda x, weight: F.group_norm(x, 2, weight), randn(0, 4, 3), randn(4))
    agrees(
        lambda x: (F.pixel_shuffle(x, 2), x[0].trace(), x.narrow_copy(0, -3, 2)), torch.randint(9, (4, 3, 3))
    )
    agrees(lambda x: torch.linspace(4.3, -3, 50, dtype=x.dtype, device=x.device), torch.tensor(1))
    trains(lambda x: F.pad(x, (-4, 3), "replicate"), randn(2, 3))


def test_composites_have_every_form():
    x = randn(3, 4)
    agrees(lambda x: torch.linalg.cross(x[:, :3], x[:, 1:], out=x.new_empty(0)), x)
    agrees(lambda x: torch.nonzero(x > 0, out=x.new_empty(0, dtype=torch.long)), x)
    agrees(lambda x: (x.renorm_(2, 0, 0.5), F.rrelu(x, inplace=True)), x)
    with pytest.raises(RuntimeError, match="Long"):
        torch.nonzero(x.cuda(), out=x.cuda())


def assert_follows(drawn, below):
    """Kolmogorov's test, at a level of about one in a million."""
    values, counts = drawn.cpu().double().unique(return_counts=True)
    assert (counts.cumsum(0) / len(drawn) - below(values)).abs().max() < 2.7 / len(drawn) ** 0.5


@pytest.mark.parametrize("size", [0.3, 4.0, 40.0, 3000.0])
def test_distributions(size):
    x, exact = torch.full([20_000], size, device="cuda"), torch.tensor(size, dtype=torch.double)
    with no_fallbacks():
        assert_follows(torch._standard_gamma(x), lambda value: torch.igamma(exact, value))
        assert_follows(torch.poisson(x), lambda value: torch.igammac(value + 1, exact))
        hits = distributions.Binomial(exact.ceil(), 0.3)
        sums = hits.log_prob(hits.enumerate_support()).exp().cumsum(0)
        assert_follows(torch.binomial(x.ceil(), x.new_full((), 0.3)), lambda value: sums[value.long()])
        assert not torch.poisson(x).equal(torch.poisson(x))


def test_simple_distributions():
    x = torch.empty(20_000, device="cuda")
    with no_fallbacks():
        assert_follows(x.cauchy_(1, 2), distributions.Cauchy(1, 2).cdf)
        assert_follows(x.geometric_(0.2), lambda value: 1 - 0.8**value)
        assert_follows(torch._sample_dirichlet(x.new_ones(len(x), 2))[:, 0], lambda value: value)
        assert_follows(F.rrelu(x.fill_(-1), 0.25, 0.75, training=True), lambda value: 2 * value + 1.5)


@pytest.mark.filterwarnings("ignore:The reduce argument")
def test_empty_inputs_and_older_forms():
    agrees(lambda x: (x.norm(dim=1), x.histc(3)), torch.empty(2, 0))
    agrees(lambda z: (torch.conj_physical(z), z.conj_physical_()), torch.randn(5, dtype=torch.cfloat))
    agrees(lambda x, at: x.scatter(0, at, x, reduce="add"), torch.randn(3), torch.tensor([0, 0, 2]))
