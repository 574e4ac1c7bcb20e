"""What `auto` chooses on machines with AMD's GPUs."""

import importlib

import pytest
import torch

from drivers.mocks import mock_library
from torchport.drivers import hardware, opencl
from torchport.drivers.hip import gpus, rocm
from torchport.session import activation
from torchport.settings import Settings

RYZEN, STRIX_HALO, RADEON, MI210 = 100306, 110501, 110000, 90010  # as the kernel numbers them


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """`hip_finds` is the number of GPUs that an installed ROCm shows."""
    for variable in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(rocm, "SYSTEM_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "NODES", tmp_path)
    monkeypatch.setattr(hardware, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(gpus, "TOPOLOGY", tmp_path / "topology")
    monkeypatch.setattr(activation.cuda, "has_hardware", lambda: False)

    def choose(node, cards=(), hip_finds=None, has_arc=False, check=True):
        (tmp_path / node).touch()
        for number, version in enumerate([0, *cards]):
            (folder := gpus.TOPOLOGY / str(number)).mkdir(parents=True, exist_ok=True)
            (folder / "properties").write_text(
                f"simd_count 4\ngfx_target_version {version}\nvendor_id 4098\n"
            )
        if hip_finds is not None:
            source = f"int hipGetDeviceCount(int* n) {{ *n = {hip_finds}; return *n ? 0 : 100; }}"
            mock_library(tmp_path / "opt/rocm/lib/libamdhip64.so.7", source)
        monkeypatch.setattr(opencl, "has_discrete_intel_gpu", lambda: has_arc)
        monkeypatch.setattr(opencl, "has_gpu", lambda: has_arc)
        return activation.choose_driver(Settings(check=check))

    return choose


@pytest.mark.parametrize(
    ("machine", "chosen"),
    [
        ({"node": "kfd", "cards": [RYZEN], "has_arc": True}, "opencl"),
        ({"node": "kfd", "cards": [RYZEN], "has_arc": True, "hip_finds": 1}, "opencl"),
        ({"node": "kfd", "cards": [STRIX_HALO], "hip_finds": 1}, "hip"),
        ({"node": "kfd", "cards": [RYZEN, RADEON]}, "hip"),  # which then says that ROCm is missing
        ({"node": "kfd", "cards": [MI210], "hip_finds": 0}, "hip"),
        ({"node": "dxg", "hip_finds": 1}, "hip"),
        ({"node": "dxg", "hip_finds": 0}, "host"),
        ({"node": "dxg"}, "host"),
    ],
)
def test_the_choice(choose, machine, chosen):
    assert choose(**machine) == chosen


@pytest.mark.parametrize(("hip_finds", "reason"), [(None, "finds no ROCm"), (0, "may not support the card")])
def test_integrated_graphics_that_do_not_work_are_passed_over_with_the_reason(choose, hip_finds, reason):
    assert choose("kfd", [RYZEN], hip_finds) == "host"
    assert reason in activation._announcement(Settings())


def test_the_kernels_numbers_are_read_as_names(choose):
    choose("kfd", [RYZEN, MI210, 90012, 120001])
    assert gpus.architectures() == ["gfx1036", "gfx90a", "gfx90c", "gfx1201"]


@pytest.mark.parametrize("node", ["kfd", "dxg"])
def test_a_working_rocm_build_is_left_alone(choose, monkeypatch, node):
    importlib.import_module("torchport.dispatch.shim")  # first, as it notes the kind of build
    monkeypatch.setattr(torch.version, "hip", "7.1.25424")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose(node, check=False) == "native"
