"""Run the GPU tests of real projects, unedited, from their source releases.

    python tools/project_tests.py FOLDER [PROJECT...]

FOLDER, outside this repository, gets the releases, pytest's logs, and an environment that borrows this
Python's packages. A GPU test is one that skips, or is not even collected, without torchport. For a release
that comes without tests, tests/projects has jobs that use it.
"""

import argparse
import importlib.metadata
import json
import os
import random
import re
import shlex
import shutil
import site
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torchport.files import write_atomically

ROOT = Path(__file__).resolve().parents[1]
Outcomes = dict[str, str]


@dataclass(frozen=True)
class Project:
    version: str
    tests: str
    requirements: str = ""
    devices: int = 1
    picks_its_device: bool = False  # its tests never skip, and use a GPU if there is one
    has_tests: bool = True
    options: str = ""  # of pytest


PROJECTS = {
    "accelerate": Project("1.16.0", "tests", "parameterized transformers nvidia-ml-py torchdata", devices=2),
    "pytorch-ignite": Project(
        "0.5.5", "tests/ignite", "scikit-learn scikit-image pandas matplotlib nltk dill pycocotools"
    ),
    "skorch": Project("1.4.0", "skorch/tests", "flaky pandas pytest-cov accelerate==1.16.0"),
    "timm": Project("1.0.32", "tests", devices=2),
    "peft": Project(
        "0.22.0",
        "tests/test_custom_models.py tests/test_initialization.py tests/test_mixed.py",
        "transformers datasets scipy parameterized pytest-cov accelerate==1.16.0 diffusers==0.43.0",
        picks_its_device=True,
        options="--import-mode=importlib --no-cov",  # the release lacks tests/__init__.py
    ),
    "lightning": Project("2.6.6", "lightning_jobs.py", devices=2, picks_its_device=True, has_tests=False),
    "diffusers": Project(
        "0.43.0", "diffusers_jobs.py", "accelerate==1.16.0", picks_its_device=True, has_tests=False
    ),
    "bitsandbytes": Project(
        "0.51.0", "bitsandbytes_jobs.py", "transformers peft==0.22.0", picks_its_device=True, has_tests=False
    ),
    "kornia": Project("0.10.0", "kornia_jobs.py", picks_its_device=True, has_tests=False),
}


