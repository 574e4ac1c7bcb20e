"""CUTLASS and CuTe under AMD's compiler.

Their headers ask everywhere which compiler reads them, and for which GPU, and have no path for HIP. So they
are not translated. They get macros of ours in place of nvcc's, which HIP's own headers must not see, and
then take their path for sm_80. Macros give them HIP's names, as they give PyTorch's headers.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

FOLDERS = ("cutlass/", "cute/")
_IN_PLACE_OF = {
    b"__NVCC__": b"__HIP__",
    b"__CUDACC__": b"__HIP__",
    b"__CUDA_ARCH__": b"__TP_CUDA_ARCH",
    b"__CUDACC_VER_MAJOR__": b"__TP_CUDACC_MAJOR",
    b"__CUDACC_VER_MINOR__": b"__TP_CUDACC_MINOR",
    b"warpSize": b"TORCHPORT_LOGICAL_LANES",
}
_NAME = re.compile(b"|".join(rb"%s\b(?<![\w.>]%s)" % (name, name) for name in _IN_PLACE_OF))


def headers(include_folders: Sequence[str]) -> Iterator[tuple[Path, bytes]]:
    """Those that must change, with their new text."""
    for root in (Path(folder, name) for folder in include_folders for name in FOLDERS):
        for path in filter(Path.is_file, root.rglob("*.[hi]*")):
            text, count = _NAME.subn(lambda found: _IN_PLACE_OF[found[0]], path.read_bytes())
            if count:
                yield path, text
