"""What a program can see of each OpInfo operator besides its values: layouts, dtypes, waits and refusals.

    python behaviour.py --write RECORD.json                 # on a real GPU, with stock PyTorch
    torchport run behaviour.py [--only NAME...]             # compares with behaviour-h100.json

That record is PyTorch 2.11's, with CUBLAS_WORKSPACE_CONFIG=:4096:8. Other releases draw other samples.
"""

import argparse
import collections
import itertools
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

RECORD, RECORDED_RELEASE = Path(__file__).with_name("behaviour-h100.json"), "2.11."
TARGET = 0.995
OTHER_DTYPES = torch.float16, torch.bfloat16, torch.int64, torch.bool, torch.complex64


def as_it_is(tensor):
    return tensor


def reversed_in_memory(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order) if tensor.layout == torch.strided else tensor


def moved(sample, turn=as_it_is):
    def move(value):
        if isinstance(value, torch.Tensor):
            return turn(value.detach().clone().cuda()).requires_grad_(value.requires_grad)
        return "cuda" if isinstance(value, str | torch.device) and str(value) == "cpu" else value

    return tree_map(move, (sample.input, sample.args, sample.kwargs))


def call(op, arguments):
    first, rest, options = arguments
    return [leaf for leaf in tree_leaves(op(first, *rest, **options)) if isinstance(leaf, torch.Tensor)]


def samples(op, dtype, count, **options):
    torch.manual_seed(0)
    try:
        return list(itertools.islice(op.sample_inputs("cpu", dtype, **options), count + 1))[:count]
    except Exception:
        return []


def raises(work, word):
    try:
        work()
    except Exception as error:
        return word in str(error).lower()
    return False


def strides(tensor):
    if tensor.layout != torch.strided:
        return 0
    return [
        step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()
    ]


def described(op, sample, turn=as_it_is):
    try:
        return [[str(t.dtype), t.device.type, strides(t)] for t in call(op, moved(sample, turn))]
    except Exception:
        return "raises"


def both_ways(op, sample):
    results = [t.sum().real for t in call(op, moved(sample)) if t.requires_grad and t.layout == torch.strided]
    if results:
        sum(results).backward()


def waits(op, sample):
    work = partial(call, op, moved(sample))
    raises(work, "")  # the first call may set a library up
    torch.cuda.set_sync_debug_mode("error")
    found = raises(work, "synchronizing")
    torch.cuda.set_sync_debug_mode("default")
    return found


def answers_of(op):
    name = op.full_name
    if "jiterator" in name or not (plain := samples(op, torch.float32, 4)):
        return
    if torch.float32 not in op.supported_dtypes("cpu"):
        return
    yield f"layout {name}", [described(op, s, turn) for s in plain for turn in (as_it_is, reversed_in_memory)]
    yield f"waits {name}", "waits" if any(waits(op, sample) for sample in plain) else "runs"
    with_gradients = samples(op, torch.float32, 6, requires_grad=op.supports_autograd)
    torch.use_deterministic_algorithms(True)
    is_refused = any(raises(partial(both_ways, op, sample), "determinis") for sample in with_gradients)
    torch.use_deterministic_algorithms(False)
    yield f"deterministic {name}", "raises" if is_refused else "runs"
    for dtype in OTHER_DTYPES:
        if results := [described(op, sample) for sample in samples(op, dtype, 2)]:
            yield f"dtypes {name} {dtype}", [r if r == "raises" else [t[0] for t in r] for r in results]


def compare(real, ours):
    """Whether each subject meets the target."""
    total, wrong = collections.Counter(), collections.Counter()
    for key, answer in real.items():
        subject = key.split()[0]
        if answer == ours.get(key) == "runs":
            continue  # most operators neither raise nor wait, which would flatter the share
        total[subject] += 1
        if ours.get(key) != answer:
            wrong[subject] += 1
            print(f"{key}\n  real GPU: {answer}\n  here:     {ours.get(key)}")
    for subject, count in total.items():
        print(f"{subject}: {count - wrong[subject]} of {count}")
    return all(1 - wrong[subject] / count >= TARGET for subject, count in total.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", type=Path)
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="the operators with one of these in their name"
    )
    options = parser.parse_args()
    if not options.write and not torch.__version__.startswith(RECORDED_RELEASE):
        parser.error(f"the record is of torch {RECORDED_RELEASE}0, and this is {torch.__version__}")
    warnings.simplefilter("ignore")
    chosen = [op for op in op_db if any(word in op.full_name for word in options.only or [""])]
    ours = dict(answer for op in chosen for answer in answers_of(op))
    if options.write:
        options.write.write_text(json.dumps(ours))
        return 0
    names = {op.full_name for op in chosen}
    real = {key: answer for key, answer in json.loads(RECORD.read_text()).items() if key.split()[1] in names}
    return int(not compare(real, ours))


if __name__ == "__main__":
    sys.exit(main())
