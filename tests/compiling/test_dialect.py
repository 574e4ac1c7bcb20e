"""Inductor's dialect back end, on a driver that runs our kernels. Each result is compared with the CPU's."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import metrics
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from compiling.support import DEVICE, GPU

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def on_device(values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), values)


def agrees(function, *inputs, compiled=None, **tolerances):
    """The inputs are compared too, as the function may write them."""
    given = on_device(inputs)
    actual = (compiled or torch.compile(function, fullgraph=True))(*given)
    expected = function(*inputs)
    tolerances = tolerances or {"atol": 2e-4, "rtol": 2e-4}
    for one, other in zip(tree_leaves([actual, given]), tree_leaves([expected, inputs]), strict=True):
        assert_close(one, other, check_device=False, equal_nan=True, **tolerances)


def uncached():
    metrics.reset()
    return torch.compiler.config.patch(force_disable_caches=True)


def test_a_chain_and_its_reductions_are_one_kernel():
    def chain(x, bias, weight):
        y = F.gelu(x + bias)
        return y, F.layer_norm(y, y.shape[-1:], weight).softmax(-1), y.argmax(-1)

    with uncached():
        agrees(chain, torch.randn(9, 200), torch.randn(200), torch.randn(200))
    assert metrics.generated_kernel_count == 1


def test_sizes_may_change():
    def step(x, scale):
        rotated = torch.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)
        return (rotated * scale).log_softmax(-1), x.sum(0) / x.shape[1]

    compiled = torch.compile(step, dynamic=True, fullgraph=True)
    for rows, length in ((5, 24), (7, 40), (300, 18)):
        agrees(step, torch.randn(rows, 3, length), 0.5, compiled=compiled)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


def test_long_rows_and_columns_are_split():
    def statistics(row, columns):
        spread, mean = torch.var_mean(columns, 0)
        return row.softmax(-1), row.argmin(-1), (columns - mean) / spread, columns.amax(0)

    row = torch.randn(2, 70_000)
    row[0, 40_000] = row[0, 60_000] = -9
    agrees(statistics, row, torch.randn(1500, 40) + 100)


def test_layouts_and_dtypes():
    def mixed(x, y, counts):
        return (
            (x.t() + y).contiguous(),
            F.pad(y, (3, 1)).half(),
            (counts // 3 % 5 > 1).any(1),
            x.t().sin().argmax(),
        )

    counts = torch.randint(-20, 20, (6, 33), dtype=torch.int16)
    agrees(mixed, torch.randn(136, 150), torch.randn(150, 136).bfloat16(), counts, atol=1e-3, rtol=1e-3)


def test_indices_and_writes_in_place():
    def update(table, places, totals, running):
        rows = table[places]
        running.mul_(0.9).add_(rows.mean(1))
        return totals.index_add_(0, places.abs(), rows), rows - running[:, None]

    places = torch.tensor([3, -1, 3, 0, 3])
    agrees(update, torch.randn(7, 64), places, torch.zeros(7, 64), torch.randn(5))


def test_an_index_out_of_range_is_reported_and_damages_nothing():
    whole = torch.zeros(3, 4, device=DEVICE)
    write = torch.compile(lambda rows, places: rows.index_put_((places + 1,), torch.ones((), device=DEVICE)))
    with pytest.raises(
        RuntimeError, match=r"index 2 is out of bounds for a dimension of size 2, in an .*fused"
    ):
        write(whole[:2], torch.tensor([0, 1], device=DEVICE))
        GPU.synchronize()
    assert whole.sum(1).tolist() == [0, 4, 0]


def test_random_numbers_follow_the_seed_and_their_distributions():
    @torch.compile
    def draw(x):
        return F.dropout(x, 0.25), torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, -3, 4)

    x = torch.ones(20_000, device=DEVICE)
    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    torch.manual_seed(1)
    assert_close(draw(x), first, atol=0, rtol=0)
    assert not any(torch.equal(*pair) for pair in zip(first, second, strict=True))
    kept, uniform, normal, whole = (each.cpu() for each in first)
    moments = [(kept == 0).float().mean(), uniform.mean(), uniform.var(), normal.mean(), normal.std()]
    assert_close(torch.stack(moments), torch.tensor([0.25, 0.5, 1 / 12, 0, 1]), atol=0.025, rtol=0)
    assert uniform.unique().numel() > 19_900 and whole.unique().tolist() == list(range(-3, 4))


def test_a_graph_captures_fused_kernels():
    compiled, x = torch.compile(lambda x: (x * x).sum(1)), torch.ones(4, 50, device=DEVICE)
    compiled(x)
    graph = GPU.CUDAGraph() if DEVICE == "cuda" else GPU.XPUGraph()
    with GPU.graph(graph):
        result = compiled(x)
    x.fill_(2)
    graph.replay()
    assert result.tolist() == [200] * 4


def test_gradients_that_would_need_atomics_come_from_our_kernels():
    def loss(table, tokens):
        image = F.embedding(tokens, table).relu()
        return F.max_pool2d(F.interpolate(image, scale_factor=2, mode="bicubic"), 3, 2).square().sum()

    table, tokens = torch.randn(3, 4, requires_grad=True), torch.randint(3, (1, 2, 5))
    result = torch.compile(loss)(table.to(DEVICE), tokens.to(DEVICE))
    with torch.profiler.profile() as profile:
        actual = torch.autograd.grad(result, table)
    assert_close(actual, torch.autograd.grad(loss(table, tokens), table), atol=1e-3, rtol=1e-4)
    kept = {
        f"aten::{name}_backward"
        for name in ("embedding_dense", "upsample_bicubic2d", "max_pool2d_with_indices")
    }
    assert kept <= {event.name for event in profile.events()}
