"""Compiles the catalogue's kernels for a GPU that is not here, and prints as JSON which spill on AMD's.

    python -m drivers.cross_compile gfx942 bandwidth family     # with the hipRTC that HIPRTC names
    python -m drivers.cross_compile pvc formula                 # with Intel's ocloc

It is a program of its own because hipRTC needs a newer C++ library than PyTorch may have loaded.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernels import catalogue

from torchport.drivers import hip
from torchport.drivers.host.tuning import TUNINGS
from torchport.drivers.opencl import compiler, matrix_units
from torchport.drivers.tuning import look_up

# A code object describes its kernel in MessagePack, where a count of 0 is the byte 0.
SPILL_COUNTS = re.compile(rb"\.(?:[sv]gpr_spill_count|private_segment_fixed_size)(.)", re.DOTALL)
WITHOUT_FLOAT64 = {"dg2"}
INTEL_ARCHITECTURES = {"pvc": "xe-hpc", "bmg": "xe-hpc", "dg2": "xe-hpg"}


def spills_on_amd(kernel, architecture):
    image = hip.open_compiler(os.environ["HIPRTC"]).compile(kernel, hip.compiler_flags(architecture))
    counts = SPILL_COUNTS.findall(image)
    assert image.startswith(b"\x7fELF") and len(counts) == 3
    return set(counts) != {b"\0"}


class BuiltForIntel(NamedTuple):
    has_dpas: bool
    spills: int  # registers, as the compiler's warning counts them


def compile_for_intel(kernel, device, dpas_lanes=0):
    source, features = compiler.source_and_flags(kernel, dpas_lanes, 16, True, device not in WITHOUT_FLOAT64)
    features += [f"-D{matrix_units.EXTENSION}"] * bool(dpas_lanes)  # an old ocloc does not say that it has it
    options = " ".join([*compiler.INTEL_GPU_FLAGS, *(flag for flag in features if flag != "-w")])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cl").write_text(compiler.PRELUDE.read_text() + source)
        command = ["ocloc", "compile", "-file", "kernel.cl", "-device", device, "-options", options]
        dumps = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": folder} if dpas_lanes else {}
        done = subprocess.run(command, cwd=folder, env=os.environ | dumps, capture_output=True, text=True)
        listings = [path.read_text(errors="replace") for path in Path(folder).rglob("*.asm")]
    if done.returncode:
        raise SystemExit(f"{kernel.name} does not compile for {device}:\n{done.stdout}{done.stderr}")
    spills = re.search(r"spilled around (\d+)", done.stdout + done.stderr)
    return BuiltForIntel(any("dpas." in listing for listing in listings), int(spills[1]) if spills else 0)


def main(target, *parts):
    profile = "mi300x" if target.startswith("gfx9") else "rx7900xtx" if target.startswith("gfx") else "pvc"
    tuning = look_up(TUNINGS, INTEL_ARCHITECTURES.get(target, target))
    kernels = [
        kernel
        for part in parts
        for kernel in catalogue.kernels_of(
            getattr(catalogue, f"{part}_calls")(), profile, part == "formula", tuning
        )
    ]
    if target in WITHOUT_FLOAT64:
        kernels = [kernel for kernel in kernels if "#define TP_USES_DOUBLE" not in kernel.source]
    result = {"compiled": len(kernels)}
    if target.startswith("gfx"):
        result["spill"] = [kernel.name for kernel in kernels if spills_on_amd(kernel, target)]
    else:
        for kernel in kernels:
            compile_for_intel(kernel, target)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
