"""Counting, choosing and describing devices, and lazy initialisation."""

import functools
import uuid
from collections.abc import Callable
from enum import IntEnum
from types import SimpleNamespace

import torch

from torchport.dispatch import naming, releases
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.face.api import memory, xpu
from torchport.face.features import Feature, provide_each_device_call
from torchport.face.patching import add, do_nothing, provide, provide_device_calls, replace, unsupported

# What a driver need not say.
_DEFAULT_PROPERTIES = {
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
    "pci_device_id": 0,
    "pci_domain_id": 0,
    "xcc_count": None,
}
_native: Native = None


class DeviceProperties(SimpleNamespace):
    def __repr__(self) -> str:
        architecture = f"gcnArchName='{self.gcnArchName}', " if torch.version.hip else ""
        return (
            f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"{architecture}"
            f"total_memory={self.total_memory >> 20}MB, multi_processor_count={self.multi_processor_count}, "
            f"uuid={self.uuid}, L2_cache_size={self.L2_cache_size >> 20}MB)"
        )


class CudaError(IntEnum):
    success = 0
    invalid_value = 1
    already_registered = 712
    not_registered = 713


def pause(seconds: float) -> None:
    """Keeps the current stream busy. Older releases of torch.xpu have no call for that."""
    naming.device_module().init()
    _native.pause(int(seconds * 1e9))


def install(native: Native, driver: Driver, memory_limit: int | None) -> None:
    """What torch.cuda and torch.xpu have in common."""
    global _native
    _native = native
    module = naming.device_module()

    def count() -> int:
        found = driver.count_devices()
        found = native.device_count() if found is None else found
        driver.check_count(found)
        return int(found)

    def initialize() -> None:
        if not count() or not native.device_count():
            platform = driver.platform.name if module is torch.cuda else "XPU"
            raise RuntimeError(f"No {platform} GPUs are available")
        native.initialize()
        memory.initialize(driver)
        replace(module, default_generators=tuple(map(native.default_generator, range(count()))))

    @functools.cache
    def properties(index: int) -> DeviceProperties:
        described = {**_DEFAULT_PROPERTIES, **driver.describe(index, native.properties(index))}
        result = DeviceProperties(**described)
        result.uuid = uuid.UUID(result.uuid)
        result.total_memory = min(result.total_memory, memory_limit or result.total_memory)
        return result

    def set_device(index: int) -> None:
        module.init()
        native.exchange_device(index)

    def exchange_device(index: int) -> int:
        if index >= 0:
            module.init()
        return int(native.exchange_device(index))

    def maybe_exchange_device(index: int) -> int:  # Dynamo needs the two to be distinct objects
        return exchange_device(index)

    provide_device_calls(
        init=initialize,
        getDeviceCount=count,
        getDevice=native.current_device,
        setDevice=set_device,
        exchangeDevice=exchange_device,
        maybeExchangeDevice=maybe_exchange_device,
        isInBadFork=native.in_bad_fork,
    )
    has_peers = driver.capabilities.has_peer_access
    provide_each_device_call(canDeviceAccessPeer=lambda index, peer: has_peers and index != peer)
    replace(
        module,
        _exchange_device=exchange_device,
        _maybe_exchange_device=maybe_exchange_device,
        _is_in_bad_fork=native.in_bad_fork,
    )
    if module is torch.cuda or releases.since(2, 13):
        replace(module, _cached_device_count=None)
    if module is torch.cuda or releases.since(2, 14):
        provide_each_device_call(
            sleep=lambda cycles: native.pause(
                cycles * 1_000_000 // int(properties(module.current_device()).clock_rate)
            )
        )
    if module is torch.cuda:
        _install_cuda(native, driver, count, properties)
    else:
        xpu.install(native, count, properties)


def _install_cuda(
    native: Native, driver: Driver, count: Callable[[], int], properties: Callable[[int], DeviceProperties]
) -> None:
    def architectures() -> str | None:
        if not count():
            return None
        card = properties(0)
        return str(card.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{card.major}{card.minor}")

    wheel = torch.version.cuda, torch.version.hip
    replace(torch.version, **driver.platform.torch_version(driver.platform_version, *wheel))
    provide_device_calls(synchronize=native.synchronize)
    provide_each_device_call(
        hasPrimaryContext=lambda index: torch.cuda.is_initialized(),
        getArchFlags=architectures,
        getCompiledVersion=lambda: _encode_version(torch.version.hip or torch.version.cuda or ""),
        get_sync_debug_mode=native.sync_debug_mode,
        set_sync_debug_mode=native.set_sync_debug_mode,
        ipc_collect=do_nothing,
    )
    cudart = _runtime_api(native)
    replace(torch._C, _has_cuda=True)
    provide(torch._C, _cudart=cudart, _CudaDeviceProperties=DeviceProperties)
    add(torch.cuda, _get_device_properties=properties)  # PyTorch's own would come with its `init`
    replace(
        torch.cuda,
        _cudart=cudart,
        _CudaDeviceProperties=DeviceProperties,
        # torch's own queued calls compare the wheel's kernels with the card, and add Triton ones.
        _queued_calls=[call for call in torch.cuda._queued_calls if call[0].__module__ != "torch.cuda"],
    )
    if not driver.capabilities.seen_by_nvidia_tools:  # the vendors' libraries would count real cards
        replace(torch.cuda, _device_count_nvml=count, _device_count_amdsmi=count)
    _refuse_green_contexts()


def _refuse_green_contexts() -> None:
    """They would divide a real card behind our back. One domain is the answer for a card without them."""
    module = torch.cuda.green_contexts
    refuse = unsupported("green contexts")
    feature = Feature("the refusal of green contexts")
    feature.install(lambda: replace(module.GreenContext, create=staticmethod(refuse)))
    if releases.since(2, 14):
        feature.install(lambda: replace(module, _ensure_supported=refuse))
    if releases.since(2, 16):
        feature.install(lambda: replace(module, _is_locality_software_supported=lambda: False))


def _encode_version(version: str) -> int:
    major, minor = map(int, version.split(".")[:2])
    return major * 100 + minor if torch.version.hip else major * 1000 + minor * 10


def _runtime_api(native: Native) -> SimpleNamespace:
    """What `torch.cuda.cudart()` returns."""

    def register(pointer: int, size: int, flags: int) -> CudaError:
        return CudaError.success if native.register_pinned(pointer, size) else CudaError.already_registered

    def unregister(pointer: int) -> CudaError:
        return CudaError.success if native.unregister_pinned(pointer) else CudaError.not_registered

    return SimpleNamespace(
        cudaError=CudaError,
        cudaGetErrorString=lambda error: (
            "no error" if error == 0 else CudaError(error).name.replace("_", " ")
        ),
        cudaMemGetInfo=native.free_and_total,
        cudaHostRegister=register,
        cudaHostUnregister=unregister,
        cudaProfilerStart=lambda: CudaError.success,
        cudaProfilerStop=lambda: CudaError.success,
    )
