"""AMD's tables of encodings, operands and pseudocode, as the tinygrad wheel holds them.

A process of its own copies them to the cache, because tinygrad is slow to import and reads the environment.
"""

import functools
import importlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchport.errors import TorchportError
from torchport.toolchain import cache

TINYGRAD = "0.14.0"
_COPY = "import sys; from torchport.drivers.hip.simulator import tables; tables.write(sys.argv[1])"


@dataclass(frozen=True)
class Tables:
    fields: dict[str, dict[str, list[int]]]  # by encoding: each field's lowest bit and width
    fixed: dict[str, list[int]]  # by encoding: a mask, and what it leaves of an instruction
    opcodes: dict[str, dict[str, str]]  # by encoding: each opcode's name
    formats: dict[str, dict[str, str]]  # by name: each operand's format, such as F32 or PK2_F16
    pseudocode: dict[str, str]  # by name


@functools.cache
def _all() -> dict[str, Tables]:
    def make(path: Path) -> None:
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
        done = subprocess.run([sys.executable, "-P", "-c", _COPY, path], env=environment, capture_output=True)
        if done.returncode:
            raise TorchportError(f"cannot read AMD's tables from tinygrad:\n{os.fsdecode(done.stderr)}")

    name = f"amd-tables-{cache.digest(TINYGRAD, Path(__file__).read_bytes())}.json"
    return {family: Tables(**each) for family, each in json.loads(cache.content(name, make)).items()}


def load(family: str) -> Tables:
    return _all()[family]


def write(path: str) -> None:
    Path(path).write_text(json.dumps({family: _read(family) for family in ("cdna", "rdna3", "rdna4")}))


def _read(family: str) -> dict[str, Any]:
    encodings, operands, pseudocode = (
        importlib.import_module(f"tinygrad.runtime.autogen.amd.{family}.{name}")
        for name in ("ins", "operands", "str_pcode")
    )
    tables: dict[str, dict[str, Any]] = {"fields": {}, "fixed": {}, "opcodes": {}, "formats": {}}
    for name, encoding in vars(encodings).items():
        if not hasattr(encoding, "_fields"):
            continue
        fields = dict(encoding._fields)
        fixed = [each for each in fields.values() if isinstance(each, encodings.FixedBitField)]
        tables["fields"][name] = {key: [each.lo, each.hi - each.lo + 1] for key, each in fields.items()}
        tables["fixed"][name] = [
            sum(each.mask << each.lo for each in fixed),
            sum(each.default << each.lo for each in fixed),
        ]
        if opcode := fields.get("op", fields.get("opy")):
            tables["opcodes"][name] = {each.value: _name(each) for each in opcode._enum}
    for opcode, each in operands.OPERANDS.items():
        tables["formats"].setdefault(_name(opcode), {}).update(
            (re.sub(r"^[sv](?=src\d|dst)", "", key), kind.name.removeprefix("FMT_NUM_"))
            for key, (kind, _, _) in each.items()
            if key != "sdst" or "vdst" not in each
        )
    return tables | {"pseudocode": {_name(opcode): text for opcode, text in pseudocode.PCODE.items()}}


def _name(opcode: Any) -> str:
    return re.sub(r"_E(32|64)$", "", opcode.name)
