"""Finding ROCm, and what the `hip` driver says when something is wrong with it."""

import os
import re
import shutil
from pathlib import Path

import pytest

from drivers.mocks import mock_library
from torchport.drivers import hardware, hip
from torchport.drivers.base import Kernel
from torchport.drivers.hip import rocm
from torchport.errors import TorchportError
from torchport.settings import Settings

PROGRAM = "import torch; print((torch.ones(2, 2, device='cuda') @ torch.ones(2).cuda()).tolist())"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The root of a machine with nothing installed."""
    for variable in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "LD_LIBRARY_PATH", *hip._VISIBILITY):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(rocm, "SYSTEM_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "NODES", tmp_path / "dev")
    (tmp_path / "dev").mkdir()
    return tmp_path


def install(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()


def test_the_newest_rocm_is_found(machine):
    install(machine / "opt/rocm/lib", "libamdhip64.so.5.7.50702")
    install(machine / "opt/rocm-6.4.1/lib", "libamdhip64.so.6.4.60401")
    install(machine / "opt/rocm-6.10.0/lib", "libamdhip64.so.6.10.61000", "libhipblas.so.2")
    found = rocm.find()
    assert found.version == (6, 10, 61000) and found.library("hipblas") and not found.library("MIOpen")


def test_amds_wheels_are_found(machine, monkeypatch):
    install(machine / "site/_rocm_sdk_core/lib", "libamdhip64.so.7")
    install(machine / "site/_rocm_sdk_libraries_gfx110X/lib", "libMIOpen.so.1")
    monkeypatch.syspath_prepend(machine / "site")
    assert rocm.find().library("MIOpen").name == "libMIOpen.so.1"


@pytest.mark.parametrize("name", ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.7.1.70100"])
def test_the_version_is_the_runtimes_own(machine, name):
    mock_library(
        machine / "opt/rocm/lib" / name, "int hipRuntimeGetVersion(int* v) { *v = 70125424; return 0; }"
    )
    assert rocm.find().version == (7, 1, 25424)
    assert str(machine) not in Path("/proc/self/maps").read_text()  # asking would start HIP


def test_the_version_of_amds_real_runtime(machine, real_rocm):
    (machine / "opt/rocm/lib").mkdir(parents=True)
    real = (real_rocm / "lib/libamdhip64.so").resolve()
    shutil.copy(real, machine / "opt/rocm/lib/libamdhip64.so")
    for other in real.parent.glob("*.so*"):
        if "amdhip64" not in other.name:
            (machine / "opt/rocm/lib" / other.name).symlink_to(other)
    assert "{}.{}.{}".format(*rocm.find().version) == re.search(r"\.so\.([\d.]+)", real.name)[1]


@pytest.mark.parametrize(
    ("files", "served"),
    [
        ("rocblas/library/TensileLibrary_lazy_gfx1100.dat", "gfx1100"),
        ("rocblas/library/gfx1100/TensileLibrary_lazy_gfx1100.dat", "gfx1100"),
        ("rocblas/library/gfx90a-xnack-/TensileLibrary_gfx90a.dat", "gfx90a"),
        ("rocblas/4.4.0/library/TensileLibrary_lazy_gfx1036.dat", "gfx1036"),
        ("rocblas/library/TensileLibrary_lazy_gfx10-3-generic.dat", "gfx1036"),
        ("rocblas/library/TensileLibrary_lazy_gfx11-generic.dat", "gfx1100"),
        ("rocblas/library/TensileLibrary_Type_SS_fallback_gfx1036.hsaco", ""),
        ("rocblas/library/TensileLibrary.dat", "gfx90a gfx1036 gfx1100"),
        ("libhipblas.so.3", "gfx90a gfx1036 gfx1100"),  # it keeps them where it was compiled to
    ],
)
def test_the_cards_that_rocblas_has_kernels_for(machine, files, served):
    folder = machine / "opt/rocm/lib"
    install(folder, "libamdhip64.so.7", "librocblas.so.5")
    install((folder / files).parent, Path(files).name)
    cards = "gfx90a", "gfx1036", "gfx1100"
    assert [card for card in cards if not rocm.find().lacks_blas_kernels(card)] == served.split()


def test_amds_wheels_without_the_package_for_the_card(machine, monkeypatch):
    install(machine / "site/_rocm_sdk_core/lib", "libamdhip64.so.7")
    install(machine / "site/_rocm_sdk_libraries/lib", "librocblas.so.5")
    monkeypatch.syspath_prepend(machine / "site")
    assert rocm.find().lacks_blas_kernels("gfx1100")


def test_a_missing_or_old_rocm(machine, monkeypatch):
    with pytest.raises(TorchportError, match=r"finds no ROCm.*ROCM_PATH"):
        rocm.find()
    install(machine / "opt/rocm/lib", "libamdhip64.so.5.7.50702")
    with pytest.raises(TorchportError, match=r"ROCm 5\.7 .* is too old. Install ROCm 6"):
        rocm.find()
    monkeypatch.setenv("ROCM_PATH", str(machine))
    with pytest.raises(TorchportError, match=r"ROCM_PATH names .* no lib/libamdhip64.so"):
        rocm.find()


def test_a_card_that_does_not_answer(machine, standin, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(standin["ROCM_PATH"]))
    monkeypatch.setenv("STANDIN_DEVICES", "0")
    driver = hip.open_driver(Settings("hip"))
    with pytest.raises(TorchportError, match=r"kfd is missing.*--device /dev/kfd"):
        driver.probe()
    (machine / "dev/dxg").touch()
    with pytest.raises(TorchportError, match=r"under WSL.*amdrocm-wsl"):
        driver.probe()
    (machine / "dev/kfd").touch()
    with pytest.raises(TorchportError, match="may not support the card"):
        driver.probe()
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(TorchportError, match=r"no permission to use .*kfd.*usermod -aG"):
        driver.probe()


def test_amds_real_runtime_without_a_card(runner, real_rocm):
    environment = {"ROCM_PATH": real_rocm, "LD_PRELOAD": real_rocm / "lib/libstdc++.so.6"}
    done = runner.run("--driver", "hip", "-c", PROGRAM, env=environment)
    assert done.returncode and "HIP finds no GPU: /dev/kfd is missing" in done.stderr


def test_an_architecture_that_the_real_compiler_does_not_know(runner, real_rocm):
    program = """
        from torchport.drivers import hip
        hip.check_architecture(hip.rocm.find(), "gfx942:sramecc+:xnack-")
        hip.check_architecture(hip.rocm.find(), "gfx1999")
    """
    done = runner.python(runner.write("program.py", program), env={"ROCM_PATH": real_rocm})
    assert "does not know the architecture gfx1999. Update ROCm" in done.stderr


def test_a_failed_compile_shows_the_compilers_words(standin, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(standin["ROCM_PATH"]))
    with pytest.raises(TorchportError, match=r"(?s)hiprtcCompileProgram failed.*update it.*nonsense"):
        hip.open_driver(Settings("hip")).compile(
            Kernel("k", "nonsense;", 0), {"gcnArchName": "gfx942", "warp_size": 64}
        )


def test_without_miopen(runner, standin, tmp_path):
    home = shutil.copytree(standin["ROCM_PATH"], tmp_path / "rocm")
    (home / "lib/libMIOpen.so.1").unlink()
    program = f"{PROGRAM}; print(torch.backends.cudnn.is_available(), torch.backends.cudnn.version())"
    done = runner.run("--driver", "hip", "-c", program, env={"ROCM_PATH": home})
    assert done.stdout == "[2.0, 2.0]\nFalse None\n", done.stderr


def test_it_answers_as_a_rocm_build(runner, standin):
    program = """
        import torch
        card, cudnn = torch.cuda.get_device_properties(), torch.backends.cudnn
        print(torch.version.hip, torch.version.cuda, torch.cuda.get_arch_list(), card.warp_size)
        print(card.shared_memory_per_block_optin, cudnn.is_available(), cudnn.version())
    """
    environment = standin | {"STANDIN_ARCHITECTURE": "gfx1100"}
    done = runner.run("--driver", "hip", runner.write("program.py", program), env=environment)
    assert done.stdout == "6.0.32830 None ['gfx1100'] 32\n65536 True 3000000\n", done.stderr
