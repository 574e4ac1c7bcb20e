"""torch.compile and Triton. Their modules are slow to import, so each is changed only once it is."""

import importlib.util
import os
from types import ModuleType

import torch

from torchport.dispatch import naming
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.face.compile import paths, trees, triton_amd
from torchport.face.features import Feature
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator


def _install_other_backend(driver: Driver, compiling: Feature) -> paths.Backend:
    """For where Triton cannot be used."""
    if not driver.capabilities.runs_kernels:
        from torchport.face.compile import inductor

        inductor.install()
        return paths.Backend("C++")
    from torchport.face.compile import dialect

    dialect.install(compiling.part("fused"))
    return paths.Backend("torchport dialect", facts=dialect.facts)


def install(native: Native, driver: Driver, recorder: Recorder, locator: Locator, checks: bool) -> None:
    def install_inductor(compiler: ModuleType) -> None:
        from torchport.face.compile import layouts

        layouts.install()
        if driver.capabilities.runs_kernels:
            layouts.describe_our_kernels()
        backend = _install_other_backend(driver, compiling)
        paths.tag_caches(driver.name, checks)
        paths.install(compiler, lambda: backend)

    def install_triton(package: ModuleType) -> None:
        from torchport.face.compile import triton_accesses, triton_kernels

        triton_kernels.install(driver, triton_accesses.Report(recorder, locator) if checks else None)

    inductor_module, trees_module = "torch._inductor.compile_fx", "torch._inductor.cudagraph_trees"
    compiling = Feature("torch.compile", f"{inductor_module}:compile_fx")
    launches_triton = driver.capabilities.runs_triton and bool(torch.version.hip)
    if not launches_triton:  # else Dynamo takes a Triton kernel into its graph, as on a GPU
        compiling.install_after_import("torch._inductor.config", paths.configure)
    compiling.install_after_import(inductor_module, install_inductor)
    if naming.device_type() == "cuda":  # PyTorch captures no compiled code on other devices
        capturing = Feature('torch.compile\'s mode="reduce-overhead"', f"{trees_module}:cudagraphify_impl")
        capturing.install(trees.install, native, capturing.part("trees"))
        if driver.capabilities.runs_kernels:
            capturing.install_after_import(
                trees_module, lambda module: paths.guard_captures(module, recorder)
            )
    if launches_triton:
        backend = "triton.backends.amd.driver"
        triton = Feature("Triton kernels", f"{backend}:HIPLauncher.__init__", package="triton")
        part = triton.part("foreign_launch")
        triton.install_after_import(backend, lambda module: triton_amd.install(module, driver, part, checks))
    # Without NumPy, asking for Triton's interpreter would fail its import.
    if not driver.capabilities.runs_triton and importlib.util.find_spec("numpy"):
        os.environ["TRITON_INTERPRET"] = "1"
        triton = Feature(
            "Triton kernels", "triton.runtime.interpreter:InterpretedFunction.run", package="triton"
        )
        triton.install_after_import("triton", install_triton)
