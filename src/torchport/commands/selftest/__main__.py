"""Runs the checks under the active driver, and prints a line for each."""

import contextlib
import io
import sys
import time
import warnings

import torch

from torchport.commands.selftest import graphs, kernels, libraries, memory, streams, training  # noqa: F401
from torchport.commands.selftest.harness import CHECKS, DEVICE, Check, Skipped, gpu

_SHOWN_LINES = 6
_PROGRESS = "compiling kernels"


def _indented(lines: list[str]) -> str:
    return "".join(f"\n      {line}" for line in lines[:_SHOWN_LINES])


def _run(check: Check) -> tuple[str, str]:
    torch.manual_seed(0)
    try:
        check()
        gpu.synchronize()
    except Skipped as reason:
        return "skipped", str(reason)
    except Exception as error:
        lines = list(filter(None, f"{type(error).__name__}: {error}".splitlines()))
        return "FAILED", _indented(lines)
    return "ok", ""


def main(wanted: list[str]) -> int:
    warnings.simplefilter("default")
    card = gpu.get_device_properties()
    kind = f" ({card.gcnArchName}), {card.multi_processor_count} multiprocessors" if DEVICE == "cuda" else ""
    print(f"  {gpu.device_count()} x {card.name}{kind}, {card.total_memory >> 20} MiB")
    verdicts, began = [], time.monotonic()
    for name, check in CHECKS.items():
        if wanted and not any(part in name for part in wanted):
            continue
        print(f"  {name:58}", end="", flush=True)  # first, so that a crash or a hang has a name
        start = time.monotonic()
        with contextlib.redirect_stderr(io.StringIO()) as said:
            verdict, detail = _run(check)
        notes = [line for line in said.getvalue().splitlines() if _PROGRESS not in line]
        detail += _indented(notes)
        print(f"{verdict:8}{time.monotonic() - start:5.1f} s {detail}".rstrip(), flush=True)
        verdicts.append(verdict)
    if not verdicts:
        print(f"no check is named like {' or '.join(wanted)}")
        return 1
    passed, failed, skipped = map(verdicts.count, ("ok", "FAILED", "skipped"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped in {time.monotonic() - began:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
