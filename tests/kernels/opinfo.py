"""Compare every OpInfo operator that runs on the device, without a fallback, with the CPU.

    torchport run --driver cuda opinfo.py --dtypes float32 bfloat16 --jobs 8

Each sample is tried as it is, or non-contiguous, or unaligned, or with NaNs, by turns; then in place
on itself, and for its gradients. A result passes if it is within the dtype's tolerance of the CPU's,
or else no further from the CPU's float64 result than three times what the CPU's own is.
"""

import argparse
import itertools
import multiprocessing
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from torchport.session import activation

DTYPES = "float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool"
TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
UNPREDICTABLE = """*empty* *rand* *dropout* normal* uniform bernoulli multinomial exponential cauchy geometric
log_normal *rrelu *fractional* *attention* *lowrank resize* as_strided* jiterator* *sparse*
torch.ops* to argsort"""
UP_TO_A_SIGN = "svd linalg.svd linalg.eigh"  # their samples know how to take it out
# Equal keys may come in any order, and CUDA's statistics have other dtypes and sizes than the CPU's.
FIRST_RESULT_ONLY = """sort topk kthvalue mode *median *native_batch_norm* _batch_norm_with_update
native_layer_norm native_group_norm"""
# For a NaN, the CPU's polynomials answer a variable that they have not set. LAPACK and cuSOLVER
# spread one differently.
KEEPS_ITS_NUMBERS = """linalg* svd pinverse *qr geqrf byte char short int long *cross_entropy* *max_*pool*
*bucketize *searchsorted hist* *cum* *quantile unique* mode *median *_polynomial_*"""


def matches(op, patterns):
    return any(fnmatchcase(op.name, pattern) for pattern in patterns.split())


def laid_out(tensor, way, device):
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return tensor
    tensor = tensor.detach()
    if way == "non-contiguous":
        return torch.empty((*tensor.shape, 2), dtype=tensor.dtype, device=device)[..., 1].copy_(tensor)
    if way == "unaligned":
        return (
            torch.empty(tensor.numel() + 1, dtype=tensor.dtype, device=device)[1:]
            .view(tensor.shape)
            .copy_(tensor)
        )
    return tensor.to(device, copy=True)


def evaluate(op, sample, way, device, widen=False):
    def convert(value):
        value = laid_out(value, way, device)
        return value.double() if widen and torch.is_tensor(value) and value.is_floating_point() else value

    first, arguments, options = tree_map(convert, (sample.input, sample.args, sample.kwargs))
    options = {name: device if name == "device" else value for name, value in options.items()}
    if op.name == "tensor_split":
        arguments = sample.args
    if way == "NaN":
        first[(0,) * first.dim()] = torch.nan
    if way == "on itself":
        return [op.inplace_variant(first, first)]
    settle = sample.output_process_fn_grad if matches(op, UP_TO_A_SIGN) else lambda results: results
    if way == "gradient":
        leaves = [
            t.requires_grad_()
            for t in tree_leaves((first, arguments))
            if torch.is_tensor(t) and t.is_floating_point()
        ]
        result = next(t for t in tree_leaves(settle(op(first, *arguments, **options))) if t.requires_grad)
        weights = torch.linspace(-1, 2, result.numel()).round(decimals=0).view(result.shape).to(result)
        return [t for t in torch.autograd.grad(result, leaves, weights, allow_unused=True) if t is not None]
    results = tree_leaves(settle(op(first, *arguments, **options)))
    return results[:1] if matches(op, FIRST_RESULT_ONLY) else results


def difference(ours, theirs, exact):
    """None if they agree. `exact` computes the reference, if that is needed."""
    if len(ours) != len(theirs):
        return "another number of results"
    for position, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = TOLERANCES.get(expected.real.dtype if torch.is_tensor(expected) else torch.float32, 0)
        try:
            torch.testing.assert_close(
                actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False
            )
        except AssertionError as error:
            if not tolerance or "attribute" in str(error):
                return str(error)
            wide = exact()[position]
            errors = [
                (t.cpu().to(wide.dtype) - wide)
                .abs()
                .where(~t.cpu().to(wide.dtype).isclose(wide, equal_nan=True), 0)
                for t in (actual, expected)
            ]
            allowed = 3 * errors[1].nan_to_num(0, 0).max() + tolerance * wide.abs().nan_to_num(0, 0).max()
            if not errors[0].max() <= allowed:
                return str(error)
    return None


