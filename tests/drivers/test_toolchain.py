"""`torchport setup amd`, and what it installs."""

import dataclasses
import shutil
import subprocess
import sys

import pytest

from torchport import cli
from torchport.commands import setup
from torchport.drivers import hip
from torchport.drivers.base import Kernel
from torchport.drivers.hip import toolchain
from torchport.errors import TorchportError
from torchport.toolchain import installing

ARCHITECTURES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1201": 0x4E}  # in ELF


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my data"))
    return tmp_path / "my data"


@pytest.fixture
def component(data):
    def make(made, work):
        made.mkdir()
        (made / "tool").write_text("new")

    return installing.Component("headers", data / "tools", "tools 2", 1, 1, make, list, ["tool"])


def test_a_dry_run_says_what_goes_where(data, capsys):
    assert cli.main(["setup", "amd", "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert all(f"{data}/torchport/amd/{name}: about" in said for name in ("include", "llvm"))
    assert not data.exists()
    with pytest.raises(TorchportError, match="Run `torchport setup amd`"):
        toolchain.installed("gfx942")


def test_without_micromamba_nothing_is_downloaded(data, monkeypatch, capsys, x86):
    monkeypatch.setenv("PATH", str(data))
    monkeypatch.delenv("MAMBA_EXE", raising=False)
    assert cli.main(["setup", "amd"]) == 2
    assert "micromamba was not found" in capsys.readouterr().err and not data.exists()


def test_a_failed_download_shows_the_tools_words(data, tmp_path, monkeypatch, capsys, x86):
    (tmp_path / "micromamba").write_text("#!/bin/sh\necho nothing provides clang >&2; exit 1\n")
    (tmp_path / "micromamba").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cli.main(["setup", "amd", "--only", "compilers"]) == 2
    assert "nothing provides clang" in capsys.readouterr().err
    assert list((data / "torchport/amd").iterdir()) == []


def test_a_wheel_with_other_bytes_is_refused(tmp_path, monkeypatch):
    (tmp_path / "headers.whl").write_text("tampered")
    monkeypatch.setattr(installing, "find_pip", lambda: [shutil.which("true")])
    with pytest.raises(TorchportError, match=r"headers\.whl has the SHA-256"):
        installing.download_wheel("headers", [], "0" * 64, tmp_path)


def test_only_what_is_missing_outdated_or_damaged_is_installed(component, monkeypatch, capsys):
    def installs(chosen):
        monkeypatch.setitem(setup.TOOLCHAINS, "amd", lambda: [chosen])
        assert cli.main(["setup", "amd"]) == 0 and chosen.is_installed()
        return "Installing" in capsys.readouterr().out

    assert installs(component) and not installs(component)
    (component.folder / "tool").unlink()
    assert installs(component) and installs(dataclasses.replace(component, contents="tools 3"))


def test_an_interrupted_installation_leaves_the_old_one(component, data):
    def interrupted(made, work):
        made.mkdir()
        raise KeyboardInterrupt

    component.install()
    (data / "tools.partial-of-a-killed-one").mkdir()
    with pytest.raises(KeyboardInterrupt):
        dataclasses.replace(component, contents="tools 3", make=interrupted).install()
    assert component.is_installed() and list(data.iterdir()) == [component.folder]


def test_a_folder_that_cannot_hold_it(component, data):
    with pytest.raises(TorchportError, match=r"is free\. Free some space"):
        dataclasses.replace(component, disk_mib=1 << 40).install()
    data.rmdir()
    data.touch()
    with pytest.raises(TorchportError, match=r"cannot install in .* Set XDG_DATA_HOME"):
        component.install()


def compile_for(architecture, body):
    compiler = hip.open_compiler(str(toolchain.installed(architecture).hiprtc))
    source = f"#define TP_THREADS 64\nTP_KERNEL void kernel(float* x) {{ {body} }}"
    return compiler.compile(Kernel("kernel", source, 1), hip.compiler_flags(architecture))


def test_every_architecture_compiles_with_no_runtime_loaded(real_rocm):
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    for name, number in ARCHITECTURES.items():
        image = compile_for(name, "x[TP_THREAD] = sinf(__shfl_xor(*x, 1));")
        assert image.startswith(b"\x7fELF") and image[48] == number, name
    with pytest.raises(TorchportError, match=r"(?s)hiprtcCompileProgram failed.*nonsense"):
        compile_for("gfx950", "nonsense;")
    with open("/proc/self/maps") as maps:
        assert "libamdhip64" not in maps.read()
