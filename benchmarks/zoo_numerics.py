"""Jobs of zoo.py whose time goes to recurrent layers of other kinds, and to dense solvers."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import linalg, nn
from zoo_cases import BATCH, IS_SMALL, TOKENS, WIDTH, Case, in_float32


def forecaster(kind: type[nn.RNNBase], width: int, **options: int) -> Case:
    """Long series of a few features, in float32."""
    layer = kind(8, 8 if IS_SMALL else width, 2, batch_first=True, **options)
    top = nn.Linear(layer.proj_size or layer.hidden_size, 8)
    series = torch.randn(2 * BATCH, TOKENS // 2 + 1, 8).cumsum(1) / 10
    return nn.ModuleList([layer, top]), in_float32(
        lambda: F.mse_loss(top(layer(series[:, :-1])[0]), series[:, 1:])
    )


def one_wide_layer() -> Case:
    """The kind of LSTM for which cuDNN has a persistent kernel."""
    width = 8 if IS_SMALL else 512
    layer, series = nn.LSTM(width, width), torch.randn(TOKENS // 2, 2 * BATCH, width)
    return layer, lambda: F.mse_loss(layer(series)[0].float(), series)


def packed_classifier() -> Case:
    """Each step has sequences of other lengths."""
    width = WIDTH // 3
    layer, top = nn.GRU(width, width, 2, bidirectional=True), nn.Linear(width, 5)
    texts, labels = torch.randn(TOKENS // 4, 4 * BATCH, width), torch.randint(5, (4 * BATCH,))
    lengths = itertools.cycle(torch.randint(1, len(texts) + 1, (100, len(labels)), device="cpu"))

    def loss() -> torch.Tensor:
        _, last = layer(nn.utils.rnn.pack_padded_sequence(texts, next(lengths), enforce_sorted=False))
        return F.cross_entropy(top(last[-1] + last[-2]), labels)

    return nn.ModuleList([layer, top]), loss


def aligner() -> Case:
    """Kabsch's best rotation for each of many clouds of points, by a batch of small SVDs."""
    model = nn.Sequential(nn.Linear(3, 64), nn.GELU(), nn.Linear(64, 3))
    clouds, goals = torch.randn(2, 64 * BATCH, 64, 3)

    def loss() -> torch.Tensor:
        moved = clouds + model(clouds)
        u, _, vh = linalg.svd(moved.mT @ goals)
        return F.mse_loss(moved @ (u @ vh * linalg.det(u @ vh).view(-1, 1, 1)), goals)

    return model, in_float32(loss)


def whitener() -> Case:
    """Features are decorrelated in groups by `eigh`, and their subspace is tracked by QR and an SVD."""
    model, rows = nn.Linear(WIDTH, WIDTH // 2), torch.randn(8 * TOKENS, WIDTH)
    sketch = torch.randn(WIDTH // 2, WIDTH // 16)

    def loss() -> torch.Tensor:
        features = model(rows)
        groups = features.view(len(rows), 8, -1).transpose(0, 1)
        values, vectors = linalg.eigh(groups.mT @ groups / len(rows))
        white = groups @ (vectors * values.rsqrt().unsqueeze(1) @ vectors.mT)
        basis = linalg.qr(features @ sketch).Q
        return white.abs().mean() + linalg.svdvals(basis.T @ features).mean() / len(rows) ** 0.5

    return model, in_float32(loss)


def kalman_filter() -> Case:
    """Many small systems at once, with a solve and a determinant at each time step."""
    size, steps = (4, 2) if IS_SMALL else (16, 32)
    weights = nn.ParameterDict({"motion": 0.9 * torch.eye(size), "noise": torch.eye(size)})
    observed, identity = torch.randn(steps, 16 * BATCH, size, 1), torch.eye(size)

    def loss() -> torch.Tensor:
        motion, noise, total = weights["motion"], weights["noise"] @ weights["noise"].T, 0
        mean, spread = torch.zeros_like(observed[0]), identity.expand(observed.size(1), -1, -1)
        for seen in observed:
            mean, spread = motion @ mean, motion @ spread @ motion.T + noise
            surprise, expected = seen - mean, spread + identity
            solved = linalg.solve(expected, torch.cat([surprise, spread], -1))
            total = total + (surprise * solved[..., :1]).sum((1, 2)) + linalg.slogdet(expected)[1]
            mean, spread = mean + spread @ solved[..., :1], spread - spread @ solved[..., 1:]
        return total.mean() / steps

    return weights, in_float32(loss)


CASES: dict[str, Callable[[], Case]] = {
    "small lstm": partial(forecaster, nn.LSTM, 128),
    "wide lstm": one_wide_layer,
    "medium gru": partial(forecaster, nn.GRU, 256),
    "elman rnn": partial(forecaster, nn.RNN, 256),
    "projected lstm": partial(forecaster, nn.LSTM, 512, proj_size=4 if IS_SMALL else 128),
    "packed gru": packed_classifier,
    "batched svd": aligner,
    "eigh and qr": whitener,
    "kalman filter": kalman_filter,
}
