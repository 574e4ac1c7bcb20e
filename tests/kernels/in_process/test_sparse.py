"""Sparse tensors stay on the device."""

import re
from pathlib import Path

import pytest
import torch
import torchgen
from on_device.support import no_fallbacks
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from kernels.in_process.checks import BF16, F32, deterministic, randn, trains
from torchport.dispatch import traits

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
COO, CSR, CSC = LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


def holed(*sizes, dtype=F32):
    """With an empty first row and last column."""
    x = torch.randn(sizes, dtype=torch.promote_types(dtype, F32)) * (torch.rand(sizes) < 0.4)
    x[0], x[..., -1] = 0, 0
    return x.to(dtype)


def repeated(*sizes, sparse_dim=2, dtype=F32):
    """Not coalesced."""
    indices = torch.stack([torch.randint(size, (40,)) for size in sizes[:sparse_dim]])
    return torch.sparse_coo_tensor(indices, (9 * randn(40, *sizes[sparse_dim:])).to(dtype), sizes)


def agrees(function, *arguments, **tolerances):
    on_device = tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments)
    with no_fallbacks():
        actual = function(*on_device)
    assert_close(tree_map_only(torch.Tensor, torch.Tensor.cpu, actual), function(*arguments), **tolerances)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [F32, BF16, torch.cfloat])
def test_products(layout, dtype):
    def on_cpu(*tensors):
        return [tensor.to(torch.promote_types(dtype, F32)) for tensor in tensors]

    a, b, c = holed(7, 9, dtype=dtype), randn(5, 9).T.to(dtype), randn(7, 5, dtype=dtype)
    calls = (
        lambda a, b, c: a @ b,
        lambda a, b, c: c.T @ a,
        lambda a, b, c: a.t() @ c,
        lambda a, b, c: torch.addmm(c, a, b, beta=0.5, alpha=-2),
        lambda a, b, c: torch.addmm(c * torch.nan, a, b, beta=0),
        lambda a, b, c: a @ b[:, 0],
    )
    sparse, tolerance = a.to_sparse(layout=layout).cuda(), 5e-2 if dtype == BF16 else 1e-5
    for call in calls:
        with no_fallbacks():
            actual = call(sparse, b.cuda(), c.cuda())
        assert_close(*on_cpu(actual.cpu()), call(*on_cpu(a, b, c)), atol=tolerance, rtol=tolerance)


def test_products_with_repeated_entries_and_with_none():
    for a in (repeated(4, 5), torch.zeros(4, 5).to_sparse(), torch.zeros(4, 5).to_sparse_csr()):
        agrees(torch.mm, a, randn(5, 3))
        with deterministic():
            agrees(torch.mm, a, randn(5, 3))


@pytest.mark.parametrize("layout", [COO, CSR])
def test_gradients(layout):
    a = holed(7, 9)
    trains(lambda b: a.to(b).to_sparse(layout=layout) @ b, randn(9, 5))

    def grad_of_values(a, b):
        a = a.to_sparse(layout=layout).requires_grad_()
        return torch.autograd.grad(torch.sparse.mm(a, b).square().sum(), a)[0].to_dense()

    agrees(grad_of_values, a, randn(9, 5))


@pytest.mark.parametrize("layout", [COO, CSR])
def test_a_product_of_two_sparse_matrices(layout):
    def run(a, b):
        product = a.to_sparse(layout=layout) @ b.to_sparse(layout=layout)
        return product.to_dense(), product.layout == layout

    for a in (holed(7, 9), torch.zeros(7, 9)):
        agrees(run, a, holed(9, 5))


