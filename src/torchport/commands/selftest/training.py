"""A small GPT-2 and a small ResNet train as they do on the CPU."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchport.commands.selftest.harness import DEVICE, check, expect, no_fallback

_STEPS, _WIDTH, _HEADS, _LENGTH, _WORDS = 4, 32, 2, 16, 50


class _Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.merge = nn.Linear(_WIDTH, _WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 4 * _WIDTH),
            nn.GELU("tanh"),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.feed(x))


class _Gpt2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, _WIDTH)
        self.positions = nn.Parameter(torch.randn(_LENGTH, _WIDTH))
        self.layers = nn.Sequential(_Decoder(), _Decoder(), nn.LayerNorm(_WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.layers(self.words(tokens) + self.positions), self.words.weight).flatten(0, 1)


def _convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(before, after, 3, 2), nn.ReLU(), _convolution(after, after, 3, 1)
        )
        self.shortcut = _convolution(before, after, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def _trains_like_the_cpu(
    model: nn.Module, optimize: Callable[[nn.Module], torch.optim.Optimizer], inputs: Tensor, targets: Tensor
) -> None:
    def losses(device: str) -> Tensor:
        placed, x, y = copy.deepcopy(model).to(device), inputs.to(device), targets.to(device)
        optimizer, seen = optimize(placed), []
        for _ in range(_STEPS):
            optimizer.zero_grad()
            loss = F.cross_entropy(placed(x), y)
            loss.backward()
            optimizer.step()
            seen.append(loss.item())
        return torch.tensor(seen)

    with no_fallback(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_device = losses(DEVICE)
    torch.testing.assert_close(on_device, losses("cpu"), rtol=2e-3, atol=0)
    expect(on_device[-1] < on_device[0], "the loss falls")


@check
def gpt2() -> None:
    text = torch.randint(_WORDS, (2, _LENGTH + 1))
    _trains_like_the_cpu(
        _Gpt2(), lambda model: torch.optim.AdamW(model.parameters()), text[:, :-1], text[:, 1:].flatten()
    )


@check
def resnet() -> None:
    stem = _convolution(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*stem, _Residual(8, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
    _trains_like_the_cpu(
        model,
        lambda model: torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9),
        torch.randn(4, 3, 32, 32),
        torch.randint(10, (4,)),
    )
