"""Building and loading CUDA extensions."""

import ctypes
import os
from collections.abc import Sequence

import torch

from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.extensions import library, targets
from torchport.extensions.questions import Answers
from torchport.face.api import cpp_extension, packs
from torchport.face.features import Feature
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator
from torchport.settings import Settings


def install(native: Native, driver: Driver, settings: Settings, recorder: Recorder, locator: Locator) -> None:
    builder = "torch.utils.cpp_extension"
    entry_points = (f"{builder}:{name}" for name in ("load", "load_inline", "CUDAExtension"))
    feature = Feature("building extensions", *entry_points, needs="setuptools")
    feature.install_after_import(builder, lambda module: cpp_extension.install(module, driver, settings))
    packs.install()
    if targets.refusal(settings):
        return
    shim = ctypes.PyDLL(native.__file__)
    shim.torchport_open_bridge.restype = ctypes.c_void_p
    tie = ctypes.CDLL(os.fspath(library.driver_library(driver.name)), ctypes.RTLD_GLOBAL)
    table = ctypes.c_void_p.in_dll(tie, library.driver_symbol(driver.name))
    answers = Answers(torch.cuda, driver, settings, recorder, locator, _blas)
    table.value = shim.torchport_open_bridge(answers.callback())
    if targets.BY_DRIVER[settings.driver].is_exported_at_start:
        cpp_extension.toolkit_for(driver, settings).export()


def _blas(routine: str, words: Sequence[int]) -> tuple[int, list[tuple[int, int]]]:
    from torchport.face import blas  # few programs need it

    return blas.answer(routine, words)