class Release:
    def __init__(self, folder: Path, name: str, checks: bool) -> None:
        self._name, self._project = name, PROJECTS[name]
        self._python = folder / "environment" / "bin" / "python"
        self._source = folder / f"{name.replace('-', '_')}-{self._project.version}"
        self._saved = Path(f"{self._source}.outcomes.json")
        # Some tests fill whatever memory is free, and the card has more than most machines.
        options = "driver=host", f"devices={self._project.devices}", "memory=4GiB"
        self._flags = ["--torchport", *(f"--torchport-{option}" for option in options)]
        self._flags += ["--torchport-check"] * checks
        self.findings: dict[str, str] = {}  # the first test that met each

    def prepare(self) -> None:
        pip, environment = [self._python, "-m", "pip", "--quiet"], self._python.parents[1]
        if not self._python.exists():
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            packages = next(environment.glob("lib/*/site-packages"))
            (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
            subprocess.run(
                [*pip, "install", "pytest-timeout", "pytest-xdist", "--editable", ROOT], check=True
            )
            self._borrow_commands()
        release, folder = f"{self._name}=={self._project.version}", self._source.parent
        if not self._source.exists():
            subprocess.run([*pip, "install", release, *self._project.requirements.split()], check=True)
        if not self._project.has_tests:
            self._source.mkdir(exist_ok=True)
            shutil.copy(ROOT / "tests" / "projects" / self._project.tests, self._source)
        elif not self._source.exists():
            only_source = "--no-deps", "--no-binary", self._name
            subprocess.run([*pip, "download", *only_source, "-d", folder, release], check=True)
            with tarfile.open(f"{self._source}.tar.gz") as archive:
                archive.extractall(folder, filter="data")

    def _borrow_commands(self) -> None:
        for entry in importlib.metadata.entry_points(group="console_scripts"):
            if not (command := self._python.with_name(entry.name)).exists():
                start = f"import sys, {entry.module}; sys.exit({entry.module}.{entry.attr}())"
                command.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python" -c {shlex.quote(start)} "$@"\n')
                command.chmod(0o755)

    def measure(self, again: bool, sample: int | None) -> Outcomes:
        """Each GPU test's outcome with torchport."""
        outcomes = json.loads(self._saved.read_text()) if again and self._saved.exists() else {}
        chosen = {test for test in outcomes if outcomes[test] != "passed"} if outcomes else self._gpu_tests()
        if sample is not None and sample < len(chosen):
            print(f"{self._name}: a seeded sample of {sample} of its {len(chosen)} GPU tests", flush=True)
            chosen = set(random.Random(0).sample(sorted(chosen), sample))
        outcomes |= self._run("with", chosen, self._flags)
        write_atomically(self._saved, json.dumps(outcomes, indent=0, sort_keys=True).encode())
        return outcomes

    def _gpu_tests(self) -> set[str]:
        tests = self._project.tests.split()
        marks = self._pytest("marks-with", [*tests, *self._flags], None)
        runnable = {test for test, mark in marks.items() if mark == "runs"}
        if self._project.picks_its_device:
            return runnable
        without = self._pytest("marks-without", tests, None)
        chosen = {test for test in runnable if without.get(test) != "runs"}
        may_skip_inside = {test for test in runnable - chosen if re.search("::.*(cuda|gpu)", test)}
        outcomes = self._run("without", may_skip_inside, [])
        return chosen | {test for test, outcome in outcomes.items() if outcome == "skipped"}

    def _run(self, stage: str, tests: set[str], flags: list[str]) -> Outcomes:
        """Starts pytest again if a test ends it."""
        outcomes: Outcomes = {}
        while left := tests - outcomes.keys():
            files = sorted({test.partition("::")[0] for test in left})
            more = self._pytest(f"{stage}-from-{len(outcomes)}", files + flags, left)
            outcomes |= more or dict.fromkeys(left, "failed: it was not collected again")
        return outcomes

    def _pytest(self, stage: str, arguments: list[str], chosen: set[str] | None) -> Outcomes:
        """Each test's outcome; with none chosen, whether it is marked to be skipped."""
        request, answer, log = (Path(f"{self._source}.{stage}.{end}") for end in ("json", "jsonl", "log"))
        request.write_text(json.dumps(None if chosen is None else sorted(chosen)))
        answer.write_text("")
        options = "-q --tb=short --timeout=300 --continue-on-collection-errors -p project_outcomes".split()
        variables = os.environ | {
            "PROJECT_REQUEST": str(request),
            "PYTHONPATH": str(ROOT / "tools"),
            "PATH": os.pathsep.join([str(self._python.parent), os.environ["PATH"]]),
            "HF_HUB_OFFLINE": "1",  # so that no outcome depends on a server
        }
        with open(log, "w") as file:
            command = [self._python, "-m", "pytest", *options, *self._project.options.split(), *arguments]
            subprocess.run(command, cwd=self._source, env=variables, stdout=file, stderr=file)
        for finding, test in re.findall(
            r"(?m)^(.*: (?:error|warning): .*\])\n    (?:in )?(.*)", log.read_text(errors="replace")
        ):
            self.findings.setdefault(finding, test)
        return dict(map(json.loads, answer.read_text().splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("projects", nargs="*", metavar="PROJECT", help=", ".join(PROJECTS))
    parser.add_argument("--again", action="store_true", help="run only the tests that did not pass last time")
    parser.add_argument("--check", action="store_true", help="turn the checker on, and print each finding")
    parser.add_argument(
        "--sample", type=int, metavar="N", help="run at most N tests of each project, by a fixed seed"
    )
    args = parser.parse_intermixed_args()
    if unknown := set(args.projects) - PROJECTS.keys():
        parser.error(f"unknown project {unknown.pop()!r}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.projects or PROJECTS:
        release = Release(args.folder.resolve(), name, args.check)
        release.prepare()
        outcomes = release.measure(args.again, args.sample)
        for test, outcome in sorted(outcomes.items()):
            if outcome.startswith("failed"):
                print(test, outcome)
        for finding, test in release.findings.items():
            print(f"{finding}\n    {test}")
        counts = Counter(outcome.partition(":")[0] for outcome in outcomes.values())
        ran, passed = counts["passed"] + counts["failed"], counts["passed"]
        found = f", {len(release.findings)} findings" * args.check
        print(f"{name}: {len(outcomes)} GPU tests, {ran} run, {passed} pass{found}", flush=True)


if __name__ == "__main__":
    main()
