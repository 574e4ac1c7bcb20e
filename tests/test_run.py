"""`torchport run` behaves as `python` does, and its children inherit it."""

import json
import py_compile
import signal
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest

WHO_AM_I = """
    import sys
    print(sys.argv, sys.path[0], __name__, globals().get("__file__"), __spec__ and __spec__.name)
    print(sys.modules["__main__"].__dict__ is globals(), "torch" in sys.modules)
"""
USES_THE_GPU = "import torch; print(torch.ones(1).cuda().hash_tensor().device, torch.cuda.device_count())"


def assert_same_as_python(runner, *arguments, **options):
    ours, python = runner.run(*arguments, **options), runner.python(*arguments, **options)
    assert (ours.returncode, ours.stdout, ours.stderr) == (python.returncode, python.stdout, python.stderr)
    return python


@pytest.mark.parametrize(
    "program",
    [
        ["app/__main__.py"],
        ["link.py"],
        ["app"],
        ["app.pyz"],
        ["app.pyc"],
        ["-m", "app"],
        ["-mapp"],
        ["-c", "CODE"],
        ["-"],
    ],
    ids=" ".join,
)
def test_ways_to_name_a_program(runner, program):
    source = runner.write("app/__main__.py", WHO_AM_I)
    (runner.folder / "link.py").symlink_to(source)
    zipapp.create_archive(source.parent, runner.folder / "app.pyz")
    py_compile.compile(source, runner.folder / "app.pyc")
    words = [source.read_text() if word == "CODE" else word for word in program]
    done = assert_same_as_python(runner, *words, "--check", "-m", "a b", "--", input=source.read_text())
    assert done.stdout.endswith("True False\n")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('no good')", 1),
        ("def fail():\n    {}['key']\nfail()", 1),
        ("def broken(:", 1),
        ("import os; os._exit(5)", 5),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("import atexit, threading; atexit.register(print, 2); threading.Timer(0.2, print, [1]).start()", 0),
    ],
)
def test_endings(runner, code, status):
    assert assert_same_as_python(runner, runner.write("ending.py", code)).returncode == status


@pytest.mark.parametrize(
    "content",
    [b"\xef\xbb\xbfprint('\xc3\xa9')\r\n", b"# coding: latin-1\rprint('\xe9')"],
    ids=["bom", "latin-1"],
)
def test_encodings(runner, content):
    (runner.folder / "a script.py").write_bytes(content)
    assert assert_same_as_python(runner, "a script.py").stdout == "é\n"


def test_the_users_traceback_from_a_device_error(runner):
    done = runner.run(
        "--driver", "host", runner.write("mixed.py", "import torch\ntorch.ones(2).cuda() + torch.ones(2)")
    )
    files = [line for line in done.stderr.splitlines() if line.startswith("  File")]
    assert (done.returncode, len(files)) == (1, 1)
    assert files[0].endswith('mixed.py", line 2, in <module>') and "same device" in done.stderr


def test_the_demo_learns_and_our_words_go_to_stderr(runner):
    done = runner.run("--profile", "h100", Path(__file__).parents[1] / "examples" / "train.py")
    assert done.stderr.count("\n") == 1 and "virtual GPU" in done.stderr
    assert "torchport" not in done.stdout
    assert float(done.stdout.splitlines()[-2].split()[-1].rstrip("%")) > 90


def test_children_inherit_and_reach_the_report(runner):
    status, report = runner.report(
        f"""
        import multiprocessing, os, subprocess, sys

        def child():
            exec({USES_THE_GPU!r})
            assert sys.modules["torch"].cuda.device_count() == 3

        if __name__ == "__main__":
            without_our_path = os.environ | {{"PYTHONPATH": ""}}
            subprocess.run([sys.executable, "-c", {USES_THE_GPU!r}], check=True, env=without_our_path)
            for method in ("spawn", "fork"):
                process = multiprocessing.get_context(method).Process(target=child)
                process.start()
                process.join()
                assert process.exitcode == 0
        """,
        *("--devices", "3", "--discrete"),
    )
    assert (status, report["ops"]["fallback"]) == (0, {"aten::hash_tensor": 3})


def test_a_child_pays_only_once_it_imports_torch(runner):
    child = "import sys; print([name for name in sys.modules if name.startswith('torch')])"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    starting = ["torchport.session", "torchport.session.startup", "torchport.startup"]
    assert runner.output(code) == str(["torchport.errors", "torchport", *starting])


def test_the_users_own_sitecustomize_still_runs_in_children(runner):
    runner.write("site/sitecustomize.py", "import os; os.environ['CUSTOMIZED'] = str(os.getpid())")
    child = "import os; print(os.environ['CUSTOMIZED'] == str(os.getpid()))"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert runner.output(code, env={"PYTHONPATH": runner.folder / "site"}) == "True"


