"""Our kernels on a model of each matrix instruction, which does what its row's layouts say."""

import contextlib
import re
import uuid
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conformance.launch import IS_LONG

from torchport.dispatch import planned, trials
from torchport.drivers import cuda
from torchport.drivers.cuda.matrix_units import MMA, TensorCores
from torchport.drivers.fragments import Units
from torchport.drivers.hip.matrix_units import UNITS
from torchport.drivers.opencl.matrix_units import DPAS
from torchport.face.api import streams
from torchport.kernels.plan import Plan
from torchport.session import activation

from .checks import BF16, F16, F32, planned_kernels, randn, trains, tuned
from .test_gemm import IN_TILES, is_exact, own_gemm, whole

pytestmark = pytest.mark.skipif(
    activation.active.driver != "host", reason="the models are for the virtual GPU"
)
MODEL = """
#define FACTOR(edge, row, k) waves[(TP_THREAD / TP_UNIT_LANES * 32 + (edge) + (row)) * TP_UNIT_DEPTH + (k)]
static void multiply_fragments(Sum* sums, const u32* left, const u32* right) {
  TP_SHARED Stored waves[TP_THREADS / TP_UNIT_LANES * 32 * TP_UNIT_DEPTH];
  for (int i = 0; i < TP_LEFT_ITEMS; i++)
    FACTOR(0, TP_LEFT_ROW(LANE, i), TP_LEFT_DEPTH(LANE, i)) = ((const Stored*)left)[i];
  for (int i = 0; i < TP_RIGHT_ITEMS; i++)
    FACTOR(16, TP_RIGHT_ROW(LANE, i), TP_RIGHT_DEPTH(LANE, i)) = ((const Stored*)right)[i];
  TP_BARRIER;
  for (int i = 0; i < TP_SUMS_ITEMS; i++) for (int k = 0; k < TP_UNIT_DEPTH; k++)
    sums[i] += LOAD(FACTOR(0, TP_SUMS_ROW(LANE, i), k)) * LOAD(FACTOR(16, TP_SUMS_COLUMN(LANE, i), k));
  TP_BARRIER;
}
"""
TABLES = {"mma": MMA, **UNITS, **{f"dpas {lanes}": row for lanes, row in DPAS.items()}}
EVERY_UNIT = [(table, name) for table, row in TABLES.items() for name in row]


@contextlib.contextmanager
def modelled(fragments, name, model=MODEL, units=None, drivers_part=""):
    """The card has this one instruction. Yields the names of the kernels that get planned."""
    prototype = f"static void multiply_fragments({fragments.sum_type}*, const u32*, const u32*);\n"

    def rewrite(source):
        if f"#define TP_MATRIX_DTYPE {name}" not in source:
            return source
        return fragments.layouts + prototype + drivers_part + source.replace("TP_KERNEL", model + "TP_KERNEL")

    target = planned.planner.target_of(0)
    before = target.matrix
    target.take_units(units or Units(name, fragments.lanes, fragments.copies))
    try:
        with planned_kernels(rewrite) as kernels:
            yield kernels
    finally:
        target.take_units(before)


@pytest.mark.parametrize(
    ("table", "name"),
    EVERY_UNIT
    if IS_LONG
    else [("mma", "BFloat16"), ("gfx942", "TF32"), ("dpas 16", "Char"), ("dpas 8", "Half")],
)
def test_products(table, name):
    dtype = {"Half": F16, "BFloat16": BF16, "Char": torch.int8}.get(name, F32)
    depth = 80 + 16 * EVERY_UNIT.index((table, name))  # so each gets a plan of its own
    left, right = whole(127, depth, dtype=dtype), whole(depth, 120, dtype=dtype)
    own = own_gemm(**IN_TILES, steps_of_a_part=99)
    with modelled(TABLES[table][name], name.replace("TF32", "Float")) as kernels, own:
        if name == "Char":
            assert torch.equal(torch._int_mm(left.cuda(), right.cuda()).cpu(), left.int() @ right.int())
        else:
            is_exact(torch.mm, left, right)
    assert "matrix_tiles" in kernels


