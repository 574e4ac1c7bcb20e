"""Compare every OpInfo operator under torch.compile with the same calls without it.

    torchport run --driver host --discrete compiled_opinfo.py --dtypes float32 bfloat16 --gradients

All samples of an operator go into one graph, every second one non-contiguous. A result passes if it agrees
with the CPU's as in opinfo.py, or else with the device's own. A graph that runs operator by operator, because
the back end failed, does not pass. Results that are random or undefined are compared by shape and dtype.
An operator is skipped if none of its samples runs without torch.compile.
"""

import argparse
import functools
import itertools
import sys
import warnings
from collections import Counter
from unittest import mock

import torch
from opinfo import FIRST_RESULT_ONLY, UP_TO_A_SIGN, difference, laid_out, matches
from torch._inductor import metrics
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map

from torchport.face.compile import paths

ARBITRARY = """*empty* *rand* *dropout* normal* uniform bernoulli multinomial exponential cauchy geometric
log_normal *rrelu *fractional* *attention* *lowrank resize*"""
LEAST_SHARE = 0.99


def run(op, samples, device, gradients, wrap=lambda function: function, widen=False):
    def convert(way, value):
        if op.name.startswith("as_strided") and torch.is_tensor(value):  # it reads beyond the view
            whole = value.as_strided([value.untyped_storage().nbytes() // value.itemsize], [1], 0)
            value = whole.to(device, copy=True).as_strided(
                value.shape, value.stride(), value.storage_offset()
            )
        elif torch.is_tensor(value) and value.layout != torch.strided:
            value = value.to(device)
        else:
            value = laid_out(value, way, device)
        if torch.is_tensor(value) and value.is_floating_point():
            value = (value.double() if widen else value).detach().requires_grad_(gradients)
        return value

    calls = []
    for number, sample in enumerate(samples):
        way = "non-contiguous" if number % 2 and not matches(op, "view* resize*") else "plain"
        given = sample.input, sample.args, sample.kwargs
        first, arguments, options = tree_map(functools.partial(convert, way), given)
        arguments = sample.args if op.name == "tensor_split" else arguments
        calls.append(
            (first, arguments, {key: device if key == "device" else options[key] for key in options})
        )
    function = op.get_op()
    results = wrap(lambda: [function(first, *arguments, **options) for first, arguments, options in calls])()
    if matches(op, UP_TO_A_SIGN):
        results = [sample.output_process_fn_grad(each) for sample, each in zip(samples, results, strict=True)]
    results = tree_leaves(
        [tree_leaves(each)[: 1 if matches(op, FIRST_RESULT_ONLY) else None] for each in results]
    )
    if outputs := [each for each in results if torch.is_tensor(each) and each.requires_grad]:
        leaves = [each for each in tree_leaves(calls) if torch.is_tensor(each) and each.requires_grad]
        weights = [torch.linspace(-1, 2, t.numel()).round().view(t.shape).to(t) for t in outputs]
        results += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return tree_map(lambda each: each.detach() if torch.is_tensor(each) else each, results)


def runs_eagerly(op, samples, device, gradients):
    try:
        run(op, samples, device, gradients)
    except Exception:
        return False
    return True


def check(op, dtype, count, gradients):
    """ "fused", "not fused", "skipped", or what went wrong."""
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 8 * count))
    samples = [each for each in samples if runs_eagerly(op, [each], "cpu", gradients)]
    samples = samples[:: -max(1, len(samples) // count)][:count]
    if not runs_eagerly(op, samples, "cpu", gradients):  # it takes only contiguous tensors
        samples = samples[:1]
    if not samples:
        return "skipped"
    torch._dynamo.reset()
    metrics.reset()
    try:
        with mock.patch.object(paths, "_by_operator", wraps=paths._by_operator) as gave_up:
            actual = run(op, samples, "cuda", gradients, torch.compile)
        torch.cuda.synchronize()
        if gave_up.called:
            return gave_up.call_args[0][2]
        expected = run(op, samples, "cpu", gradients)
        if matches(op, ARBITRARY):
            actual, expected = ([torch.zeros_like(t) for t in each] for each in (actual, expected))
        exact = functools.partial(run, op, samples, "cpu", gradients, widen=True)
        if difference(actual, expected, exact):
            eager = tree_map(
                lambda t: t.cpu() if torch.is_tensor(t) else t, run(op, samples, "cuda", gradients)
            )
            if problem := difference(actual, eager, exact):
                return problem
    except Exception as error:
        is_refused = not runs_eagerly(op, samples, "cuda", gradients)
        return "skipped" if is_refused else f"{type(error).__name__}: {error}"
    return "fused" if metrics.generated_kernel_count else "not fused"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ops", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--gradients", action="store_true", help="compile the backward too")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth operator")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    # It would restore the generator around each call, which breaks the graph.
    common_methods_invocations.wrapper_set_seed = lambda op, *arguments, **options: op(*arguments, **options)
    torch.compiler.config.force_disable_caches = True
    ops = [op for op in common_methods_invocations.op_db if matches(op, " ".join(args.ops))][:: args.every]
    verdicts = Counter()
    for name, op in itertools.product(args.dtypes, ops):
        if (dtype := getattr(torch, name)) in op.supported_dtypes("cuda"):
            gradients = args.gradients and dtype in op.supported_backward_dtypes("cuda")
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                verdict = check(op, dtype, args.samples, gradients)
            if verdict not in ("fused", "not fused", "skipped"):
                print(f"FAILED {op.full_name}/{name}: {' '.join(verdict.split())[:330]}", flush=True)
                verdict = "failed"
            verdicts[verdict] += 1
    passed = verdicts["fused"] + verdicts["not fused"]
    share = passed / max(passed + verdicts["failed"], 1)
    print(f"{passed} of {passed + verdicts['failed']} cases agree ({share:.1%}): {dict(verdicts)}")
    return 0 if share >= LEAST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
