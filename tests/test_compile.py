"""Runs tests/compiling under each driver that needs no GPU."""

import importlib.util
import platform
import re
from pathlib import Path

import pytest
from conformance.launch import IS_LONG

SUITE = Path(__file__).with_name("compiling")
DISCRETE, OPENCL = ("--driver", "host", "--discrete"), ("--driver", "opencl")


def run_suite(runner, flags, *files, only=""):
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "--capture=tee-sys", "--torchport", "-k", only
    done = runner.run(*flags, "--check", "-m", "pytest", *options, *(SUITE / file for file in files))
    results, _, summary = done.stdout.partition("= torchport =")
    assert " passed" in summary and "FAILED" not in summary and "ERROR" not in summary, results + done.stderr
    return summary, done.stderr


@pytest.mark.parametrize("face", ["cuda", "xpu"])
def test_inductor(runner, face):
    flags = "--driver", "host", "--as", face
    summary, said = run_suite(runner, flags, "test_inductor.py", "test_every_driver.py")
    assert "runs Inductor with its C++ back end" in said
    assert "operator by operator" not in said
    assert summary.count("[stream-race]") == 1 and "error: cpp_fused" in summary


def check_the_dialect(runner, flags, *files, only=""):
    if "opencl" in flags and platform.machine() != "x86_64":
        pytest.skip("Intel's CPU runtime is for x86")
    summary, said = run_suite(runner, flags, *files, only=only)
    assert "with its torchport dialect back end" in said
    return summary, [
        line for line in said.splitlines() if "operator by operator" in line and "sinh" not in line
    ]


@pytest.mark.parametrize("flags", [DISCRETE, OPENCL], ids=" ".join)
def test_drivers_that_run_our_kernels(runner, flags):
    files = ["test_every_driver.py", *["test_dialect.py"] * (flags == DISCRETE)]
    summary, gave_up = check_the_dialect(runner, flags, *files, only="not slow")
    assert not gave_up and summary.count("[stream-race]") == summary.count(": error: ") == (flags == DISCRETE)
    assert flags == OPENCL or re.search(r"support.py:\d+: error: torchport::fused_add_cos_mul_sin", summary)


@pytest.mark.skipif(not IS_LONG, reason="see `make test-dialect`")
@pytest.mark.parametrize("flags", [OPENCL, ("--simulate", "gfx942")], ids=" ".join)
def test_a_compiled_gpt2_trains_on_the_dialect(runner, monkeypatch, flags):
    """With the dialect's other tests."""
    monkeypatch.setenv("TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION", "1")
    assert not check_the_dialect(runner, flags, "test_dialect.py")[1]


@pytest.mark.skipif(not IS_LONG, reason="see `make test-dialect`")
def test_a_second_process_compiles_nothing(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    program = """
    import torch
    from torchport.toolchain import cxx
    run_compiler, runs = cxx.run_compiler, []
    cxx.run_compiler = lambda *given, **options: runs.append(given) or run_compiler(*given, **options)
    x = torch.ones(3, 20, device="cuda", requires_grad=True)
    torch.compile(lambda x: x.tan().softmax(1)[0, 0])(x).backward()
    print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"], len(runs))
    """
    first, second = (runner.output(program, "--discrete").split() for _ in range(2))
    assert first[0] == "2" and second == ["0", "0"]


def test_flex_attention_goes_in_blocks(runner):
    summary, _ = run_suite(
        runner,
        ["--driver", "host"],
        "test_flex_attention.py",
        only="" if IS_LONG else "eager and not fixed and not table",
    )
    assert "no findings" in summary


@pytest.mark.slow
def test_flex_attention_is_inlined_where_it_can_be(runner):
    only = "" if IS_LONG else "not eager and not memory and not float64"
    summary, gave_up = check_the_dialect(runner, DISCRETE, "test_flex_attention.py", only=only)
    assert "no findings" in summary
    assert gave_up and all("does not index" in line or "is in Double" in line for line in gave_up)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="`make triton-tests` installs Triton")
def test_triton(runner):
    summary, _ = run_suite(runner, ["--driver", "host"], "test_triton.py", "test_triton_values.py")
    assert summary.count("[stream-race]") == 1 and "add_kernel" in summary
    assert summary.count("[out-of-bounds]") == 2
    assert "add_kernel writes 4 bytes at offset 512 of a tensor of 512 bytes" in summary
    assert "follow_kernel reads 4 bytes outside every tensor" in summary


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="`make triton-tests` installs Triton")
@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_triton_compiles_for_amd(runner, architecture):
    is_whole = architecture == "gfx942"
    tests = "test_triton_amd.py" if is_whole else "test_triton_amd.py::test_matmul"
    summary, _ = run_suite(runner, ["--simulate", architecture], tests)
    assert summary.count("[stream-race]") == summary.count(": error: ") == 2 * is_whole
    assert ("add_kernel" in summary) == is_whole and "jit.py" not in summary


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="`make triton-tests` installs Triton")
def test_triton_kernels_of_inductor_run_as_gfx942_code(runner):
    """TORCHPORT_TEST_LONG adds flex_attention, resizing, a program's own kernel, and the other modes."""
    files, only = (
        ("test_inductor_triton.py", "test_every_driver.py"),
        "Launches or strides or mask or traced or gpt2",
    )
    summary, said = run_suite(runner, ["--simulate", "gfx942"], *files, only="" if IS_LONG else only)
    assert "with its Triton back end" in said and "operator by operator" not in said
    assert summary.count("[stream-race]") == summary.count(": error: ") == 1
    assert re.search(r"support.py:\d+: error: triton_poi_fused", summary)