def ways_for(op, sample, dtype, number):
    yield ("plain", "non-contiguous", "unaligned")[number % 3]
    is_filled = torch.is_tensor(sample.input) and sample.input.numel()
    if (
        number % 3 == 0
        and is_filled
        and sample.input.is_floating_point()
        and not matches(op, KEEPS_ITS_NUMBERS)
    ):
        yield "NaN"
    if number == 1 and op.inplace_variant and len(sample.args) == 1 and torch.is_tensor(sample.args[0]):
        yield "on itself"
    if dtype in op.supported_backward_dtypes("cuda") and not matches(op, "*sort topk"):
        yield "gradient"


def check(op, dtype, count, partly):
    """ "passed", "fell back", "skipped", or what went wrong. Adds each call that fell back to `partly`."""
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 4 * count))
    verdict = "skipped"
    for number, sample in enumerate(samples[:: max(1, len(samples) // count)]):
        for way in ways_for(op, sample, dtype, number):
            try:
                expected = evaluate(op, sample, way, "cpu")
            except Exception:
                continue
            before = activation.recorder.fallbacks()
            try:
                actual = evaluate(op, sample, way, "cuda")
                torch.cuda.synchronize()
            except Exception as error:
                return f"sample {number}, {way}: {type(error).__name__}: {error}"
            if fell_back := activation.recorder.fallbacks() - before:
                verdict = verdict if verdict == "passed" else "fell back"
                partly.update(fell_back)
                continue
            if problem := difference(
                actual, expected, lambda s=sample, w=way: evaluate(op, s, w, "cpu", widen=True)
            ):
                return f"sample {number}, {way}: {problem}"
            verdict = "passed"
    return verdict


def check_shard(args, shard):
    """The count of each verdict, the operators that never ran on the device, and the calls that fell back."""
    warnings.simplefilter("ignore")
    ops = [op for op in op_db if matches(op, " ".join(args.ops)) and not matches(op, UNPREDICTABLE)][
        shard :: args.jobs
    ]
    end, verdicts, fallbacks, served = time.monotonic() + args.seconds, Counter(), Counter(), set()
    for name, op in itertools.product(args.dtypes, ops):
        dtype = getattr(torch, name)
        if dtype not in op.supported_dtypes("cuda"):
            continue
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            verdict = check(op, dtype, args.samples, fallbacks) if time.monotonic() < end else "not reached"
        if verdict.startswith("sample"):
            print(f"FAILED {op.full_name}/{name}: {' '.join(verdict.split())[:330]}", flush=True)
            verdict = "failed"
        verdicts[verdict] += 1
        served |= {op.full_name} if verdict in ("passed", "failed") else set()
    return verdicts, Counter(op.full_name for op in ops if op.full_name not in served), fallbacks


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ops", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES.split())
    parser.add_argument("--samples", type=int, default=9)
    parser.add_argument("--jobs", type=int, default=1, help="processes that share the operators")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        others = [pool.submit(check_shard, args, shard) for shard in range(1, args.jobs)]
        shards = [check_shard(args, 0), *(other.result() for other in others)]
    verdicts, unserved, fallbacks = (sum(counts, Counter()) for counts in zip(*shards, strict=True))
    print(f"calls that fell back: {' '.join(f'{op[6:]}:{count}' for op, count in sorted(fallbacks.items()))}")
    print(f"{len(unserved)} operators never ran on the device: {' '.join(sorted(unserved))}")
    print(f"cases: {dict(verdicts)}")
    return 1 if verdicts["failed"] or verdicts["not reached"] or not verdicts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
