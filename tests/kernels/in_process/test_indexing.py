import pytest
import torch
import torch.nn.functional as F

from .checks import BF16, F32, agrees, deterministic, randn, trains

OUT_OF_RANGE = {
    "index": lambda x, i: x[i],
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "index_put": lambda x, i: x.index_put_((i,), x.new_ones(8)),
    "index_add": lambda x, i: x.index_add_(0, i, x.new_ones(2, 8)),
    "scatter": lambda x, i: x.scatter_(0, i[:, None], 1.0),
    "nll_loss": lambda x, i: F.nll_loss(x[:2, :4], i),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.parametrize("bad", [4, -5, 2**40])
def test_an_index_out_of_range_raises_and_corrupts_nothing(name, bad):
    around = torch.zeros(12, 8, device="cuda")
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for a dimension of size 4"):
        OUT_OF_RANGE[name](around[4:8], torch.tensor([1, bad], device="cuda"))
        torch.cuda.synchronize()
    around[5] = 0
    assert not around.cpu().any()


def test_a_fault_in_a_graph_raises_after_its_replay():
    x, index, graph = (
        torch.ones(4, device="cuda"),
        torch.zeros(1, dtype=torch.long, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        picked = x[index]
    graph.replay()
    assert picked.item() == 1
    index.fill_(9)
    graph.replay()
    with pytest.raises(RuntimeError, match="index 9 is out of bounds"):
        picked.item()


def test_embedding():
    indices = torch.randint(50, (4, 700))
    trains(lambda table, i: F.embedding(i, table, padding_idx=3), randn(50, 24), indices)


@pytest.mark.parametrize("dtype", [F32, BF16, torch.int8, torch.int64])
def test_colliding_updates(dtype):
    index, source = torch.randint(7, (300,)), torch.randint(-1, 2, (300, 3)).to(dtype)
    agrees(lambda x, i, s: x.index_add(0, i, s), torch.zeros(7, 3, dtype=dtype), index, source)


def test_deterministic_updates_come_in_the_order_of_the_cpus():
    index, source = torch.randint(7, (3000,)), randn(3000)
    with deterministic():
        agrees(lambda x, i, s: x.scatter_add(0, i, s), torch.zeros(7), index, source, rtol=0, atol=0)
        agrees(lambda x, i, s: x.index_put((i,), s), torch.zeros(7), index, source, rtol=0, atol=0)


def test_the_backward_of_indexing_is_always_in_order():
    def accumulate(x, index, source):
        return x.transpose(1, 2).index_put((index,), source, accumulate=True)

    with deterministic():  # for the CPU's sake
        expected = accumulate(
            *(arguments := (randn(7, 5, 3), torch.randint(-7, 7, (900,)), randn(900, 3, 5)))
        )
    assert torch.equal(accumulate(*(argument.cuda() for argument in arguments)).cpu(), expected)


@pytest.mark.parametrize("before", [(slice(None),), (...,), (None, slice(1, 3)), ([0, 2, 5],)], ids=str)
def test_writes_through_a_later_axis(before):
    def write(x, index):
        x[(*before, index)] = -1.5
        x[(*before, index)] *= 2
        return x

    mask = torch.tensor([True, False, True, True, False])
    agrees(write, randn(6, 5), mask)
    agrees(lambda x: write(x, mask), randn(6, 5))  # the mask stays on the CPU
    agrees(write, randn(6, 5), [0, 3, -1])


def test_selections_of_nothing():
    agrees(lambda a: (a.nonzero(), a[a > 0], a.unique(True, True, True)), torch.ones(0, 3))
    agrees(lambda a: (a.bincount(minlength=3), a.unique_consecutive(True, True)), torch.arange(0))
    agrees(lambda a: a.index_put_((a[:, 0] > 0,), a * 2, accumulate=True), torch.ones(0, 3))
    agrees(lambda a: (a[0].nonzero(), a[1].nonzero()), torch.arange(2))


def test_membership_of_numbers_and_across_dtypes():
    def members(x):
        return (
            torch.isin(x, 2),
            torch.isin(2.5, x, invert=True),
            torch.isin(x, x / 2),
            torch.isin(x[0, 0], x.int()),
        )

    agrees(members, torch.arange(12).view(3, 4))


def test_masks_and_cpu_indices():
    x = randn(6, 50)
    agrees(lambda a: (a[a > 0], a[:, [3, 1]], a.nonzero(), a.masked_select(a < 0)), x)
    agrees(lambda a: a.index_put_((a[:, 0] > 0,), a.new_ones(50)), x)
    agrees(lambda a: a.__setitem__(a > 0, 2.0) or a, x)


@pytest.mark.parametrize("sizes", [(2049,), (3, 7000), (20000,)])
def test_sorting_rows_of_several_tiles(sizes):
    for x in (torch.randint(50, sizes), randn(*sizes).index_fill(-1, torch.tensor([0, 2048]), torch.nan)):
        agrees(lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True)), x)


def test_the_gradient_of_indexing_with_rows_of_several_axes():
    index = torch.randint(5, (40,))
    trains(lambda x: x[index.to(x.device)] * x[:, :1, :][index.to(x.device)], randn(5, 3, 4))
    agrees(
        lambda x, i, v: x[:, :, :2].index_put_((i,), v, accumulate=True),
        randn(5, 3, 4),
        index,
        randn(40, 1, 2),
    )
