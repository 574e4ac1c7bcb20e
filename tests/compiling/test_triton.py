"""Triton's interpreter on the virtual GPU, under --torchport-check."""

import pytest
import torch
from torch.testing import assert_close

triton = pytest.importorskip("triton")
tl = triton.language


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=["count"])
@triton.jit
def add_kernel(left, right, output, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(output + index, tl.load(left + index, inside) + tl.load(right + index, inside), inside)


def add(x, y, output=None, count=None):
    output, count = torch.empty_like(x) if output is None else output, count or x.numel()
    add_kernel[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, y, output=output, count=count)
    return output


def test_a_kernel_runs_eagerly_compiled_and_captured():
    assert triton.runtime.driver.active.get_active_torch_device() == torch.device("cuda:0")
    x, graph = torch.randn(41, device="cuda")[1:], torch.cuda.CUDAGraph()
    assert_close(add(x, x), x * 2)
    assert_close(torch.compile(lambda x: add(x, x).view(-1))(x), x * 2)
    with torch.cuda.graph(graph):
        y = add(x, x)
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [6] * 40


def test_a_cpu_tensor_is_refused():
    with pytest.raises(ValueError, match="cpu tensor"):
        add(torch.ones(4, device="cuda"), torch.ones(4))


def test_shared_inputs_and_separate_halves_do_not_race():
    x, y, side = torch.ones(40, device="cuda"), torch.zeros(40, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        add(x, x, y, count=20)
    y[20:] = x.sum()
    torch.cuda.synchronize()
    assert y.tolist() == [2] * 20 + [40] * 20


@triton.jit
def follow_kernel(table, first, second, output, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    told = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(output + index, tl.load(told + index) + tl.load(tl.where(index < 2, first, second) + index))


def follow(count):
    x = [torch.full((size,), 1.0, device="cuda") for size in (4, 2, 8, 8)]
    follow_kernel[(1,)](torch.tensor([x[0].data_ptr()]).cuda(), *x[1:], count)
    return x[3]


def test_pointers_from_a_table_or_a_choice_are_in_bounds():
    assert follow(4).tolist() == [2] * 4 + [1] * 4


@pytest.mark.xfail(raises=pytest.fail.Exception, reason="a finding fails it")
def test_a_pointer_from_a_table_is_out_of_bounds():
    follow(8)


@pytest.mark.xfail(raises=pytest.fail.Exception, reason="a finding fails it")
def test_a_store_into_the_next_tensor_is_out_of_bounds():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        y, after, x = (torch.zeros(size, device="cuda") for size in (128, 128, 256))
    assert after.data_ptr() == y.data_ptr() + y.nbytes and pool
    add(x + 1, x, y)
    assert y.all() and not after.any()


@pytest.mark.xfail(raises=pytest.fail.Exception, reason="a finding fails it")
def test_a_result_that_is_read_early_races():
    x, y, side = torch.ones(40, device="cuda"), torch.zeros(40, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        add(x, x, y)
    y[:5].sum()
