"""Calls that a card may refuse though the CPU runs them. `refusals.py OUT.json` records how each ends.

refusals-h100.json is stock PyTorch 2.11 on an H200, which has the chip of an H100.
"""

import contextlib
import itertools
import json
import sys
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

CASES = {}
HALF, BF16, F32 = torch.half, torch.bfloat16, torch.float
BACKENDS = {
    "any": None,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def ones(*shape, dtype=F32, grad=False):
    return torch.ones(shape, device="cuda", dtype=dtype, requires_grad=grad)


def attend(backend, dtype, shape=(2, 2, 4, 8), keys=None, key_heads=None, width=None, mask=False, **options):
    batch, heads, length, features = shape
    query = ones(*shape, dtype=dtype)
    key = ones(batch, key_heads or heads, keys or length, features, dtype=dtype)
    value = ones(*key.shape[:3], width or features, dtype=dtype)
    mask = ones(length, key.size(2), dtype=torch.bool) if mask else None
    with sdpa_kernel(backend) if backend else contextlib.nullcontext():
        F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=bool(key_heads), **options)


ATTENTION = {
    "plain": {},
    "batch of 65535": {"shape": (65535, 1, 2, 8)},
    "batch of 65536": {"shape": (65536, 1, 2, 8)},
    "batch of 65536 and one position": {"shape": (65536, 1, 1, 8)},
    "batch of 65536 and dropout": {"shape": (65536, 1, 2, 8), "dropout_p": 0.5},
    "batch of 65536 and a mask": {"shape": (65536, 1, 2, 8), "mask": True},
    "65536 heads": {"shape": (1, 65536, 2, 8)},
    "65536 heads of 6 features": {"shape": (1, 65536, 2, 6)},
    **{f"{width} features": {"shape": (2, 2, 4, width)} for width in (4, 6, 128, 256, 264)},
    "wider values": {"width": 16},
    "a mask": {"mask": True},
    "one key": {"keys": 1},
    "causal with more keys": {"keys": 8, "is_causal": True},
    "grouped heads": {"key_heads": 1},
    "dropout": {"dropout_p": 0.1},
}
for (name, backend), dtype, (form, options) in itertools.product(
    BACKENDS.items(), (HALF, F32), ATTENTION.items()
):
    if dtype is HALF or name in ("any", "efficient") or form == "plain":
        CASES[f"attention, {name}, {dtype}: {form}"] = partial(attend, backend, dtype, **options)


def recur(kind, dtype, use, enabled=True, **options):
    net = getattr(torch.nn, kind)(4, 4, **options).to("cuda", dtype).train(use != "backward in eval")
    x = ones(3, 2, 4, dtype=dtype, grad=True)
    with torch.backends.cudnn.flags(enabled=enabled):
        loss = net(x)[0].sum()
    if use == "backward in eval":
        return loss.backward()
    leaf = net.weight_hh_l0 if use == "second derivative of a weight" else x
    (grad,) = torch.autograd.grad(loss, leaf, create_graph=True)
    (loss if use == "graph that is not used" else grad.sum()).backward()


for use in (
    "backward in eval",
    "second derivative",
    "second derivative of a weight",
    "graph that is not used",
):
    for kind, dtype in (("LSTM", F32), ("GRU", HALF), ("RNN", torch.double), ("LSTM", BF16)):
        CASES[f"{kind}, {dtype}: {use}"] = partial(recur, kind, dtype, use)
    CASES[f"LSTM with projections: {use}"] = partial(recur, "LSTM", F32, use, proj_size=2)
    CASES[f"LSTM without cuDNN: {use}"] = partial(recur, "LSTM", F32, use, enabled=False)


def scaled(left="e4m3fn", right="e4m3fn", shape=(32, 32, 32), by_column=True, by_row=True):
    m, k, n = shape
    a = (ones(m, k) if by_row else ones(k, m).T).to(getattr(torch, f"float8_{left}"))
    b = (ones(n, k).T if by_column else ones(k, n)).to(getattr(torch, f"float8_{right}"))
    torch._scaled_mm(a, b, ones(), ones(), out_dtype=BF16)


for pair in (("e4m3fn",) * 2, ("e4m3fn", "e5m2"), ("e5m2",) * 2, ("e4m3fnuz",) * 2):
    CASES[f"8-bit product of {' and '.join(pair)}"] = partial(scaled, *pair)
for shape in ((5, 32, 32), (32, 24, 32), (32, 32, 24)):
    CASES[f"8-bit product of sizes {shape}"] = partial(scaled, shape=shape)
CASES["8-bit product of two matrices by rows"] = partial(scaled, by_column=False)
CASES["8-bit product of two matrices by columns"] = partial(scaled, by_row=False)


def image(*shape):
    return ones(*shape or (1, 2, 4, 4), grad=True)


def index(*values):
    return torch.tensor(values, device="cuda")


def deterministically(call):
    torch.use_deterministic_algorithms(True)
    try:
        result = call()
        if result.requires_grad:
            result.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)


