"""The sizes and thresholds by which kernels are planned."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase


@dataclass
class Tuning:
    """The defaults were measured on an NVIDIA H200. Each driver has a table of where its cards differ."""

    threads: int = 256
    vector_threads: int = 128  # in a group of an elementwise kernel
    small: int = 1 << 14  # up to so many elements, one general kernel serves every layout
    bytes_per_thread: int = 64  # what an elementwise thread should move, to keep the memory busy
    tile: int = 64  # the edge of a transposed tile
    groups_per_unit: int = 8  # a reduction is split until each compute unit has about so many
    vectors_held: int = 4  # of a row, by each thread
    narrow_limit: int = 2**31 - 2**20  # beyond this, indices have 64 bits
    padded_edge: int = 256  # from this size, and so many multiplications, unaligned matrices are padded
    padded_work: int = 1 << 32
    unit_work: int = 1 << 22  # from so many multiplications, our gemm uses matrix units
    plain_tile_work: int = 1 << 26  # and from so many, their large tiles where it has no unit
    has_plain_tiles: bool = True  # whether a thread has the registers for those
    steps_of_a_part: int = 4  # the fewest tiles along the depth that a part of a split sum takes
    groups_in_tiles: bool = (
        True  # whether grouped products on matrix units beat a wait for the library's gemms
    )
    grouped_work: int = 1 << 32  # where not, they do below so many multiplications
    solver_edge: int = 64  # the most rows of a matrix that one group factors at once; a power of two from 8
    solver_library_rows: int = 128  # from so many, a library factors and solves one matrix sooner than we do
    solver_library_batches: bool = False  # whether it does so with many, too
    fused_scores: int = 1 << 22  # from so many, attention goes to the DNN library
    ragged_shapes: int = 8  # but only so many shapes whose lengths are no multiple of 64
    tiled_scores: int = 1 << 21  # up to so many, attention with no matrix unit beats blocks of gemm calls
    surveyed_scores: int = 1 << 24  # from so many, it first looks for the tiles that a bias hides
    unit_registers: int = 210  # of a thread in attention, for its fragments
    plain_registers: int = 128  # and for its sums where it has no matrix unit
    trial_work: int = 1 << 28  # from so many multiplications, the ways to serve a call are timed
    trial_seconds: float = 20  # which a process may spend on that, compiling included
    fft_bytes: int = 1 << 15  # of local memory, in which a group transforms its signals
    recurrent_bytes: int = (
        640 << 10
    )  # of weights that a unit may read at each time step, before gemms are quicker
    registers_per_group: int = 1 << 16  # what is left of them holds some of those weights
    workspace_bytes: int = 1 << 28  # attention and deformable convolution work in pieces of about this size


def look_up(table: Mapping[str, Tuning], architecture: str) -> Tuning:
    """A copy of the first row whose glob matches, else the defaults."""
    return replace(next((row for glob, row in table.items() if fnmatchcase(architecture, glob)), Tuning()))