def test_a_batch_of_products():
    agrees(torch.bmm, repeated(3, 4, 5, sparse_dim=3), randn(3, 5, 2), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("function", [torch.sparse.softmax, torch.sparse.log_softmax])
def test_softmax_and_its_gradient(function):
    def run(x, weights, dim):
        x = x.coalesce().requires_grad_()
        out = function(x, dim)
        return out.to_dense(), torch.autograd.grad(out, x, weights.coalesce())[0].to_dense()

    for sizes, dim in (((6, 7), 1), ((6, 7, 2), 0)):
        x = repeated(*sizes) / 9
        agrees(run, x, x.sin(), dim)


def test_rows():
    x, index = repeated(5, 4, 2), torch.tensor([3, 0, -1, 3])
    agrees(
        lambda x, index: [x.index_select(dim, index).to_dense() for dim in (0, 1)],
        x,
        index,
        atol=1e-5,
        rtol=1e-5,
    )
    a, b = (holed(5, 4).to_sparse_csr() for _ in "ab")
    agrees(
        lambda a, b: [each.to_dense() for each in (a.add(b, alpha=2), a.sum(0, True), a.sum(1, True))], a, b
    )
    agrees(
        lambda x, mask: x.sparse_mask(mask).to_dense(),
        repeated(8, 9),
        repeated(8, 9).coalesce(),
        atol=1e-5,
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("starts", "columns"), [([0, 1, 2], [0, 7]), ([0, 2, 1], [0, 1]), ([1, 1, 2], [0, 1])]
)
def test_a_malformed_matrix_gets_pytorchs_error(starts, columns):
    def make(device, checks=True):
        return torch.sparse_csr_tensor(
            starts, columns, [1.0, 2.0], (2, 3), device=device, check_invariants=checks
        )

    with pytest.raises(RuntimeError) as expected:
        make("cpu")
    with pytest.raises(RuntimeError, match=re.escape(str(expected.value))):
        make("cuda")
    if max(columns) > 2:  # unchecked, it touches no other memory
        with pytest.raises(RuntimeError, match="out of bounds"):
            (make("cuda", checks=False) @ torch.ones(3, 2).cuda()).cpu()


def test_a_sampled_product():
    agrees(
        lambda *given: torch.sparse.sampled_addmm(*given, beta=2, alpha=3),
        *(holed(7, 9).to_sparse_csr(), randn(7, 6), randn(6, 9)),
    )


@pytest.mark.parametrize("source", [torch.strided, *LAYOUTS])
def test_conversions(source):
    for dense in (holed(7, 9), torch.zeros(3, 2)):
        x = dense if source == torch.strided else dense.to_sparse(layout=source)
        agrees(lambda x: [x.to_dense(), *(x.to_sparse(layout=layout) for layout in LAYOUTS)], x)


def test_a_batch_of_compressed_matrices():
    agrees(lambda x: (x.to_dense(), x.to_sparse_coo()), holed(4, 5).expand(2, 3, 4, 5).to_sparse_csr())


@pytest.mark.parametrize("dtype", [F32, torch.cfloat, torch.long, torch.bool])
def test_coalescing(dtype):
    for x in (repeated(3, 4, dtype=dtype), repeated(5, 2, 3, sparse_dim=1, dtype=dtype)):
        agrees(lambda x: (x.coalesce().indices(), x.coalesce().values()), x)


def test_arithmetic():
    def results(x, y, dense):
        sparse = x + y, x.sub(y, alpha=2), x * 3, dense * x, x / 2, x.tanh(), dense.sparse_mask(x), x.sum(0)
        return dense.add(x, alpha=0.5), x.sum(), *(each.to_dense() for each in sparse)

    agrees(results, repeated(3, 4), repeated(3, 4), randn(3, 4), atol=1e-4, rtol=1e-5)
    agrees(lambda x, y: ((x + y).values(), x.relu()), *(holed(3, 4).to_sparse() for _ in "xy"))
    agrees(lambda x, dense: (dense + x, x * 2, x.abs(), x.sum()), holed(3, 4).to_sparse_csr(), randn(3, 4))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
def test_training_a_sparse_embedding(optimizer):
    def train(weight, words):
        table = torch.nn.Embedding.from_pretrained(weight.clone(), freeze=False, sparse=True)
        stepper = optimizer(table.parameters(), lr=0.1)
        for _ in range(2):
            table(words).square().sum().backward()
            stepper.step()
        return table.weight.detach()

    agrees(train, randn(9, 4), torch.randint(6, (3, 5)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_the_sparse_gradient_of_bags(mode):
    def run(table, words, starts):
        table = table.clone().requires_grad_()
        bags = torch.nn.functional.embedding_bag(words, table, starts, mode=mode, sparse=True, padding_idx=2)
        return torch.autograd.grad(bags.sin().sum(), table)[0].to_dense()

    agrees(run, randn(6, 4), torch.randint(6, (12,)), torch.tensor([0, 3, 3, 8]))


@pytest.mark.parametrize("layout", traits.ANY_DEVICE_IF_SPARSE)
def test_what_runs_as_it_is_has_one_function_for_all_devices(layout):
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    checked = 0
    for entry in text.split("\n- func: ")[1:]:
        if entry.partition("(")[0] in traits.ANY_DEVICE_IF_SPARSE[layout]:
            lines = re.findall(r"^    ([\w, ]+): (\w+)", entry, re.MULTILINE)
            functions = {key.strip(): function for keys, function in lines for key in keys.split(",")}
            assert functions.get(f"{layout}CPU") == functions.get(f"{layout}CUDA"), entry
            checked += 1
    assert checked > len(traits.ANY_DEVICE_IF_SPARSE[layout]) / 2
