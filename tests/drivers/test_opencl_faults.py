"""Choosing an OpenCL device, and what the `opencl` driver says when something is wrong."""

import os
import subprocess
from ctypes import c_void_p
from types import SimpleNamespace

import pytest

from torchport.drivers import hardware, opencl
from torchport.drivers.base import Kernel
from torchport.drivers.opencl import devices, loader
from torchport.errors import TorchportError
from torchport.session import activation
from torchport.settings import Settings

pytestmark = pytest.mark.usefixtures("x86")


def device(name, kind="gpu", integrated=False, memory="usm"):
    return SimpleNamespace(
        name=name,
        kind=kind,
        platform=c_void_p(1),
        platform_name="Some platform",
        vendor=devices.INTEL,
        is_integrated=integrated,
        has_pointers=memory is not None,
        has=lambda feature: feature == memory,
    )


CPU, IRIS, ARC = device("Xeon", "cpu", True), device("Iris", integrated=True), device("Arc A770")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Puts a GPU of Intel's at a PCI address. OpenCL goes on showing only the CPU."""
    monkeypatch.setattr(hardware, "NODES", tmp_path / "dev")
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path / "pci")

    def plug(address):
        for path, text in {
            "dev/dri/renderD128": "",
            f"pci/{address}/vendor": "0x8086\n",
            f"pci/{address}/class": "0x030000\n",
        }.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)

    return plug


def test_children_get_the_whole_list_of_drivers(monkeypatch):
    """CUDA's loader cuts the variable up where it lies."""
    monkeypatch.setenv("OCL_ICD_FILENAMES", "one.so:other.so")
    cutting = SimpleNamespace(handles=lambda name: os.putenv("OCL_ICD_FILENAMES", "one.so"))
    loader.OpenCl.platforms(cutting)
    assert subprocess.check_output(["printenv", "OCL_ICD_FILENAMES"]).startswith(b"one.so:other.so")


def test_the_best_device_and_the_others_of_its_model_are_chosen(monkeypatch):
    second = device("Arc A770")
    assert devices.choose([CPU, IRIS, ARC, second]) == [ARC, second]
    assert devices.choose([CPU, IRIS]) == [IRIS]
    assert len(devices.choose([device("Other", memory="svm")] * 2)) == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert devices.choose([ARC, second])[0] is second


@pytest.mark.parametrize(("wanted", "chosen"), [("cpu", CPU), ("gpu", ARC), ("iris", IRIS)])
def test_a_device_can_be_named(monkeypatch, wanted, chosen):
    monkeypatch.setenv(devices.CHOICE, wanted)
    assert devices.choose([CPU, IRIS, ARC]) == [chosen]


def test_no_usable_device(machine, monkeypatch):
    with pytest.raises(TorchportError, match=r"finds no device.*torchport\[intel\]"):
        devices.choose([])
    with pytest.raises(TorchportError, match="driver of Old is too old"):
        devices.choose([CPU, device("Old", memory=None)])
    monkeypatch.setenv(devices.CHOICE, "Radeon")
    with pytest.raises(TorchportError, match=r"names no device.*'Xeon'"):
        devices.choose([CPU])
    machine("0000:03:00.0")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(TorchportError, match=r"no permission to use .*renderD128.*usermod"):
        devices.choose([])


def test_a_missing_loader(monkeypatch):
    monkeypatch.setattr(loader, "_LOADER", "libNoSuchOpenCL.so.1")
    with pytest.raises(TorchportError, match=r"cannot load OpenCL.*intel-opencl-icd"):
        loader.OpenCl()


def test_auto_never_picks_a_cpu_and_never_passes_a_gpu_over_quietly(machine, monkeypatch):
    settings = Settings(check=True)
    machine("0000:00:02.0")
    assert activation.choose_driver(settings) == "host"
    assert "Intel GPU has no working OpenCL driver" in activation._announcement(settings)
    machine("0000:03:00.0")
    with pytest.raises(TorchportError, match=r"no working OpenCL driver.*--driver host"):
        activation.choose_driver(settings)
    monkeypatch.setattr(devices, "list_devices", lambda opencl: [CPU, ARC])
    assert activation.choose_driver(settings) == "opencl"


def test_a_failed_compile_shows_the_compilers_words():
    with pytest.raises(
        TorchportError, match=r"(?s)cannot compile the kernel k .*Update its driver.*nonsense"
    ):
        opencl.OpenClDriver(Settings("opencl")).compile(Kernel("k", "nonsense x;", 0), {"opencl_index": 0})


def test_an_unknown_feature_to_do_without(runner):
    done = runner.run("--driver", "opencl", "-c", "pass", env={devices.WITHOUT: "fp8"})
    assert done.returncode == 2 and "names 'fp8'. Choose from subgroups" in done.stderr
