"""Choosing a target, and what its toolkit carries."""

import subprocess
import sys

import pytest

from torchport.extensions import targets
from torchport.extensions.toolkit import Toolkit
from torchport.settings import Settings
from torchport.toolchain import cache


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        *((Settings(driver), "") for driver in ("host", "cuda", "hip", "opencl")),
        (
            Settings("overlay"),
            "the `overlay` driver cannot run .cu extensions. Use `--driver host`, `opencl`, `cuda` or `hip`.",
        ),
        (
            Settings("host", discrete=True),
            "`--discrete` memory is out of reach of .cu kernels. Leave that flag out.",
        ),
        (Settings("host", face="xpu"), "a .cu extension needs tensors on `cuda`. Leave out `--as xpu`."),
    ],
)
def test_refusals(settings, refusal):
    assert targets.refusal(settings) == refusal


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_target_reaches_our_nvcc_whole(target, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "hold", lambda home: None)
    toolkit = Toolkit(target("torch", "12.8", "vendor", target.examples, 64))
    assert Toolkit.decode(toolkit.encode(), tmp_path) == toolkit


def test_a_toolkit_is_looked_for_once(monkeypatch):
    home = Toolkit.for_installed_torch("host").home
    monkeypatch.delattr(cache, "tree")
    assert Toolkit.for_installed_torch("host").home == home


def test_choosing_a_target_imports_none_of_its_passes():
    code = "import sys, torchport.extensions.toolkit; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "torchport.source", "torchport.extensions.lowering"} & set(modules)
