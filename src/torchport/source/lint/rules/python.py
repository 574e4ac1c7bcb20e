"""What misfires in Python off NVIDIA: capability tests, `torch.version.cuda`, and nvcc's flags."""

import ast
import re
import warnings
from collections.abc import Iterator

from torchport.findings import Finding
from torchport.source.lint.rules import nvidia_only
from torchport.source.lint.rules.python_flow import (
    ORDERINGS,
    Guards,
    Module,
    is_cuda_version,
    last_name,
    truth_tested,
)
from torchport.source.reading import SourceError, read_python, read_text

_WORTH_PARSING = re.compile(r"get_device_capability|get_device_properties|version\.cuda|load_inline")
_BUILDS_EXTENSION = re.compile(r"CUDAExtension|cpp_extension|cuda_cflags")
# hipcc itself takes -use_fast_math with one dash.
_NVCC_FLAG = re.compile(
    r"--?(gencode|generate-code|-use_fast_math|expt-[\w-]+|extended-lambda|Xptxas|ptxas-options|Xfatbin"
    r"|Xcudafe|lineinfo|generate-line-info|maxrregcount|ccbin|compiler-bindir|compiler-options|fmad|ftz"
    r"|extra-device-vectorization|allow-unsupported-compiler|prec-div|prec-sqrt|rdc|threads|res-usage"
    r"|default-stream|diag-suppress)(?=$|[= ])"
    r"|--?(arch|gpu-architecture)(?=[= ](sm|compute)_)"
)
_VERSION_PARSERS = {"parse", "Version", "LooseVersion", "StrictVersion", "float", "int", "parse_version"}
_NUMERIC_CALLS = {"int", "float", "tuple", "list", "min", "max"}
_FLAG_READERS = {"add_argument", "startswith", "remove", "index", "count", "print"}


def read_module(path: str) -> Module | None:
    """None if no rule could find anything in it."""
    text = read_text(path)
    is_worth_it = _builds(path, text) or _WORTH_PARSING.search(text) or nvidia_only.SIGNS.search(text)
    if not is_worth_it:
        return None
    source = read_python(path)
    return Module(_parse(path, source), source)


def check_python(path: str, module: Module, *, through_torchport: bool) -> list[Finding]:
    findings = [
        *_capability_tests(path, module),
        *_version_parsing(path, module),
        *nvidia_only.findings(path, module),
    ]
    if _builds(path, module.source) and not through_torchport:  # whose stand-in for nvcc takes nvcc's flags
        findings += _nvcc_flags(path, module)
    return findings


def _builds(path: str, text: str) -> bool:
    return path.endswith("setup.py") or _BUILDS_EXTENSION.search(text) is not None


def _parse(path: str, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        line, reason = error.lineno or 1, error.msg
    except (RecursionError, MemoryError):
        line, reason = 1, "it is nested too deeply"
    raise SourceError(path, line, f"this Python can't parse it ({reason}); mend or exclude it")


def _capability_tests(path: str, module: Module) -> Iterator[Finding]:
    holds_properties = module.holders_of(lambda node: _calls(node, "get_device_properties"))

    def is_capability(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr == "major" and holds_properties(node.value)
        return _calls(node, "get_device_capability")

    holds_capability = module.holders_of(is_capability, _numeric_operands)
    for node in module.nodes:
        if not isinstance(node, ast.Compare) or isinstance(node.ops[0], ast.Is | ast.IsNot):
            continue
        sides = [holds_capability(side) for side in (node.left, *node.comparators)]
        if any(sides) and not all(sides) and not module.has_asked_vendor(node):
            message = (
                "on AMD the capability is the gfx number (gfx90a answers 9.0, gfx950 9.5, gfx1100 11.0), "
                "so this test mistakes the GPU for an NVIDIA generation; test torch.version.hip first"
            )
            yield Finding("arch-guard", "warning", path, node.lineno, message)


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and last_name(node) == name


def _numeric_operands(node: ast.AST) -> list[ast.expr]:
    """Those through which a capability stays a capability, as in `cc[0] * 10 + cc[1]`."""
    match node:
        case ast.Subscript(value) | ast.FormattedValue(value):
            return [value]
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.Tuple(items) | ast.List(items) | ast.JoinedStr(items):
            return items
        case ast.Call(args=arguments) if last_name(node) in _NUMERIC_CALLS:
            return arguments
    return []


def _version_parsing(path: str, module: Module) -> Iterator[Finding]:
    holds_version = module.holders_of(is_cuda_version)
    tested = Guards(module, lambda test: any(map(holds_version, truth_tested(test))))
    for node in module.nodes:
        if not isinstance(node, ast.Name | ast.Attribute) or not holds_version(node):
            continue
        if _needs_string(node, module.parents[node]) and not (
            module.has_asked_vendor(node)
            or tested.cover(node)
            or module.is_caught(node, "AttributeError|TypeError")
        ):
            message = (
                "torch.version.cuda is None in ROCm, Intel and CPU builds of PyTorch, so this raises "
                "there; test it for None first, and read torch.version.hip on AMD"
            )
            yield Finding("version-guard", "error", path, node.lineno, message)


def _needs_string(node: ast.expr, parent: ast.AST) -> bool:
    if isinstance(parent, ast.Call):
        return last_name(parent) in _VERSION_PARSERS
    if isinstance(parent, ast.Compare):
        is_searched = isinstance(parent.ops[0], ast.In | ast.NotIn) and node is not parent.left
        return is_searched or isinstance(parent.ops[0], ORDERINGS)
    return isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node


def _nvcc_flags(path: str, module: Module) -> Iterator[Finding]:
    by_line: dict[int, list[str]] = {}
    for node in module.nodes:
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            continue
        flags = [match[0] for word in re.split(r" (?=-)", node.value) if (match := _NVCC_FLAG.match(word))]
        parent = module.parents[node]
        is_passed = not isinstance(parent, ast.Compare) and last_name(parent) not in _FLAG_READERS
        if flags and node.value.startswith("-") and is_passed and not module.is_used_only_after_asking(node):
            by_line.setdefault(node.lineno, []).extend(flags)
    for line, flags in by_line.items():
        listed = ", ".join(dict.fromkeys(flags))
        message = f"only nvcc takes {listed}; pass it only if torch.version.hip is None"
        # clang reads -lineinfo as a library to link, so it is only lost.
        yield Finding(
            "unsupported-api", "warning" if flags == ["-lineinfo"] else "error", path, line, message
        )
