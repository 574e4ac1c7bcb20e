import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._mock_bindings import attention_calls, backend

from torchport.session import activation


def test_the_gpu_has_one_name():
    x = torch.ones(2).cuda()
    assert (x.device.type, x.untyped_storage().device.type, x.type()) == (
        "cuda",
        "cuda",
        "torch.cuda.FloatTensor",
    )
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert (torch.cuda.device_count(), torch.xpu.device_count(), torch.xpu.is_available()) == (2, 0, False)
    with pytest.raises(AssertionError, match="the GPU is called `cuda`"):
        torch.xpu.current_device()
    card = torch.cuda.get_device_properties(1)
    assert (card.name, card.multi_processor_count) == ("Intel(R) Arc(TM) Mock Graphics", 20)


def test_results_take_our_blocks_and_nothing_is_copied():
    x = torch.ones(1 << 18, device="cuda")
    (x + x).sum().item()
    before, lenders = torch.cuda.memory_allocated(), backend.allocated()
    y = x + x
    assert (torch.cuda.memory_allocated() - before, backend.allocated()) == (1 << 20, lenders)
    assert y.is_cuda and y.untyped_storage().resizable()
    address = y.data_ptr()
    assert y.mul_(2) is y and y.data_ptr() == address and y[0].item() == 4


def test_memory_goes_back_to_the_lender():
    torch.cuda.empty_cache()
    before = backend.allocated()
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    assert backend.allocated() == before + (64 << 20)
    torch.cuda.empty_cache()
    assert backend.allocated() == before


def test_an_output_is_resized_beneath_its_views():
    out = torch.empty(0, device="cuda")
    view = out.view(-1)
    assert torch.arange(300, out=out) is out and out.tolist() == list(range(300))
    assert view.untyped_storage().data_ptr() == out.data_ptr()
    values, indices = torch.empty(0, device="cuda"), torch.empty(0, dtype=torch.long, device="cuda")
    torch.topk(out, 2, out=(values, indices))
    assert (values.tolist(), indices.tolist()) == ([299, 298], [299, 298])


def test_an_overlap_is_refused():
    x = torch.arange(8.0, device="cuda")
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        x[1:].add_(x[:-1])


def test_kernels_follow_the_stream_and_the_device():
    x, side = torch.ones(4, device="cuda:1"), torch.cuda.Stream(1)
    side.wait_stream(torch.cuda.current_stream(1))
    first = (x + 1, backend.last_queue())[1]
    with torch.cuda.stream(side):
        y = x + 1
        assert backend.last_queue() == side.cuda_stream != first
    side.synchronize()
    assert (y * 2).device == x.device and backend.last_queue() == first
    assert first not in {torch.cuda.Stream(1).cuda_stream for _ in range(40)}


def test_a_list_on_two_devices_is_served_in_parts():
    tensors = [torch.ones(2, device=f"cuda:{index}") for index in (0, 1)]
    torch._foreach_mul_(tensors, 3)
    assert [each.tolist() for each in tensors] == [[3, 3]] * 2


def test_an_operator_that_the_lender_lacks_falls_back():
    x = torch.rand(4, 6) + 1
    out = torch.empty(4, 12, device="cuda")[:, ::2]
    torch.testing.assert_close(torch.polygamma(1, x.cuda(), out=out).cpu(), torch.polygamma(1, x))
    assert "aten::polygamma" in activation.recorder.fallbacks()


def test_seeds_are_the_lenders():
    torch.manual_seed(3)
    state, first = torch.cuda.get_rng_state(), torch.rand(5, device="cuda")
    assert not torch.rand(5, device="cuda").equal(first)
    torch.cuda.set_rng_state(state)
    assert torch.rand(5, device="cuda").equal(first)
    own = torch.Generator("cuda").manual_seed(3)
    assert own.device.type == "cuda" and torch.rand(5, device="cuda", generator=own).equal(first)
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.rand(5, device="cuda", generator=torch.Generator())


@pytest.mark.parametrize("learns", [False, True])
def test_the_lender_chooses_the_attention(learns):
    inputs = [torch.randn(2, 4, 5, 8, requires_grad=learns) for _ in range(3)]
    mask = torch.rand(5, 5) > 0.3
    mask[:, 0] = True
    attention_calls.clear()
    actual = F.scaled_dot_product_attention(*(each.cuda() for each in (*inputs, mask)))
    torch.testing.assert_close(actual.cpu(), F.scaled_dot_product_attention(*inputs, mask))
    assert attention_calls == ([] if learns else ["xpu"])


def test_training_under_autocast_with_a_checkpoint():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Dropout(0.1), nn.Linear(24, 1)
    )
    model, x = model.cuda(), torch.randn(16, 2, 8).pin_memory().cuda(non_blocking=True)
    optimizer, scaler, losses = torch.optim.AdamW(model.parameters(), 0.03), torch.amp.GradScaler(), []
    before = activation.recorder.fallbacks()
    for _ in range(20):
        with torch.autocast("cuda", torch.bfloat16):
            output = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
        assert output.dtype == torch.bfloat16
        optimizer.zero_grad()
        scaler.scale(loss := (output.float() - 1).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4 and activation.recorder.fallbacks() == before
    torch.save(model.state_dict(), file := io.BytesIO())
    assert b"cuda:0" in file.getvalue()
    assert torch.load(io.BytesIO(file.getvalue()))["0.weight"].equal(model[0].weight)


def test_what_the_generic_interfaces_lack_is_refused():
    with pytest.raises(NotImplementedError, match="stream that another library made"):
        torch.cuda.ExternalStream(64).synchronize()
    with pytest.raises(NotImplementedError, match="external event"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.cuda.Event(external=True).record()
    assert torch.ones(1, device="cuda").item() == 1
