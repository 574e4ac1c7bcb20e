"""The instrumented build of a .cu file, whose kernels report every access to cudart/host/inspector.cpp.

An object keeps its lowered text, so this is made only if --check ever needs it. The compiler's
ThreadSanitizer pass adds the calls. Its assembly is then edited, to add the table of
cudart/host/instrumented.h, to leave gaps between variables, and to drop all that is not a kernel.
"""

import json
import re
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from torchport.errors import TorchportError, say
from torchport.extensions.lowering.host_only import Use
from torchport.toolchain import cache, cxx

FORMAT = 2  # the library that comes with format 1 has only the hooks of `_FLAGS`
_TABLE = "torchport_twin"  # released extensions look it up by this name
_GAP = 4096  # kSharedGap
_VARIABLE_GAP = 16384  # kVariableGap
_UNCHECKED = b"constexpr bool kChecked = false;"
_FLAGS = (
    "-O1",
    "-g1",
    "-fsanitize=thread",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-optimize-sibling-calls",
)
# These keep a vector's load whole, and add no load that the source does not make.
_FOR_GCC = (
    *("-fno-tree-sra", "-fno-tree-loop-im"),
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
)
_ALIGNMENTS = "-fsanitize=alignment"  # see Note [Alignment]
_FOR_CLANG = (
    *("-mllvm", "-tsan-distinguish-volatile", "-mllvm", "-tsan-instrument-func-entry-exit=0"),
    *("-mllvm", "-tsan-instrument-read-before-write"),
    *("-gdwarf-4", "-g1"),  # addr2line loses inlined calls in clang's DWARF 5
    _ALIGNMENTS,  # which clang optimises well enough to have always
)

_CALL = re.compile(r"\b(call[ql]?\s+\*?)(\w+)(?=@|\s*$)", re.MULTILINE)
_SANITIZER = re.compile(r"__(?:tsan|ubsan)_")
_FIRST_HOOKS = {
    **dict.fromkeys(("memcpy", "memmove", "__tsan_memcpy"), "memmove"),
    **dict.fromkeys(("malloc", "_Znwm", "_Znam"), "malloc"),
    "memset": "memset",
}
_HOOKS = {
    **_FIRST_HOOKS,
    **dict.fromkeys(("free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"), "free"),
    "printf": "printf",
}
_LISTED_VARIABLE = re.compile(r"^\w*__tp_variable_\w+:\s+\.quad\s+([\w.$]+)", re.MULTILINE)
_LABEL = re.compile(r"^([A-Za-z_$][\w.$]*):$", re.MULTILINE)
_FUNCTION_OR_MARK = re.compile(r"^\s*\.type\s+([\w.$]+),\s*@function|# torchport kernel", re.MULTILINE)
_THREAD_LOCAL = re.compile(
    r"^\s*\.section\s+\.t(?:bss|data)\.([\w.$]+),.*$",
    re.MULTILINE,
)
_START_UP = re.compile(r"^\s*\.section\s+\.(?:init_array|ctors|fini_array).*$", re.MULTILINE)
_OWN_FILE = re.compile(
    r"/(?:torchport/(?:extensions/)?include|toolkit-\w+|usr/include|usr/lib|torch/include|cccl)/|^\?\?$"
)


def pack(lowered: bytes, flags: list[str], host_uses: Sequence[Use] = ()) -> bytes:
    head = json.dumps({"format": FORMAT, "flags": flags, "host uses": host_uses})
    return zlib.compress(head.encode() + b"\n" + lowered, 3)


def host_uses(packed: bytes) -> list[Use]:
    """Only the start is unpacked, as a cached build needs no more."""
    unpacker, head = zlib.decompressobj(), b""
    while b"\n" not in head and packed:
        head, packed = head + unpacker.decompress(packed, 1 << 16), unpacker.unconsumed_tail
    return list(map(tuple, json.loads(head.partition(b"\n")[0]).get("host uses", [])))


def build(packed: bytes, library: str, with_alignments: bool = False) -> Path:
    extra = [_ALIGNMENTS] * (with_alignments and not cxx.is_clang())
    name = f"instrumented-{cache.digest(packed, Path(library).name, Path(__file__).read_bytes(), *extra)}.so"
    return cache.entry(name, lambda path: _make(packed, library, extra, path))


