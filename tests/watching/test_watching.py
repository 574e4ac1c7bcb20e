"""TORCHPORT_TEST_DRIVER=cuda runs these on the GPU. Else a CUDA build of PyTorch runs over runtime.cpp."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from conformance.launch import DRIVER, under_torchport
from planted.catalog import BUGS, EACH, Bug

from watching import stand_in

HERE = Path(__file__).parent
ON_A_GPU = DRIVER == "cuda"
DEVICES = torch.cuda.device_count() if ON_A_GPU else 2
ALL = [bug for bug in [*BUGS, *map(Bug, sorted(HERE.glob("bugs/*.py")))] if bug.devices <= DEVICES]

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of PyTorch")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    if ON_A_GPU:
        return {}
    return stand_in(tmp_path_factory.mktemp("runtime"))


def test_planted_bugs_are_found_and_sound_programs_pass(environment, tmp_path):
    expected = {str(bug.path): [list(bug.expected)] for bug in ALL}
    expected |= {str(path): [] for path in [HERE / "sound.py", *(bug.write_mended(tmp_path) for bug in ALL)]}
    command = under_torchport("--check", EACH, *expected, driver="overlay")
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=1500)
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    assert outcomes.keys() == expected.keys(), done.stderr
    assert {script: met for script, met in outcomes.items() if met != expected[script]} == {}
    assert done.returncode == 1 and "Exception in RecordFunction" not in done.stderr


@pytest.mark.skipif(not ON_A_GPU, reason="needs an NVIDIA GPU")
def test_real_programs_raise_no_alarm(runner):
    flags = "--torchport", "--torchport-driver=overlay", "--torchport-check"
    done = runner.python("-m", "pytest", "-q", "--tb=short", *flags, HERE / "on_gpu.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_pytorchs_own_listeners_still_hear(runner, environment):
    code = """
        import torch
        from torch.cuda import _gpu_trace

        torch._C._activate_gpu_trace()
        _gpu_trace.register_callback_for_device_synchronization(lambda: print("heard"))
        torch.cuda.synchronize()
    """
    done = runner.run("--driver", "overlay", "--check", runner.write("program.py", code), env=environment)
    assert (done.returncode, done.stdout) == (0, "heard\n"), done.stderr


def test_an_allocator_that_cannot_be_watched_is_refused(runner, environment):
    program = "import torch; torch.ones(1, device='cuda')"
    uncached = environment | {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1}
    done = runner.run("--driver", "overlay", "--check", "-c", program, env=uncached)
    assert done.returncode and "needs PyTorch's own caching allocator" in done.stderr
