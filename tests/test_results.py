"""Findings, counts and the trace survive however a program ends, and a loss is never silent."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import pytest

RACE = """
    import torch
    def race():
        x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()
        with torch.cuda.stream(side):
            x.mul_(2)
"""
RACE_LINE = 5
ALL_OUTPUTS = "--driver", "host", "--check", "--report", "report.json", "--trace", "trace.json"
LAUNCHES = "import torch\nx = torch.ones(2).cuda()\nfor _ in range({}): x.neg_()"
NO_RUNTIME = {"TORCHPORT_CACHE": "/dev/null/cache"}


def read(runner, name):
    return json.loads((runner.folder / name).read_text())


def lines_found(runner):
    return [finding["line"] for finding in read(runner, "report.json")["findings"]]


def traced(runner, name):
    return [event for event in read(runner, "trace.json")["traceEvents"] if event["name"] == name]


@contextlib.contextmanager
def started(runner, code, *flags, **options):
    """A run in a session of its own, whose program has printed a line."""
    command = [sys.executable, "-m", "torchport", "run", *flags, runner.write("program.py", code)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True, **options}
    with subprocess.Popen(command, cwd=runner.folder, text=True, **options) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("race(); os.execlp('true', 'true')", 1),
        ("os.execv(sys.executable, [sys.executable, '-c', 'import racing; racing.race()'])", 1),
        ("race(); ctypes.CDLL(None)._exit(0)", 1),
        ("race(); os.kill(os.getpid(), signal.SIGHUP)", -signal.SIGHUP),
        ("race(); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("shutil.rmtree('tmp'); os.mkdir('tmp'); os.closerange(3, 1000); race()", 1),
    ],
)
def test_results_survive_any_ending(runner, code, status):
    runner.write("racing.py", RACE)
    temporary = runner.folder / "tmp"
    temporary.mkdir()
    imports = "import ctypes, os, shutil, signal, sys; from racing import race"
    done = runner.run(*ALL_OUTPUTS, "-c", f"{imports}; {code}", env={"TMPDIR": temporary})
    assert (done.returncode, lines_found(runner)) == (status, [RACE_LINE]), done.stderr
    assert done.stderr.endswith("--check found 1 error and 0 warnings\n")
    assert read(runner, "report.json")["ops"]["device"] == 2
    assert [event["args"]["at"] for event in traced(runner, "aten::mul_")] == [
        f"{runner.folder / 'racing.py'}:{RACE_LINE}"
    ]
    assert len(traced(runner, "stream-race")) == 1
    assert not [*temporary.iterdir(), *runner.folder.glob(".*")]


def test_killed_workers_are_counted_once_and_traced(runner):
    code = """
        import multiprocessing, torch
        from torchport.session import activation

        def work(count):
            for _ in range(count):
                torch.ones(1).cuda().hash_tensor()

        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [10])
        work(2)
        assert activation.recorder.fallbacks() == {"aten::hash_tensor": 2}
        work(1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(abs, [1])
    """
    status, report = runner.report(code, "--discrete", "--trace", "trace.json")
    assert (status, report["ops"]["fallback"]) == (0, {"aten::hash_tensor": 13})
    processes = [event["pid"] for event in traced(runner, "aten::hash_tensor")]
    assert sorted(map(processes.count, set(processes))) == [3, 10]


def test_a_worker_that_is_killed_after_reading_its_counts_is_counted(runner):
    code = """
        import os, signal, torch
        from torchport.report import channel
        from torchport.session import activation

        if not os.fork():
            torch.ones(1).cuda().hash_tensor()
            channel.tell = die = lambda *given: os.kill(os.getpid(), signal.SIGKILL)
            activation.recorder.finish()
            die()
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
    """
    status, report = runner.report(code, "--discrete")
    assert (status, report["ops"]["fallback"]) == (0, {"aten::hash_tensor": 1})


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_sigkill_from_outside_ends_the_program_and_leaves_the_findings(runner, kill):
    code = RACE + "    import signal; race(); print('ready', flush=True); signal.pause()"
    with started(runner, code, *ALL_OUTPUTS, stderr=subprocess.PIPE) as process:
        kill(process.pid, signal.SIGKILL)
        process.communicate(timeout=120)  # until no process of the run has the pipes
    assert (process.returncode, lines_found(runner)) == (-signal.SIGKILL, [RACE_LINE])
    assert not list(runner.folder.glob(".*"))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_arrives_once(runner, kill):
    """Real-time signals queue up, and the lower ones go first."""
    code = """
        import signal
        first, last = signal.SIGRTMIN, signal.SIGRTMIN + 1
        signal.pthread_sigmask(signal.SIG_BLOCK, [first, last])
        print("ready", flush=True)
        print(len(list(iter(lambda: signal.sigwait([first, last]), last))))
    """
    with started(runner, code, "--check") as process:
        kill(process.pid, signal.SIGRTMIN)
        process.send_signal(signal.SIGRTMIN + 1)
        assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_the_program_has_the_terminal(runner):
    code = """
        import signal
        print("ready", flush=True)
        print(input(), open("/dev/tty").isatty(), flush=True)
        signal.pause()
    """
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "preexec_fn": lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR))}
    with (
        open(keyboard, "wb", 0) as keys,
        open(terminal),
        started(runner, code, "--check", **options) as process,
    ):
        keys.write(b"typed\n")
        assert process.stdout.readline() == "typed True\n"
        keys.write(b"\x03")
        assert process.wait(120) == -signal.SIGINT


def test_a_job_stops_and_goes_on(runner):
    code = "print('ready', flush=True); print(input())"
    with started(runner, code, "--check", start_new_session=False, process_group=0) as process:
        os.killpg(process.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        os.killpg(process.pid, signal.SIGCONT)
        assert (process.communicate("again\n", timeout=120)[0], process.returncode) == ("again\n", 0)


def test_a_daemon_outlives_the_run_and_says_what_is_not_reported(runner):
    code = "    import os; print('ready', flush=True); os.fork() or (input(), race(), print('done'))"
    with started(runner, RACE + code, *ALL_OUTPUTS, stderr=subprocess.PIPE) as process:
        assert (process.wait(120), lines_found(runner)) == (0, [])
        output, errors = process.communicate("\n", timeout=120)
    assert output == "done\n" and "that finding is in no report" in errors


def test_a_report_on_stdout_follows_the_programs_output(runner):
    with open(runner.folder / "output", "w") as output:
        runner.run("--report", "/dev/stdout", "-c", "print('first')", capture_output=False, stdout=output)
    first, _, report = (runner.folder / "output").read_text().partition("\n")
    assert (first, json.loads(report)["findings"]) == ("first", [])


@pytest.mark.parametrize(
    "code", ["import torch", "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import torch'])"]
)
def test_a_failure_to_start_is_no_clean_result(runner, code):
    done = runner.run("--driver", "host", "--check", "-c", code, env=NO_RUNTIME)
    assert done.returncode == 2 and "found nothing" not in done.stderr
    assert "failed to start in 1 process" in done.stderr


def test_a_program_that_fails_before_it_imports_torch_was_not_checked(runner):
    done = runner.run("--check", "-c", "import missing")
    assert done.returncode == 1 and "--check did not run" in done.stderr


def test_a_finding_that_cannot_be_handed_over_fails_the_run(runner):
    code = """
    import resource, torchport.source.lint.suppress
    torch.ones(1).cuda()
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    race()
    """
    done = runner.run("--driver", "host", "--check", runner.write("program.py", RACE + code))
    assert done.returncode == 2 and "found nothing" not in done.stderr, done.stderr
    assert "[stream-race]" in done.stderr and "could not hand over" in done.stderr


def test_a_report_that_cannot_be_written_fails_the_run(runner):
    done = runner.run("--check", "--report", "/dev/full", "-c", "pass")
    assert done.returncode == 2
    assert done.stderr == "torchport: cannot write /dev/full: No space left on device\n"


def test_a_trace_that_outgrows_its_room_fails_the_run_and_spares_the_rest(runner):
    runner.output("import torch")  # any compiling needs more room
    runner.write("trace.json", "[]")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = runner.run(*ALL_OUTPUTS, "-c", LAUNCHES.format(20_000), preexec_fn=limit_files)
    assert done.returncode == 2 and done.stderr.endswith("trace.json: File too large\n")
    assert read(runner, "report.json")["ops"]["device"] > 20_000
    assert read(runner, "trace.json") == [] and not list(runner.folder.glob(".*"))


def test_a_long_trace_is_whole_and_takes_no_memory(runner):
    code = """
        import contextlib, os, pathlib, torch

        def sizes_in_kib():
            texts = [path.read_text() for path in processes]
            return [int(text.partition("VmRSS:")[2].split()[0]) for text in texts]

        def is_sibling(path):
            with contextlib.suppress(OSError):  # it has ended
                return f"PPid:\\t{os.getppid()}\\n" in path.read_text()

        def work(count):
            for _ in range(count):
                side.wait_stream(main)

        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        processes = [path for path in pathlib.Path("/proc").glob("[0-9]*/status") if is_sibling(path)]
        work(10_000)
        before = sizes_in_kib()
        work(40_000)
        print(len(processes), max(after - first for after, first in zip(sizes_in_kib(), before)))
    """
    processes, growth = map(int, runner.output(code, "--trace", "trace.json").split())
    assert processes == 2 and growth < 8 << 10
    events = read(runner, "trace.json")["traceEvents"]
    records = [(event["tid"], event["ts"]) for event in events if event["name"] == "record event"]
    assert len(records) == 50_000
    assert [(event["tid"], event["ts"]) for event in events if event["ph"] == "s"] == records


PYTEST = "-m", "pytest", "--torchport", "--torchport-driver=host", "--torchport-check"


def test_pytest_keeps_findings_without_its_temporary_folder_and_through_a_hard_exit(runner):
    code = """
    import os, shutil
    def test_it():
        shutil.rmtree("tmp")
        race()
        os._exit(0)
    """
    runner.write("test_it.py", RACE + code)
    (runner.folder / "tmp").mkdir()
    done = runner.python(*PYTEST, env={"TMPDIR": runner.folder / "tmp"})
    assert done.returncode == 1 and done.stderr.count("[stream-race]") == 1, done.stdout + done.stderr


def test_a_killed_pytest_reaches_the_outer_report(runner):
    runner.write("test_it.py", RACE + "    import os\n    def test_it(): race(); os.kill(os.getpid(), 9)")
    done = runner.run("--report", "report.json", *PYTEST)
    assert (done.returncode, lines_found(runner)) == (-signal.SIGKILL, [RACE_LINE])


def test_pytest_fails_when_a_child_went_unchecked(runner):
    code = f"""
        import os, subprocess, sys
        def test_it(): subprocess.run([sys.executable, "-c", "import torch"], env=os.environ | {NO_RUNTIME})
    """
    runner.write("test_it.py", code)
    done = runner.python(*PYTEST)
    assert done.returncode == 1 and "no findings" not in done.stdout
    assert "failed to start in 1 process" in done.stdout and "1 passed" in done.stdout
