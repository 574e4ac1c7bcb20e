"""features.hip on each simulated card. test_simulator.py runs this in a process of its own."""

import itertools
import multiprocessing
import os
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from simulator.harness import Card, HipError, compile_image, tool
from torchport.drivers.hip.simulator import decoding
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.drivers.hip.simulator.code_objects import CodeObject

SOURCE = Path(__file__).with_name("features.hip").read_text()
SIMULATED = os.environ["TORCHPORT_TEST_SIMULATED"].split()


class Loaded(Card):
    def __init__(self, architecture):
        super().__init__(architecture)
        self.image = compile_image(SOURCE, architecture, "--no-gpu-bundle-output")
        self.module, self.lanes = self.load(self.image), ARCHITECTURES[architecture].lanes

    def run(self, name, *arguments, **options):
        self.launch(self.module, name, *arguments, **options)


@pytest.fixture(scope="module", params=SIMULATED)
def card(request):
    return Loaded(request.param)


@pytest.fixture
def numbers():
    return np.random.default_rng(0).integers(-100, 100, 1024, dtype=np.int32)


def test_the_decoder_agrees_with_llvm(card, tmp_path):
    (tmp_path / "code").write_bytes(card.image)
    listing = subprocess.run(
        [tool("llvm-objdump"), "-d", tmp_path / "code"], capture_output=True, text=True
    ).stdout
    lines = re.findall(r"^\t(\w+).*// ([0-9A-F]+): ((?:[0-9A-F]{8} ?)+)", listing, re.MULTILINE)
    architecture = ARCHITECTURES[card.architecture]
    image, theirs, ours = CodeObject(card.image, architecture).image, set(), set()
    for name, offset, words in lines:
        instruction, size = decoding.decoder(architecture).decode(image[int(offset, 16) :][:16])
        plain = re.sub(r"(_e32|_e64|_sdwa|_dpp)+$", "", name)
        theirs.add((re.sub("(accvgpr_(read|write))_b32", r"\1", plain), 4 * len(words.split())))
        ours.add((instruction.name.lower().replace("mad_mix", "fma_mix"), size))
    assert len(lines) > 5000 and ours == theirs


def test_blocks_and_threads_know_their_places(card):
    out = card.array(np.zeros((24, 105), np.int32))
    card.run("indices", (2, 3, 4), (7, 5, 3), out)
    assert (out == 1000 * np.arange(24)[:, None] + np.arange(105)).all()
    card.run("some_axes", (1, 2, 3), (7, 5, 3), total := card.array(np.int32([0])))
    assert total[0] == 6 * 15 * sum(range(7)) + 3 * 105 * 1000


def test_lanes_exchange_values(card, numbers):
    out, waves, lanes = (
        card.array(np.zeros((9, 1024), np.int32)),
        numbers.reshape(-1, card.lanes),
        np.arange(card.lanes),
    )
    card.run("lanes", 4, 256, card.array(numbers), out, np.int32(1024))
    wanted = [
        waves.sum(1, keepdims=True),
        waves.max(1, keepdims=True),
        waves.cumsum(1),
        waves.cumsum(1) - waves,
        waves[:, lanes ^ 5],
        waves[:, np.where(lanes % 16 < 3, lanes, lanes - 3)],
        (waves > 0).sum(1, keepdims=True),
        waves[:, 7:8],
        np.where(waves % 3, (waves % 3 != 0).sum(1, keepdims=True), -1),
    ]
    np.testing.assert_array_equal(out.reshape(9, *waves.shape), np.broadcast_arrays(*wanted))


def test_atomics_lose_nothing(card, numbers):
    totals = card.array(np.zeros(1, np.dtype("u8,u8,f8,f4,f4,f4,i4,i4,i4,u4,u4", align=True)))
    tickets, total = card.array(np.zeros(2048, np.uint32)), numbers.sum()
    card.run("atomics", 8, 128, card.array(numbers), totals, tickets)
    wide, bits = int(abs(numbers).sum()) << 32, np.bitwise_xor.reduce(numbers)
    ticket = (2 - numbers % 2).sum()
    wanted = wide, 1024 << 31, total / 4, total, total, total, numbers.min(), numbers.max(), bits, 24, ticket
    assert totals[0].tolist() == wanted and tickets.sum() == 1024 and tickets.max() == 1


def test_pointers_reach_every_kind_of_memory(card):
    out, threads = card.array(np.zeros((3, 100), np.int32)), np.arange(100)
    card.run("address_spaces", 3, 100, out, lds=400)
    assert (
        out == 100 + np.where(threads % 2, -1, 2) * (31 + np.array([2, 3, 5, 7])[(99 - threads) % 4])
    ).all()


def test_blocks_may_wait_for_later_ones(card):
    out = card.array(np.zeros(20 * 64, np.int32))
    card.run("wait_for_last", 20, 64, card.array(np.int32([0])), out)
    assert (out == 7).all()


def test_a_cooperative_grid_meets(card, numbers):
    data = card.array(numbers)
    card.run("reverse_in_grid", 8, 128, data, cooperative=True)
    assert (data == numbers[::-1]).all()
    with pytest.raises(HipError, match="too many blocks"):
        card.run("reverse_in_grid", 1 << 20, 128, data, cooperative=True)


def test_kernels_print(card, capfd):
    card.run("talk", 150, 64, np.int64(-(1 << 40)))
    rest = f"{-(1 << 40)}  2.50 a rather long string, sent in several packets of seven words each z 100%   ff"
    assert sorted(capfd.readouterr().out.splitlines()) == [f"0: {rest}"] * 150 + [f"1: {rest}"] * 150


