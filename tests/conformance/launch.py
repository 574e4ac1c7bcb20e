"""Start programs under `torchport run`, on the driver that TORCHPORT_TEST_DRIVER names (default: host)."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DRIVER = os.environ.get("TORCHPORT_TEST_DRIVER", "host")
IS_LONG = bool(os.environ.get("TORCHPORT_TEST_LONG"))


def under_torchport(*arguments: object, driver: str = DRIVER) -> list[str]:
    return [sys.executable, "-m", "torchport", "run", "--driver", driver, *map(str, arguments)]


def run_reported(*arguments: object, timeout: float = 600) -> tuple[int, dict[str, Any]]:
    """The exit status and the report of a run. A program that raises or crashes is an error here."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = under_torchport("--report", report, *arguments)
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        if done.returncode not in (0, 1) or "Traceback (most recent call last)" in done.stderr:
            raise RuntimeError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
        return done.returncode, json.loads(report.read_text())
