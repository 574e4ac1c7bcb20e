"""Builds real extensions unedited, runs their GPU tests, and prints a row for each.

python tests/extensions/packages/table.py CORPUS WORK [NAME...] [--driver D | --simulate ARCH | --target ARCH]
    [--check]

What WORK holds already is not built again. torchsort's own tests run only with the package fast_soft_sort
on PYTHONPATH.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).absolute().parent
TORCHPORT = [sys.executable, "-m", "torchport"]


@dataclass(frozen=True)
class Package:
    tests: tuple[str, ...] = ()  # pytest's arguments, in the package's folder
    sources: str = "."  # for `torchport build`
    macros: tuple[str, ...] = ()  # that its own build passes
    installs: bool = True  # if not, it is used from its folder
    environment: dict[str, str] = field(default_factory=dict)
    short_tests: tuple[str, ...] = ()  # in place of those that take too long anywhere but on `host`


def ours(name: str) -> tuple[str, ...]:
    return (f"{HERE}/against_cpu.py::Test{name}",)


PACKAGES = {
    "torch-discounted-cumsum": Package(
        ("tests/test.py", "-k", "not speed"),
        environment={"CUDA_VISIBLE_DEVICES": "0"},
        short_tests=ours("DiscountedCumsum"),
    ),
    "torchsort": Package(("tests",) if importlib.util.find_spec("fast_soft_sort") else ours("Torchsort")),
    "chamferdist": Package(ours("Chamferdist")),
    "sru": Package(ours("Sru"), installs=False),
    "basicsr": Package(environment={"BASICSR_EXT": "True"}),
    "torch-cluster": Package(ours("TorchCluster"), environment={"FORCE_ONLY_CUDA": "1"}),
    "torch-scatter": Package(ours("TorchScatter"), environment={"FORCE_ONLY_CUDA": "1"}),
    "accelerated-scan": Package(
        ours("AcceleratedScan"),
        "accelerated_scan/warp.cuh",
        (
            "-U__CUDA_NO_HALF_OPERATORS__",
            "-U__CUDA_NO_HALF_CONVERSIONS__",
            "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
        ),
    ),
    "fast-rnnt": Package(),
    "nerfacc": Package(("tests",)),
    "causal-conv1d": Package(("tests", "--sample=150"), environment={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}),
    "mamba-ssm": Package(ours("MambaSsm"), environment={"MAMBA_FORCE_BUILD": "TRUE"}),
    "gsplat": Package(("tests/test_basic.py",), "gsplat/cuda/csrc"),
    "mmcv": Package(sources="mmcv/ops/csrc"),
    "auto-gptq": Package(),
    "deepspeed": Package(),
}


def logged(command: list, log: Path, **options) -> str:
    """Nothing if it succeeds, else its first error."""
    with open(log, "w") as file:
        if not subprocess.run(command, stdout=file, stderr=file, **options).returncode:
            return ""
    lines = log.read_text(errors="replace").splitlines()
    return next((line.strip() for line in lines if re.search(r"\berror\b|Error:", line)), lines[-1])[:300]


def build_and_test(
    name: str, source: Path, work: Path, driver: str, check: bool = False, simulate: str = ""
) -> str:
    package, site, copy = PACKAGES[name], work / "site" / name, work / name
    environment = os.environ | package.environment
    run = [*TORCHPORT, "run", *(["--simulate", simulate] if simulate else ["--driver", driver])]
    if not copy.exists():
        shutil.copytree(source, copy)
    if not package.installs:
        site = copy
    elif not site.exists():
        install = ["-m", "pip", "install", "-v", "--no-build-isolation", "--no-deps", "--target", site, copy]
        if error := logged([*run, *install], work / f"{name}.log", env=environment):
            return f"not built: {error}"
    if not package.tests:
        return "built; not tested"
    # Away from the sources, which would hide the installed package.
    tests, report, log = work / f"{name}-tests", work / f"{name}.json", work / f"{name}-tests.log"
    tests.mkdir(exist_ok=True)
    if (copy / "tests").is_dir():
        shutil.copytree(copy / "tests", tests / "tests", dirs_exist_ok=True)
    environment["PYTHONPATH"] = os.pathsep.join([str(site), str(HERE), os.environ.get("PYTHONPATH", "")])
    chosen = ((simulate or driver != "host") and package.short_tests) or package.tests
    pytest = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "sampling",
        "-c",
        os.devnull,
        "--rootdir=.",
        "--noconftest",
    ]
    logged(
        [*run, *["--check"] * check, "--report", report, *pytest, "--import-mode=importlib", *chosen],
        log,
        cwd=tests,
        env=environment,
    )
    summary = re.findall(r"^(\d+ \w+.*?) in [\d.]+s", log.read_text(errors="replace"), re.MULTILINE) or [
        "crashed"
    ]
    written = json.loads(report.read_text()) if report.exists() else {"ops": {"extension": 0}, "findings": []}
    found = (f"{each['rule']} at {Path(each['file']).name}:{each['line']}" for each in written["findings"])
    return "; ".join([summary[-1], f"{written['ops']['extension']} launches", *found])


def cross_compile(name: str, source: Path, work: Path, target: str) -> str:
    command = [*TORCHPORT, "build", "--target", target, "--kernels-only", source / PACKAGES[name].sources]
    log = work / f"{name}-{target}.log"
    error = logged([*command, *PACKAGES[name].macros, "-o", work / target / name], log)
    return "; ".join(
        filter(None, [*re.findall(r"built (\d+ of \d+ files)", log.read_text(errors="replace")), error])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--driver", default="host")
    parser.add_argument("--simulate", default="")
    parser.add_argument("--target")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_intermixed_args()
    work = options.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    for name in options.names or PACKAGES:
        source = options.corpus / name
        if options.target:
            row = cross_compile(name, source, work, options.target)
        else:
            row = build_and_test(name, source, work, options.driver, options.check, options.simulate)
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
