"""Every driver that needs no GPU passes the self-test. TORCHPORT_TEST_LONG adds the slow variants."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG

HERE = Path(__file__).parent
SELF_TEST = ["-m", "torchport.commands.selftest"]
KERNEL_TESTS = ["-m", "pytest", "-q", "-p", "no:cacheprovider", HERE.parent / "kernels/in_process"]
long = pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")


def passes(done):
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout.splitlines()[-1])
    return done.stdout


def run(*command, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return passes(subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True))


def test_host(runner):
    shown = passes(runner.python("-m", "torchport", "doctor", "--driver", "host", "--self-test"))
    assert "torch    ok" in shown and " 0 failed" in shown


def test_a_failed_check_fails_the_self_test(runner):
    program = """
        import torch
        from torchport.commands.selftest.__main__ import main
        torch.cuda.Event.elapsed_time = lambda start, end: 0.0
        raise SystemExit(main(["streams."]))
    """
    done = runner.run("--driver", "host", runner.write("program.py", program))
    assert done.returncode == 1 and "is not 0 ms" in done.stdout and "4 passed, 1 failed" in done.stdout


def test_hip(runner, standin):
    passes(runner.run("--driver", "hip", *SELF_TEST, env=standin | {"STANDIN_DEVICES": 2}))


def test_hip_with_32_lanes(runner, standin):
    checks = [] if IS_LONG else ["reductions", "rows"]
    passes(
        runner.run("--driver", "hip", *SELF_TEST, *checks, env=standin | {"STANDIN_ARCHITECTURE": "gfx1100"})
    )


def test_opencl(runner, x86):
    passes(runner.run("--driver", "opencl", *SELF_TEST))


def test_opencl_without_any_extension(runner, x86):
    checks = [] if IS_LONG else ["memory.", "graphs.", "reductions", "rows", "sixteen", "random"]
    environment = {"TORCHPORT_OPENCL_WITHOUT": "subgroups,fp16,fp64,usm"}
    passes(runner.run("--driver", "opencl", *SELF_TEST, *checks, env=environment))


def test_opencl_with_two_devices(runner, x86):
    """Each of two sub-devices of the CPU stands for a card."""
    program = """
        import ctypes
        from torchport.drivers.opencl import devices

        def halves(opencl, whole=devices.list_devices):
            (cpu,) = (device for device in whole(opencl) if device.kind == "cpu")
            equally = (ctypes.c_ssize_t * 3)(0x1086, 1, 0)
            parts = opencl.handles("clCreateSubDevices", cpu.handle, equally)
            return [devices.Device(opencl, cpu.platform, part) for part in parts[:2]]

        devices.list_devices = halves
        from torchport.commands.selftest.__main__ import main
        raise SystemExit(main(["devices_exchange_tensors"]))
    """
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    assert "1 passed" in passes(runner.run("--driver", "opencl", runner.write("program.py", program)))


def test_float64_that_the_device_lacks_is_right_and_explained(runner, x86):
    program = "import torch; print(((torch.ones(1, dtype=torch.double).cuda() + 1e-12) - 1).item())"
    done = runner.run("--driver", "opencl", "-c", program, env={"TORCHPORT_OPENCL_WITHOUT": "fp64"})
    assert float(done.stdout) == (1 + 1e-12) - 1 and "has no float64" in done.stderr


@pytest.mark.parametrize(("driver", "library"), [("hip", "MIOpen"), ("opencl", "oneDNN")])
def test_the_cudnn_switch_chooses_who_convolves(runner, standin, driver, library):
    for check, who in [("convolution_with_", library), ("convolution_without", "torchport")]:
        passes(runner.run("--driver", driver, "--report", "report.json", *SELF_TEST, check, env=standin))
        assert json.loads((runner.folder / "report.json").read_text())["routines"]["convolution"].keys() == {
            who
        }


@pytest.mark.parametrize(("driver", "topics"), [("opencl", "streams or graphs"), ("hip", "graphs")])
def test_probes(standin, driver, topics):
    topics = "" if IS_LONG else topics
    suite = [
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        HERE.parent / "probes/test_probes.py",
        "-k",
        topics,
    ]
    run(sys.executable, *suite, TORCHPORT_TEST_DRIVER=driver, **standin)


@pytest.mark.parametrize("driver", ["opencl", pytest.param("hip", marks=long)])
def test_base_operators_pass_opinfo_with_no_fallback(runner, standin, driver):
    dtypes = ["float32", "bfloat16", "int64"] if IS_LONG else ["float32"]
    opinfo = [HERE.parent / "conformance/opinfo.py", "--base", "--dtypes", *dtypes]
    passes(runner.run("--driver", driver, "--report", "report.json", *opinfo, env=standin))
    assert json.loads((runner.folder / "report.json").read_text())["ops"]["fallback"] == {}


@long
@pytest.mark.parametrize("driver", ["opencl", "hip"])
def test_the_kernels_own_tests(runner, standin, driver):
    passes(runner.run("--driver", driver, *KERNEL_TESTS, env=standin, timeout=3600))


@long
def test_the_runtimes_own_tests_on_hip(standin):
    suite = ["-m", "pytest", "-q", "-p", "no:cacheprovider", HERE.parent / "test_drivers.py"]
    run(sys.executable, *suite, TORCHPORT_TEST_DRIVER="hip", STANDIN_DEVICES=2, **standin)
