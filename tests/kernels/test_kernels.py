"""Runs in_process/ under the drivers that need no GPU, or under TORCHPORT_TEST_DRIVER."""

import json
import platform
from pathlib import Path

import pytest
from conformance.launch import DRIVER, IS_LONG

HERE = Path(__file__).parent
WITHOUT_A_GPU = {"64 lanes": ["--driver", "host", "--discrete", "--warp", "64"]}
if IS_LONG:
    WITHOUT_A_GPU |= {"32 lanes": ["--driver", "host", "--discrete"], "opencl": ["--driver", "opencl"]}
FLAGS = WITHOUT_A_GPU if DRIVER == "host" else {DRIVER: ["--driver", DRIVER]}
PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")


@pytest.mark.parametrize("name", FLAGS)
def test_kernels_agree_with_the_cpu(runner, name):
    done = runner.run(*FLAGS[name], *PYTEST, HERE / "in_process")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_virtual_gpu_has_low_precision(runner):
    done = runner.run("--driver", "host", "--check", *PYTEST, HERE / "in_process" / "test_low_precision.py")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the executor of CUDA kernels is for x86")
@pytest.mark.parametrize("lanes", [32, 64])
def test_kernels_stay_in_bounds_and_do_not_race(runner, lanes):
    flags = ("--driver", "host", "--warp", lanes, "--check", "--report", "report.json")
    done = runner.run(*flags, HERE / "on_executor.py", *["all"] * IS_LONG)
    report = json.loads((runner.folder / "report.json").read_text())
    assert (done.returncode, report["findings"]) == (0, []), done.stderr
    assert report["ops"]["extension"] > 20 and "unchecked" not in done.stderr


@pytest.mark.skipif(DRIVER not in ("host", "cuda"), reason="other cards have other grids")
def test_seeded_numbers_are_an_h100s(runner):
    done = runner.run("--driver", DRIVER, HERE / "seeded.py")
    ours, stock = json.loads(done.stdout), json.loads((HERE / "seeded.json").read_text())
    assert ours == {name: pytest.approx(values, rel=1e-5, abs=5e-6) for name, values in stock.items()}
    assert all(
        ours[name] == stock[name] for name in stock if name.startswith(("randint", "dropout", "bernoulli"))
    )


def test_the_host_driver_obeys_the_cudnn_switch(runner):
    status, report = runner.report("""
        import torch
        x, layer = torch.randn(2, 3, 8, 8).cuda(), torch.nn.Conv2d(3, 4, 3).cuda()
        with torch.backends.cudnn.flags(enabled=False):
            ours = layer(x)
        torch.testing.assert_close(ours, layer(x))
    """)
    assert (status, report["routines"]) == (0, {"convolution": {"torchport": 1, "PyTorch's CPU kernel": 1}})


@pytest.mark.skipif(DRIVER != "cuda", reason="needs an NVIDIA GPU and a CUDA build of PyTorch")
def test_overlay(runner):
    done = runner.run("--driver", "overlay", *PYTEST, HERE / "beside_stock.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_overlay_asks_for_a_plan_only_where_it_may_gain(runner):
    """The virtual GPU's own kernels stand for PyTorch's."""
    asked = runner.output("""
        import torch
        from torchport.dispatch import planned, shim
        from torchport.face.api import streams
        from torchport.kernels.structs import Plan, Verdict

        large, native = torch.ones(300, 300, device="cuda"), streams._native
        planned.connect(native, lambda op, *_: (print(op), Plan(Verdict.DECLINE))[1])
        for op in ("add.Tensor", "mul_.Tensor", "neg", "clone", "copy_", "_to_copy"):
            shim.part("overlay").claim_planned(f"aten::{op}", False, 1 << 16)
        for x in (large[:9].T, large):
            assert (x + x).clone().copy_(x).mul_(3).neg().cpu().eq(-3).all()
        assert (large + large.T).mul_(large[0]).cpu().eq(2).all()
    """)
    assert asked.split() == ["aten::add.Tensor", "aten::mul_.Tensor"]


def test_what_needs_our_runtime_is_refused_beside_pytorchs(runner):
    done = runner.run("--driver", "overlay", "--trace", "trace.json", "-c", "pass")
    assert done.returncode == 2 and "`--driver overlay` keeps PyTorch's own" in done.stderr
    done = runner.run("--driver", "native", "--check", "-c", "pass")
    assert done.returncode == 2 and "Use `--driver overlay`" in done.stderr
