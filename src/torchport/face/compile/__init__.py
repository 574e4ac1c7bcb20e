"""torch.compile and Triton. Their modules are slow to import, so each is changed only once it is."""

import functools
import importlib.util
import os
from types import ModuleType

import torch

from torchport.dispatch import naming
from torchport.dispatch.borrowed import BorrowedDriver
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.face.compile import flex, lent, paths, trees, triton_launches
from torchport.face.features import Feature
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator


def _wants_triton() -> bool:
    """By Inductor's own switch, which it reads when it is imported."""
    return os.environ.get("TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION") != "1"


def _install_other_backend(driver: Driver, compiling: Feature) -> paths.Backend:
    """For where Triton cannot be used."""
    if not driver.capabilities.runs_kernels:
        from torchport.face.compile import inductor

        inductor.install()
        return paths.Backend("C++")
    from torchport.face.compile import dialect

    dialect.install(compiling.part("fused"), compiling.part("generated"))
    return paths.Backend(
        "torchport dialect", lacks=("triton_kernel_wrapper", "inline_asm"), facts=dialect.facts
    )


def install(native: Native, driver: Driver, recorder: Recorder, locator: Locator, checks: bool) -> None:
    def install_inductor(compiler: ModuleType) -> None:
        from torchport.face.compile import layouts, masks

        layouts.install()
        if driver.capabilities.runs_kernels:
            layouts.describe_our_kernels()
            masks.install(compiler)
        paths.tag_caches(driver.name, checks, has_triton)
        if has_triton:
            from torchport.face.compile import inductor_triton

            inductor_triton.install(driver, generated, checks)
            paths.install(compiler, choose_by_the_card)
        else:
            backend = _install_other_backend(driver, compiling)
            paths.install(compiler, lambda: backend)

    @functools.cache
    def choose_by_the_card() -> paths.Backend:
        """Not before a graph needs it, as asking starts the vendor's driver, which a fork spoils."""
        from torchport.face.compile import inductor_triton, kept

        if not inductor_triton.knows_the_card():
            paths.configure(torch._inductor.config)
            torch.utils._triton.has_triton.cache_clear()
            return _install_other_backend(driver, compiling)
        inductor_triton.call_natively(generated())
        kept.install(has_our_runtime=True)
        return paths.Backend("Triton", is_triton=True, lacks=())

    def install_triton(package: ModuleType) -> None:
        from torchport.face.compile import triton_accesses, triton_kernels

        triton_kernels.install(driver, triton_accesses.Report(recorder, locator) if checks else None)

    inductor_module, trees_module = "torch._inductor.compile_fx", "torch._inductor.cudagraph_trees"
    compiling = Feature("torch.compile", f"{inductor_module}:compile_fx")
    launches_triton = driver.capabilities.runs_triton and naming.device_type() == "cuda"
    has_triton = launches_triton and _wants_triton() and bool(importlib.util.find_spec("triton"))
    if has_triton:
        generated = compiling.part("generated")
    else:
        compiling.install_after_import("torch._inductor.config", paths.configure)
    compiling.install_after_import(inductor_module, install_inductor)
    Feature("flex_attention").install_after_import("torch._higher_order_ops.flex_attention", flex.install)
    if naming.device_type() == "cuda":  # PyTorch captures no compiled code on other devices
        capturing = Feature('torch.compile\'s mode="reduce-overhead"', f"{trees_module}:cudagraphify_impl")
        capturing.install(trees.install, native, capturing.part("trees"))
        if driver.capabilities.runs_kernels:
            capturing.install_after_import(
                trees_module, lambda module: paths.guard_captures(module, recorder)
            )
    if launches_triton:
        backend, prefix = triton_launches.names()
        triton = Feature("Triton kernels", f"{backend}:{prefix}Launcher.__init__", package="triton")
        part = triton.part("foreign_launch")
        triton.install_after_import(
            backend, lambda module: triton_launches.install(module, driver, part, checks)
        )
    # Without NumPy, asking for Triton's interpreter would fail its import.
    if not driver.capabilities.runs_triton and importlib.util.find_spec("numpy"):
        os.environ["TRITON_INTERPRET"] = "1"
        triton = Feature(
            "Triton kernels", "triton.runtime.interpreter:InterpretedFunction.run", package="triton"
        )
        triton.install_after_import("triton", install_triton)


def install_on_lender(driver: BorrowedDriver) -> None:
    inductor_module = "torch._inductor.compile_fx"
    Feature("torch.compile", f"{inductor_module}:compile_fx").install_after_import(
        inductor_module, functools.partial(lent.install_inductor, driver)
    )
    Feature("flex_attention").install_after_import("torch._higher_order_ops.flex_attention", flex.install)
    Feature("Triton kernels", "triton.runtime.jit:JITFunction.run", package="triton").install_after_import(
        "triton.runtime.jit", functools.partial(lent.install_triton, driver)
    )


def install_beside_pytorch() -> None:
    """For `overlay`, under which Inductor has PyTorch's own runtime."""

    def install_inductor(compiler: ModuleType) -> None:
        from torchport.face.compile import inductor_triton, kept, masks

        paths.tag_caches("overlay")
        inductor_triton.skip_settled_tuning()
        masks.install(compiler)
        kept.install(has_our_runtime=False)

    Feature("faster code from torch.compile").install_after_import(
        "torch._inductor.compile_fx", install_inductor
    )