# The simulator has gfx942's and gfx1100's in every run.
@pytest.mark.parametrize("table", TABLES if IS_LONG else ["mma", "dpas 16"])
@pytest.mark.parametrize("features", [40, *[256] * IS_LONG])
def test_attention(table, features):
    rows = 70 + list(TABLES).index(table)
    inputs = (randn(1, 1, length, features, dtype=BF16) for length in (rows, 100, 100))
    with modelled(TABLES[table]["BFloat16"], "BFloat16") as kernels:
        trains(lambda *given: F.scaled_dot_product_attention(*given, is_causal=True), *inputs)
    assert "attention_grad_query" in kernels


@contextlib.contextmanager
def on_hopper(option):
    """With the driver's own text less its assembly, and that one of each choice."""
    cores, beneath = TensorCores(True), Path(__file__).with_name("warpgroups.inc").read_text()
    ours = re.sub(
        r"\basm( volatile)?\(", "IGNORED(", Path(cuda.__file__).with_name("matrix_units.inc").read_text()
    )
    head = "#define IGNORED(...)\n#define TP_PTX\n#define TP_WGMMA_64\n"
    units = cores.units(224 << 10)._replace(dtypes="BFloat16")
    with (
        modelled(MMA["BFloat16"], "BFloat16", "", units, head + ours + beneath),
        mock.patch.object(Plan, "choose", lambda *given: given[-1][min(option, len(given[-1]) - 1)]),
    ):
        yield


@pytest.mark.parametrize("option", [0, 1, 2] if IS_LONG else [2])
def test_products_on_warpgroups(option):
    left, right = whole(130, 400 + 8 * option, dtype=BF16), whole(400 + 8 * option, 264, dtype=BF16)
    with on_hopper(option), own_gemm(**IN_TILES):
        is_exact(torch.mm, left, right)
        if IS_LONG:
            is_exact(torch.mm, left.T.contiguous().T, right.T.contiguous().T)


@pytest.mark.parametrize(("option", "features"), [(0, 80), *[(1, 64), (2, 128), (0, 256)] * IS_LONG])
def test_attention_on_warpgroups(option, features):
    inputs = (randn(1, 1, length, features, dtype=BF16) for length in (137, 201, 201))
    with on_hopper(option):
        trains(F.scaled_dot_product_attention, *inputs)


@pytest.mark.parametrize("option", [0, 1, 2] if IS_LONG else [0])
def test_a_bias_in_tiles_of_its_own(option):
    inputs = [randn(1, 1, length, 64, dtype=BF16) for length in (138 + option, 200, 200)]
    bias = randn(138 + option, 200, dtype=BF16)
    bias[:, 64:128], bias[:64, :64] = -torch.inf, 0
    with on_hopper(option), tuned(surveyed_scores=1):
        trains(lambda *given: F.scaled_dot_product_attention(*given, bias.to(given[0])), *inputs)


@pytest.mark.parametrize("is_right", [True, False])
def test_units_that_have_never_run_are_compared_first(is_right, capfd):
    """The wrong card holds its sums in another order than the row says."""
    model = MODEL if is_right else MODEL.replace("TP_SUMS_ROW(LANE, i)", "TP_SUMS_ROW(LANE, i ^ 1)")
    target, fragments = planned.planner.target_of(0), DPAS[16]["Half"]
    with modelled(fragments, "Half", model) as kernels, mock.patch.object(target, "recall"):
        target.take_units(target.matrix._replace(is_proven=False))
        fresh = trials.Trials(streams._native, target, {"name": str(uuid.uuid4())})
        assert target.matrix_dtypes == []
        with mock.patch.object(planned.planner, "_settle", lambda device, *rest: fresh.settle(*rest)):
            assert torch.ones(7, 3 + is_right, 11).cuda().neg().sum() < 0
        assert target.matrix_dtypes == ["Half"] * is_right and "trial_comparison" in kernels
    assert ("matrix units give wrong results" in capfd.readouterr().err) != is_right
