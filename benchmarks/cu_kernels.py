"""Four .cu kernels on one core, beside PyTorch's CPU operators on one thread.

They run on the virtual GPU, and through SPIR-V on Intel's OpenCL runtime for CPUs.
With --check, those of the virtual GPU run beside themselves under `--check`.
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
from pathlib import Path

import torch

import torchport

ROUNDS = 15
CHECKED_ROUNDS = 5
CHECKED_TARGET = 30
TARGETS = {"host": {"saxpy": 3, "histogram": 8, "matmul": 40, "softmax": 50}, "opencl": {"matmul": 4}}


def load(folder: str) -> ctypes.CDLL:
    library = Path(folder, "kernels.so")
    nvcc = Path(importlib.import_module("torch.utils.cpp_extension").CUDA_HOME, "bin", "nvcc")
    subprocess.run([nvcc, "-shared", Path(__file__).with_suffix(".cu"), "-o", library], check=True)
    return ctypes.CDLL(str(library))


def fastest(*calls, rounds: int) -> list[float]:
    """Processor time of all threads, with the calls taking turns so that they meet the same load."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.process_time()
            call()
            taken.append(time.process_time() - start)
    return [min(taken) for taken in times]


def measure(driver: str, check: bool) -> dict[str, list[float]]:
    """For each kernel its time and PyTorch's."""
    os.environ |= {"TORCHPORT_OPENCL_DEVICE": "cpu", "CL_CONFIG_CPU_TBB_NUM_WORKERS": "1"}
    torchport.activate(driver, check=check)
    torch.set_num_threads(1)
    folder = tempfile.TemporaryDirectory()
    kernels = load(folder.name)
    count, size, rows, columns = 1 << 22, 512, 4096, 1024
    x, y = torch.randn(2, count)
    values = torch.randint(256, (count,), dtype=torch.int32)
    a, b = torch.randn(2, size, size)
    logits = torch.randn(rows, columns)
    product, shares = torch.empty_like(a), torch.empty_like(logits)
    cases = [
        ("saxpy", [count, x, y], lambda: y.add_(x, alpha=2)),
        ("histogram", [count, values, torch.zeros(256).int()], lambda: values.bincount(minlength=256)),
        ("matmul", [size, a, b, product], lambda: torch.mm(a, b, out=product)),
        ("softmax", [rows, columns, logits, shares], lambda: torch.softmax(logits, 1, out=shares)),
    ]
    results, rounds = {}, CHECKED_ROUNDS if check else ROUNDS
    for name, arguments, peer in cases:
        given = [each.cuda() if isinstance(each, torch.Tensor) else each for each in arguments]
        raw = [ctypes.c_void_p(each.data_ptr()) if isinstance(each, torch.Tensor) else each for each in given]
        kernel = getattr(kernels, f"run_{name}")
        kernel(*raw)
        torch.testing.assert_close(given[-1].cpu(), peer(), check_dtype=False, atol=1e-3, rtol=1e-4)
        results[name] = fastest(
            lambda kernel=kernel, raw=raw: (kernel(*raw), kernels.cudaDeviceSynchronize()),
            peer,
            rounds=rounds,
        )
    folder.cleanup()
    return results


def in_child(*arguments: str) -> dict[str, list[float]]:
    return json.loads(subprocess.check_output([sys.executable, __file__, "--child", *arguments]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", choices=TARGETS, help="leave the other out")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(options.driver, options.check)))
    checked = in_child("--driver=host", "--check") if options.check else {}
    heading = "plain ms" if checked else "torch ms"
    print(f"{'driver':8}{'kernel':10}{'ms':>9}{heading:>10}{'times':>7}{'target':>8}")
    for driver in ["host"] if checked else [options.driver] if options.driver else TARGETS:
        for name, (plain, peer) in in_child(f"--driver={driver}").items():
            bound = TARGETS[driver].get(name, "")
            ours, theirs, target = (
                (checked[name][0], plain, CHECKED_TARGET) if checked else (plain, peer, bound)
            )
            print(f"{driver:8}{name:10}{ours * 1e3:9.2f}{theirs * 1e3:10.2f}{ours / theirs:7.1f}{target:>8}")


if __name__ == "__main__":
    main()
