"""Turning clang's IR of a .cu file's device code into SPIR-V that OpenCL takes.

Each kernel becomes a module of its own. So a device compiles only those that are launched, and one that needs
float64 does not keep the others from running.
"""

import re
from collections.abc import Callable

from torchport.errors import TorchportError
from torchport.extensions.lowering.spirv import barriers, ir, kernels, layout, library
from torchport.extensions.lowering.spirv.image import Image, Kernel
from torchport.toolchain import cxx

# Runs `opt` or `llc` on a module, with more flags.
Tool = Callable[..., bytes]

# The device's own compiler does the rest. LLVM's whole pipeline would make integers that SPIR-V lacks.
_TIDY = "sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>"
_OPTIMISE = (
    f"function(sroa),always-inline,globaldce,function({_TIDY},loop(loop-rotate),loop-unroll<O1;no-partial;no-runtime;no-peeling>,"
    f"{_TIDY},infer-address-spaces,simplifycfg,adce),globaldce,function-attrs,function(instnamer)"
)
# Intel's runtime for CPUs may not vectorise a kernel with a switch, and warps need that.
_FINISH = (
    "function(sroa,infer-address-spaces,instsimplify,simplifycfg,"
    "lower-switch,fix-irreducible,adce,instnamer),globaldce"
)
_FOR_OPENCL = (
    "-O0",
    "-mtriple=spirv64v1.3-unknown-unknown",
    "--spirv-ext=+SPV_EXT_shader_atomic_float_add",
    "-filetype=obj",
)
_ASSERT, _LAUNCH_FAILURE = 710, 719  # CUDA's codes
_HINT = re.compile(r"@llvm\.(?:lifetime|assume|experimental\.noalias|invariant)")
_ANNOTATION = re.compile(r", ![\w.]+ !\d+| #\d+")
_LINKAGE = re.compile(
    r"^(?:(?:linkonce_odr|weak_odr|private|internal|hidden|protected|available_externally) )*"
)
_METADATA = "!opencl.ocl.version = !{!0}\n!0 = !{i32 2, i32 0}\n!1 = !{i32 32}\n"


def lower(text: str, opt: Tool, llc: Tool) -> Image:
    """Raises SourceError, at the user's own line."""

    def optimised(module: ir.Module, passes: str, *flags: str) -> ir.Module:
        return ir.Module(opt(module.render(), "-S", f"-passes={passes}", *flags).decode())

    image, module = Image(), ir.Module(text)
    _prepare(module, image)
    module = optimised(module, _OPTIMISE)
    offsets = _gather_variables(module, image)
    found = module.kernels
    symbols = [each.name[1:].strip('"') for each in found]
    names = cxx.run_tool(["c++filt", "--no-params", *symbols]).splitlines() if found else []
    diverging = []
    declared = set(module.declarations)
    for function, symbol, name in zip(found, symbols, names, strict=True):
        kernel = Kernel(symbol, name, "{}:{}".format(*module.place("", function)))
        function.rewrite(lambda line: library.call_opencls(module, line))
        function.rewrite(library.expand_bit_reversal)
        kernels.refuse_what_is_lacking(module, function, module.declarations.keys() - declared)
        library.adapt_printf(module, function)
        kernel.needs = kernels.needs(module, function)
        kernel.spins = "grid barriers" in kernel.needs or bool(barriers.spinning_loops(function))
        kernels.adapt(module, function, kernel, offsets)
        barriers.pause_in_loops(module, function)
        if barriers.has_pauses(function) or barriers.may_diverge(function):
            barriers.cut(function)
            diverging.append(function.name)
        image.kernels.append(kernel)
    order = [each.name for each in found]
    module.functions = {each.name: each for each in found}
    module.globals = {name: body for name, body in module.globals.items() if not name.startswith("@llvm.")}
    if diverging:  # see Note [Rounds]
        module = optimised(module, "function(reg2mem,instnamer)", "-strip-debug")
        for name in diverging:
            barriers.run_in_rounds(module, module.functions[name])
    module = optimised(module, _FINISH, "-strip-debug")
    for kernel, name in zip(image.kernels, order, strict=True):
        kernels.update_needs(module.functions[name], kernel)
        alone = _alone(module, module.functions[name], kernel)
        try:
            kernel.module = llc(alone, *_FOR_OPENCL)
        except cxx.CompileError as error:
            raise TorchportError(
                f"{kernel.place}: LLVM cannot turn {kernel.name} into SPIR-V. Use `--driver host`, and "
                f"report this.\n{error.first_error}"
            ) from None
    return image


