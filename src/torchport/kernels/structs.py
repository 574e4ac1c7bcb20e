"""The structs and enums of dispatch/csrc/plan.h and planned.h, which explain the fields.

See Note [Bound by name].
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from torchport.kernels.dtypes import FLOAT, DType


class Switches(NamedTuple):
    deterministic: bool
    default_dtype: DType
    matmul_tf32: bool
    half_sums: bool
    bfloat16_sums: bool
    dnn: bool
    dnn_tf32: bool
    dnn_deterministic: bool
    dnn_benchmark: bool
    dnn_attention: bool


NO_SWITCHES = Switches(False, FLOAT, *[False] * 8)  # for planning apart from any call


class Overlap(Enum):
    NONE = auto()
    SAME_VIEW = auto()
    PARTIAL = auto()


class Verdict(Enum):
    RUN = auto()
    DECLINE = auto()
    DECLINE_ONCE = auto()
    RESIZE = auto()


class PatchKind(Enum):
    FLOAT = auto()
    DOUBLE = auto()
    IMAGINARY_FLOAT = auto()
    IMAGINARY_DOUBLE = auto()
    LONG = auto()
    BOOL = auto()
    SEED = auto()
    OFFSET = auto()
    OPERATOR_NAME = auto()
    TURN = auto()


class Guard(NamedTuple):
    number: int
    lowest: float
    highest: float
    holds: bool


class Fit(NamedTuple):
    number: int
    dtype: DType


class Use(NamedTuple):
    is_touched: bool
    is_written: bool
    is_indexed: bool


class Result(NamedTuple):
    dtype: DType
    sizes: Sequence[int]
    strides: Sequence[int]


class Resize(NamedTuple):
    slot: int
    wanted: Result


class Pointer(NamedTuple):
    slot: int
    offset: int


class Patch(NamedTuple):
    word: int
    kind: PatchKind
    number: int = 0


class Step(NamedTuple):
    pointers: Sequence[Pointer]
    routine: object | None = None
    kernel: int = 0
    parameters: Sequence[int] = ()
    patches: Sequence[Patch] = ()
    items: int = 0
    threads: int = 0
    loop_steps: int = 0
    turns: int = 0


class Return(NamedTuple):
    is_list: bool
    slots: Sequence[int]


class Plan(NamedTuple):
    verdict: Verdict
    reason: str = ""
    guards: Sequence[Guard] = ()
    resizes: Sequence[Resize] = ()
    fits: Sequence[Fit] = ()
    uses: Sequence[Use] = ()
    results: Sequence[Result] = ()
    steps: Sequence[Step] = ()
    returns: Sequence[Return] = ()
    scratch_bytes: int = 0
    draws: int = 0
    may_fault: bool = False
    tally: str = ""  # a routine and who ran it


class PreparedRoutine(NamedTuple):
    """A provider's answer to a problem."""

    native: object
    workspace_bytes: int
    library: str
    kind: str  # the name of the problem's class