def floats(dtype, count=4096, seed=0):
    """Of every magnitude, with the special ones."""
    raw = np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize)
    values, limits = np.frombuffer(raw, dtype).copy(), np.finfo(dtype)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    values[:100] = [pair[seed % 2] for pair in itertools.product(edges, edges)]
    values[100:400] = np.random.default_rng(seed).normal(size=300) * 5
    values[400:700] = np.random.default_rng(seed).normal(size=300) * limits.tiny
    return values


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_amds_math_library_is_within_its_bounds(card, dtype):
    values, out = floats(dtype), card.array(np.zeros((12, 4096), dtype))
    card.run(f"functions_{dtype}", 16, 256, card.array(values), out, np.int32(4096))
    functions = [np.sin, np.cos, np.tan, np.exp, np.log, np.tanh, np.arctan, np.cbrt, np.log1p]
    functions += [lambda x: np.fmod(x, 3), np.sqrt, np.reciprocal]
    with np.errstate(all="ignore"):
        wanted = np.array([each(values.astype(np.longdouble)) for each in functions]).astype(dtype)
    np.testing.assert_allclose(
        out, wanted, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_division_is_rounded_correctly(card, dtype):
    a, b, out = floats(dtype, 1 << 18), floats(dtype, 1 << 18, seed=1), card.array(np.zeros(1 << 18, dtype))
    card.run(f"quotients_{dtype}", 1 << 10, 256, card.array(a), card.array(b), out)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, a / b)


def test_halves_are_rounded_to_even(card):
    values = (np.arange(1 << 20, dtype=np.uint32) << 12).view(np.float32)  # every half, and every tie
    out = card.array(np.zeros(1 << 20, np.float16))
    card.run("halves", 1 << 12, 256, card.array(values), out)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, values.astype(np.float16))


def test_floats_of_a_byte_are_pytorchs_or_absent(card):
    if card.architecture in ("gfx90a", "gfx1100"):
        assert "bytes" not in CodeObject(card.image, ARCHITECTURES[card.architecture]).kernels
        return
    import torch

    values = torch.arange(1 << 16, dtype=torch.int32).bitwise_left_shift(16).view(torch.float32)
    values = values[values.abs() < 240][:32768]
    codes, back = card.array(np.zeros((32768, 2), np.uint8)), card.array(np.zeros((32768, 2), np.float32))
    card.run("bytes", 128, 256, card.array(values.numpy()), codes, back)
    fnuz = card.architecture == "gfx942"
    for column, name in enumerate(("e4m3fnuz", "e5m2fnuz") if fnuz else ("e4m3fn", "e5m2")):
        wanted = values.to(getattr(torch, f"float8_{name}"))
        np.testing.assert_array_equal(codes[:, column], wanted.view(torch.uint8))
        np.testing.assert_array_equal(back[:, column], wanted.float())


FAULTS = {
    "wild_store": "illegal memory access.* 4 bytes at 0x.*nothing is allocated",
    "wild_load": "illegal memory access.*nothing is allocated",
    "wild_shared": "outside its 256 bytes of shared memory",
    "wild_stack": r"outside a thread's \d+ bytes of stack",
    "wild_call": "jumped to 0x400",
    "misaligned": "misaligned",
    "asserting": "device-side assert",
    "allocating": "not simulated.*malloc",
    "unknown": "not simulated.*the instruction s_sethalt",
}


def fault_of(architecture, image, name):
    """It stays, as on a card, so each needs a process."""
    card, texts = Card(architecture), []
    module, data = card.load(image), card.array(np.zeros(1024, np.int32))
    for kernel in (name, "wild_store"):
        with pytest.raises(HipError) as caught:
            card.launch(module, kernel, 1, 64, data, np.int64(1024 if kernel == name else 0))
        texts.append(str(caught.value))
    return texts


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_its_kernel(card, name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        first, later = pool.submit(fault_of, card.architecture, card.image, name).result()
    assert re.search(FAULTS[name], first) and f"the kernel {name} " in first and later == first


def test_a_launch_that_the_card_refuses_is_refused(card):
    for grid, block, lds in [(0, 1, 0), (1, 1025, 0), (1 << 23, 1024, 0), (1, 1, 161 << 10)]:
        with pytest.raises(HipError, match="invalid"):
            card.run("talk", grid, block, np.int64(0), lds=lds)
    with pytest.raises(HipError, match="not found"):
        card.run("missing", 1, 1)


def test_a_bundle_gives_the_cards_code_or_says_whose_it_has(card):
    source, other = 'extern "C" __attribute__((global)) void one(int* out) { *out = 1; }', "gfx906"
    out, bare = card.array(np.int32([0])), ("-nogpuinc", "-nogpulib")
    card.launch(
        card.load(compile_image(source, other, f"--offload-arch={card.architecture}", *bare)),
        "one",
        1,
        1,
        out,
    )
    assert out[0] == 1
    for flags in ((), ("--no-gpu-bundle-output",)):
        with pytest.raises(HipError, match=f"built for gfx906, not {card.architecture}"):
            card.load(compile_image(source, other, *flags, *bare))


def test_a_damaged_image_is_an_error(card):
    for image in (b"text" * 100, card.image[:64] + bytes(len(card.image) - 64)):
        with pytest.raises(HipError, match="the kernels' image"):
            card.load(image)
