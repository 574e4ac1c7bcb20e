"""Findings in libraries: how they are named, grouped and silenced."""

import json

import pytest

from torchport.errors import TorchportError
from torchport.findings import Finding, Frame
from torchport.report import baseline
from torchport.report.silencing import Silencer
from torchport.session.options import silencing
from torchport.settings import Settings

LIBRARY = """
    import torch

    def prepare(tensors):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for tensor in tensors:
                tensor.fill_(1)

    def double(tensor):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor.mul_(2)
"""
PROGRAM = """
    import sys, torch
    sys.path.append("site-packages")
    from vendor import streams

    def test_races():
        a, b = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        streams.prepare([a, b])
        a.sum()
        b.sum()
        streams.double(torch.ones(4, device="cuda"))

    if __name__ == "__main__":
        import os
        if child := os.fork():
            os.waitpid(child, 0)
        test_races()
"""


def test_one_finding_for_each_origin_which_a_baseline_then_knows(runner):
    library = str(runner.write("site-packages/vendor/streams.py", LIBRARY))
    program = runner.write("test_program.py", PROGRAM)
    done = runner.run("--driver", "host", "--check", "--report", "known.json", program)
    first, second = json.loads((runner.folder / "known.json").read_text())["findings"]
    assert (done.returncode, done.stderr.count("[stream-race]")) == (1, 2)  # of two processes
    assert first["origin"] == {"file": library, "line": 8, "operator": "aten::fill_", "package": "vendor"}
    assert (first["line"], first["also_at"]) == (8, [{"file": str(program), "line": 9}])
    assert f"({program}:7, in {library}:8)" in first["message"]
    assert (second["line"], second["origin"]["line"], second["library"]["line"]) == (10, 12, 12)

    runner.write("site-packages/vendor/streams.py", "\n    # Its lines have moved.\n" + LIBRARY)
    flags = "--torchport", "--torchport-driver=host", "--torchport-check", "--torchport-baseline=known.json"
    done = runner.python("-m", "pytest", *flags, program)
    assert done.returncode == 0 and "2 known findings silenced by the baseline" in done.stdout


def test_activate_silences_and_gives_the_findings_and_a_cell_is_named(runner):
    runner.write("site-packages/vendor/streams.py", LIBRARY)
    runner.write("test_program.py", PROGRAM)
    code = """
        import linecache, sys, types, torchport
        torchport.activate("host", check=True, ignore_origins=["vendor/streams.py:8"])
        import test_program, torch
        test_program.test_races()
        torch.cuda.synchronize()

        # All that is asked of IPython.
        compiler = types.SimpleNamespace(format_code_name={"/tmp/ipykernel_1/42.py": ("Cell", "In[3]")}.get)
        shell = types.SimpleNamespace(compile=compiler)
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
        cell = "x = torch.empty(2, device='cuda')\\nx + 1  # torchport: ignore\\nx + 2\\n"
        linecache.cache["/tmp/ipykernel_1/42.py"] = len(cell), None, cell.splitlines(True), "42.py"
        exec(compile(cell, "/tmp/ipykernel_1/42.py", "exec"))
        race, read = torchport.get_findings()
        print(race.origin.package, race.origin.line, read.file, read.line, read.severity)
    """
    done = runner.python(runner.write("main.py", code))
    assert done.stdout == "vendor 12 Cell In[3] 3 warning\n", done.stderr


@pytest.fixture
def finding(tmp_path):
    library = tmp_path / "site-packages" / "my_vendor" / "streams.py"
    library.parent.mkdir(parents=True)
    library.write_text("x.fill_(1)\nx.fill_(1)\nx.zero_()  # torchport: ignore[stream-race]\n")
    return lambda line: Finding(
        "stream-race", "error", "/src/main.py", 5, "", None, Frame(str(library), line, "op")
    )


@pytest.mark.parametrize(
    ("packages", "origins", "silenced"),
    [
        ([], [], [3]),
        (["my-vendor"], [], [1, 2, 3]),
        (["my_vendor.streams"], [], [1, 2, 3]),
        (["my", "streams", "my_vendor.stream"], [], [3]),
        ([], ["./my_vendor/streams.py:2"], [2, 3]),
        ([], ["streams.py"], [1, 2, 3]),
        ([], ["vendor/streams.py", "main.py:5"], [3]),
    ],
)
def test_silencing(finding, packages, origins, silenced):
    silencer = Silencer(Settings(**silencing(packages, origins, None)))
    assert [line for line in (1, 2, 3) if silencer.silences(finding(line))] == silenced


@pytest.mark.parametrize(
    "options", [([""], []), (["a/b"], []), ([], [":3"]), ([], ["a.py:x"]), ([], ["../a.py"])]
)
def test_a_malformed_name_is_refused(options):
    with pytest.raises(TorchportError, match=r"no package's name|as an origin"):
        Settings(**silencing(*options, None))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_tells_equal_lines_apart_however_it_is_saved(finding, tmp_path, encoding):
    text = json.dumps({"findings": [], "baseline": [baseline.entry_for(finding(2))]}, indent=1)
    (path := tmp_path / "known bugs.json").write_text(text, encoding, newline="\r\n")
    silencer = Silencer(Settings(**silencing([], [], path)))
    assert [silencer.knows(finding(line)) for line in (1, 2)] == [False, True]


def test_a_report_of_the_first_release_is_a_baseline(tmp_path):
    old = {
        "rule": "stream-race",
        "severity": "error",
        "file": "/old/place/main.py",
        "line": 5,
        "message": "...",
    }
    (path := tmp_path / "old.json").write_text(json.dumps({"driver": "host", "ops": {}, "findings": [old]}))
    silencer = Silencer(Settings(**silencing([], [], path)))
    assert [silencer.knows(Finding.from_json(old | {"file": "/new/main.py", "line": n})) for n in (5, 6)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "no list under 'findings'"),
        (
            '{"baseline": [{"rule": "a", "file": "b", "line": "3"}]}',
            "entry 1 of 'baseline' has no whole number",
        ),
        ("[" * 100_000, "nested too deeply"),
        (json.dumps({"findings": [0] * 5000}), "over 4000 entries"),
    ],
    ids=range(5),
)
def test_a_faulty_baseline_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "known.json").write_text(text)
    with pytest.raises(TorchportError, match=cause):
        baseline.read(path)