def test_a_signal_reaches_the_program(runner):
    code = """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
        print(flush=True)
        while True:
            time.sleep(0.1)
    """
    command = [sys.executable, "-m", "torchport", "run", "--check", runner.write("waits.py", code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 9


@pytest.mark.parametrize("ending", ["raise ValueError", "os._exit(1)"])
def test_the_report_is_written_however_the_program_ends(runner, ending):
    status, report = runner.report(
        f"import os, torch\nos.chdir('/')\ntorch.ones(2, device='cuda').hash_tensor()\n{ending}"
    )
    assert status == 1
    ops = {"device": 2, "extension": 0, "fallback": {}, "fallback_reasons": {}}
    assert report.pop("memory")["peak_reserved"] == 2 << 20
    assert report == {"driver": "host", "ops": ops, "findings": [], "waits": []}


def test_fallbacks_are_counted_and_summed_up(runner):
    code = "import torch; x = torch.ones(2, device='cuda'); x.hash_tensor(), x.hash_tensor()"
    code += "; (x + x).polygamma(171)"
    done = runner.run("--driver", "host", "--discrete", "--report", "report.json", "-c", code)
    assert done.stderr == (
        "torchport: 3 calls had no device kernel and fell back to the CPU; "
        "most often aten::hash_tensor (2), aten::polygamma (1)\n"
    )
    ops = json.loads((runner.folder / "report.json").read_text())["ops"]
    assert ops.pop("fallback_reasons") == {
        "aten::hash_tensor": {"it has no kernel and no composite": 2},
        "aten::polygamma": {
            "kernel: the order is neither zero nor one; composite: the order is out of range": 1
        },
    }
    assert ops == {"device": 2, "extension": 0, "fallback": {"aten::hash_tensor": 2, "aten::polygamma": 1}}


def test_discrete_addresses_cannot_be_read_by_the_cpu(runner):
    code = "import ctypes, torch; x = torch.ones(1).cuda(); print(ctypes.string_at(x.data_ptr(), 4).hex())"
    assert runner.output(code) == "0000803f"
    assert runner.run("--discrete", "-c", code).returncode == -signal.SIGSEGV


def test_an_amd_profile_answers_as_a_rocm_build(runner):
    code = """
        import os, torch
        os.environ["HIP_VISIBLE_DEVICES"] = "2,0"
        card = torch.cuda.get_device_properties(1)
        print(torch.version.cuda, bool(torch.version.hip), card.gcnArchName)
        print(torch.cuda.get_device_capability(), card.warp_size, torch.cuda.device_count())
        print(torch.cuda.get_arch_list())
    """
    expected = "None True gfx942:sramecc+:xnack-\n(9, 4) 64 2\n['gfx942']"
    assert runner.output(code, "--profile", "mi300x", "--devices", "4") == expected


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("3,1", 2), ("0,7,1", 1), ("-1", 0), ("1,1", 0)])
def test_visible_devices(monkeypatch, visible, count):
    from torchport.drivers import open_driver
    from torchport.settings import Settings

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert open_driver(Settings("host", devices=4)).count_devices() == count


def test_with_no_visible_device_programs_take_their_cpu_path(runner):
    code = "import torch; torch.ones(1, requires_grad=True).backward(); print(torch.cuda.is_available())"
    assert runner.output(code, env={"CUDA_VISIBLE_DEVICES": ""}) == "False"


def test_memory_limit(runner):
    code = """
        import torch
        fits = torch.empty(7 << 30, dtype=torch.uint8, device="cuda")
        try:
            torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            sizes = *torch.cuda.mem_get_info(), torch.cuda.get_device_properties().total_memory
            print([size / 2**30 for size in sizes])
    """
    assert runner.output(code, "--memory", "8GiB") == "[1.0, 8.0, 8.0]"


def test_activate_after_torch_has_been_used(runner):
    code = f"""
        import subprocess, sys, torch, torchport
        torch.manual_seed(5)
        torch.ones(1, requires_grad=True).backward()
        print(torchport.activate(driver="host", devices=2), torchport.activate())
        x = torch.ones(1, device="cuda:1", requires_grad=True)
        (x * 3).backward()
        print(x.grad, torch.cuda.initial_seed(), flush=True)
        subprocess.run([sys.executable, "-c", {USES_THE_GPU!r}])
        torchport.activate(devices=3)
    """
    done = runner.python(runner.write("program.py", code))
    assert done.stdout == "host host\ntensor([3.], device='cuda:1') 5\ncuda:0 2\n"
    assert "TorchportError: torchport is already active with devices=2" in done.stderr


def test_doctor_gives_a_verdict_on_everything(runner):
    done = runner.python("-m", "torchport", "doctor")
    verdicts = {
        line.split()[0]: line.split()[1] for line in done.stdout.splitlines() if line.startswith("  ")
    }
    assert done.returncode == 0
    assert [verdicts[name] for name in ("torch", "compiler", "cache", "host", "hip")] == ["ok"] * 4 + ["no"]
    assert verdicts.keys() >= {"native", "cuda", "opencl", "auto"}
