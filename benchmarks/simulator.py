"""AMD's machine code on one core of the simulator, beside the same work on the `host` driver.

The kernels are those of cu_kernels.cu. The training steps are the self-test's, with a warm cache, and on
`host` they use the shared kernels too.
"""

import argparse
import ctypes
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time

import torch
from cu_kernels import load

import torchport

ROUNDS = 5


def kernels():
    importlib.import_module("torch.utils.cpp_extension")  # which puts the driver's nvcc on PATH
    folder = tempfile.TemporaryDirectory()
    library, count, size, rows, columns = load(folder.name), 1 << 20, 128, 256, 1024
    x, y = torch.randn(2, count)
    values, logits = torch.randint(256, (count,), dtype=torch.int32), torch.randn(rows, columns)
    a, b = torch.randn(2, size, size)
    cases = [
        ("matmul", [size, a, b, torch.empty_like(a)], a @ b),
        ("saxpy", [count, x, y], y + 2 * x),
        ("histogram", [count, values, torch.zeros(256).int()], values.bincount(minlength=256)),
        ("softmax", [rows, columns, logits, torch.empty_like(logits)], logits.softmax(1)),
    ]
    for name, arguments, wanted in cases:
        given = [each.cuda() if torch.is_tensor(each) else each for each in arguments]
        raw = [ctypes.c_void_p(each.data_ptr()) if torch.is_tensor(each) else each for each in given]
        kernel = getattr(library, f"run_{name}")
        kernel(*raw)
        torch.testing.assert_close(given[-1].cpu(), wanted, check_dtype=False, atol=1e-3, rtol=1e-4)
        yield name, lambda kernel=kernel, raw=raw: kernel(*raw), ROUNDS


def training():
    from torchport.commands.selftest import training

    for steps in (training.gpt2, training.resnet):
        yield steps.__name__, steps, 1


def measure(card, work):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torchport.activate(
        **({"driver": "host", "discrete": work is training} if card == "host" else {"simulate": card})
    )
    results = {}
    for name, call, rounds in work():
        for _ in range(rounds):
            start = time.process_time()
            call()
            torch.cuda.synchronize()
            results[name] = min(time.process_time() - start, results.get(name, float("inf")))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=["gfx942", "gfx1100"])
    parser.add_argument("--child", choices=("kernels", "training"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(*options.architectures, globals()[options.child])))
    cards, times = ["host", *options.architectures], {}
    for card in cards:
        for work in ("kernels", "training", "training"):  # the first training fills the cache
            output = subprocess.check_output([sys.executable, __file__, card, "--child", work])
            times[card] = times.get(card, {}) | json.loads(output)
    print(f"{'CPU ms':10}" + "".join(f"{card:>10}" for card in cards))
    for name in times["host"]:
        print(f"{name:10}" + "".join(f"{times[card][name] * 1e3:10.1f}" for card in cards))


if __name__ == "__main__":
    main()
