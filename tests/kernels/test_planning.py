"""What the planners answer, with stand-ins for the native half. No kernel is compiled."""

import ast
import re
from pathlib import Path

import pytest

import torchport.kernels
from kernels.catalogue import SWITCHES, NoLibraries, number, target_for, tensor
from torchport.dispatch import overlay
from torchport.kernels.dtypes import BFLOAT16, DTYPES, FLOAT
from torchport.kernels.planning import Overload, Planner
from torchport.kernels.problems import ConvolutionPass, Gemm
from torchport.kernels.registry import ENTRIES
from torchport.kernels.structs import PreparedRoutine, Verdict


class Libraries(NoLibraries):
    def __init__(self, takes):
        self._takes = takes

    def prepare_routine(self, device, problem):
        return (
            PreparedRoutine(problem, 0, "a library", type(problem).__name__) if self._takes(problem) else None
        )


def plan(op, *arguments, takes=lambda problem: True, screen=None, **switches):
    """The answer, and the names of the kernels that were compiled for it."""
    kernels = []
    target = target_for(Libraries(takes), kernels)
    planner = Planner(lambda device: target, screen)
    planner.overloads[op] = Overload(op, ENTRIES[op])
    answer = planner(op, list(arguments), 1, 0, SWITCHES._replace(**{"dnn": True, **switches}))
    return answer, [kernel.name for kernel in kernels]


def test_reasons_are_literals_that_state_a_fact():
    reasons = [
        node.args[-1]
        for path in Path(torchport.kernels.__file__).parent.rglob("*.py")
        if path.name not in ("declines.py", "planning.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("require", "Decline")
    ]
    assert len(reasons) > 250
    assert [r for r in map(ast.literal_eval, reasons) if not re.fullmatch(r"[a-z].*[^.]", r)] == []


def test_a_decline_has_its_reason():
    answer, _ = plan("sort.stable", tensor(DTYPES["ComplexFloat"], 9), None, 0, False)
    assert (answer.verdict, answer.reason) == (Verdict.DECLINE, "the input is complex")


def test_a_gemm_is_a_routine():
    answer, kernels = plan("mm", tensor(FLOAT, 3, 5), tensor(FLOAT, 5, 7))
    (step,) = answer.steps
    assert (step.routine.m, step.routine.n, step.routine.k) == (7, 3, 5)
    assert (kernels, answer.scratch_bytes, answer.tally) == ([], 0, "")


def test_a_gemm_that_no_provider_takes_goes_in_tiles():
    arguments = tensor(FLOAT, 7), tensor(FLOAT, 3, 5), tensor(FLOAT, 5, 7), number(1), number(1)
    _, kernels = plan("addmm", *arguments, takes=lambda problem: problem.k != 5)
    assert kernels == ["torchport_matmul"]


def test_a_long_sum_is_spread_over_the_card():
    """A card that cannot preempt a group may reset if one runs for seconds."""
    long = 10**8
    wide, square = tensor(DTYPES["Double"], 40, long // 40), tensor(BFLOAT16, 128, long // 100)
    calls = [("dot", *[tensor(FLOAT, long)] * 2), *(("mm", x, x.transposed) for x in (wide, square))]
    for call in calls:
        sums, _ = plan(*call, takes=lambda problem: False)[0].steps
        assert sums.items // sums.threads > 250


WIDE, NARROW = tensor(FLOAT, 512, 512), tensor(BFLOAT16, 512, 512)
IMAGE, WEIGHT = tensor(BFLOAT16, 8, 16, 33, 33), tensor(BFLOAT16, 16, 16, 3, 3)
WINDOW = [1], [1], [1], False, [0], 1
OVERLAY = {
    "plain add": (False, "add.*", WIDE, WIDE, number(1)),
    "transposed add": (True, "add.*", WIDE, WIDE.transposed, number(1)),
    "16-bit add": (True, "add.*", NARROW, NARROW, number(1)),
    "plain clone": (False, "clone", WIDE.transposed, None),
    "transposing clone": (True, "clone", WIDE.transposed, 0),
    "plain copy": (False, "copy_", WIDE, WIDE, False),
    "cast": (True, "copy_", WIDE, NARROW, False),
    "cast that warns": (False, "copy_", WIDE, tensor(DTYPES["ComplexFloat"], 512, 512), False),
    "aligned mm": (False, "mm", tensor(BFLOAT16, 2048, 512), tensor(BFLOAT16, 512, 4096)),
    "unaligned mm": (True, "mm", tensor(BFLOAT16, 2048, 512), tensor(BFLOAT16, 512, 4099)),
    "layer norm": (True, "native_layer_norm", NARROW, [512], tensor(BFLOAT16, 512), None, number(1e-5)),
    "mixed layer norm": (False, "native_layer_norm", NARROW, [512], tensor(FLOAT, 512), None, number(1e-5)),
    "convolution": (True, "convolution", IMAGE, WEIGHT, None, *WINDOW),
    "timed convolution": (False, "_convolution", IMAGE, WEIGHT, None, *WINDOW, True, False, True, False),
}


@pytest.mark.parametrize("name", OVERLAY)
def test_overlay_takes_only_what_it_speeds_up(name):
    is_taken, *call = OVERLAY[name]
    answer, kernels = plan(*call, screen=overlay.screen)
    assert answer.verdict is (Verdict.RUN if is_taken else Verdict.DECLINE)
    assert is_taken or kernels == []


def test_overlay_needs_the_library_for_every_pass_of_a_convolution():
    def takes(problem):
        return isinstance(problem, Gemm) or problem.which is ConvolutionPass.GRAD_WEIGHT

    for wanted, verdict in (([False, True, True], Verdict.RUN), ([True, True, True], Verdict.DECLINE)):
        call = "convolution_backward", IMAGE, IMAGE, WEIGHT, None, *WINDOW, wanted
        assert plan(*call, takes=takes, screen=overlay.screen)[0].verdict is verdict


def test_overlay_names_its_operators_without_a_gpu():
    assert all(map(overlay.serves, ("aten::add.Tensor", "aten::add_.Tensor", "aten::mm.out")))
    assert overlay.calls.PREDICATES.keys() <= ENTRIES.keys()
    assert not any(map(overlay.serves, ("aten::addmm", "aten::sort.stable", "aten::max_pool3d_with_indices")))
