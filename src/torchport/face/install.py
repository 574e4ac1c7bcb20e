"""Turning a stock PyTorch into one whose "cuda", or "xpu", is our runtime."""

import torch

from torchport.dispatch import card, naming, planned, shim
from torchport.dispatch.borrowed import BorrowedDriver
from torchport.dispatch.router import Router
from torchport.drivers.base import Driver
from torchport.errors import TorchportError
from torchport.face import borrowing, compile, distributed, holdings, patching, stale
from torchport.face.api import (
    autograd,
    devices,
    extensions,
    graphs,
    legacy,
    libraries,
    memory,
    observers,
    parallel,
    pools,
    profiling,
    refusals,
    sharing,
    streams,
    test_library,
    xpu,
)
from torchport.face.features import Feature
from torchport.face.third_party import bitsandbytes, foreign, nvml, torchvision
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator
from torchport.settings import Settings
from torchport.toolchain.native import TorchBuild


def install(build: TorchBuild, driver: Driver, settings: Settings, recorder: Recorder) -> None:
    patching.refuse_if_initialized()
    if settings.face == "xpu" and torch.xpu._is_compiled():
        raise TorchportError(
            f"torch {build.version} has an `xpu` of its own, which torchport can only leave alone. Use "
            "`--driver native`, or install PyTorch's CPU build."
        )
    native = shim.load(build, driver)
    naming.choose(settings.face)
    with patching.transaction():
        _install(native, driver, settings, recorder)
    stale.retire_classes(patching.applied)


def _install(native: shim.Native, driver: Driver, settings: Settings, recorder: Recorder) -> None:
    """What raises here stops the start. What is optional installs as a Feature."""
    is_cuda = settings.face == "cuda"
    profile = card.profile_in_force(settings, driver.capabilities)
    borrowed = driver if isinstance(driver, BorrowedDriver) else None
    if borrowed:
        borrowed.begin()
    native.install(settings.face, driver.platform.name if is_cuda else "XPU")
    native.limit_memory(settings.memory or 0)
    patching.refuse_other_cuda_calls(keeps_the_wheels=bool(borrowed))
    devices.install(native, driver, settings.memory)
    streams.install(native)
    memory.install(native, driver)
    pools.install(native)
    recorder.share_ledger(native)
    locator = observers.install(native, settings, recorder)
    graphs.install(native, driver, locator, borrowing.graph_class(borrowed) if borrowed else graphs.GraphBase)
    planned.start(native, driver, settings)
    router = Router(
        native, driver.capabilities, card.rules_of(profile, settings.devices), not settings.dry_run
    )
    router.install(distributed.install(driver, recorder, settings.check))
    if borrowed:
        borrowing.install(borrowed)
    elif not is_cuda:
        xpu.hide_cuda()
    foreign.install(
        router, not driver.capabilities.runs_nvidia_binaries, driver.capabilities.runs_amd_binaries
    )
    if not driver.capabilities.runs_nvidia_binaries:
        bitsandbytes.install(router, shares_memory=driver.capabilities.shares_memory)
    extensions.install(native, driver, settings, recorder, locator)
    legacy.install(native)
    if is_cuda:
        libraries.install(driver)
        parallel.install()
        sharing.install(native, cpu_can_address=driver.capabilities.shares_memory)
        test_library.install(driver)
        jpeg = Feature("torchvision's JPEG operators", package="torchvision")
        jpeg.install_after_import("torchvision.io.image", lambda module: torchvision.install(router))
    if profile:
        refusals.install(profile)
    autograd.install()
    profiling.install(driver)
    if is_cuda and driver.capabilities.is_virtual and driver.platform.has_nvml:
        Feature("pynvml", "pynvml:nvmlInit", package="pynvml").install_after_import("pynvml", nvml.install)
    if borrowed:
        compile.install_on_lender(borrowed)
    else:
        compile.install(native, driver, recorder, locator, settings.check)
    _follow_memory(native, settings, recorder, locator)


def _follow_memory(native: shim.Native, settings: Settings, recorder: Recorder, locator: Locator) -> None:
    followed = holdings.Holdings(native, locator, recorder) if settings.dry_run or settings.html else None
    shortage = None
    if followed and settings.dry_run:
        from torchport.face import dry_run

        shortage = dry_run.install(native, settings, recorder, followed)

    def explain(device: int, wanted: int) -> str | None:
        if shortage and shortage.goes_on(device, wanted):
            return None
        memory.notify_of_out_of_memory(device, wanted)
        return holdings.explain_out_of_memory(native, followed, device)

    native.explain_out_of_memory(explain)
