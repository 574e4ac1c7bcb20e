"""The kinds of PyTorch build that a driver can answer as, and how they differ."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from torchport.drivers.visibility import select


class Platform(ABC):
    name: str
    has_cudnn: bool  # if not, another library answers for torch.backends.cudnn
    has_nvml: bool
    max_threads_along_axis: int  # of a grid: its blocks times their threads
    test_environment: ClassVar[Mapping[str, str]] = {}  # what tells PyTorch's test library of it

    @abstractmethod
    def torch_version(
        self, version: str, wheel_cuda: str | None, wheel_hip: str | None
    ) -> dict[str, str | None]:
        """The fields of torch.version."""

    @abstractmethod
    def dnn_number(self, major: int, minor: int, patch: int) -> int:
        """As torch.backends.cudnn.version() gives it."""

    @abstractmethod
    def max_block_depth(self, threads_per_block: int) -> int:
        """The limit of blockDim.z."""

    @abstractmethod
    def visible(self, cards: list[int]) -> list[int]:
        """Those that its runtime would show, given the environment."""


class _Cuda(Platform):
    name = "CUDA"
    has_cudnn = True
    has_nvml = True
    max_threads_along_axis = 1 << 41

    def torch_version(
        self, version: str, wheel_cuda: str | None, wheel_hip: str | None
    ) -> dict[str, str | None]:
        # A CUDA wheel keeps its version, which torchvision compares with its own.
        return {"cuda": wheel_cuda or version, "hip": None, "rocm": None}

    def dnn_number(self, major: int, minor: int, patch: int) -> int:
        return major * 10_000 + minor * 100 + patch

    def max_block_depth(self, threads_per_block: int) -> int:
        return 64

    def visible(self, cards: list[int]) -> list[int]:
        return select(cards, os.environ.get("CUDA_VISIBLE_DEVICES"))


class _Hip(Platform):
    name = "HIP"
    has_cudnn = False
    has_nvml = False
    max_threads_along_axis = (1 << 32) - 1
    test_environment: ClassVar[Mapping[str, str]] = {"PYTORCH_TEST_WITH_ROCM": "1"}

    def torch_version(
        self, version: str, wheel_cuda: str | None, wheel_hip: str | None
    ) -> dict[str, str | None]:
        if wheel_hip:
            return {}
        release = ".".join(version.split(".")[:2])
        return {"hip": version, "rocm": f"{release}.0", "cuda": None}

    def dnn_number(self, major: int, minor: int, patch: int) -> int:
        return major * 1_000_000 + minor * 1000 + patch

    def max_block_depth(self, threads_per_block: int) -> int:
        return threads_per_block

    def visible(self, cards: list[int]) -> list[int]:
        chosen = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
        return select(select(cards, os.environ.get("ROCR_VISIBLE_DEVICES")), chosen)


CUDA: Platform = _Cuda()
HIP: Platform = _Hip()
BY_NAME = {platform.name: platform for platform in (CUDA, HIP)}
