"""For packages that ship no GPU tests: their kernels against their own CPU code, or plain PyTorch."""

import copy
import importlib
import itertools

import pytest
import torch
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def both(function, *inputs, **tolerances):
    """Compares the results, and the gradients of the first."""
    outcomes = []
    for device in ("cuda", "cpu"):
        given = [each.to(device, copy=True).requires_grad_(each.is_floating_point()) for each in inputs]
        results = function(*given)
        results = list(results) if isinstance(results, tuple) else [results]
        if results[0].requires_grad:
            weights = torch.linspace(1, 2, results[0].numel()).view_as(results[0]).to(results[0])
            results[0].backward(weights)
        outcomes.append(
            [each.detach().cpu() for each in results + [x.grad for x in given if x.grad is not None]]
        )
    assert_close(*outcomes, **tolerances)


class TestTorchScatter:
    @pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
    @pytest.mark.parametrize(
        "dtype", [torch.float32, torch.float64, torch.int32, torch.int64, torch.float16, torch.bfloat16]
    )
    @pytest.mark.parametrize("width", [(), (3,), (40,), (200,)])
    @pytest.mark.parametrize("form", ["scatter", "segment_coo", "segment_csr"])
    def test_reductions(self, reduce, dtype, width, form):
        package = importlib.import_module("torch_scatter")
        # Small distinct integers, so that no order of summing rounds and no maximum is tied.
        source = (torch.rand(24, *width).argsort(0) - 12).to(dtype)
        if reduce == "mean" and not dtype.is_floating_point:
            source += 12  # segment_coo rounds a negative mean down on a GPU, and towards zero on the CPU
        index = torch.randint(9, (24,))
        if form == "segment_csr":
            index = torch.searchsorted(index.sort().values, torch.arange(10))
        elif form == "segment_coo":
            index = index.sort().values
        options = {"dim": 0} if form == "scatter" else {}
        both(lambda x, at: getattr(package, form)(x, at, reduce=reduce, **options), source, index)

    def test_gathers_and_composites(self):
        package = importlib.import_module("torch_scatter")
        index = torch.randint(50, (5000,)).sort().values
        both(package.gather_coo, torch.randn(50, 7).double(), index)
        both(package.gather_csr, torch.randn(50, 7).double(), torch.searchsorted(index, torch.arange(51)))
        for function in (package.scatter_softmax, package.scatter_max, package.scatter_std):
            both(function, torch.randn(5000).double(), index)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
