"""A kernel's calls of the C library, as calls of OpenCL's. torchport/c_library.h has the rest."""

import re

from torchport.extensions.lowering.spirv import ir
from torchport.source.reading import SourceError

_SAME = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi erf erfc exp exp10 exp2 expm1 fabs
fdim floor fma fmax fmin fmod hypot ilogb ldexp lgamma log log10 log1p log2 logb nextafter pow remainder rint
round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc
""".split()
_RENAMED = {"maxnum": "fmax", "minnum": "fmin", "fmuladd": "fma", "powi": "pown", "scalbn": "ldexp"}
_RENAMED |= {"nearbyint": "rint", "roundeven": "rint"}
_IN_OPENCL = {name: name for name in _SAME} | _RENAMED
_MANGLED = {"float": "f", "double": "d", "i32": "i"}
_CONVERSION = re.compile(rb"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z|j|t)?(.)")
OURS = "@__tp_c_"


def call_our_own(module: ir.Module, line: str) -> str:
    """Before inlining."""
    name = ir.callee(line)
    plain = re.sub(r"@llvm\.(ll?r\w+)\.i64\.f(32|64)", lambda m: f"@{m[1]}{'f' * (m[2] == '32')}", name)
    if not name or (ours := OURS + plain[1:]) not in module.functions:
        return line
    return re.sub(r"call (?!.*spir_func)((?:contract )?)", r"call \1spir_func ", line).replace(name, ours, 1)


def call_opencls(module: ir.Module, line: str) -> str:
    """After the optimiser, which knows C's names."""
    name = ir.callee(line)[1:]
    stem = name.split(".")[1] if name.startswith("llvm.") else name if name in _IN_OPENCL else name[:-1]
    if stem not in _IN_OPENCL or f"@{name}" in module.functions or not ir.result(line):
        return line
    given = [(each.split()[0], each.split()[-1]) for each in ir.arguments(line)]
    if not all(kind in _MANGLED for kind, _ in given):
        return line
    stem, kinds = _IN_OPENCL[stem], [kind for kind, _ in given]
    returned = "i32" if stem == "ilogb" else kinds[0]
    function = f"{returned} @_Z{len(stem)}{stem}{''.join(_MANGLED[kind] for kind in kinds)}"
    module.declare(f"{function}({', '.join(kinds)}) nounwind willreturn memory(none)")
    place = "".join(re.findall(r", !dbg !\d+", line))
    return f"  {ir.result(line)} = call spir_func {function}({', '.join(map(' '.join, given))}){place}"


def expand_bit_reversal(line: str) -> str:
    """The optimiser makes these calls, and only SPIR-V for shaders has the instruction."""
    if not ir.callee(line).startswith("@llvm.bitreverse."):
        return line
    kind, *_, value = ir.arguments(line)[0].split()
    width, result, steps = int(kind[1:]), ir.result(line), []
    for by in (1 << power for power in range(width.bit_length() - 1)):
        low, name = ((1 << width) - 1) // ((1 << by) + 1), f"{result}.by{by}"
        steps += [
            f"  {name}.low = and {kind} {value}, {low}",
            f"  {name}.up = shl {kind} {name}.low, {by}",
            f"  {name}.high = lshr {kind} {value}, {by}",
            f"  {name}.down = and {kind} {name}.high, {low}",
            f"  {(value := name if 2 * by < width else result)} = or {kind} {name}.up, {name}.down",
        ]
    return "\n".join(steps)


def adapt_printf(module: ir.Module, kernel: ir.Function) -> None:
    """OpenCL's takes only literals, in constant memory, and knows fewer sizes."""
    widened = re.compile(r"(\S+) = fpext (?:contract )?(float \S+) to double")
    floats = {found[1]: found[2] for line in kernel.lines if (found := widened.search(line))}

    def literal(text: bytes) -> str:
        name = f"@tp.text.{len(module.globals)}"
        module.globals[name] = (
            f'internal addrspace(2) constant [{len(text) + 1} x i8] c"{ir.escaped(text)}\\00"'
        )
        return f"ptr addrspace(2) {name}"

    def adapt(line: str) -> str:
        if ir.callee(line) != "@printf":
            return line
        form, *values = ir.arguments(line)
        text = module.string(form)
        letters = [each[3] for each in _CONVERSION.finditer(text or b"") if each[3] != b"%"]
        strings = {
            index: module.string(values[index])
            for index in range(len(values))
            if letters[index:][:1] == [b"s"]
        }
        if text is None or None in strings.values() or b"*" in letters:
            problem = "OpenCL's printf takes only literal strings, and no `*`. Print numbers in their place"
            raise SourceError(*module.place(line, kernel), problem)
        text = _CONVERSION.sub(lambda m: b"%" + m[1] + _size(m[2] or b"", m[3]) + m[3], text)
        values = [floats.get(each.split()[-1], each) for each in values]
        for index, string in strings.items():
            values[index] = literal(string or b"")
        call = f"call spir_func i32 (ptr addrspace(2), ...) @printf({', '.join([literal(text), *values])})"
        return line[: line.index(" = ") + 3] + call + "".join(re.findall(r", !dbg !\d+", line))

    kernel.rewrite(adapt)
    if "@printf" in module.declarations:
        module.declarations["@printf"] = "declare spir_func i32 @printf(ptr addrspace(2), ...)"


def _size(size: bytes, letter: bytes) -> bytes:
    return b"" if letter not in b"diouxX" else b"l" if size in (b"ll", b"z", b"j", b"t") else size
