"""Score `torchport run --check` and compute-sanitizer's four tools on the planted kernels and their fixes.

compute-sanitizer needs NVIDIA's toolkit and a real GPU. It is credited for any report, at whatever line;
torchport only for the expected rule at the expected line.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests" / "extensions"
SOURCE = TESTS / "kernels" / "planted.cu"
TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
COUNT = "100"
PATIENCE = 25  # seconds
KERNELS = {
    match[2]: (match[1], number)
    for number, line in enumerate(SOURCE.read_text().partition("// ---- Launches")[0].splitlines(), 1)
    if (match := re.search(r"// (?:finds|warns): ([\w-]+) (\w+)", line))
}
BUGS, FIXES = ([f"{kind}_{name}" for name in KERNELS] for kind in ("bug", "sound"))

Verdicts = tuple[dict[str, str], list[str]]  # who found each bug, and the findings in the fixes


def ask_torchport(folder: Path) -> Verdicts:
    from torchport.extensions.toolkit import Toolkit

    library, report = folder / "host.so", folder / "report.json"
    nvcc = Toolkit.for_installed_torch("host").home / "bin" / "nvcc"
    subprocess.run([nvcc, "-shared", SOURCE, "-o", library], check=True)

    def findings(functions: list[str]) -> dict[tuple[str, int], str]:
        run = [sys.executable, "-m", "torchport", "run", "--driver", "host", "--check", "--report", report]
        subprocess.run([*run, TESTS / "run_planted.py", library, COUNT, *functions], capture_output=True)
        found = json.loads(report.read_text())["findings"]
        return {(each["rule"], each["line"]): each["severity"] for each in found}

    found = findings(BUGS)
    return {name: found.get(mark, "") for name, mark in KERNELS.items()}, list(map(str, findings(FIXES)))


def ask_sanitizer(folder: Path) -> Verdicts:
    library, program = folder / "nvidia.so", folder / "main"
    nvcc = ["nvcc", "-arch=native", "-std=c++17", "-lineinfo", "-w"]
    subprocess.run([*nvcc, "-shared", "-Xcompiler=-fPIC", SOURCE, "-o", library], check=True)
    subprocess.run([*nvcc, Path(__file__).with_suffix(".cu"), "-ldl", "-o", program], check=True)

    def reported_lines(tool: str, functions: list[str]) -> set[int]:
        """A fault ends the context, so a new process takes the functions after it."""
        command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no", "--print-limit", "0"]
        command += ["--show-backtrace", "device", program, library, COUNT]
        lines = set()
        while functions:
            limited = ["timeout", "-k", "1", str(PATIENCE), *command, *functions]
            said = subprocess.run(limited, capture_output=True, text=True).stdout
            lines |= set(map(int, re.findall(r"planted\.cu:(\d+)", said)))
            ended = said.count(" ended with cudaSuccess")
            if ended < len(functions):
                error = re.search(r" ended with (cudaError\w+)", said)
                print(
                    f"{tool}: {functions[ended]} stopped with {error[1] if error else repr(said[-200:])}",
                    flush=True,
                )
            functions = functions[ended + 1 :]
        return lines

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        of_fixes = {tool: pool.submit(reported_lines, tool, FIXES) for tool in TOOLS}
        of_bugs = {
            tool: [pool.submit(reported_lines, tool, BUGS[part::3]) for part in range(3)] for tool in TOOLS
        }
    kernels = {tool: {kernel_at(line) for part in of_bugs[tool] for line in part.result()} for tool in TOOLS}
    found = {name: " ".join(tool for tool in TOOLS if name in kernels[tool]) for name in KERNELS}
    return found, [
        f"{tool} in {kernel_at(line)}:{line}" for tool in TOOLS for line in sorted(of_fixes[tool].result())
    ]


def kernel_at(line: int) -> str:
    """Each kernel's launches follow it."""
    rest = "\n".join(SOURCE.read_text().splitlines()[line - 1 :])
    launch = re.search(r'^(?:PAIR\(|extern "C" void bug_)(\w+)', rest, re.MULTILINE)
    return launch[1] if launch else ""


CHECKERS: dict[str, Callable[[Path], Verdicts]] = {"torchport": ask_torchport, "sanitizer": ask_sanitizer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=CHECKERS, default=list(CHECKERS))
    tools = parser.parse_args().tools
    if "sanitizer" in tools and not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on PATH; without it or a GPU, give --tools torchport")
    with tempfile.TemporaryDirectory() as folder:
        verdicts = {tool: CHECKERS[tool](Path(folder)) for tool in tools}
    print(f"{'bug':26}{'rule':19}" + "".join(f"{tool:22}" for tool in tools))
    for name, (rule, _) in KERNELS.items():
        print(
            f"{name:26}{rule:19}" + "".join(f"{found[name] or 'missed':22}" for found, _ in verdicts.values())
        )
    for tool, (found, in_fixes) in verdicts.items():
        print(f"{tool}: found {sum(map(bool, found.values()))} of {len(KERNELS)} bugs")
        print(f"{tool}: in the fixes, {', '.join(in_fixes) or 'nothing'}")


if __name__ == "__main__":
    main()
