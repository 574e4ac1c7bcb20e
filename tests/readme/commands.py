"""The README's commands, read from it, and what each must do."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
(INSTALL,) = re.findall(r"^pip install .*", README, re.MULTILINE)
EXAMPLES = re.findall(r"^(torchport run .*?) *(?:#.*)?$", README, re.MULTILINE)
IN_THE_TABLE = re.findall(r"^\|[^|]+\| `((?:torchport|pytest) [^`]+)` \|$", README, re.MULTILINE)

LEARNS = r"epoch 5: .* accuracy (9\d|100)\.\d%"
# By a part of the command: its status, and a pattern for what it prints. Any other must succeed.
OUTCOMES = {
    "train.py": (0, LEARNS),
    "finetune.py": (1, r"does not fit on NVIDIA GeForce RTX 4090[\s\S]*parameters 12.55 GiB"),
    "race.py": (1, r"examples/race.py:9: error: aten::sum .*examples/race.py:8\).*\[stream-race\]"),
    "pytest": (0, r"no findings[\s\S]* 1 passed"),
    "pip install": (0, r"Successfully installed scaled"),
    "torchport check": (1, r"src/batch_norm.cu:\d+: error: .*\[warp-size\]"),
    "--target gfx942": (0, r"registers[\s\S]*channel_means"),
    "explain": (0, r"aten::mm\b.*, on host:\n  1\. CPU"),
    "doctor": (0, r"host +ok"),
}
A_GPU_TEST = """
import pytest, torch

@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_sum():
    assert torch.ones(3, device="cuda").sum() == 3
"""


def lay_out_project(folder):
    """The files that the commands name."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples/train.py", folder)
    shutil.copytree(ROOT / "tests/extensions/project", folder / "package")
    (folder / "src").mkdir()
    shutil.copy(ROOT / "tests/extensions/kernels/batch_norm.cu", folder / "src")
    (folder / "test_gpu.py").write_text(A_GPU_TEST)


def check(command, programs, folder, environment=os.environ):
    """Runs it in `folder`, as in an activated environment whose commands are in `programs`."""
    done = subprocess.run(
        shlex.split(command.replace("PACKAGE", "./package").replace(" OP", " mm")),
        cwd=folder,
        env={**environment, "PATH": f"{programs}{os.pathsep}{environment['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    status, pattern = next((outcome for part, outcome in OUTCOMES.items() if part in command), (0, ""))
    assert done.returncode == status and re.search(pattern, done.stdout), f"$ {command}\n{done.stdout}"