def _prepare(module: ir.Module, image: Image) -> None:
    """Has everything inlined, and numbers the faults while each still has its own place."""
    module.declare(f"void {kernels.FAIL}(i32) noreturn nounwind")
    module.rest = [
        re.sub(r"\b(?:noinline|optnone) ", "", line).replace("= { ", "= { alwaysinline ", 1)
        if line.startswith("attributes")
        else line
        for line in module.rest
    ]
    for function in module.functions.values():
        if function.is_kernel:
            _cast_pointers(function)
        else:
            function.head = re.sub(r"define .*?spir_func", "define internal spir_func", function.head)
        function.rewrite(lambda line: _numbered(module, function, image, library.call_our_own(module, line)))  # noqa: B023


def _cast_pointers(kernel: ir.Function) -> None:
    """clang makes a parameter's pointer generic by way of memory, which hides from LLVM that it is global."""
    stored = re.compile(r"  store (ptr addrspace\(1\) %(\S+)),")
    cast = (
        r"  %tp.generic.\2 = addrspacecast \1 to ptr addrspace(4)\n  store ptr addrspace(4) %tp.generic.\2,"
    )
    kernel.rewrite(lambda line: stored.sub(cast, line))


def _numbered(module: ir.Module, function: ir.Function, image: Image, line: str) -> str:
    name = ir.callee(line)
    if name not in ("@__assert_fail", "@__trap", "@llvm.trap"):
        return line
    where = "{}:{}".format(*module.place(line, function))
    if name == "@__assert_fail":
        test = (module.string(ir.arguments(line)[0]) or b"").decode(errors="replace")
        image.faults.append((_ASSERT, f"{where}: Assertion `{test}` failed"))
    else:
        image.faults.append((_LAUNCH_FAILURE, f"a kernel traps at {where}"))
    return f"  call spir_func void {kernels.FAIL}(i32 {len(image.faults) - 1})"


def _gather_variables(module: ir.Module, image: Image) -> dict[str, int]:
    """Kernels of separate modules share them, so they lie in an allocation of the host's."""
    offsets = {}
    for name, body in module.globals.items():
        head, _, value = body.partition(" global ")
        is_ours = name.startswith(("@llvm.", "@__hip_cuid"))
        if not value or "addrspace(1)" not in head or head.startswith("external") or '"' in head or is_ours:
            continue
        try:
            data = layout.bytes_of(module, value)
        except layout.NotBytesError:
            shown = cxx.run_tool(["c++filt", name[1:]]).strip()
            raise TorchportError(
                f"the __device__ variable {shown} starts as an address, which OpenCL cannot give it. "
                "Set it in a kernel."
            ) from None
        alignment = max([16, *map(int, re.findall(r", align (\d+)", value[-60:]))])
        offsets[name] = image.offsets[name[1:].strip('"')] = layout.rounded_up(
            len(image.initial_values), alignment
        )
        image.initial_values = image.initial_values.ljust(offsets[name], b"\0") + data
    return offsets


def _alone(module: ir.Module, function: ir.Function, kernel: Kernel) -> str:
    """A module with this kernel and what it uses."""
    lanes = " !intel_reqd_sub_group_size !1" if "warps" in kernel.needs else ""
    entry = ir.Function(
        "@entry", "define spir_kernel void ", function.parameters, f"{lanes} {{", function.lines
    )
    entry.rewrite(lambda line: "" if _HINT.search(line) else _ANNOTATION.sub("", line))
    kernels.expand_constants(entry, 1)
    parts, pending = {}, [entry.render()]
    while pending:
        text = pending.pop()
        for name in (
            *ir.GLOBAL.findall(text),
            *(each for each in ir.LOCAL.findall(text) if each in module.types),
        ):
            if name in parts:
                continue
            if name in module.types:
                parts[name] = f"{name} = type {module.types[name]}"
            elif name in module.globals:
                parts[name] = (
                    f"{name} = {_LINKAGE.sub('internal ', module.globals[name]).replace(', comdat', '')}"
                )
            else:
                parts[name] = _ANNOTATION.sub("", module.declarations.get(name, "")).replace(" hidden ", " ")
            pending.append(parts[name])
    ordered = sorted(parts.values(), key=lambda part: not part.startswith("%"))
    return "\n".join([*module.target, *ordered, entry.render(), _METADATA])
