"""The tables of matrix instructions, and what the vendors' compilers make of them."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG

from kernels.catalogue import SWITCHES, gemm_calls, kernels_of
from torchport.drivers import cuda, hip
from torchport.drivers.cuda.matrix_units import MMA
from torchport.drivers.fragments import matrix_dtype
from torchport.drivers.hip import matrix_units, toolchain
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.drivers.hip.simulator.semantics.matrices import Product
from torchport.drivers.opencl import ptx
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
    for unit in (unit for row in (MMA, *matrix_units.UNITS.values()) for unit in row.values()):
        assert sorted(held(unit, "sums").values()) == [
            *itertools.product(range(unit.rows), range(unit.columns))
        ]
        for part, edge in (("left", unit.rows), ("right", unit.columns)):
            places = held(unit, part)
            every = [*itertools.product(range(edge), range(unit.depth))] * unit.copies
            assert sorted(places.values()) == sorted(every)
            for (lane, item), (row, k) in places.items():
                assert k % unit.run == item % unit.run
                assert places[lane, item - k % unit.run] == (row, k - k % unit.run)


@pytest.mark.parametrize("glob", matrix_units.UNITS)
def test_amds_sums_lie_as_in_the_simulator(glob):
    for unit in matrix_units.UNITS[glob].values():
        product = Product.named(f"V_MFMA_F32_16X16X{unit.depth}_F16", FAMILIES[glob], unit.lanes)
        cells = itertools.product(range(product.blocks), range(product.m), range(product.n))
        theirs = [(row * product.blocks + block, column) for block, row, column in cells]
        assert held(unit, "sums") == dict(zip(product.places()[2], theirs, strict=True))


def test_a_card_with_no_units_or_other_lanes_gets_none():
    assert [bool(matrix_units.units_of(*card)) for card in (("gfx942:xnack-", 64), ("gfx1151", 32))] == [
        True
    ] * 2
    assert not any(
        matrix_units.units_of(*card) for card in (("gfx1030", 32), ("gfx906", 64), ("gfx1100", 64))
    )
    assert cuda.matrix_dtypes("sm_75") == ""


def test_ptx_gets_its_target_its_bounds_and_its_hidden_instructions():
    head = b".target sm_90%s, texmode_independent\n.entry k()\n.reqntid 256, 1, 1\n"
    hopper = ptx.edited(head % b"" + b"{ //sm_90a wgmma.fence;\n}", "#define SETS_OF_SUMS 1")
    assert hopper == head % b"a" + b".minnctapersm 2\n{ wgmma.fence;\n}"
    assert ptx.edited(head % b"", "#define SETS_OF_SUMS 2") == head % b"" + b".minnctapersm 1\n"
    assert ptx.edited(b"\x7fELF", "") is ptx.edited(head % b"", ptx.WARPGROUP_TRIAL) is None


def tile_kernels(dtypes):
    names = ["BFloat16", "Char", *["Half", "Float"] * IS_LONG]
    kernels = kernels_of(gemm_calls(names), matrix_dtypes=dtypes)
    if "TF32" in dtypes and IS_LONG:
        kernels += kernels_of(
            gemm_calls(["Float"]), matrix_dtypes=dtypes, switches=SWITCHES._replace(matmul_tf32=True)
        )
    return [kernel for kernel in kernels if matrix_dtype(kernel)]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", *["sm_75", "sm_90", "sm_120"] * IS_LONG])
def test_nvrtc_compiles_the_gemm(architecture):
    nvrtc, kernels = (
        cuda.open_compiler(cuda.find_library("nvrtc", 13)),
        tile_kernels(cuda.matrix_dtypes(architecture)),
    )
    assert len(kernels) >= 5
    assert all(cuda.compile_for(nvrtc, kernel, architecture).startswith(b"\x7fELF") for kernel in kernels)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES if IS_LONG else ["gfx1100"])
def test_amds_gemm_uses_the_units_and_spills_nothing(architecture, tmp_path):
    try:
        toolchain.installed(architecture)
    except TorchportError as error:
        pytest.skip(str(error))
    command = [sys.executable, "-m", "kernels.test_fragments", architecture, tmp_path / "image"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)  # hipRTC brings its own C++ library


def check_for_amd(architecture, image):
    lanes = hip.wavefront_lanes(architecture)
    compiler = hip.open_compiler(str(toolchain.installed(architecture).hiprtc))
    units = matrix_units.units_of(architecture, lanes)
    kernels = tile_kernels(" ".join(units))
    assert len(kernels) >= 5
    for kernel in kernels:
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
