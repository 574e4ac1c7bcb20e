import copy

import torch
from torch import nn
from torch._mock_inductor import devices


@torch._inductor.config.patch(fx_graph_cache=False)
def test_both_halves_are_compiled_for_the_lender(capfd):
    torch.manual_seed(0)
    eager = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()).cuda()
    model = copy.deepcopy(eager)
    compiled = torch.compile(lambda x: model(x + torch.arange(8, device="cuda")).square().sum(), dynamic=True)
    for rows in (5, 7):
        x = torch.randn(rows, 8, device="cuda")
        actual, expected = compiled(x), eager(x + torch.arange(8, device="cuda")).square().sum()
        torch.testing.assert_close(actual, expected)
        actual.backward()
        expected.backward()
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    torch.testing.assert_close(model[0].weight.grad, eager[0].weight.grad, atol=1e-4, rtol=1e-4)
    assert devices == ["xpu", "xpu"] and "operator by operator" not in capfd.readouterr().err


def test_an_operator_that_only_the_face_has_keeps_its_graph_there(capfd):
    @torch.library.custom_op("mine::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * torch.full_like(x, 2, device="cuda")

    double.register_fake(torch.empty_like)
    assert torch.compile(lambda x: double(x) + 1)(torch.ones(2, device="cuda")).tolist() == [3, 3]
    assert "cannot hand mine.double.default to PyTorch's `xpu` back end" in capfd.readouterr().err
