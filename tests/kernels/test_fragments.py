"""The tables of matrix instructions, and what the vendors' compilers make of them."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG
from drivers.cross_compile import INTEL_ARCHITECTURES, compile_for_intel

from kernels.catalogue import SWITCHES, attention_calls, gemm_calls, kernels_of
from torchport.drivers import cuda, hip
from torchport.drivers.cuda.matrix_units import MMA
from torchport.drivers.fragments import Units, matrix_dtype
from torchport.drivers.hip import matrix_units, toolchain
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.drivers.hip.simulator.semantics.matrices import Product
from torchport.drivers.host.tuning import TUNINGS
from torchport.drivers.opencl import ptx
from torchport.drivers.opencl.matrix_units import DPAS
from torchport.drivers.tuning import look_up
from torchport.errors import TorchportError

FAMILIES = {"gfx90a": "cdna", "gfx942": "cdna", "gfx950": "cdna", "gfx11[05]?": "rdna3", "gfx120?": "rdna4"}


def held(fragments, part):
    """The coordinates of each lane's items."""
    layout = getattr(fragments, part)
    items = fragments.items[("left", "right", "sums").index(part)]
    return {
        (lane, item): tuple(eval(place.replace("/", "//"), {"lane": lane, "item": item}) for place in layout)
        for lane, item in itertools.product(range(fragments.lanes), range(items))
    }


def test_a_layout_holds_each_element_and_has_its_runs():
    for unit in (
        unit for row in (MMA, *matrix_units.UNITS.values(), *DPAS.values()) for unit in row.values()
    ):
        assert sorted(held(unit, "sums").values()) == [
            *itertools.product(range(unit.rows), range(unit.columns))
        ]
        for part, edge, run in zip(("left", "right"), (unit.rows, unit.columns), unit.runs, strict=True):
            places = held(unit, part)
            every = [*itertools.product(range(edge), range(unit.depth))] * unit.copies
            assert sorted(places.values()) == sorted(every)
            for (lane, item), (row, k) in places.items():
                assert k % run == item % run
                assert places[lane, item - k % run] == (row, k - k % run)


@pytest.mark.parametrize("glob", matrix_units.UNITS)
def test_amds_sums_lie_as_in_the_simulator(glob):
    for unit in matrix_units.UNITS[glob].values():
        product = Product.named(f"V_MFMA_F32_16X16X{unit.depth}_F16", FAMILIES[glob], unit.lanes)
        cells = itertools.product(range(product.blocks), range(product.m), range(product.n))
        theirs = [(row * product.blocks + block, column) for block, row, column in cells]
        assert held(unit, "sums") == dict(zip(product.places()[2], theirs, strict=True))