def _make(packed: bytes, library: str, extra: list[str], path: Path) -> None:
    head, _, source = zlib.decompress(packed).partition(b"\n")
    settings = json.loads(head)
    if settings["format"] > FORMAT:
        raise TorchportError("a newer torchport built this extension. Upgrade torchport, or rebuild it.")
    main = re.search(rb'^# \d+ "(.*)"', source, re.MULTILINE)
    file = main[1].decode(errors="replace") if main else "a file"
    say(f"compiling {file} again for --check{', to test alignments' if extra else ''}. This happens once.")
    is_first_format = settings["format"] == 1
    flags = [*settings["flags"], *_FLAGS, *extra]
    if not is_first_format:
        flags += ["-fno-builtin-printf", "-fno-plt", *(_FOR_CLANG if cxx.is_clang() else _FOR_GCC)]
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        text, assembly, script = (Path(work, name) for name in ("unit.ii", "unit.s", "unit.map"))
        text.write_bytes(source.replace(_UNCHECKED, _UNCHECKED.replace(b"false", b"true"), 1))
        cxx.run_compiler([*flags, cxx.LATE_GARBAGE_COLLECTION, "-S", text, "-o", assembly])
        assembly.write_text(_edit(assembly.read_text("latin-1"), is_first_format), "latin-1")
        script.write_text(f"{{ global: {_TABLE}; local: *; }};")
        linker = ["-Xlinker", f"--version-script={script}", "-Wl,--gc-sections"]
        linker.append("-Wl,-Ttext-segment=0x10000000")  # the lines of dropped functions stay, at address 0
        cxx.run_compiler(["-shared", assembly, library, *linker, "-o", path])


def _rename_hooks(assembly: str, hooks: dict[str, str]) -> str:
    def renamed(call: re.Match[str]) -> str:
        name = call[2]
        return call[1] + (f"__tp_{hooks[name]}" if name in hooks else _SANITIZER.sub("__tp_", name))

    return _CALL.sub(renamed, assembly)


def _space_out_variables(assembly: str) -> str:
    """Each has a section of its own, whose second part comes after it."""
    listed = set(_LISTED_VARIABLE.findall(assembly))
    gaps = f".subsection 1; .zero {_VARIABLE_GAP}; .subsection 0; .zero {_VARIABLE_GAP}\n"
    return _LABEL.sub(lambda label: gaps * (label[1] in listed) + label[0], assembly) if listed else assembly


def _edit(assembly: str, is_first_format: bool) -> str:
    kernels: dict[str, None] = {}
    function = ""
    for match in _FUNCTION_OR_MARK.finditer(assembly):
        function = match[1] or function
        if not match[1]:
            kernels[function] = None
    sizes = dict(re.findall(r"^\s*\.size\s+([\w.$]+),\s*(\d+)$", assembly, re.MULTILINE))
    shared = [name for name in dict.fromkeys(_THREAD_LOCAL.findall(assembly)) if name in sizes]
    of_compiler = {
        name for name in shared if name.startswith(("_ZGV", "__tls_guard", "_ZN3c10", "_ZN2at6detail"))
    }
    sizes |= dict.fromkeys(of_compiler, "0")
    if is_first_format:
        shared = [name for name in shared if name not in of_compiler]
    assembly = _THREAD_LOCAL.sub(lambda match: f"{match[0]}\n.zero {_GAP}", assembly)
    assembly = _START_UP.sub('.section .torchport_dropped, "aw"', assembly)
    assembly = _rename_hooks(_space_out_variables(assembly), _FIRST_HOOKS if is_first_format else _HOOKS)
    return "\n".join(
        [
            assembly,
            f'.section .data.{_TABLE}, "aw"; .balign 8; .globl {_TABLE}',
            ".weak __start_tp_variables, __stop_tp_variables",
            ".hidden __start_tp_variables, __stop_tp_variables",
            f"{_TABLE}: .quad 1f, 2f, 2f, 3f, __start_tp_variables, __stop_tp_variables",
            "1:",
            *(f".quad .Ltorchport_name{index}, {name}" for index, name in enumerate(kernels)),
            "2:",
            *(f".quad {name}@dtpoff, {sizes[name]}" for name in shared),
            "3:",
            *(f'.Ltorchport_name{index}: .asciz "{name}"' for index, name in enumerate(kernels)),
            f'.section .tbss.torchport_end, "awT", @nobits; .Ltorchport_end: .zero {_GAP}',
            f'.section .data.{_TABLE}, "aw"; .quad .Ltorchport_end@dtpoff\n',
        ]
    )


def line_at(library: str, offset: int) -> tuple[str, int] | None:
    """The innermost place there that is in the user's own code."""
    lines = cxx.run_tool(["addr2line", "--inlines", "-e", library, hex(offset)]).splitlines()
    found = (re.match(r"(.*):(\d+)", line) for line in lines)
    return next(
        (
            (each[1], int(each[2]))
            for each in found
            if each and not _OWN_FILE.search(each[1]) and int(each[2])
        ),
        None,
    )


def functions_of(library: str) -> dict[int, str]:
    """By their offsets. Nothing if the library is stripped of its local ones."""
    rows = (line.split() for line in cxx.run_tool(["nm", "--defined-only", library]).splitlines())
    functions = [row for row in rows if len(row) == 3 and row[1] in "tTW"]
    if not any(kind == "t" for _, kind, _ in functions):
        return {}
    return {int(offset, 16): name for offset, _, name in reversed(functions)}
