"""The FFT, solver and sparse libraries, on `hip` over its stand-ins."""

import json
import shutil
from pathlib import Path

PROGRAM = """
import torch
a, side = torch.eye(6, device="cuda") * 2, torch.cuda.Stream()
for _ in range(2):
    spectrum, product = torch.fft.rfft(a), a.to_sparse_csr() @ a
    factor, values = torch.linalg.cholesky(a), torch.linalg.svdvals(a)
    solved = torch.linalg.solve_triangular(a, a, upper=True)
print(spectrum[0, 1].real.item(), product.sum().item(), round(factor.square().sum().item()), values[0].item())
with torch.cuda.stream(side):
    torch.fft.rfft(a.neg_())
torch.fft.rfft(a)  # races
"""
SUITE = Path(__file__).parents[1] / "kernels/in_process"


def report_of(runner, environment, *flags):
    program = runner.write("program.py", PROGRAM)
    done = runner.run("--driver", "hip", "--report", "report.json", *flags, program, env=environment)
    assert done.stdout == "2.0 24.0 12 2.0\n", done.stderr
    return done, json.loads((runner.folder / "report.json").read_text())


def test_each_library_runs_and_is_seen_by_the_checker(runner, standin):
    done, report = report_of(runner, standin, "--check")
    assert {routine: list(who) for routine, who in report["routines"].items()} == {
        "fft": ["hipFFT"],
        "sparse": ["hipSPARSE"],
        "factoring": ["hipSOLVER"],
        "spectrum": ["hipSOLVER"],
        "triangular_solve": ["hipBLAS"],
    }
    assert not report["ops"]["fallback"] and "not installed" not in done.stderr
    assert [(finding["rule"], finding["line"]) for finding in report["findings"]] == [("stream-race", 10)]


def test_a_missing_library_is_announced_once(runner, standin):
    without = shutil.ignore_patterns("libhipfft*", "libhipsolver*", "libhipsparse*")
    done, report = report_of(
        runner, {"ROCM_PATH": shutil.copytree(standin["ROCM_PATH"], runner.folder / "rocm", ignore=without)}
    )
    for library in ("hipFFT", "hipSOLVER", "hipSPARSE"):
        assert (
            done.stderr.count(f"{library} is not installed") == done.stderr.count(f"`{library.lower()}`") == 1
        )
    assert list(report["ops"]["fallback"]) == ["aten::_linalg_svd"]


def test_their_results(runner, standin):
    files = (SUITE / f"test_{name}.py" for name in ("spectra", "fft", "sparse"))
    chosen = "qr or svd or eigh or several_dimensions or (products and dtype0) or sampled or conversions"
    done = runner.run(
        "--driver", "hip", "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen, env=standin
    )
    assert done.returncode == 0, done.stdout