DETERMINISTIC = {
    "pooling to one element": lambda: F.adaptive_avg_pool2d(image(), 1),
    "pooling to two elements": lambda: F.adaptive_avg_pool2d(image(), 2),
    "max pooling in 3-d": lambda: F.adaptive_max_pool3d(image(1, 1, 4, 4, 4), 3),
    "sampling": lambda: F.grid_sample(image(), ones(1, 2, 2, 2), align_corners=False),
    "sampling as cuDNN does": lambda: F.grid_sample(image(), ones(1, 2, 2, 2), align_corners=True),
    "bilinear resizing": lambda: F.interpolate(image(), 7, mode="bilinear"),
    "reflection in 2-d": lambda: F.pad(image(), (1, 1, 1, 1), "reflect"),
    "replication": lambda: F.pad(image(), (1, 1, 1, 1), "replicate"),
    "replication by name": lambda: torch.ops.aten.replication_pad2d(image(), (1, 1, 1, 1)),
    "histogram of floats": lambda: ones(4).histc(),
    "histogram of integers": lambda: index(1, 2).histc(),
    "counts": lambda: index(1, 2).bincount(),
    "weighted counts": lambda: index(1, 2).bincount(ones(2)),
    "median of all": lambda: ones(4).median(),
    "median with indices": lambda: ones(4).median(0)[0],
    "running sum": lambda: ones(4).cumsum(0),
    "loss of each pixel": lambda: F.cross_entropy(image(), ones(1, 4, 4, dtype=torch.long), reduction="none"),
    "mean loss of pixels": lambda: F.cross_entropy(image(), ones(1, 4, 4, dtype=torch.long)),
    "bags by sum": lambda: F.embedding_bag(index(0, 1)[None], image(3, 4), mode="sum"),
    "bags by maximum": lambda: F.embedding_bag(index(0, 1)[None], image(3, 4), mode="max"),
    "scattered sum": lambda: ones(3).scatter(0, index(0), ones(1), reduce="add"),
    "scattered sum of integers": lambda: index(1, 2).scatter(0, index(0), index(1), reduce="add"),
    "scattered product": lambda: ones(3).scatter(0, index(0), ones(1), reduce="multiply"),
    "scattered product by a number": lambda: ones(3).scatter(0, index(0), 2.0, reduce="multiply"),
    "scattered maximum": lambda: ones(3).scatter_reduce(0, index(0), ones(1), "amax"),
    "accumulating put": lambda: ones(3).put_(index(0), ones(1), True),
    "attention": lambda: F.scaled_dot_product_attention(*[image(1, 2, 4, 8)] * 3),
}
CASES |= {f"deterministic {name}": partial(deterministically, call) for name, call in DETERMINISTIC.items()}


def without_waiting(call, make):
    arguments = make()
    call(*arguments)  # the first may set a library up
    torch.cuda.set_sync_debug_mode("error")
    try:
        call(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def eye():
    return (torch.eye(3, device="cuda"),)


WAITS = {
    "histogram between bounds": (lambda x: x.histc(4, 0, 2), eye),
    "fill with a tensor": (lambda x: x.fill_(x[0, 0].clone()), eye),
    "masked fill with a CPU tensor": (lambda x: x.masked_fill(x > 0, torch.tensor(1.0)), eye),
    "membership in a few": (torch.isin, lambda: (ones(100), ones(3))),
    "membership in many": (torch.isin, lambda: (ones(100), ones(300))),
    "membership in many that are unique": (
        partial(torch.isin, assume_unique=True),
        lambda: (ones(9), ones(300)),
    ),
    "normal about a tensor": (lambda x: torch.normal(x, 1.0), eye),
    "normal with a tensor's deviation": (lambda x: torch.normal(1.0, x), eye),
    "singular vectors": (torch.linalg.svd, eye),
    "inverse unchecked": (torch.linalg.inv_ex, eye),
    "inverse checked": (partial(torch.linalg.inv_ex, check_errors=True), eye),
    "inverse of a factor": (torch.cholesky_inverse, eye),
    "compressed rows": (torch.Tensor.to_sparse_csr, eye),
    "unchecked segments": (
        lambda x, n: torch.segment_reduce(x, "sum", lengths=n, unsafe=True),
        lambda: (ones(3), index(1, 2)),
    ),
}
CASES |= {f"no wait in {name}": partial(without_waiting, *case) for name, case in WAITS.items()}


def captured(call):
    call()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        call()


def repeat_in_a_graph():
    counts = index(3, 0, 2)
    captured(lambda: counts.repeat_interleave(counts, output_size=5))


CASES |= {
    "a number too large for half precision": lambda: torch.where(ones(4) > 0, ones(4, dtype=HALF), -1e9),
    "a view of what was rolled": lambda: (
        ones(2, 4, 3, 3).to(memory_format=torch.channels_last).roll(1, 1).view(2, -1)
    ),
    "least squares by another driver": lambda: torch.linalg.lstsq(*eye(), ones(3, 1), driver="gelsd"),
    "layer norm of half by float weights": lambda: F.layer_norm(ones(2, 4, dtype=HALF), (4,), ones(4)),
    "repeats in a graph": repeat_in_a_graph,
}


def outcome(call):
    try:
        call()
        torch.cuda.synchronize()
    except (RuntimeError, ValueError) as error:
        return f"raises: {str(error).splitlines()[0][:90]}"
    return "runs"


def record(chosen=CASES):
    with warnings.catch_warnings(action="ignore"):
        return {name: outcome(CASES[name]) for name in chosen}


if __name__ == "__main__":
    with open(sys.argv[1], "w") as file:
        print(json.dumps(record(), indent=0), file=file)
