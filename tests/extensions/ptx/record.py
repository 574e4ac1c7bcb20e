"""Records a real GPU's answers, and says where they are not the manual's. It needs only nvcc and NumPy."""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np

from torchport.files import write_atomically

from . import program


def main(nvcc="nvcc", path=program.RECORD):
    with tempfile.TemporaryDirectory() as folder:
        answers = program.run(program.build(nvcc, program.CASES, Path(folder)), program.CASES, 1)
    packed = io.BytesIO()
    np.savez_compressed(packed, **answers)
    write_atomically(Path(path), packed.getvalue())
    found = program.mistakes(program.CASES, answers, 1)
    print(
        *found,
        f"{len(answers)} cases are in {path}. In {len(found)} the GPU and the reference differ.",
        sep="\n",
    )
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
