"""Real models under torchport. Slow, so plain `pytest` does not collect this file: see `make models`.

`-k "not pretrained"` leaves out all that needs a download.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from conformance.launch import DRIVER, run_reported, under_torchport

HERE = Path(__file__).parent
WEIGHTS = {"pretrained": [], "random": ["--random-weights"]}
RELATIVE_ERROR = 1e-4  # two CPU runs with different thread counts differ by up to 1e-5


@cache
def results_on_the_cpu(script, weights):
    with tempfile.NamedTemporaryFile("r") as out:
        command = [sys.executable, HERE / f"{script}.py", *WEIGHTS[weights], "--out", out.name]
        subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
        return json.load(out)


@pytest.mark.parametrize("flags", [[], ["--check"]], ids=["plain", "checked"])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("script", ["generate_text", "finetune_bert", "train_resnet"])
def test_model_agrees_with_the_cpu(script, weights, flags, tmp_path):
    out = tmp_path / "results.json"
    status, report = run_reported(*flags, HERE / f"{script}.py", *WEIGHTS[weights], "--out", out)
    assert (status, report["findings"]) == (0, [])
    assert report["ops"]["device"] > 0

    actual, expected = json.loads(out.read_text()), dict(results_on_the_cpu(script, weights))
    assert (actual.pop("device"), expected.pop("device")) == ("cuda", "cpu")
    assert actual.pop("tokens", None) == expected.pop("tokens", None)
    errors = {
        name: math.dist(actual[name], values) / math.hypot(*values) for name, values in expected.items()
    }
    print(f"relative errors: {errors}")
    assert all(error < RELATIVE_ERROR for error in errors.values()), errors


@cache
def memory_under_torchport(*flags):
    return json.loads(
        subprocess.check_output(under_torchport("--profile", "h100", *flags, HERE / "peak_memory.py"))
    )


@pytest.mark.skipif(DRIVER != "host", reason="the claim is about what the virtual GPU predicts")
@pytest.mark.parametrize("model", ["gpt2", "resnet50"])
@pytest.mark.parametrize(("flags", "tolerance"), [((), 0.1), (("--dry-run",), 0.05)], ids=["computed", "dry"])
def test_peak_memory_is_that_of_a_real_gpu(model, flags, tolerance):
    real = json.loads((HERE / "peak_memory.json").read_text())["steps"][model]
    here = memory_under_torchport(*flags)["steps"][model]
    print(f"peak {here['peak'] / real['peak']:.3f} times the real GPU's\nhere: {here}\nreal: {real}")
    assert here["peak"] == pytest.approx(real["peak"], rel=tolerance)
