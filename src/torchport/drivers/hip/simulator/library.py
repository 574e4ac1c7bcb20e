"""The native library with a family's steps: ours, and one for each instruction that has pseudocode."""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchport.drivers.hip.simulator import tables
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.drivers.hip.simulator.semantics import handlers, matrices
from torchport.drivers.hip.simulator.semantics.handlers import Signature
from torchport.drivers.hip.simulator.semantics.pseudocode import NotUnderstoodError
from torchport.errors import say
from torchport.toolchain import cache, cxx

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
_FLAGS = (
    *("-std=c++20", "-O2", "-ftree-vectorize", "-march=native", "-fPIC", "-fvisibility=hidden", "-w"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
_STEP = re.compile(r"^STEP\((\w+), (.*?)\)", re.MULTILINE)
_HANDLER = "const Step* {}(Wave& w, const Step* s)"
# For graphics, which kernels do not use.
_LEFT_OUT = re.compile(
    r"IMAGE_|TBUFFER_|.*_FORMAT_|V_INTERP|V_CUBE|S_(BUFFER_|ATOMIC|SCRATCH|STORE)|.*_ADDTID"
)


@functools.cache
def identity() -> str:
    """Changes with all that decides what a kernel's steps are."""
    files = sorted(path for path in HERE.rglob("*") if path.suffix in (".py", ".h", ".cpp"))
    return cache.digest(
        tables.TINYGRAD, *(path.read_bytes() for path in files if path.parent.name != "runtime")
    )


class Library:
    def __init__(self, family: str, lanes: int) -> None:
        self.family, self.lanes = family, lanes
        processor = cxx.run_compiler(["-march=native", "-dM", "-E", "-x", "c++", "-"])
        self._key = cache.digest(family, str(lanes), *sorted(processor.splitlines()), identity())
        self._native = ctypes.CDLL(str(cache.entry(f"amd-steps-{self._key}.so", self._build)))

    @functools.cached_property
    def _contents(self) -> dict[str, tuple[int, dict[str, object]]]:
        text = ctypes.c_char_p.in_dll(self._native, "torchport_contents").value
        contents: dict[str, tuple[int, dict[str, object]]] = json.loads(text or b"")
        return contents

    @functools.cache  # noqa: B019, as a library stays loaded
    def find(self, name: str) -> tuple[int, Signature] | None:
        """Its number, with a handler's signature. A matrix instruction's number is among the products."""
        found = self._contents.get(name)
        return found and (found[0], Signature(**found[1]))  # type: ignore[arg-type]

    @property
    def handlers(self) -> int:
        """The address of their table."""
        return ctypes.addressof(ctypes.c_void_p.in_dll(self._native, "torchport_handlers"))

    def _build(self, path: Path) -> None:
        say(f"compiling the {self.family.upper()} instructions. This happens once, in under a minute.")
        units = _Generator(self.family, self.lanes).units(len(os.sched_getaffinity(0)))

        def compile_unit(index: int) -> Path:
            made = path.with_name(f"{index}.o")
            flags = [*_FLAGS, f"-I{ROOT}", f"-DTP_LANES={self.lanes}"]
            cxx.run_compiler([*flags, "-x", "c++", "-c", "-", "-o", made], units[index])
            return made

        with ThreadPoolExecutor(len(units)) as pool:
            cxx.run_compiler(["-shared", *pool.map(compile_unit, range(len(units))), "-o", path])


@functools.cache
def load(family: str, lanes: int) -> Library:
    return Library(family, lanes)


def instruction_names(family: str) -> list[str]:
    names = {name for each in tables.load(family).opcodes.values() for name in each.values()}
    for card in ARCHITECTURES.values():
        if card.family == family:
            names |= {name for each in card.opcodes.values() for name in each.values()}
    return sorted(name for name in names if name and not _LEFT_OUT.match(name))


class _Generator:
    def __init__(self, family: str, lanes: int) -> None:
        self._family, self._lanes = family, lanes
        self._contents: dict[str, tuple[int, Signature]] = {}
        self._functions: list[str] = []

    def units(self, count: int) -> list[str]:
        """C++ files. The first has our own steps and the tables, and `count` more share the handlers."""
        ours = sorted(HERE.glob("native/*.cpp"))
        for name, words in (each for path in ours for each in _STEP.findall(path.read_text())):
            self._contents[name] = len(self._functions), Signature(words.split(", "))
            self._functions.append(name)
        generated = list(self._handlers())
        first = "\n".join([*self._products(), _two_over_pi(), *self._tables(len(generated))])
        return [
            _unit(ours, first),
            *(_unit([HERE / "native/lanes.h"], "\n".join(generated[index::count])) for index in range(count)),
        ]

    def _handlers(self) -> Iterator[str]:
        numbers: dict[str, int] = {}  # many instructions have the same text
        for variant in itertools.chain(*map(handlers.variants, instruction_names(self._family))):
            with contextlib.suppress(NotUnderstoodError):  # it is an error when a kernel reaches it
                signature, body = handlers.generate(self._family, variant)
                if body not in numbers:
                    numbers[body] = len(self._functions)
                    self._functions.append(variant.replace("+", "_"))
                    yield f"{_HANDLER.format(self._functions[-1])} {{ {body} }}"
                self._contents[variant] = numbers[body], signature

    def _products(self) -> Iterator[str]:
        names, rows = instruction_names(self._family), list[str]()
        arrays: dict[str, str] = {}
        names += [name + matrices.HIGH_HALVES for name in names if re.match("V_WMMA_B?F16", name)]
        names += [
            name.replace("F8F6F4", f"{a}_{b}")
            for name in names
            for a, b in itertools.product(("FP8", "BF8"), repeat=2)
            if name.endswith("F8F6F4")
        ]
        for name in names:
            if product := matrices.Product.named(name, self._family, self._lanes):
                texts = (
                    ",".join(str(lane + item * self._lanes) for lane, item in each)
                    for each in product.places()
                )
                places = [arrays.setdefault(text, f"kPlaces{len(arrays)}") for text in texts]
                elements = (f"Element::k{each}" for each in (product.a, product.b, product.d))
                sizes = map(str, (product.blocks, product.m, product.n, product.k))
                self._contents[name] = len(rows), Signature([])
                rows.append(f"{{{', '.join([*sizes, *elements, *places])}}}")
        yield from (f"const u16 {name}[] = {{{text}}};" for text, name in arrays.items())
        yield f"const Product kProducts[] = {{{', '.join(rows)}}};"

    def _tables(self, generated: int) -> Iterator[str]:
        contents = {
            name: (number, dataclasses.asdict(each)) for name, (number, each) in self._contents.items()
        }
        exported = 'extern "C" { __attribute__((visibility("default")))'
        yield from (f"{_HANDLER.format(name)};" for name in self._functions[-generated:])
        yield f"{exported} decltype(Step::run) torchport_handlers[] = {{{', '.join(self._functions)}}}; }}"
        yield f'{exported} const char* torchport_contents = R"({json.dumps(contents)})"; }}'


def _unit(included: list[Path], code: str) -> str:
    includes = "".join(f'#include "{path.relative_to(ROOT)}"\n' for path in included)
    return f"{includes}namespace tp::simulator {{\n{code}\n}}\n"


def _two_over_pi() -> str:
    """By Machin's formula. The hardware holds 1,201 bits, and zeros follow as far as an index can reach."""
    one = 1 << 1300

    def arctangent_of_inverse(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(300))

    pi = 16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239)
    bits = f"{(2 * one << 1201) // pi:01201b}".ljust(44 * 64, "0")
    words = (f"0b{bits[start : start + 64]}ull" for start in range(0, len(bits), 64))
    return f"const u64 kTwoOverPi[] = {{{', '.join(words)}}};"
