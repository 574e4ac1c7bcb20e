"""What kernels need of one of Intel's GPUs, as its offline compiler `ocloc` tells."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchport.drivers.opencl.compiler import INTEL_GPU_FLAGS
from torchport.errors import TorchportError, say_once
from torchport.extensions.lowering.spirv.image import Kernel
from torchport.extensions.resources import Resources

_LACKING = {"dg2": {"float64"}}
_UNKNOWN_DEVICE = re.compile(r"Cannot get HW Info|Could not determine device target")
_OPTIONS = " ".join(["-cl-std=CL2.0", "-cl-fp32-correctly-rounded-divide-sqrt", *INTEL_GPU_FLAGS])


def measure(kernels: Sequence[Kernel], device: str) -> list[Resources]:
    """Nothing, with a warning, if no ocloc knows the device."""
    errors = [
        f"{place}: {kernel.name} needs {feature}, which {device} lacks"
        for kernel in kernels
        for feature, place in kernel.needs.items()
        if feature in _LACKING.get(device, ())
    ]
    if errors:
        advice = "Use float, and literals such as 0.5f. On the card, only the launches of these kernels fail."
        raise TorchportError("\n".join([*errors, advice]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        measured = list(pool.map(lambda kernel: _compile(kernel, device), kernels[:1]))
        if all(measured):
            measured += pool.map(lambda kernel: _compile(kernel, device), kernels[1:])
    if not all(measured):
        say_once(
            f"warning: no `ocloc` that knows {device} is on PATH, so kernels are compiled only to "
            "SPIR-V, and their spills are unknown. Install a current `intel-ocloc`."
        )
    return list(filter(None, measured))


def _compile(kernel: Kernel, device: str) -> Resources | None:
    if not shutil.which("ocloc"):
        return None
    with tempfile.TemporaryDirectory() as work:
        Path(work, "kernel.spv").write_bytes(kernel.module)
        command = ["ocloc", "compile", "-spirv_input", "-file", "kernel.spv", "-device", device]
        command += ["--format", "zebin", "-output", "made", "-output_no_suffix", "-options", _OPTIONS]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
        said = done.stdout + done.stderr
        if _UNKNOWN_DEVICE.search(said):
            return None
        if done.returncode:
            raise TorchportError(f"{kernel.place}: ocloc cannot compile {kernel.name} for {device}:\n{said}")
        # The binary describes its kernel in YAML.
        notes = min(Path(work).glob("made*")).read_bytes().decode("latin-1")

    def number(pattern: str, text: str = notes) -> int:
        return max(map(int, re.findall(pattern, text)), default=0)

    scratch = sum(map(int, re.findall(r"type: +scratch\s+usage: +\w+\s+size: +(\d+)", notes)))
    lanes, spills = number(r"\bsimd_size: +(\d+)"), number(r"spilled around (\d+)", said)
    return Resources(
        kernel.symbol, number(r"\bgrf_count: +(\d+)"), 0, spills, scratch // lanes, kernel.shared_bytes
    )
