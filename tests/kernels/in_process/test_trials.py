"""Timing the ways to serve a call. See Note [Trials]."""

import contextlib
import uuid
from unittest import mock

import pytest
import torch

from torchport.dispatch import planned, trials
from torchport.face.api import streams

from .checks import BF16, deterministic
from .test_gemm import IN_TILES, is_exact, moved, own_gemm, whole


@contextlib.contextmanager
def on_card(name, seconds=60):
    """As a new process. Yields the plans that get timed, of which those with the most groups seem fastest."""
    target, timed = planned.planner.target_of(0), []

    def try_plan(plan, calls):
        if plan not in timed:
            timed.append(plan)
        milliseconds, word = streams._native.try_plan(plan, calls)
        assert milliseconds >= 0
        return 1e6 / plan.steps[0].items, word

    with own_gemm(**IN_TILES, trial_work=0, trial_seconds=seconds), mock.patch.object(target, "recall"):
        fresh = trials.Trials(mock.Mock(try_plan=try_plan), target, {"name": name})
        with mock.patch.object(planned.planner, "_settle", lambda device, *rest: fresh.settle(*rest)):
            yield timed, target


def factors(rows):
    return whole(64, rows, dtype=BF16).T, whole(64, 120, dtype=BF16)


def test_the_fastest_way_is_found_once_for_a_card_and_a_magnitude():
    card = str(uuid.uuid4())
    with on_card(card) as (timed, _):
        is_exact(torch.mm, *factors(136))
        assert len(timed) == 2
        is_exact(torch.mm, *factors(144))
        assert len(timed) == 2
    with on_card(card) as (timed, target), mock.patch.object(target, "load", wraps=target.load) as load:
        is_exact(torch.mm, *factors(152))
        assert not timed and "#define COLUMNS 64" in load.call_args.args[2]
    with on_card(card) as (timed, target), mock.patch.object(target, "load", wraps=target.load) as load:
        with deterministic():
            is_exact(torch.mm, *factors(152))
        assert not timed and any("#define COLUMNS 128" in call.args[2] for call in load.call_args_list)


def test_nothing_is_timed_in_a_capture_or_in_place():
    left, right = map(moved, factors(160))
    total, graph = torch.zeros(160, 120, dtype=BF16, device="cuda"), torch.cuda.CUDAGraph()
    with on_card(str(uuid.uuid4())) as (timed, _):
        total.addmm_(left, right)
        with torch.cuda.graph(graph):
            product = left @ right
    graph.replay()
    assert not timed and torch.equal(total, product)


@pytest.mark.parametrize("seconds", [0, 1e-9])
def test_trials_end_when_their_time_is_spent(seconds):
    with on_card(str(uuid.uuid4()), seconds) as (timed, _):
        for rows in (168, 328):
            is_exact(torch.mm, *factors(rows + 8 * bool(seconds)))
    assert len(timed) == 2 * bool(seconds)