class TestTorchCluster:
    @pytest.fixture
    def package(self):
        return importlib.import_module("torch_cluster")

    @pytest.mark.parametrize("name", ["knn", "radius"])
    @pytest.mark.parametrize("batches", [1, 3])
    def test_neighbours(self, package, dtype, name, batches):
        def edges(x, y, *batch):
            pairs = package.knn(x, y, 5, *batch) if name == "knn" else package.radius(x, y, 0.2, *batch, 500)
            return (pairs[0] * 1000 + pairs[1]).sort().values

        batch = [torch.arange(count) * batches // count for count in (600, 300)]
        both(edges, torch.rand(600, 3, dtype=dtype), torch.rand(300, 3, dtype=dtype), *batch)

    def test_farthest_points(self, package, dtype):
        both(
            lambda x, batch: package.fps(x, batch, 0.1, False),
            torch.rand(900, 3, dtype=dtype),
            torch.arange(900) // 300,
        )

    def test_grid(self, package, dtype):
        both(
            lambda *given: package.grid_cluster(*given).long(),
            torch.rand(2000, 2, dtype=dtype),
            torch.tensor([0.1, 0.3], dtype=dtype),
        )

    def test_nearest(self, package, dtype):
        x, y = torch.rand(40, 4, dtype=dtype), torch.rand(1500, 4, dtype=dtype)
        assert_close(package.nearest(x.cuda(), y.cuda()).cpu(), torch.cdist(x, y).argmin(1))

    def test_random_algorithms_keep_to_the_edges(self, package, dtype):
        nodes = torch.arange(300, device="cuda")
        row, column = torch.cat([nodes, nodes]), torch.cat([nodes + 1, nodes - 1]) % 300
        # The second draws with cuRAND. It rejects no step: after that the package's kernel loses its row.
        for p in (1, 0.5):
            steps = package.random_walk(row, column, nodes, 8, p=p, q=p).diff() % 300
            assert set(steps.unique().tolist()) == {1, 299}
        clusters = package.graclus_cluster(row, column, torch.rand(600, dtype=dtype, device="cuda"))
        assert clusters.bincount().max() == 2 and set(((nodes - clusters) % 300).tolist()) <= {0, 1, 299}


class TestChamferdist:
    @pytest.mark.parametrize(("size", "neighbours"), itertools.product([2, 3, 12], [1, 4, 40]))
    def test_neighbours(self, size, neighbours):
        find = importlib.import_module("chamferdist.chamfer").knn_points
        both(
            lambda a, b: tuple(find(a, b, K=neighbours)[:2]),
            torch.rand(2, 90, size),
            torch.rand(2, 70, size),
            atol=1e-4,
            rtol=1e-4,
        )


class TestAcceleratedScan:
    # Past 4096 the package itself is wrong, also when nvcc builds it for a real GPU.
    @pytest.mark.parametrize("length", [32, 64, 128, 512, 2048])
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_warp_scan(self, length, dtype):
        kernel, reference = (
            importlib.import_module(f"accelerated_scan.{name}").scan for name in ("warp", "ref")
        )
        tolerance = 1e-4 if dtype == torch.float32 else 0.1
        gates, tokens = torch.rand(2, 2, 4, length).to(dtype)
        both(
            lambda a, b: (kernel if a.is_cuda else reference)(a, b),
            gates,
            tokens,
            atol=tolerance,
            rtol=tolerance,
        )


class TestSru:
    @pytest.mark.parametrize("bidirectional", [False, True])
    @pytest.mark.parametrize("use_tanh", [False, True])
    def test_layers(self, bidirectional, use_tanh):
        model = (
            importlib.import_module("sru")
            .SRU(12, 20, bidirectional=bidirectional, use_tanh=use_tanh)
            .double()
        )
        models = {"cpu": model, "cuda": copy.deepcopy(model).cuda()}
        both(lambda x: models[x.device.type](x), torch.randn(15, 4, 12).double(), atol=1e-5, rtol=1e-5)


class TestMambaSsm:
    @pytest.mark.parametrize("length", [100, 700, 2500])
    def test_selective_scan(self, length):
        kernels = importlib.import_module("selective_scan_cuda")
        u, delta, b, c = (
            torch.rand(shape, device="cuda") for shape in 2 * [(1, 3, length)] + 2 * [(1, 1, 4, length)]
        )
        a = -torch.rand(3, 4, device="cuda")
        state, expected = torch.zeros(3, 4), []
        for step in range(length):
            rate = delta[0, :, step, None].cpu()
            state = (rate * a.cpu()).exp() * state + rate * u[0, :, step, None].cpu() * b[0, :, :, step].cpu()
            expected.append((state * c[0, :, :, step].cpu()).sum(1))
        result = kernels.fwd(u, delta, a, b, c, None, None, None, False)[0]
        assert_close(result[0].cpu(), torch.stack(expected, 1), atol=1e-3, rtol=1e-3)


class TestTorchsort:
    @pytest.mark.parametrize("name", ["soft_rank", "soft_sort"])
    @pytest.mark.parametrize("regularization", ["l2", "kl"])
    @pytest.mark.parametrize("shape", [(1, 5), (70, 33)])
    def test_ranks_and_sorts(self, name, regularization, shape):
        function = getattr(importlib.import_module("torchsort"), name)
        both(lambda x: function(x, regularization, 0.1), torch.rand(shape).double())


class TestDiscountedCumsum:
    @pytest.mark.parametrize("side", ["left", "right"])
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    @pytest.mark.parametrize("shape", [(1, 2), (8, 65), (3, 1000)])
    def test_sums(self, side, dtype, shape):
        function = getattr(importlib.import_module("torch_discounted_cumsum"), f"discounted_cumsum_{side}")
        gamma = torch.linspace(0.5, 0.9, shape[0], dtype=dtype)
        both(function, torch.rand(shape, dtype=dtype), gamma, atol=1e-3, rtol=1e-3)
