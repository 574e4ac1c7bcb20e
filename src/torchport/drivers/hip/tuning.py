"""AMD's architectures. None has been measured."""

from typing import Any

from torchport.drivers.tuning import Tuning

# As our solvers and grouped products have not been timed against ROCm's libraries, those come first.
_LIBRARIES: dict[str, Any] = {
    "solver_library_rows": 0,
    "solver_library_batches": True,
    "groups_in_tiles": False,
}

TUNINGS = {
    # CDNA: the four wavefronts of an elementwise group take 256 threads. Tiles fit in its 64 KiB of LDS.
    "gfx9*": Tuning(vector_threads=256, **_LIBRARIES),
    # RDNA: 32 lanes, as on NVIDIA's cards. With more fragments of attention, its 256 registers would spill.
    "gfx1*": Tuning(unit_registers=152, **_LIBRARIES),
}
