"""Prints a C++ header with the named functions and constants, as AMD's Python bindings of ROCm have them.

    python rocm_bindings.py FOLDER FUNCTION... -- CONSTANT...

The signatures come from the bindings' Cython files. The values were compiled into their modules.
"""

import enum
import importlib
import re
import sys
from pathlib import Path

MODULES = "hip", "hipblas", "hipfft", "hipsolver", "hipsparse"
PLAIN = re.compile(r"(?:(?:un)?signed |long )*(?:void|char|int|long|float|double|size_t|u?int\d+_t)")


class Declarations:
    def __init__(self, folder):
        def read(suffix):
            return "\n".join((folder / f"cy{name}.{suffix}").read_text() for name in MODULES)

        self._types, bodies = read("pxd"), read("pyx")
        self._aliases = {
            name: kind for kind, name in re.findall(r"ctypedef (.*?)\s*\b(\w+)$", self._types, re.M)
        }
        self._aliases |= dict.fromkeys(re.findall(r"ctypedef .*\(\*(\w+)\)", self._types), "void *")
        self._aliases |= dict.fromkeys(re.findall(r"enum (\w+)", self._types), "int")
        # By the symbol that each loads, which may differ from its name.
        loading = r'^cdef (.*?)\b\w+\((.*?)\) .*\n.*\n.*__init_symbol\(&\w+,"(\w+)"\)'
        self._functions = {symbol: parts for *parts, symbol in re.findall(loading, bodies, re.M)}

    def plain(self, kind):
        kind = kind.replace("const ", "").strip()
        if "*" in kind or "[" in kind:
            return "void*"
        return kind if PLAIN.fullmatch(kind) else self.plain(self._aliases[kind])

    def function(self, symbol):
        result, parameters = self._functions[symbol]
        kinds = (self.plain(re.sub(r"\w+$", "", each)) for each in parameters.split(",") if each)
        return f"{self.plain(result)} {symbol}({', '.join(kinds)});"

    def properties(self):
        """The bindings do not give the widths of bit fields: those of hipDeviceArch_t fit in one word."""
        fields = re.search(r'"hipDeviceProp_tR0600":\n((?: {8}.*\n)+)', self._types)[1].replace("\n", ";")
        parts = "struct hipUUID_t { char bytes[16]; }; using hipDeviceArch_t = unsigned;"
        return f"{parts} struct hipDeviceProp_tR0600 {{ {fields} }};"


def constants():
    found = {}
    for module in MODULES:
        for name, value in vars(importlib.import_module(f"rocm.bindings.{module}")).items():
            if isinstance(value, enum.EnumMeta):
                found |= value.__members__
            elif isinstance(value, int):
                found[name] = value
    return found


def main(folder, *names):
    sys.path.insert(0, folder)
    declarations, values, middle = Declarations(Path(folder, "rocm/bindings")), constants(), names.index("--")
    print("#include <cstddef>\n#include <cstdint>", declarations.properties(), sep="\n")
    print(*map(declarations.function, dict.fromkeys(names[:middle])), sep="\n")
    print(*(f"constexpr int {name} = {int(values[name])};" for name in set(names[middle + 1 :])), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
