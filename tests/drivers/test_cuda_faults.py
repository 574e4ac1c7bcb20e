"""The `cuda` driver takes the libraries that suit NVIDIA's driver and the cards."""

import sys

import pytest

from drivers.mocks import mock_library
from torchport import drivers
from torchport.drivers import cuda
from torchport.drivers.cuda import sdk
from torchport.errors import TorchportError
from torchport.settings import Settings

LIBCUDA = """
static const int cards[] = {%s};
int cuDriverGetVersion(int* version) { *version = %d; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = sizeof cards / sizeof *cards; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 75 ? cards[device] / 10 : cards[device] %% 10;
  return 0;
}
"""
CUDNN = "long cudnnGetCudartVersion() { return %d; } long cudnnGetVersion() { return %d; }"
V100, H100 = {"major": 7, "minor": 0}, {"major": 9, "minor": 0}


class Machine:
    """It has the wheels that come with PyTorch, which are those of CUDA 13."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        self.install("site/nvidia/cu13/lib", 13)
        self.install_cudnn("site/nvidia/cudnn/lib", 13000, 91500)

    def install(self, folder, major):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name in ("nvrtc", "cublas"):
            (self.root / folder / f"lib{name}.so.{major}").touch()

    def install_cudnn(self, folder, built_for, version):
        return str(mock_library(self.root / folder / "libcudnn.so.9", CUDNN % (built_for, version)))

    def open(self, version, *cards):
        source = LIBCUDA % (", ".join("{major}{minor}".format(**card) for card in cards), version)
        self.monkeypatch.setattr(cuda, "_LIBCUDA", str(mock_library(self.root / "libcuda.so.1", source)))
        return drivers.open_driver(Settings("cuda"))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(sdk, "_toolkits", lambda: [tmp_path / "cuda"])
    others = [entry for entry in sys.path if "-packages" not in entry]
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *others])
    return Machine(tmp_path, monkeypatch)


def test_a_cuda_12_driver_never_gets_the_cudnn_of_cuda_13(machine):
    machine.install("cuda/lib64", 12)
    driver = machine.open(12040, H100)
    assert "dnn" not in driver.options() and driver.dnn_version is None
    assert "nvidia-cudnn-cu12" in driver.missing_library("convolution")
    assert "nvidia-cudnn-cu12" in driver.summary()
    suitable = machine.install_cudnn("cuda/lib64", 12090, 91500)
    assert machine.open(12040, H100).options()["dnn"] == suitable


def test_a_cuda_13_driver_gets_the_newest(machine):
    machine.install("cuda/lib64", 12)
    options = machine.open(13000, H100).options()
    assert options["blas"].endswith(".so.13") and "site/nvidia/cudnn" in options["dnn"]


def test_a_v100_gets_cuda_12_and_a_cudnn_that_knows_it(machine):
    machine.install("cuda/lib64", 12)
    machine.install_cudnn("cuda/lib64", 12090, 91100)
    driver = machine.open(13000, V100)
    driver.probe()
    assert "libnvrtc.so.12" in driver.summary() and driver.options()["blas"].endswith(".so.12")
    assert "'nvidia-cudnn-cu12<9.11'" in driver.missing_library("convolution")
    suitable = machine.install_cudnn("site/nvidia/older/lib", 12060, 91002)
    assert machine.open(13000, V100).options()["dnn"] == suitable


def test_a_v100_with_only_cuda_13_is_told_what_to_install(machine):
    driver = machine.open(13000, V100)
    for step in (driver.probe, lambda: driver.tuning(V100)):
        with pytest.raises(
            TorchportError, match=r"capability 7\.0\. Run `pip install nvidia-cuda-nvrtc-cu12"
        ):
            step()


def test_an_old_card_does_not_stop_a_new_one(machine):
    driver = machine.open(13000, H100, V100)
    driver.probe()
    assert driver.tuning(H100) and driver.options()["blas"].endswith(".so.13")
