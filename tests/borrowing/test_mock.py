"""Beside a mock of PyTorch's XPU build."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
from conformance.launch import IS_LONG
from distributed.test_distributed import CHECKS, LAUNCH

from borrowing import xpu_build

HERE = Path(__file__).parent
PYTEST = "-m", "pytest", "-q", "--tb=short", "--show-capture=stderr", "-p", "no:cacheprovider"
pytestmark = pytest.mark.skipif(bool(torch.version.cuda), reason="the mock is made of a CPU build")
long = pytest.mark.skipif(not IS_LONG, reason="see `make test-borrow`")


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    xpu_build.install(site := tmp_path_factory.mktemp("site"))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


@pytest.mark.slow
def test_auto_borrows_and_the_self_test_passes(runner, mock):
    done = runner.run("--report", "report.json", "-m", "torchport.commands.selftest", env=mock)
    assert done.returncode == 0 and "32 passed, 0 failed, 1 skipped" in done.stdout, done.stdout + done.stderr
    assert done.stderr.count("on the kernels of PyTorch's XPU build") == 1
    report = json.loads((runner.folder / "report.json").read_text())
    assert (report["driver"], report["ops"]["fallback"]) == ("borrow", {})


@pytest.mark.slow
@pytest.mark.parametrize("file", ["test_operators.py", pytest.param("test_compiling.py", marks=long)])
def test_programs(runner, mock, file):
    done = runner.run("--driver", "borrow", "--check", *PYTEST, HERE / "on_the_mock" / file, env=mock)
    assert done.returncode == 0, done.stdout + done.stderr


@long
def test_collectives_ddp_and_fsdp2(runner, mock):
    """The mock's process group is Python, which its graphs cannot capture."""
    names = re.findall(r"^def check_(?!a_captured)(\w+)", CHECKS.read_text(), re.MULTILINE)
    launch = *LAUNCH, "--nproc-per-node=2", CHECKS, "--library", *names
    done = runner.run("--check", "--report", "report.json", *launch, env=mock, timeout=400)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr
    fallbacks = json.loads((runner.folder / "report.json").read_text())["ops"]["fallback"]
    asked_for_gloo = {"c10d::allreduce_": 2}
    assert {op: count for op, count in fallbacks.items() if op.startswith("c10d::")} == asked_for_gloo


@long
def test_the_probes(runner, mock):
    done = runner.python(*PYTEST, HERE.parent / "probes", env=mock | {"TORCHPORT_TEST_DRIVER": "borrow"})
    assert done.returncode == 0, done.stdout + done.stderr


@long
def test_the_builds_own_name_stays_native(runner, mock):
    code = "import torch; from torchport.session import activation; print(activation.active.driver)"
    assert runner.run("--as", "xpu", "-c", code, env=mock).stdout == "native\n"
    refused = runner.run("--as", "xpu", "--driver", "borrow", "-c", "import torch", env=mock)
    assert refused.returncode == 2 and "calls its own `xpu` already" in refused.stderr
    assert (
        "borrowed   PyTorch's `xpu` kernel"
        in runner.python("-m", "torchport", "explain", "mm", env=mock).stdout
    )


def test_a_build_with_nothing_to_lend_is_refused(runner):
    done = runner.run("--driver", "borrow", "-c", "import torch")
    assert done.returncode == 2 and "Install that build" in done.stderr