@pytest.mark.parametrize(
    ("lanes", "name", "depth", "bits"),
    [
        *((lanes, name, 16, 256 // lanes) for lanes in (8, 16) for name in ("Half", "BFloat16")),
        *((lanes, "Char", 32, 256 // lanes) for lanes in (8, 16)),
    ],
)
def test_dpas_lies_as_intel_specifies(lanes, name, depth, bits):
    """From cl_intel_subgroup_matrix_multiply_accumulate 1.1.0.

    Component m of `a` has `bits` of row m in each work item, and its sample reads them in the order of the
    work items. A work item has a column of `b` in order, and one of `acc` with a component for each row.
    """
    unit = DPAS[lanes][name]
    assert (unit.rows, unit.columns, unit.depth) == (8, lanes, depth)
    left, right, sums = (held(unit, part) for part in ("left", "right", "sums"))
    in_component = bits * depth // 256
    for row in range(8):
        broadcast = [left[lane, row * in_component + i] for lane in range(lanes) for i in range(in_component)]
        assert broadcast == [(row, k) for k in range(depth)]
    for lane in range(lanes):
        assert [right[lane, i] for i in range(depth)] == [(lane, k) for k in range(depth)]
        assert [sums[lane, i] for i in range(8)] == [(row, lane) for row in range(8)]
    assert f"as_{'short' if bits == 16 else 'int'}8" in unit.code and f"matrix_mad_k{depth}(" in unit.code


def test_a_card_with_no_units_or_other_lanes_gets_none():
    assert [bool(matrix_units.units_of(*card)) for card in (("gfx942:xnack-", 64), ("gfx1151", 32))] == [
        True
    ] * 2
    assert not any(
        matrix_units.units_of(*card) for card in (("gfx1030", 32), ("gfx906", 64), ("gfx1100", 64))
    )
    assert cuda.describe_units("sm_75", 64 << 10) == Units()


def test_ptx_gets_its_target_its_bounds_and_its_hidden_instructions():
    head = b".target sm_90%s, texmode_independent\n.entry k()\n.reqntid 256, 1, 1\n"
    hopper = ptx.edited(head % b"" + b"{ //sm_90a wgmma.fence;\n}", "#define TP_GROUPS_AT_ONCE 2")
    assert hopper == head % b"a" + b".minnctapersm 2\n{ wgmma.fence;\n}"
    assert ptx.edited(head % b"", "#define TP_GROUPS_AT_ONCE 1") == head % b"" + b".minnctapersm 1\n"
    assert ptx.edited(b"\x7fELF", "") is ptx.edited(head % b"", ptx.WARPGROUP_TRIAL) is None


def tile_kernels(units, architecture, profile="h100"):
    """Products, convolution and attention."""
    names, tuning = ["BFloat16", "Char", *["Half", "Float"] * IS_LONG], look_up(TUNINGS, architecture)
    attention = attention_calls([64, 96, 128, 256]) if IS_LONG else [*attention_calls([128])][:2]
    kernels = kernels_of([*gemm_calls(names), *attention], profile, tuning=tuning, units=units)
    if "TF32" in units.dtypes and IS_LONG:
        kernels += kernels_of(
            gemm_calls(["Float"]), units=units, switches=SWITCHES._replace(matmul_tf32=True)
        )
    kernels = [kernel for kernel in kernels if matrix_dtype(kernel)]
    assert len(kernels) >= 8
    return kernels


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", *["sm_75", "sm_90", "sm_120"] * IS_LONG])
def test_nvrtc_compiles_for_the_units(architecture):
    nvrtc = cuda.open_compiler(cuda.find_library("nvrtc", 13))
    for kernel in tile_kernels(cuda.describe_units(architecture, 99 << 10), architecture):
        image = cuda.compile_for(nvrtc, kernel, architecture)
        assert image.startswith(b"\x7fELF")
        assert image.endswith(b"dynamic shared memory") == (architecture != "sm_75")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ocloc"), reason="needs ocloc, from intel-opencl-icd")
@pytest.mark.parametrize("device", os.environ.get("TORCHPORT_TEST_INTEL", "pvc" + " dg2" * IS_LONG).split())
def test_intels_kernels_use_dpas(device):
    lanes = 8 if device == "dg2" else 16
    units = Units(" ".join(DPAS[lanes]), lanes, tile_bytes=64 << 10)
    kernels = tile_kernels(units, INTEL_ARCHITECTURES[device], "pvc")
    for kernel in kernels if IS_LONG else [kernels[0], kernels[5]]:
        built = compile_for_intel(kernel, device, lanes)
        assert built.has_dpas == (matrix_dtype(kernel) in DPAS[lanes])
        print(device, kernel.name, matrix_dtype(kernel), "spills", built.spills)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES if IS_LONG else ["gfx1100"])
def test_amds_kernels_use_the_units_and_spill_nothing(architecture, tmp_path):
    try:
        toolchain.installed(architecture)
    except TorchportError as error:
        pytest.skip(str(error))
    command = [sys.executable, "-m", "kernels.test_fragments", architecture, tmp_path / "image"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)  # hipRTC brings its own C++ library


def check_for_amd(architecture, image):
    lanes = hip.wavefront_lanes(architecture)
    compiler = hip.open_compiler(str(toolchain.installed(architecture).hiprtc))
    for kernel in tile_kernels(matrix_units.describe_units(architecture, lanes), architecture, "mi300x"):
        built = matrix_units.with_units(kernel, architecture, lanes)
        image.write_bytes(compiler.compile(built, hip.compiler_flags(architecture)))
        notes, code = (
            subprocess.check_output([toolchain.folder() / "llvm/bin" / tool, option, image], text=True)
            for tool, option in (("llvm-readelf", "--notes"), ("llvm-objdump", "-d"))
        )
        assert re.findall(r"(?:private_segment_fixed_size|gpr_spill_count): +(\d+)", notes) == ["0"] * 3, (
            notes
        )
        assert bool(re.search("v_mfma|v_wmma", code)) == (built is not kernel)


if __name__ == "__main__":
    check_for_amd(sys.argv[1], Path(sys.argv[2]))
