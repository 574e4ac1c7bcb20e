"""What only torch.xpu has. The rest of it is served as torch.cuda is."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from torchport import __version__
from torchport.dispatch import releases
from torchport.dispatch.shim import Native
from torchport.face.patching import add, provide, provide_device_calls, replace, unsupported

_ONEAPI_VERSION = "20250300"  # programs tell Intel's build by it
_ENGINES_PER_CORE = 8  # as on Xe-HPC and Xe2
_LEVEL_ZERO_READINGS = "temperature clock_rate power_draw utilization memory_usage device_memory_used"


class XpuDeviceProperties(SimpleNamespace):
    def __repr__(self) -> str:
        return (
            f"_XpuDeviceProperties(name='{self.name}', platform_name='{self.platform_name}', "
            f"type='{self.type}', driver_version='{self.driver_version}', "
            f"total_memory={self.total_memory >> 20}MB, max_compute_units={self.max_compute_units})"
        )


def _translate(card: Any) -> XpuDeviceProperties:
    """From CUDA's words. A driver that knows better gives a property under torch.xpu's name."""
    derived = {
        "name": card.name,
        "uuid": card.uuid,
        "total_memory": card.total_memory,
        "memory_clock_rate": card.memory_clock_rate // 1000,
        "memory_bus_width": card.memory_bus_width,
        "platform_name": "torchport",
        "vendor": "torchport",
        "type": "gpu",
        "driver_version": __version__,
        "version": f"{card.major}.{card.minor}",
        "device_id": card.pci_device_id,
        "architecture": 0,
        "gpu_subslice_count": card.multi_processor_count,
        "gpu_eu_count": card.multi_processor_count * _ENGINES_PER_CORE,
        "max_compute_units": card.multi_processor_count * _ENGINES_PER_CORE,
        "max_work_group_size": card.max_threads_per_block,
        "max_num_sub_groups": card.max_threads_per_block // card.warp_size,
        "sub_group_sizes": [card.warp_size],
        "local_mem_size": card.shared_memory_per_block,
        "last_level_cache_size": card.L2_cache_size,
        "is_integrated_gpu": bool(card.is_integrated),
        "has_fp16": True,
        "has_fp64": True,
        "has_atomic64": True,
        "has_bfloat16_conversions": True,
        "has_subgroup_matrix_multiply_accumulate": False,
        "has_subgroup_matrix_multiply_accumulate_tensor_float32": False,
        "has_subgroup_2d_block_io": False,
    }
    for name in derived.keys() - {"memory_clock_rate"}:
        value = getattr(card, name, derived[name])
        derived[name] = bool(value) if name.startswith("has_") else value
    return XpuDeviceProperties(**derived)


def _refuse_cuda() -> NoReturn:
    raise AssertionError(
        "Torch not compiled with CUDA enabled: under `--as xpu` the device is called `xpu`. "
        "Leave that option out for a program that says `cuda`."
    )


def install(native: Native, count: Callable[[], int], properties: Callable[[int], Any]) -> None:
    def synchronize(index: int) -> None:
        with torch.xpu.device(index):
            native.synchronize()

    def pin(pointer: int, size: int) -> None:
        if not native.register_pinned(pointer, size):
            raise RuntimeError("this memory is pinned already")

    def unpin(pointer: int) -> None:
        if not native.unregister_pinned(pointer):
            raise RuntimeError("this memory was not pinned with pin_memory()")

    provide_device_calls(
        synchronize=synchronize,
        getArchFlags=lambda: properties(0).gcnArchName if count() else None,
    )
    replace(torch.version, xpu=_ONEAPI_VERSION)
    replace(torch._C, _has_xpu=True)
    provide(torch._C, _XpuDeviceProperties=XpuDeviceProperties)
    replace(torch.xpu, _XpuDeviceProperties=XpuDeviceProperties)
    add(torch.xpu, _get_device_properties=lambda index: _translate(properties(index)))
    if releases.since(2, 13):
        replace(torch.xpu, _device_count_zes=count)  # Level Zero would count real cards
    if releases.since(2, 16):
        provide_device_calls(pinMemory=pin, unpinMemory=unpin)
    for name in _LEVEL_ZERO_READINGS.split():
        if hasattr(torch.xpu, name):
            replace(torch.xpu, **{name: unsupported(f"torch.xpu.{name}, which reads Level Zero's sensors")})


def hide_cuda() -> None:
    """As in Intel's build, there is none, whichever wheel this is."""
    if torch.cuda._is_compiled():
        replace(torch._C, _cuda_getDeviceCount=lambda: 0, _cuda_isInBadFork=lambda: False, _has_cuda=False)
        replace(torch.cuda, _is_compiled=lambda: False)
    replace(torch.cuda, _lazy_init=_refuse_cuda, _device_count_nvml=lambda: 0)
