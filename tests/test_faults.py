"""Bad input and broken machines: one clear message with the remedy, and nothing spoiled."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from torchport.drivers import cuda
from torchport.errors import TorchportError
from torchport.session import activation
from torchport.settings import Settings, parse_size
from torchport.toolchain import cache

USES_THE_GPU = ("--driver", "host", "-c", "import torch; print(torch.ones(1).cuda().item())")


def assert_one_message(done, *parts):
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("torchport: ") and done.stderr.count("\n") == 1, done.stderr
    assert all(part in done.stderr for part in parts), done.stderr


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["--driver", "metal", "x.py"], ["unknown driver 'metal'", "host, cuda"]),
        (["--profile", "../h100", "x.py"], ["unknown profile", "h100, h200"]),
        (["missing.py"], ["can't open file 'missing.py'", "-m MODULE"]),
        (["--devices", "0", "x.py"], ["from 1 to 64"]),
        (["--memory", "plenty", "x.py"], ["8GiB"]),
        (["--driver", "cuda", "--devices", "2", "x.py"], ["virtual GPU", "--driver host"]),
        (["--driver", "native", "--check", "x.py"], ["--driver cuda"]),
        (["--driver", "hip", "x.py"], ["finds no ROCm", "ROCM_PATH"]),
        (["--report", "nowhere/report.json", "x.py"], ["cannot write --report"]),
    ],
)
def test_bad_options(runner, arguments, parts):
    runner.write("x.py", "print('ran')")
    assert_one_message(runner.run(*arguments), *parts)


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 8 << 30), ("8g", 8 << 30), ("1.5 GB", 1_500_000_000), ("512MiB", 1 << 29), ("4096", 4096)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_no_compiler(runner):
    done = runner.run(*USES_THE_GPU, env={"TORCHPORT_CACHE": runner.folder / "cache", "PATH": "", "CXX": ""})
    assert_one_message(done, "no C++ compiler", "apt install g++")


def test_a_warm_cache_needs_no_compiler(runner):
    assert (
        runner.run(*USES_THE_GPU).stdout
        == runner.run(*USES_THE_GPU, env={"CXX": "missing"}).stdout
        == "1.0\n"
    )


def test_a_compiler_that_fails(runner):
    done = runner.run(*USES_THE_GPU, env={"TORCHPORT_CACHE": runner.folder / "cache", "CXX": "false"})
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "It must know C++20" in done.stderr.splitlines()[-1]


def test_unwritable_cache(runner):
    blocked = runner.write("a file", "") / "cache"
    assert_one_message(
        runner.run(*USES_THE_GPU, env={"TORCHPORT_CACHE": blocked}), "cannot write", "TORCHPORT_CACHE"
    )


def test_an_old_torch(runner):
    runner.write("torch/__init__.py", "__version__ = '1.13.1'")
    assert_one_message(runner.run(*USES_THE_GPU), "torch 1.13.1 is too old", "2.11 to 2.16", "pip install")


def test_cuda_already_initialised(runner):
    done = runner.python(
        "-c", "import torch, torchport; torch.cuda._initialized = True; torchport.activate('host')"
    )
    assert "TorchportError: CUDA is already initialised" in done.stderr


def test_a_newer_torch_is_tried_with_a_warning(runner):
    code = "from torchport.dispatch.shim import *; torch.__version__ = '2.99.0'; torch_build()"
    done = runner.python("-c", code)
    assert done.returncode == 0 and "torch 2.99.0 is newer than those tested" in done.stderr


def test_a_gpu_with_a_broken_driver_is_an_error(monkeypatch):
    monkeypatch.setattr(cuda, "has_hardware", lambda: True)
    monkeypatch.setattr(cuda, "_LIBCUDA", "libmissing.so.1")
    with pytest.raises(TorchportError, match=r"cannot load NVIDIA's driver.*--driver host"):
        activation.choose_driver(Settings())


@pytest.mark.slow
def test_a_damaged_library_is_made_again(runner):
    assert runner.run(*USES_THE_GPU).returncode == 0
    others = shutil.ignore_patterns("kernel-*", "cu-*", "instrumented-*", "toolkit-*", "*partial*", "*.lock")
    copy = shutil.copytree(cache.folder(), runner.folder / "cache", symlinks=True, ignore=others)
    for library in copy.glob("shim-*.so"):
        os.truncate(library, 5000)
    done = runner.run(*USES_THE_GPU, env={"TORCHPORT_CACHE": copy})
    assert done.stdout == "1.0\n" and "is damaged" in done.stderr


@pytest.fixture
def scratch_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHPORT_CACHE", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


def test_the_cache_is_private(scratch_cache):
    made = cache.entry("entry", lambda path: path.write_text("code"))
    assert [path.stat().st_mode & 0o777 for path in (scratch_cache, made)] == [0o700, 0o600]
    scratch_cache.chmod(0o777)
    with pytest.raises(TorchportError, match="other users can write"):
        cache.entry("entry", lambda path: path.write_text("code"))


def start_maker(log, seconds):
    code = f"""if True:
        import time
        from torchport.toolchain import cache

        def produce(path):
            path.write_text("half")
            with open({str(log)!r}, "a") as log:
                log.write("x")
            time.sleep({seconds})
            path.write_text("whole")

        print(cache.read(cache.entry("entry", produce)).decode())
    """
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_eight_processes_on_a_cold_cache_compile_once(scratch_cache, tmp_path):
    makers = [start_maker(tmp_path / "log", 1) for _ in range(8)]
    assert [maker.communicate(timeout=120)[0] for maker in makers] == ["whole\n"] * 8
    assert (tmp_path / "log").read_text() == "x"


def test_a_process_killed_while_compiling_spoils_nothing(scratch_cache, tmp_path):
    with start_maker(tmp_path / "log", 600) as doomed:
        while not (tmp_path / "log").exists():
            assert doomed.poll() is None
            time.sleep(0.05)
        doomed.send_signal(signal.SIGKILL)
    assert start_maker(tmp_path / "log", 0).communicate(timeout=120)[0] == "whole\n"
    assert sorted(path.name for path in scratch_cache.iterdir()) == [".torchport-ledger", "entry"]
