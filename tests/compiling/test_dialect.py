"""Inductor's dialect back end, on a driver that runs our kernels. Each result is compared with the CPU's."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import metrics
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from compiling.support import DEVICE, GPU, wave
from torchport.dispatch import planned

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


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
            x.t().abs().argmax(),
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


def test_gradients_that_would_need_atomics_come_from_our_kernels(monkeypatch):
    monkeypatch.setenv("CI", "true")  # Inductor then refuses an operator that it could have decomposed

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


@pytest.fixture
def small_card(monkeypatch):
    """On which small tensors get the kernels of large ones."""
    torch.zeros((), device=DEVICE)
    target = planned.planner.target_of(0)
    monkeypatch.setattr(target, "units", 1)
    monkeypatch.setattr(target, "threads_per_unit", 256)
    return target


@pytest.mark.parametrize("is_wide", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_threads_that_take_several_runs(small_card, monkeypatch, is_wide):
    def normalise(x, mean, spread):
        return ((x - mean) / spread).relu(), x.flatten()[1:] * 2, x.flatten().view(3, -1).logsumexp(1)

    if is_wide:
        monkeypatch.setattr(small_card.tuning, "narrow_limit", 100)
    agrees(normalise, torch.randn(2001 + 3 * is_wide, 24), torch.randn(24), torch.rand(24) + 1)


@pytest.mark.slow
def test_new_sizes_are_planned_without_python(monkeypatch):
    def function(x):
        return x.softmax(1).transpose(0, 1).contiguous(), x.var(0)

    monkeypatch.setattr(planned, "_PLANS_WITHOUT_TEMPLATES", 0)
    compiled, asked, plan_on = torch.compile(function, dynamic=True), [], planned.planner.plan_on
    monkeypatch.setattr(planned.planner, "plan_on", lambda *given: asked.append(given[1]) or plan_on(*given))
    for rows in range(41, 59, 2):
        asked.clear()
        agrees(function, torch.randn(rows, 100 + rows), compiled=compiled)
    assert not [op for op in asked if op.startswith("torchport::fused")]


@pytest.mark.xfail(raises=pytest.fail.Exception, reason="test_compile.py looks at its finding")
def test_a_fused_kernel_races():
    compiled, x = torch.compile(wave), torch.ones(5, device=DEVICE)
    y = compiled(x)
    with GPU.stream(GPU.Stream()):
        compiled(y)  # reads too early
    GPU.synchronize()


def test_a_kernel_that_reads_half_a_tensor_does_not_race_with_the_other_half():
    compiled, x = torch.compile(lambda x: x[:4] + 1), torch.ones(8, device=DEVICE)
    GPU.synchronize()
    x[4:].zero_()
    with GPU.stream(GPU.Stream()):
        y = compiled(x)
    GPU.synchronize()
    assert y.tolist() == [2] * 4


def test_what_the_dialect_lacks_is_named_and_gone_around(monkeypatch, capsys):
    monkeypatch.setattr("torchport.face.compile.dialect.recording.has_formula", lambda name: False)
    with uncached():
        agrees(torch.sinh, torch.randn(3))
    assert "the dialect has no sinh), so graphs run operator by operator" in capsys.readouterr().err


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.inputs, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.rest = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x):
        heads = self.inputs(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.output(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.rest(self.norms[1](x))


class GPT2(nn.Module):
    def __init__(self, words=50, length=16, width=32):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(Block(width), Block(width), nn.LayerNorm(width))

    def forward(self, tokens):
        logits = self.blocks(self.words(tokens) + self.places.weight) @ self.words.weight.T / 4
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


@pytest.mark.slow
def test_a_small_gpt2_trains():
    def losses(model, loss, tokens):
        optimizer, found = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4), []
        for _ in range(6):
            optimizer.zero_grad()
            found.append(loss(tokens))
            found[-1].backward()
            optimizer.step()
        return torch.stack(found).detach().cpu()

    torch.manual_seed(0)
    model, tokens = GPT2(), torch.randint(50, (2, 16))
    ours = copy.deepcopy(model).to(DEVICE)
    with uncached():
        actual = losses(ours, torch.compile(ours, fullgraph=True), tokens.to(DEVICE))
    assert_close(actual, losses(model, model, tokens), atol=2e-3, rtol=2e-3)
    assert actual[-1] < 0.6 * actual[0] and metrics.generated_kernel_count > 10
