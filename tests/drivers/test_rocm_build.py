"""Beside a ROCm build of PyTorch. None is to be had, so these run beside a mock: see rocm_build/."""

import os
import sys

import pytest
from conformance.launch import IS_LONG

from drivers import rocm_build
from drivers.mocks import mock_library
from torchport import drivers
from torchport.drivers import hip
from torchport.drivers.hip import rocm, torch_build
from torchport.extensions import targets
from torchport.settings import Settings

SHOW_RUNTIMES = """
        with open("/proc/self/maps") as maps:
            print(*{line.split(maxsplit=5)[-1].strip() for line in maps if "amdhip64" in line})
"""


@pytest.fixture
def torch_folder(tmp_path, monkeypatch):
    """Of a ROCm build that has not been imported. Another ROCm is named in ROCM_PATH."""
    folder = tmp_path / "site/torch"
    mock_library(folder / "lib/libc10_hip.so")
    mock_library(tmp_path / "other/lib/libamdhip64.so.6")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "other"))
    monkeypatch.setattr(torch_build, "package_folder", lambda name: folder)
    monkeypatch.delitem(sys.modules, "torch._C", raising=False)
    monkeypatch.syspath_prepend(folder.parent)
    return folder


def test_a_bundled_runtime_is_taken_before_any_other(torch_folder):
    source = "int hipRuntimeGetVersion(int* version) { *version = 70125424; return 0; }"
    runtime = mock_library(torch_folder / "lib/libamdhip64.so", source)
    assert rocm.find() == rocm.Rocm(runtime, (7, 1, 25424))


def test_the_runtime_of_amds_wheels(torch_folder):
    (torch_folder / "_rocm_init.py").touch()
    runtime = mock_library(torch_folder.parent / "_rocm_sdk_core/lib/libamdhip64.so.7")
    assert rocm.find().runtime == runtime


def test_the_runtime_that_a_distributions_build_links_to(torch_folder, tmp_path):
    runtime = mock_library(tmp_path / "a place/libamdhip64.so.7", "", "-Wl,-soname,libamdhip64.so.7")
    linking = "-Wl,--no-as-needed", runtime, f"-Wl,-rpath,{runtime.parent}"
    mock_library(torch_folder / "lib/libc10_hip.so", "", *linking)
    assert rocm.find().runtime == runtime


def test_overlay_takes_the_driver_of_the_build(torch_folder):
    assert drivers.capabilities(Settings("overlay")) == hip.capabilities(Settings("hip"))
    (torch_folder / "lib/libc10_hip.so").unlink()
    assert drivers.capabilities(Settings("overlay")).runs_nvidia_binaries


def test_the_simulator_refuses_extensions_that_would_reach_the_real_runtime(torch_folder):
    assert not targets.refusal(Settings("hip"))
    assert "PyTorch's CPU build" in targets.refusal(Settings("hip", simulate="gfx942"))


@pytest.fixture
def beside(runner, standin, tmp_path):
    """Runs torchport beside the mock, with another ROCm in ROCM_PATH. Answers the mock's runtime too."""

    def beside(*arguments, in_wheels=False):
        runtime = rocm_build.install(tmp_path / "site", in_wheels)
        path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
        return runner.python("-m", "torchport", *arguments, env=standin | {"PYTHONPATH": path}), runtime

    return beside


@pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")
def test_the_virtual_gpu_and_its_checker(runner, beside):
    program = """
        import ctypes, torch

        x = torch.ones(2, 2, device="cuda")
        print(torch.version.hip, torch.version.cuda, x.softmax(0).sum().item())
        print(torch._mock.c10_hip.count_own_kernels(), torch._mock.c10_hip.prefers_hipblaslt())
        try:
            ctypes.CDLL("./libprebuilt.so").launch(ctypes.c_void_p(x.data_ptr()))
        except RuntimeError as error:
            print("libprebuilt.so, which was compiled for AMD GPUs" in str(error))
        with torch.cuda.stream(torch.cuda.Stream()):
            x.add_(1)
        x.add_(1)
    """
    source = '__attribute__((section(".hip_fatbin"))) char code[1] = {1}; void launch(void* data) {}'
    mock_library(runner.folder / "libprebuilt.so", source)
    done, _ = beside("run", "--driver", "host", "--check", runner.write("program.py", program))
    assert done.stdout == "None 13.0 2.0\n0 0\nTrue\n" and "stream-race" in done.stderr, done.stderr


@pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")
def test_hip_shares_the_runtime_of_amds_wheels(runner, beside):
    program = """
        import torch

        x = torch.ones(2, 2, device="cuda")
        print(torch.version.hip, (x @ x).softmax(0).sum().item(), torch._mock.c10_hip.count_own_kernels())
    """
    path = runner.write("program.py", program + SHOW_RUNTIMES)
    done, runtime = beside("run", "--driver", "hip", path, in_wheels=True)
    assert done.stdout == f"{rocm_build.VERSION} 2.0 0\n{runtime}\n", done.stderr


@pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")
def test_the_self_test_on_a_bundled_runtime(beside):
    done, runtime = beside("doctor", "--driver", "hip", "--self-test")
    assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr
    assert done.stdout.count(f" in {runtime.parent}, hipBLAS, MIOpen") == 2  # for `hip` and for `overlay`


@pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")
def test_overlay_launches_on_pytorchs_stream_and_memory(runner, beside):
    program = """
        import ctypes, torch

        mock, values = torch._mock.c10_hip, torch.randn(256, 256)
        x, source = torch.zeros(256, 256).cuda(), values.cuda()
        x.softmax(1)  # compiles
        addresses = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, source))
        mock.copy_later_on_a_new_stream(*addresses, ctypes.c_size_t(x.nbytes))
        torch.testing.assert_close(x.softmax(1).cpu(), values.softmax(1))
        print(mock.count_own_kernels(), end=" ")
        torch.ones(2, 2).cuda().softmax(1)  # too small to gain
        print(mock.count_own_kernels())
    """
    done, runtime = beside("run", "--driver", "overlay", runner.write("program.py", program + SHOW_RUNTIMES))
    assert done.stdout == f"0 1\n{runtime}\n", done.stderr
