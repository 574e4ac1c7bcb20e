"""PyTorch changes beneath torchport: what must still run, and what is said about the rest."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from torchport.toolchain import cache, cxx, native
from torchport.toolchain.native import part_names

REMEDY = re.compile(r"Update torchport, or install (a release that it supports|an older)")
TRAINS = "import torch; x = torch.ones(2).cuda().requires_grad_(); x.sum().backward(); print(x.grad.tolist())"


def is_clear(message, name):
    return name in message and REMEDY.search(message) and "\n" not in message


def is_sound(label, met):
    name = label.rpartition(".")[2]
    if "stopped" in met:
        return is_clear(met["stopped"], name)
    if "crash" in met or met["is dead"]:
        return False
    is_said = met["is back"] or any(is_clear(fault, name) for fault in met["off"])
    return is_said and all(str(error).removeprefix("torchport: ") in met["off"] for error in met["errors"])


@pytest.mark.slow
def test_without_any_one_name_there_is_a_clear_message_or_a_program_that_runs(runner):
    done = runner.python(Path(__file__).parent / "patches/deleting.py", '{"driver": "host", "check": true}')
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert [(label, met) for label, met in outcomes if not is_sound(label, met)] == []
    stopped = {label for label, met in outcomes if "stopped" in met}
    assert len(outcomes) >= 100 and "torch.cuda.StreamContext.__enter__" in stopped
    optional = re.compile("distributed|profiler|_inductor|_dynamo|cpp_extension|_share|nvtx|triton|pynvml")
    assert not list(filter(optional.search, stopped))
    print(f"of {len(outcomes)} names, {len(stopped)} stop the start")


@pytest.mark.parametrize("flags", [["--discrete"], ["--profile", "mi300x"], ["--as", "xpu", "--check"]])
def test_no_feature_is_off(runner, flags):
    code = """
        import torch
        from torchport.face import features

        for feature in features.ALL:
            feature.install_fully()
        print([feature.fault for feature in features.ALL if feature.fault])
    """
    assert runner.output(code, *flags) == "[]"


def without(runner, module, name):
    """Variables under which every Python loses a name as soon as its module is imported."""
    code = f"""
        from torchport.face.importing import after_import

        after_import({module!r}, lambda module: delattr(module, {name!r}))
    """
    folder = runner.write("changes/sitecustomize.py", code).parent
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def test_a_failure_to_start_is_one_line_and_no_clean_bill(runner):
    changed = without(runner, "torch.cuda", "_device_count_nvml")
    done = runner.run("--driver", "host", "--check", "-c", TRAINS, env=changed)
    assert (done.returncode, done.stdout) == (2, "")
    assert is_clear(done.stderr.splitlines()[0], "torch.cuda._device_count_nvml")
    assert "found nothing" not in done.stderr and "Traceback" not in done.stderr

    doctor = runner.python("-m", "torchport", "doctor", env=changed)
    assert doctor.returncode == 1
    assert re.search(r"host +no +cannot start .*_device_count_nvml", doctor.stdout)


def test_doctor_lists_what_is_off(runner):
    doctor = runner.python("-m", "torchport", "doctor", env=without(runner, "torch.cuda.nvtx", "_nvtx"))
    (line,) = re.findall(r"^  off +(.*)", doctor.stdout, re.MULTILINE)
    assert doctor.returncode == 0 and line.startswith("cannot serve NVTX") and is_clear(line, "_nvtx")


def loaded_libraries(runner, parts):
    code = f"""
        import torch
        from torchport.dispatch import shim

        for name in {parts!r}:
            shim.part(name)
        torch.ones(1).cuda()
        print(*{{line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}}, sep="\\n")
    """
    return [path for path in map(Path, runner.output(code).splitlines()) if path.parent == cache.folder()]


def test_a_part_that_does_not_compile_fails_alone(runner):
    private = runner.folder / "cache"
    private.mkdir(mode=0o700)
    for library in loaded_libraries(runner, []):
        shutil.copy(library, private)
    script = f"""
        #!{sys.executable}
        import subprocess, sys

        source = sys.stdin.read() if "-" in sys.argv else ""
        source = "#error ProfilerStubs has changed" if "parts/profiler.cpp" in source else source
        command = {cxx.find_compiler()} + sys.argv[1:]
        sys.exit(subprocess.run(command, input=source, text=True).returncode)
    """
    compiler = runner.write("compiler", script)
    compiler.chmod(0o755)
    code = f"{TRAINS}; torch.profiler.profile().start()"
    done = runner.run("--driver", "host", "-c", code, env={"TORCHPORT_CACHE": private, "CXX": compiler})
    assert (done.returncode, done.stdout) == (1, "[1.0, 1.0]\n")
    last = done.stderr.splitlines()[-1]
    assert "cannot serve torch.profiler" in last and is_clear(last, "ProfilerStubs has changed")


def test_a_part_has_no_copy_of_a_variable_of_the_shim(runner):
    """See Note [Parts]. This also compiles the part that only a GPU would use."""

    def variables(library):
        listed = subprocess.check_output(["nm", "-C", "--defined-only", library], text=True)
        return set(re.findall(r" [BDVu] (tp::.*)", listed))

    libraries = loaded_libraries(runner, part_names())
    (shim,) = (path for path in libraries if path.name.startswith("shim-"))
    parts = [path for path in libraries if path.name.startswith("part-")]
    assert len(parts) == len(part_names()) and "tp::device_type" in variables(shim)
    assert [variables(part) & variables(shim) for part in parts] == [set()] * len(parts)


def test_the_shim_stays_small():
    """Every first run waits for it: see Note [Parts]. Headers and lines stand in for the time."""
    root, include = Path(native.__file__).parents[1], Path(find_spec("torch").origin).with_name("include")
    files = native.shim_sources()
    flags = [*native.FLAGS, *(f"-I{each}" for each in (root, include, cxx.python_headers()))]
    source = "".join(f'#include "{path}"\n' for path in files)
    headers = cxx.run_compiler([*flags, "-M", "-x", "c++", "-"], source)
    slow = r"ATen/(?:Native)?Functions\.h|torch/library\.h|torch/custom_class\.h|csrc/jit/api|/immintrin\.h"
    assert re.findall(slow, headers) == []
    assert sum(len(path.read_text().splitlines()) for path in files) < 5000


def test_a_plain_program_loads_no_part(runner):
    assert not [path for path in loaded_libraries(runner, []) if path.name.startswith("part-")]


def test_classes_that_were_imported_before_activation(runner):
    runner.write(
        "library.py",
        """
        import torch
        from torch.cuda import CUDAGraph, Event, FloatTensor, MemPool, Stream

        FACTORIES = [Stream, Event, CUDAGraph, MemPool]

        class NamedStream(Stream):
            def __new__(cls, name):
                stream = super().__new__(cls, priority=-1)
                stream.name = name
                return stream

            def __init__(self, name):
                pass

        class Timer(torch.cuda.Event):
            def record(self):
                super().record()
                return self
        """,
    )
    code = """
        from multiprocessing.reduction import ForkingPickler

        import library
        import torch
        from library import NamedStream
        from torch.cuda import Stream

        import torchport

        torchport.activate(driver="host")
        assert Stream is torch.cuda.Stream and isinstance(torch.cuda.current_stream(), library.Stream)
        assert [type(make()) for make in library.FACTORIES] == [
            torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.MemPool
        ]
        side, graph, x = NamedStream("side"), library.CUDAGraph(), library.FloatTensor([1, 2])
        with torch.cuda.graph(graph, stream=side):
            x += 1
        graph.replay()
        assert ForkingPickler.loads(ForkingPickler.dumps(library.Event(interprocess=True))).query()
        print(side.name, side.priority, isinstance(side, Stream), library.Timer().record().query(), x)
    """
    done = runner.python(runner.write("program.py", code))
    assert done.stdout == "side -1 True True tensor([2., 3.], device='cuda:0')\n", done.stderr
