import ctypes
import io
import resource
from functools import partial

import pytest
import torch

from checking.support import found_by

NAMES = {
    "empty": partial(torch.empty, device="cuda"),
    "ones": partial(torch.ones, device="cuda"),
    "at": lambda *places: torch.tensor(places, device="cuda"),
    "F": torch.nn.functional,
    "ctypes": ctypes,
    "io": io,
}
HALF_WRITTEN = "x = empty(4, 6); x[:2] = 1; "

# What comes first is no fault. Then one use reads only written bytes, and the other does not.
CASES = {
    "rows": (HALF_WRITTEN, "x[:2].sum()", "x.sum()"),
    "columns": ("x = empty(4, 6); x[:, ::2] = 1", "x[:, ::2] * 2", "x[:, 1] * 2"),
    "one element": ("x = empty(1000); x[:999].zero_()", "x[998].item()", "x[999].item()"),
    "a list": (HALF_WRITTEN, "x[1].tolist()", "x.tolist()"),
    "in place": (HALF_WRITTEN, "x[0].add_(1)", "x[3].mul_(0)"),
    "like another": ("x = torch.empty_like(ones(3)); y = x.new_empty(3).normal_()", "y + 1", "x + y"),
    "a clone": (HALF_WRITTEN + "y = x.clone()", "y[:2].sum()", "y[2].sum()"),
    "a conversion": (HALF_WRITTEN + "y = x.T.contiguous().half().double()", "y[:, 1].sum()", "y[0].sum()"),
    "all of it copied": ("x = ones(4); y = x.clone().copy_(empty(4))", "x.sum()", "y.sum()"),
    "a part copied": ("x = ones(4); x[:2] = empty(2)", "x[2:].sum()", "x.sum()"),
    "another GPU": (HALF_WRITTEN + "y = x.to('cuda:1')", "y[:2].sum()", "y.sum()"),
    "joined": ("x = torch.cat([ones(3), empty(2)])", "x[:3].sum()", "x.sum()"),
    "padded": (HALF_WRITTEN + "y = F.pad(x, (0, 0, 0, 1))", "y[4].sum()", "y[3].sum()"),
    "rolled": (HALF_WRITTEN + "y = x.roll(2, 0).flip(1)", "y[2:].sum()", "y[0].sum()"),
    "picked rows": (HALF_WRITTEN, "x[at(0, 1)].sum()", "x[at(0, 2)].sum()"),
    "an embedding": (HALF_WRITTEN, "F.embedding(at(1), x).sum()", "F.embedding(at(3), x).sum()"),
    "put by index": ("x = empty(5); x[at(0, 2, 3)] = ones(3)", "x[2:4].sum()", "x.sum()"),
    "a permutation": (
        "x, y = empty(3), empty(3); x.scatter_(0, at(2, 0, 1), 1.0); y.scatter_(0, at(2, 0, 0), ones(3))",
        "x.sum()",
        "y.sum()",
    ),
    "a cache": (
        "x = empty(2, 8, 4); x.index_copy_(1, at(0, 1), ones(2, 2, 4))",
        "x[:, :2].sum()",
        "x[:, :3].sum()",
    ),
    "filled by a mask": (
        HALF_WRITTEN + "m = at(0, 0, 1, 1).bool()[:, None]",
        "x.masked_fill(m, 0).sum()",
        "x.masked_fill(~m, 0).sum()",
    ),
    "chosen": (
        HALF_WRITTEN + "m = at(1, 1, 0, 0).bool()[:, None]",
        "torch.where(m, x, 0).sum()",
        "torch.where(m, 0, x).sum()",
    ),
    "sums into it": (
        "x, y = empty(3), torch.zeros_like(empty(3))",
        "y.index_add_(0, at(1), ones(1))",
        "x.index_add_(0, at(1), ones(1))",
    ),
    "accumulated": (
        "x = empty(3); x[0] = 0",
        "x.index_put_((at(0),), ones(1), True)",
        "empty(3).index_put_((at(0),), ones(1), True)",
    ),
    "a factor of zero": (
        "x, a = empty(2, 2), ones(2, 2)",
        "torch.addmm(x, a, a, beta=0)",
        "torch.addmm(x, a, a)",
    ),
    "as an output": ("x = empty(2, 3); torch.add(ones(3), 1, out=x[0])", "x[0].sum()", "x.sum()"),
    "a parameter": (
        "w = torch.nn.Parameter(empty(3, 3)); v = torch.nn.init.eye_(empty(3, 3))",
        "F.linear(ones(3), v)",
        "F.linear(ones(3), w)",
    ),
    "other dtypes": (
        "x = empty(8, dtype=torch.uint8); x[:6] = 0",
        "x.view(torch.int)[0] + 1",
        "x.view(torch.int)[1] + 1",
    ),
}


@pytest.mark.parametrize(("setup", "right", "wrong"), CASES.values(), ids=CASES)
def test_only_the_read_of_unwritten_bytes_is_found(setup, right, wrong):
    assert found_by(f"{setup}\n{right}\n{wrong}", **NAMES) == [("uninitialized", 3)]


@pytest.mark.parametrize(
    "code",
    [
        HALF_WRITTEN + "x.cpu(); torch.save(x, io.BytesIO()); torch.stack([x, x]); x.tril()",
        "torch.nn.Linear(3, 3, device='cuda')(ones(3)).sum().backward()",
        "torch.nn.grad.conv2d_input((1, 1, 4, 4), ones(1, 1, 3, 3), ones(1, 1, 2, 2)).sum()",
        "empty(2).scatter_reduce_(0, at(0, 1), ones(2), 'amax', include_self=False).sum()",
        "x = empty(2, 2); x[0, 0] = x[1] = 1; torch.linalg.solve_triangular(x, ones(2, 1), upper=False)",
        "x = empty(4); ctypes.memset(x.data_ptr(), 0, 16); x.sum()",
        "for _ in range(3): x = empty(4); ctypes.memset(x.data_ptr(), 0, 16); x.sum(); del x",
        "x = empty(4); g = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(g): x.fill_(1)\ng.replay(); x.sum()",
        "x = empty(4)\nwith torch.cuda.graph(g := torch.cuda.CUDAGraph()): x * 2\nx.fill_(1); g.replay()",
        "x = [empty(2), empty(2)]; torch._foreach_zero_(x); torch._foreach_add_(x, 1)",
    ],
)
def test_no_alarm(code):
    assert found_by(code, **NAMES) == []


def test_a_huge_cache_costs_only_what_is_written():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    code = "x = empty(1 << 20, 1024); x[:2] = 1; x.index_copy_(0, at(7), ones(1, 1024)); x[at(0, 7)].sum()"
    assert found_by(code, **NAMES) == []
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 << 10  # KiB, beside 4 GiB
