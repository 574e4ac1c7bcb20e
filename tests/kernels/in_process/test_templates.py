"""Calls whose sizes keep changing: see Note [Templates]."""

import itertools
import operator
import random

import pytest
import torch
import torch.nn.functional as F

from torchport.dispatch import planned, shim
from torchport.kernels.planning import Planner
from torchport.kernels.symbols import Code, Program

from .checks import agrees, randn


def passing_messages(x, weight, edges):
    x, weight = (leaf.clone().requires_grad_() for leaf in (x, weight))
    hidden = F.layer_norm(F.linear(x, weight, weight[:, 0]), [len(weight)]).relu()
    sums = torch.zeros_like(hidden).index_add(0, edges[0], hidden.index_select(0, edges[1]))
    chosen = sums[sums.sum(1) > 1]
    return chosen, torch.autograd.grad(torch.cat([chosen, hidden]).log_softmax(1).sum(), (x, weight))


def test_new_sizes_are_right_and_seldom_reach_python(monkeypatch):
    shim.part("templates").forget()
    asked, plan = [], Planner.__call__
    monkeypatch.setattr(planned, "_plans_made", itertools.count(1000))
    monkeypatch.setattr(
        Planner, "__call__", lambda self, op, *rest: asked.append(op) or plan(self, op, *rest)
    )
    for turn, nodes in enumerate(random.Random(0).sample(range(2, 200), 60)):
        if turn == 40:
            asked.clear()
        edges = torch.randint(nodes, (2, 3 * nodes + turn))
        agrees(passing_messages, randn(nodes, 6), randn(5, 6), edges, rtol=1e-3, atol=1e-2)
    assert len(asked) < 20, asked  # without templates it is about 40 for each turn


@pytest.mark.parametrize(
    "use",
    [operator.index, float, str, "{}".format, hash, lambda n: 1 / n, lambda n: [0] * n, lambda n: n < 2.5],
)
def test_any_other_use_of_a_symbol_pins_it(use):
    program = Program()
    symbol = program.input(0, 7)
    assert use(symbol) == use(7)
    assert (Code.EQUAL, symbol.register, program.register_of(7)) in program.registers
