"""Findings from a job's other machines, which reach the first machine's report through torchrun's store."""

import atexit
import contextlib
import functools
import json
import os
from typing import Any

import torch.distributed as dist

from torchport.face.patching import replace
from torchport.findings import Finding
from torchport.report.recorder import Recorder

_KEY = "torchport/findings"


def _send(store: Any, finding: Finding) -> None:
    with contextlib.suppress(RuntimeError):  # the first machine is gone; this one's report still has it
        store.append(_KEY, json.dumps(finding.as_json()) + "\n")


def _receive(store: Any, recorder: Recorder) -> None:
    with contextlib.suppress(RuntimeError):
        for line in store.get(_KEY).splitlines() if store.check([_KEY]) else ():
            recorder.add_finding(Finding.from_json(json.loads(line)))


def install(recorder: Recorder) -> None:
    if os.environ.get("GROUP_WORLD_SIZE", "1") == "1" or not dist.is_available():
        return
    c10d: Any = dist.distributed_c10d
    set_default_group = c10d._update_default_pg

    @functools.wraps(set_default_group)
    def set_and_connect(group: Any) -> None:
        set_default_group(group)
        if group is None:
            return
        if os.environ.get("GROUP_RANK") != "0":
            recorder.forward_findings(functools.partial(_send, c10d._get_default_store()))
        elif group.rank() == 0:
            atexit.register(_receive, c10d._get_default_store(), recorder)

    replace(c10d, _update_default_pg=set_and_connect)
