"""Our kernels beside the code that Inductor generates for the same operators, in compiled graphs on a GPU.

    torchport run --driver cuda benchmarks/compiled_kernels.py [CASE ...]

A case has an operator among its usual neighbours, with which Inductor may fuse it. It is compiled with the
operator left to Inductor, then with our kernel kept, and the GPU's time for a forward and a backward
is shown for each, and with no compiling. face/compile/kept.py follows these figures.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch._inductor.compile_fx
import torch.nn.functional as F
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity
from training_cases import gpu_to_itself

from torchport.face.compile import kept

aten = torch.ops.aten
Case = tuple[Callable[..., torch.Tensor], Sequence[torch.Tensor]]
STEPS = 15


def values(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda").requires_grad_()


def weights(*shape: int) -> torch.Tensor:
    return values(*shape, dtype=torch.float)


def images(*shape: int, by_pixel: bool = True, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    x = values(*shape, dtype=dtype).detach()
    return (x.movedim(1, -1).contiguous().movedim(-1, 1) if by_pixel else x).requires_grad_()


def layer_norm(rows: int, width: int) -> Case:
    def run(x: torch.Tensor, residual: torch.Tensor, *affine: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(x + residual, (width,), *affine).bfloat16()

    return run, (values(rows, width), weights(rows, width), weights(width), weights(width))


def rms_norm(rows: int, width: int) -> Case:
    inputs = values(rows, width), values(rows, width), values(width)
    return lambda x, residual, weight: F.rms_norm(x + residual, (width,), weight), inputs


def batch_norm(*shape: int, by_pixel: bool = True) -> Case:
    running = [torch.ones(shape[1], device="cuda") for _ in range(2)]
    inputs = images(*shape, by_pixel=by_pixel), weights(shape[1]), weights(shape[1])
    return lambda x, *affine: F.batch_norm(x, *running, *affine, training=True).relu(), inputs


def group_norm(*shape: int, by_pixel: bool = True) -> Case:
    inputs = images(*shape, by_pixel=by_pixel), values(shape[1]), values(shape[1])
    return lambda x, *affine: F.group_norm(x, 32, *affine).relu(), inputs


def cross_entropy(rows: int, classes: int) -> Case:
    labels = torch.randint(classes, (rows,), device="cuda")
    return lambda x: F.cross_entropy(x.float(), labels), [values(rows, classes)]


def embedding(words: int) -> Case:
    tokens = torch.randint(words, (16, 512), device="cuda")
    return lambda table: F.embedding(tokens, table) * 2, [weights(words, 768)]


def of(function: Callable[..., torch.Tensor], *shape: int, **options: Any) -> Callable[[], Case]:
    return lambda: (function, [images(*shape, **options)])


def warp() -> Case:
    inputs = weights(16, 32, 128, 128), weights(16, 128, 128, 2)
    return lambda x, grid: F.grid_sample(x, grid.tanh(), align_corners=False), inputs


def resized(mode: str) -> Callable[[], Case]:
    return of(
        lambda x: F.interpolate(x.relu(), scale_factor=2, mode=mode), 16, 64, 112, 112, dtype=torch.float
    )


_LAYER_NORM, _RMS_NORM = (
    "native_layer_norm native_layer_norm_backward",
    "_fused_rms_norm _fused_rms_norm_backward",
)
_BATCH_NORM = "_native_batch_norm_legit_functional native_batch_norm_backward"
_GROUP_NORM, _POOL = "native_group_norm native_group_norm_backward", "max_pool2d_with_indices"
_SOFTMAX = "_softmax _softmax_backward_data"
# With the operators that are kept.
CASES: dict[str, tuple[str, Callable[[], Case]]] = {
    "layer_norm": (_LAYER_NORM, partial(layer_norm, 8192, 768)),
    "layer_norm-backward": ("native_layer_norm_backward", partial(layer_norm, 8192, 768)),
    "layer_norm-narrow": (_LAYER_NORM, partial(layer_norm, 100352, 96)),
    "rms_norm": (_RMS_NORM, partial(rms_norm, 8192, 4096)),
    "batch_norm": (_BATCH_NORM, partial(batch_norm, 32, 256, 56, 56)),
    "batch_norm-backward": ("native_batch_norm_backward", partial(batch_norm, 32, 256, 56, 56)),
    "batch_norm-small": (_BATCH_NORM, partial(batch_norm, 32, 512, 14, 14)),
    "batch_norm-planar": (_BATCH_NORM, partial(batch_norm, 32, 256, 56, 56, by_pixel=False)),
    "group_norm": (_GROUP_NORM, partial(group_norm, 32, 256, 56, 56)),
    "group_norm-planar": (_GROUP_NORM, partial(group_norm, 32, 256, 56, 56, by_pixel=False)),
    "softmax": (_SOFTMAX, of(lambda x: (x / 8).softmax(-1), 96, 1024, 1024, by_pixel=False)),
    "softmax-long": (_SOFTMAX, of(lambda x: x.softmax(-1), 4096, 32000, by_pixel=False)),
    "softmax-across": (_SOFTMAX, of(lambda x: x.softmax(1), 16, 21, 512, 512, by_pixel=False)),
    "cross_entropy": ("_log_softmax _log_softmax_backward_data", partial(cross_entropy, 8192, 32000)),
    "transpose": ("clone", of(lambda x: x.T.contiguous(), 8192, 8192, by_pixel=False)),
    "channels_last": ("clone", of(lambda x: x.contiguous(), 32, 256, 56, 56)),
    "max_pool": (
        f"{_POOL} {_POOL}_backward",
        of(lambda x: F.max_pool2d(x.relu(), 3, 2, 1), 32, 64, 112, 112),
    ),
    "max_pool-planar": (
        f"{_POOL} {_POOL}_backward",
        of(lambda x: F.max_pool2d(x.relu(), 3, 2, 1), 32, 64, 112, 112, by_pixel=False),
    ),
    "avg_pool": (
        "avg_pool2d avg_pool2d_backward",
        of(lambda x: F.avg_pool2d(x.relu(), 3, 1, 1), 32, 256, 35, 35),
    ),
    "embedding": ("embedding_dense_backward", partial(embedding, 32000)),
    "embedding-few": ("embedding_dense_backward", partial(embedding, 2)),
    "reflection_pad": (
        "reflection_pad2d_backward",
        of(lambda x: F.pad(x.relu(), [1] * 4, "reflect"), 16, 64, 224, 224),
    ),
    "bilinear": ("upsample_bilinear2d_backward", resized("bilinear")),
    "bicubic": ("upsample_bicubic2d_backward", resized("bicubic")),
    "grid_sample": ("grid_sampler_2d", warp),
    "cumsum": ("cumsum", of(lambda x: x.exp().cumsum(-1), 4096, 8192, by_pixel=False, dtype=torch.float)),
}


def microseconds(step: Callable[[], Any]) -> tuple[float, int]:
    """The sum of the median time of each launch in a step, and their count."""
    step()
    with gpu_to_itself(), torch.profiler.profile(activities=[ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    times = [event.device_time for event in profile.events() if event.device_type == DeviceType.CUDA]
    count = len(times) // STEPS
    return sum(statistics.median(times[launch::count]) for launch in range(count)), count


def measure(name: str, keeps: bool, compiles: bool = True) -> tuple[float, int]:
    names, make = CASES[name]
    parts = (each.partition(".") for each in names.split())
    ops = [getattr(getattr(aten, op), overload or "default") for op, _, overload in parts]
    kept.RULES.clear()
    kept.RESIZINGS.clear()
    for op in ops if keeps else ():
        kept.RULES[op] = lambda *arguments, **options: True
        kept.keep(op)
    if keeps and names.startswith("upsample"):
        kept.keep_backward_of_resizing(names.split("_")[1])
    torch.compiler.reset()
    function, inputs = make()
    compiled = torch.compile(function, fullgraph=True) if compiles else function
    grad = torch.randn_like(compiled(*inputs))
    return microseconds(lambda: torch.autograd.grad(compiled(*inputs), inputs, grad))


def measure_adamw(keeps: bool, compiles: bool = True) -> tuple[float, int]:
    """What would be kept is the kernel of `fused=True`."""
    parameters = [weights(2048, 2048) for _ in range(12)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    step = torch.optim.AdamW(parameters, fused=keeps or None).step
    return microseconds(torch.compile(step) if compiles and not keeps else step)


def main() -> None:
    torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    torch.compile(torch.neg)(values(1))  # the first graph installs the usual choices, which `measure` drops
    for name in sys.argv[1:] or (*CASES, "adamw"):
        run = measure_adamw if name == "adamw" else partial(measure, name)
        sides = {"Inductor": run(False), "kept": run(True), "eager": run(False, False)}
        row = "".join(f"{side} {time:6.0f} µs in {count:2}   " for side, (time, count) in sides.items())
        print(f"{name:22}{row}{sides['Inductor'][0] / sides['kept'][0]:.2f}x", flush=True)


if __name__ == "__main__":
    main()
