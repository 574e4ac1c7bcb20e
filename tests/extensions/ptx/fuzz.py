"""Mutates the cases' PTX. Each result must be refused with a message, or become C++ with none of its text.

    python -m extensions.ptx.fuzz SEED COUNT [FILE.cu]

The file gets some of the statements that were accepted, as each must then compile.
"""

import functools
import json
import random
import re
import sys
from pathlib import Path

from torchport.source.ptx import table
from torchport.source.ptx.parser import PtxError
from torchport.source.ptx.translation import translate

from . import program

_TOKEN = re.compile(r"\.?%*\w+(?:::\w+)?|\s+|.", re.DOTALL)
_ODD = [
    *'{}[]()|!-@:;,%"\\\0\u00e9\u0663.<>_',
    "/*",
    "//",
    "%%",
    "%=",
    "%99",
    "1e999",
    "0x",
    "9" * 5000,
    "users_word",
]
_TYPES = {"h": "short", "r": "int", "l": "long", "f": "float", "d": "double"}


@functools.cache
def examples():
    found = []
    for case in program.CASES:
        constraints = [f"={program.register(kind)[0]}" for kind in case.outputs]
        constraints += [program.register(kind)[0] for kind in case.inputs]
        template = case.template.replace("%S", f"%{len(constraints)}").replace(
            "%G", f"%{len(constraints) + 1}"
        )
        found.append((template, [*constraints, "r", "l"]))
    return found


def run(seed, count):
    """Gives the mutants that were accepted."""
    seeded, accepted = random.Random(seed), []
    rows = [row for rows in table.ROWS.values() for row in rows]
    words = sorted(
        {f".{word}" for row in rows for word in re.findall(r"[\w:]+", f"{row.modifiers} {row.types}")}
    )
    pools = [
        _ODD,
        words,
        words,
        sorted(table.ROWS),
        sorted(table.SPECIAL_REGISTERS),
        ["%0", "%1", "_", "3", "0.5"],
    ]
    for _ in range(count):
        original, constraints = seeded.choice(examples())
        tokens = _TOKEN.findall(original)
        for _ in range(seeded.choice([1, 1, 1, 2, 5])):
            at = seeded.randrange(len(tokens) + 1)
            new = seeded.choice(seeded.choice([*pools, tokens or _ODD]))
            tokens[at : at + seeded.randrange(2)] = [new] * (seeded.random() < 0.8)
        template = "".join(tokens)
        try:
            code = translate(template, constraints).opening
        except PtxError as error:
            assert 0 <= error.offset <= len(template) and error.problem.isprintable(), template
            assert len(error.problem) < 300, template
        else:
            assert code.isascii() and not re.search(r'["\\\n]|/[*/]|users_word', code), template
            accepted += [(template, constraints)] * (template.split() != original.split())
    return accepted


def source(accepted):
    functions = []
    for index, (template, constraints) in enumerate(accepted):
        parameters = ", ".join(f"{_TYPES[each[-1]]}& x{i}" for i, each in enumerate(constraints))
        operands = [f'"{each}"(x{i})' for i, each in enumerate(constraints)]
        outputs = sum(each[0] == "=" for each in constraints)
        statement = (
            f"{json.dumps(template)} : {', '.join(operands[:outputs])} : {', '.join(operands[outputs:])}"
        )
        functions.append(f"__device__ void f{index}({parameters}) {{ asm({statement}); }}\n")
    return "".join(functions)


if __name__ == "__main__":
    found = run(*map(int, sys.argv[1:3]))
    print(f"{len(found)} of {sys.argv[2]} mutants were accepted, and the others refused with a message")
    for path in sys.argv[3:]:
        by_mnemonics = {tuple(re.findall(r"[a-z][\w.:]*", each[0])): each for each in found}
        Path(path).write_text(source(by_mnemonics.values()))
