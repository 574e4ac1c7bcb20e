"""Collectives on NCCL's API, between processes under the `hip` driver over its stand-ins."""

import ctypes
import json
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG
from drivers import standins
from drivers.conftest import amd_headers, standin, x86  # noqa: F401
from drivers.test_headers import SAME_SHAPE

from distributed.test_distributed import CHECKS, LAUNCH
from torchport.drivers import nccl
from torchport.toolchain.cxx import run_compiler

long = pytest.mark.skipif(not IS_LONG, reason="see `make test-collectives`")
C_TYPES = {ctypes.c_int: "int", ctypes.c_size_t: "size_t", nccl.UniqueId: "ncclUniqueId"}


@pytest.fixture(name="rocm")
def rocm_with_rccl(request):
    return request.getfixturevalue("standin")["ROCM_PATH"]


@pytest.fixture
def nccl_flags(tmp_path):
    """For the real nccl.h. It wants only a stream's type of CUDA's headers."""
    found = [header for entry in sys.path for header in Path(entry).glob("nvidia/nccl/include/nccl.h")]
    if not found:
        pytest.skip("see `make test-collectives`")
    (tmp_path / "cuda_runtime.h").write_text(
        "#include <stddef.h>\ntypedef struct CUstream_st* cudaStream_t;\n"
    )
    (tmp_path / "cuda_fp16.h").touch()
    return ["-std=c++20", "-w", f"-I{found[0].parent}", f"-I{tmp_path}"]


def without_rccl(rocm, folder):
    (folder / "lib").mkdir()
    for file in (rocm / "lib").iterdir():
        if "rccl" not in file.name:
            (folder / "lib" / file.name).symlink_to(file)
    return folder


def torchrun(runner, rocm, *program, ranks=2, cards=None, **variables):
    variables |= {"ROCM_PATH": rocm, "STANDIN_DEVICES": cards or ranks, "TMPDIR": runner.folder}
    options = "--driver", "hip", "--check", "--report", "report.json"
    done = runner.run(*options, *LAUNCH, f"--nproc-per-node={ranks}", *program, timeout=240, env=variables)
    return done, json.loads((runner.folder / "report.json").read_text())


def assert_declared(header, flags):
    checks = [f"static_assert({name} == {value});" for name, value in nccl.CONSTANTS.items()]
    for name, types in nccl.FUNCTIONS.items():
        result, *parameters = (C_TYPES.get(each, "void*") for each in types)
        checks.append(f"static_assert(same_shape(({result} (*)({', '.join(parameters)}))0, {name}));")
    checks.append(f"static_assert(sizeof(ncclUniqueId) == {ctypes.sizeof(nccl.UniqueId)});")
    source = "\n".join([f"#include <{header}>", SAME_SHAPE, *checks])
    run_compiler([*flags, "-fsyntax-only", "-x", "c++", "-"], source)


@pytest.mark.usefixtures("amd_headers")
def test_the_calls_are_declared_as_amd_declares_them():
    assert_declared("rccl/rccl.h", standins.FLAGS)


def test_the_calls_are_declared_as_nvidia_declares_them(nccl_flags):
    assert_declared("nccl.h", nccl_flags)


def assert_passes(done, report, ranks):
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr
    asked_for_gloo = {"c10d::allreduce_": ranks} if IS_LONG else {}  # one of the checks has such a group
    assert (report["findings"], report["ops"]["fallback"]) == ([], asked_for_gloo)


def test_on_rccl(runner, rocm):
    chosen = [] if IS_LONG else ["moves", "point", "a_captured"]
    assert_passes(*torchrun(runner, rocm, CHECKS, "--library", *chosen), ranks=2)


@long
def test_three_ranks_that_connect_late_on_nccl(runner, rocm, nccl_flags):
    rocm = without_rccl(rocm, runner.folder)
    files = standins.HERE / "cpu/rccl.cpp", *rocm.glob("lib/libamdhip64*"), "-o", rocm / "lib/librccl.so.1"
    run_compiler([*nccl_flags, "-DSTANDIN_NCCL", "-O1", "-shared", "-fPIC", *files])
    assert_passes(*torchrun(runner, rocm, CHECKS, "--library", "--lazy", ranks=3), ranks=3)


@long
def test_a_race_is_found_and_a_lost_rank_ends_the_job(runner, rocm):
    program = """
        import datetime, time, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        group = dist.new_group(timeout=datetime.timedelta(seconds=5))
        x = torch.ones(4, device=dist.get_rank())
        x.neg(), dist.barrier()
        work = dist.all_reduce(x, group=group, async_op=True)
        time.sleep(0.5)  # the watchdog has seen it finish, which orders nothing
        x.neg()
        work.wait()
        if dist.get_rank() == 0:
            dist.all_reduce(x, group=group)
            print(x.tolist())
        time.sleep(100)
    """
    done, report = torchrun(runner, rocm, runner.write("program.py", program))
    assert (done.returncode, done.stdout) == (1, "")
    assert "c10d::allreduce_ has not finished within 5 s" in done.stderr
    (finding,) = report["findings"]
    assert (finding["rule"], finding["line"]) == ("stream-race", 8) and "c10d::allreduce_" in finding[
        "message"
    ]


@long
@pytest.mark.parametrize(
    ("why", "warning"),
    [
        ("missing", "RCCL is not installed, so collectives go through the CPU"),
        ("shared", "two ranks share a card"),
        ("asked", None),
    ],
)
def test_gloo_takes_over(runner, rocm, why, warning):
    program = """
        import torch, torch.distributed as dist
        dist.init_process_group("nccl")
        x = torch.tensor([1.0], device=dist.get_rank() % torch.cuda.device_count())
        dist.all_reduce(x), dist.all_reduce(x, group=dist.new_group())
        ring = [dist.P2POp(op, x, 1 - dist.get_rank()) for op in (dist.irecv, dist.isend)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert x.item() == 4
    """
    options = {"missing": {}, "shared": {"cards": 1}, "asked": {"TORCHPORT_COLLECTIVES": "gloo"}}[why]
    rocm = without_rccl(rocm, runner.folder) if why == "missing" else rocm
    done, report = torchrun(runner, rocm, runner.write("program.py", program), **options)
    assert (done.returncode, report["ops"]["fallback"]["c10d::allreduce_"]) == (0, 4), done.stderr
    assert done.stderr.count("torchport: warning") == bool(warning) and (warning or "") in done.stderr
    assert ("package `rccl`" in done.stderr) == (why == "missing")
