"""What an earlier torchport built still runs and is checked: see Note [The bridge].

That commit's own stand-in for nvcc builds that commit's own sources, so its runtime is never compiled.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from .conftest import HERE, run

RELEASE = "557f756cdf25b6a2d455ee9befea48458938d760"
FIND_TOOLKIT = """
from torchport.build.extensions.toolkit import PACKAGE, Toolkit
toolkit = Toolkit.for_installed_torch("host")
print(PACKAGE, toolkit.home, toolkit.torch_folder, sep="\\n")
"""


def unpack_release(folder):
    command = ["git", "-C", HERE.parents[1], "archive", RELEASE, "src", "tests/extensions"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"This test needs commit {RELEASE}, so a full clone. In a shallow one, run "
            f"`git fetch --unshallow`.\n{archive.stderr.decode()}",
            pytrace=False,
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def build_with_release(folder):
    """Leaves nothing of the release but its tests, and what it built among them."""
    tests = folder / "tests/extensions"
    environment = os.environ | {"PYTHONPATH": str(folder / "src"), "TORCHPORT_CACHE": str(folder / "cache")}
    found = subprocess.check_output([sys.executable, "-P", "-c", FIND_TOOLKIT], env=environment, text=True)
    package, toolkit, torch = map(Path, found.splitlines())
    assert package == folder / "src/torchport"
    for_torch = [
        *(f"-I{each}" for each in (torch / "include", sysconfig.get_path("include"))),
        *("-std=c++20", "-DTORCH_EXTENSION_NAME=_C", f"-L{torch / 'lib'}"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    for arguments in (
        ["kernels/runtime.cu", "-o", "runtime.so"],
        ["kernels/planted.cu", "-o", "planted.so"],
        ["project/csrc/scaled.cu", "-o", "project/scaled/_C.so", *for_torch],
    ):
        subprocess.run([toolkit / "bin/nvcc", "-shared", *arguments], cwd=tests, env=environment, check=True)
    for name in ("src", "cache"):
        shutil.rmtree(folder / name)
    return tests


def marked_lines(path, pattern):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {match.groups(): number for number, line in lines if (match := re.search(pattern, line))}


def findings(*program, report):
    done, written = run("--check", "--devices", 2, *program, report=report)
    assert done.returncode == 1 and not re.search("Traceback|unchecked", done.stderr), done.stderr
    return {(each["rule"], Path(each["file"]).name, each["line"]) for each in written["findings"]}


@pytest.mark.slow
def test_extensions_of_an_earlier_release_run_and_are_checked(tmp_path):
    """One test, so that xdist's workers do not each build them."""
    unpack_release(tmp_path)
    built, report = build_with_release(tmp_path), tmp_path / "report.json"

    done = run(built / "run_cases.py", built / "runtime.so")
    assert done.returncode == 0, done.stderr
    cases = marked_lines(built / "kernels/runtime.cu", r"^\w*CASE\((\w+)")
    assert cases and json.loads(done.stdout) == {name: 0 for (name,) in cases}

    planted = marked_lines(built / "kernels/planted.cu", r"// finds: ([\w-]+) (\w+)")
    names = [f"{kind}_{name}" for _, name in planted for kind in ("sound", "bug")]
    assert findings(built / "run_planted.py", built / "planted.so", 100, *names, report=report) == {
        (rule, "planted.cu", line) for (rule, _), line in planted.items()
    }

    done, written = run("--devices", 2, built / "project/use.py", report=report)
    assert done.returncode == 0 and written["ops"]["extension"] >= 9, done.stderr
    lines = marked_lines(built / "project/csrc/scaled.cu", r"// the (overrun|launch)$")
    assert findings(built / "project/use.py", "race", "overrun", report=report) == {
        ("out-of-bounds", "scaled.cu", lines["overrun",]),
        ("stream-race", "scaled.cu", lines["launch",]),
    }
