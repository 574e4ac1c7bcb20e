import json
import subprocess

import pytest
from conformance.launch import DRIVER, under_torchport

from planted.catalog import BUGS, EACH, check

needs_virtual_devices = pytest.mark.skipif(DRIVER != "host", reason="only host can add a second GPU")


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=needs_virtual_devices)])
def test_each_bug_is_reported_once_at_its_line_and_not_when_mended(devices, tmp_path):
    bugs = [bug for bug in BUGS if bug.devices == devices]
    expected = {str(bug.path): [list(bug.expected)] for bug in bugs}
    expected |= {str(bug.write_mended(tmp_path)): [] for bug in bugs}
    command = under_torchport("--check", *["--devices", devices] * (devices > 1), EACH, *expected)
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert bugs and dict(map(json.loads, done.stdout.splitlines())) == expected, done.stderr


def test_a_bug_sets_the_status_and_reaches_the_report(tmp_path):
    bug = next(bug for bug in BUGS if bug.devices == 1)
    assert check(bug.path) == (1, [bug.expected])
    assert check(bug.write_mended(tmp_path)) == (0, [])
