"""Runs each script that is named in a fork of its own, and prints where its findings are."""

import json
import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout

import torch  # noqa: F401  # it is slow to import, and leaves the device alone

import torchport

for script in sys.argv[1:]:
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps([script, f"it ended with status {status}"]), flush=True)
        continue
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(script, run_name="__main__")
        outcome = [(each.rule, each.file, each.line) for each in torchport.get_findings()]
    except Exception:
        outcome = traceback.format_exc()
    print(json.dumps([script, outcome]), flush=True)
    os._exit(0)
