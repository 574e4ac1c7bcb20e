"""The short run on each release in requirements-pytorch.txt, in an environment of its own, and a table."""

import argparse
import filecmp
import os
import re
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).absolute().parents[1]
RELEASES = re.findall(r"^torch==(\S+)", (ROOT / "requirements-pytorch.txt").read_text(), re.MULTILINE)
# Before 70.1, setuptools builds no wheel by itself.
PACKAGES = [
    "expecttest==0.3.0",
    "numpy>=2",
    "nvidia-ml-py>=13,<14",
    "pytest>=8",
    "pytest-xdist>=3.5",
    "setuptools>=70.1",
]
# torchvision imports only beside a CUDA wheel. The other completes the headers that such a wheel brings.
BESIDE_A_CUDA_WHEEL = ["torchvision", "nvidia-cuda-crt>=13,<14"]

# Each of these is the arguments of one pytest.
PROGRAMS = [
    *("-n", "2", "--dist", "worksteal"),
    "tests/extensions/test_torch.py::test_pip_builds_an_extension_that_runs_and_is_checked",
    "tests/test_patches.py",
    "tests/readme/test_examples.py",
    "tests/test_run.py::test_activate_after_torch_has_been_used",
    "tests/distributed/test_distributed.py::test_collectives_ddp_and_fsdp2[cuda]",
    "tests/probes",
    "tests/test_vendor_headers.py",
    "tests/watching",
    "tests/borrowing/test_mirror.py",
]
# One process serves them all, as starting PyTorch costs more than most of them.
ON_THE_DEVICE = [
    *("--torchport", "--torchport-driver=host", "--torchport-devices=2", "--torchport-check"),
    "tests/on_device/test_training.py",
    "tests/workflows",
    "tests/compiling/test_every_driver.py::test_training_agrees_with_eager[reduce-overhead]",
    "tests/compiling/test_inductor.py::test_operators_are_fused_and_shapes_are_dynamic",
    "tests/compiling/test_flex_attention.py::test_functions_with_tensors_on_grouped_heads[learnt-eager]",
]
IN_THE_DIALECT = [
    *("--torchport", "--torchport-driver=host", "--torchport-discrete"),
    "tests/compiling/test_dialect.py::test_a_chain_and_its_reductions_are_one_kernel",
    "tests/compiling/test_dialect.py::test_gradients_that_would_need_atomics_come_from_our_kernels",
    "tests/compiling/test_flex_attention.py::test_functions_with_tensors_on_grouped_heads[fixed-compiled]",
]
# Each torchvision may have other schemas and other results than our kernels were written for.
OF_TORCHVISION = [
    *("--torchport", "--torchport-driver=host", "--torchport-discrete"),
    "tests/workflows/test_torchvision.py",
]
SHORT = {"Short run": [PROGRAMS, ON_THE_DEVICE, IN_THE_DIALECT, OF_TORCHVISION]}
MODELS = ["tests/models/suite.py", "-k", "pretrained and checked"]
REAL = {"Models": [MODELS], "torchsort": [["tests/extensions/packages/suite.py"]]}


def choose(words: list[str]) -> list[str]:
    """A word is a release, such as 2.14.1 or 2.14, or else `oldest` or `newest`."""
    names = {"oldest": RELEASES[-1], "newest": RELEASES[0]}
    names |= {name: release for release in RELEASES for name in (release, release.rpartition(".")[0])}
    if unknown := [word for word in words if word not in names]:
        sys.exit(f"requirements-pytorch.txt lacks {', '.join(unknown)}. It has {', '.join(RELEASES)}.")
    return list(dict.fromkeys(names[word] for word in words)) or RELEASES[::-1]


def has_cuda_wheel(folder: Path) -> bool:
    return not any(folder.glob("lib/*/site-packages/torch-*+cpu.dist-info"))


def prepare(folder: Path, release: str, real: bool) -> None:
    """Adds what the environment lacks."""
    if not (folder / "bin/pip").exists():
        venv.create(folder, symlinks=True, with_pip=True)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", f"torch=={release}"]
    # Only this file of torchport's is copied on installing. The rest comes from PYTHONPATH.
    hooks = folder.glob("lib/*/site-packages/torchport.pth")
    is_installed = any(filecmp.cmp(hook, ROOT / "src/torchport.pth", shallow=False) for hook in hooks)
    models = ["--requirement", ROOT / "tests/models/requirements.txt"] * real
    subprocess.run([*pip, *PACKAGES, *models, *["--editable", ROOT] * (not is_installed)], check=True)
    if has_cuda_wheel(folder):
        subprocess.run([*pip, *BESIDE_A_CUDA_WHEEL], check=True)


def count(results: Path, status: int) -> Counter[str]:
    """From pytest's JUnit file. A run that fails outside any test, or has none, counts as a failure."""
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        tags = {child.tag for child in case}
        counts["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    counts["failed"] = counts["failed"] or int(status != 0)
    return counts


def run(folder: Path, columns: dict[str, list[list[str]]]) -> list[Counter[str]]:
    python = folder / "bin/python"
    environment = os.environ | {
        "PYTHONPATH": str(ROOT / "src"),
        "TORCHPORT_TEST_CUDA_WHEEL": "1" * has_cuda_wheel(folder),
    }

    def pytest(arguments: list[str]) -> Counter[str]:
        if arguments is OF_TORCHVISION and not has_cuda_wheel(folder):
            return Counter()
        with tempfile.TemporaryDirectory() as scratch:
            results = Path(scratch, "results.xml")
            command = [
                python,
                "-m",
                "pytest",
                "-q",
                "--tb=short",
                "-rfEs",
                f"--junitxml={results}",
                *arguments,
            ]
            return count(results, subprocess.run(command, cwd=ROOT, env=environment).returncode)

    # The runtime is compiled here, in sight and outside any test's time limit.
    start = [python, "-m", "torchport", "run", "--driver", "host", "-c", "import torch"]
    if subprocess.run(start, env=environment).returncode:
        return [Counter(failed=1) for _ in columns]
    return [sum(map(pytest, runs), Counter()) for runs in columns.values()]


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", type=Path, help="holds a folder for each release")
    parser.add_argument("releases", nargs="*", help=choose.__doc__)
    parser.add_argument("--real", action="store_true", help="add the real models and a real extension")
    parser.add_argument("--install-only", action="store_true", help="make the environments, and stop")
    options = parser.parse_intermixed_args()
    folders = {release: options.environments.absolute() / release for release in choose(options.releases)}
    for release, folder in folders.items():
        prepare(folder, release, options.real)
    if options.install_only:
        return 0

    columns, rows = SHORT | REAL if options.real else SHORT, {}
    for release, folder in folders.items():
        print(f"\nPyTorch {release}", flush=True)
        rows[release] = run(folder, columns)
    print(f"\n| PyTorch | Wheel | {' | '.join(columns)} |\n|{'---|' * (2 + len(columns))}")
    for release, row in rows.items():
        wheel = "CUDA" if has_cuda_wheel(folders[release]) else "CPU"
        print(f"| {release} | {wheel} | {' | '.join(map(describe, row))} |")
    return int(any(counts["failed"] for row in rows.values() for counts in row))


if __name__ == "__main__":
    sys.exit(main())
