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
PATIENCE = 30  # seconds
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
    nvcc = ["nvcc", "-arch=native", "-std=c++17", "-lineinfo"]
    subprocess.run([*nvcc, "-shared", "-Xcompiler=-fPIC", SOURCE, "-o", library], check=True)
    subprocess.run([*nvcc, Path(__file__).with_suffix(".cu"), "-ldl", "-o", program], check=True)

    def reports(tool: str, functions: list[str]) -> list[str]:
        """Not those that only say that the kernel failed, which it would without the tool."""
        command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no", program, library, COUNT]
        done = subprocess.run(
            ["timeout", "-k", "1", str(PATIENCE), *command, *functions], capture_output=True, text=True
        )
        places = re.findall(r"planted\.cu:\d+", done.stdout)
        if done.stdout.count(" ended with ") < len(functions):
            print(f"{tool} did not finish {functions[0]}:\n{done.stdout[-300:]}", file=sys.stderr)
        return list(dict.fromkeys(places))

    # A fault ends the context, so each bug has a process of its own.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        of_fixes = {tool: pool.submit(reports, tool, FIXES) for tool in TOOLS}
        of_bugs = {
            name: {tool: pool.submit(reports, tool, [f"bug_{name}"]) for tool in TOOLS} for name in KERNELS
        }
    found = {name: " ".join(tool for tool in TOOLS if each[tool].result()) for name, each in of_bugs.items()}
    return found, [f"{tool} at {place}" for tool in TOOLS for place in of_fixes[tool].result()]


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
