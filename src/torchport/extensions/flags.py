"""nvcc's command line, and what it means to another compiler."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchport.errors import TorchportError

# Each group lists a flag's spellings. The first is its name here.
_WITH_VALUE = """
o output-file, I include-path, isystem system-include, D define-macro, U undefine-macro,
include pre-include, L library-path, l library, std, x, O optimize, MF dependency-output,
MT dependency-target-name, Xcompiler compiler-options, Xlinker linker-options, optf options-file, fmad, ftz,
prec-div, prec-sqrt, default-stream, odir output-directory,
arch gpu-architecture gencode generate-code, torchport-card, rdc relocatable-device-code
"""
_WITHOUT_VALUE = """
V version, h help, c compile dw device-w, dc device-c, E preprocess, shared, dlink device-link, g debug,
G device-debug, coverage, v verbose,
MD generate-dependencies-with-compile, MMD generate-nonsystem-dependencies-with-compile,
MP generate-dependency-targets, M generate-dependencies, MM generate-nonsystem-dependencies, use_fast_math,
arch-ls list-gpu-arch, code-ls list-gpu-code, ptx cubin fatbin optix-ir ltoir
"""
# These choose or tune the machine code, or its diagnostics. The last row is hipcc's.
_IGNORED_WITH_VALUE = """
code gpu-code ccbin compiler-bindir t threads Xptxas
ptxas-options Xcudafe Xnvlink nvlink-options Xfatbin Xcicc Xarchive maxrregcount
cudart cudadevrt Werror diag-suppress diag-warn diag-error m machine split-compile split-compile-extended
compress-mode dopt static-global-template-stub device-entity-has-hidden-visibility keep-dir time
ftemplate-backtrace-limit Ofc Ofast-compile target-dir target-directory opt-info optimization-info
offload-arch amdgpu-target mllvm rocm-path
""".split()
_IGNORED = """
expt-relaxed-constexpr expt-extended-lambda extended-lambda lineinfo generate-line-info w
disable-warnings keep save-temps res-usage resource-usage allow-unsupported-compiler m64 dlto lto
restrict Wno-deprecated-gpu-targets Wno-deprecated-declarations Wreorder Wdefault-stream-launch
Wext-lambda-captures-this Wmissing-launch-bounds forward-unknown-to-host-compiler
forward-unknown-to-host-linker forward-unknown-opts extra-device-vectorization src-in-ptx source-in-ptx
display-error-number use-local-env no-compress
""".split()
_JOINED = re.compile(r"-(isystem|[IDULlOt])(.+)", re.DOTALL)
_EXACT = "is not honoured: this build keeps denormal numbers and computes at full precision"
# Under nvcc these reach only the host's code. Here they would change the kernels too.
_NOT_FOR_KERNELS = re.compile(
    r"-O.*|-ffast-math|-funsafe-math.*|-ffinite-math-only|-march=.*|-mavx512.*|-Werror.*"
)


def _spellings(groups: str) -> dict[str, str]:
    return {spelling: group.split()[0] for group in groups.split(",") for spelling in group.split()}


_TAKES_VALUE = _spellings(_WITH_VALUE) | dict.fromkeys(_IGNORED_WITH_VALUE, "")
_SWITCHES = _spellings(_WITHOUT_VALUE) | dict.fromkeys(_IGNORED, "")


@dataclass
class Command:
    inputs: list[str] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)  # the last of each
    preprocessor: list[str] = field(default_factory=list)
    compiler: list[str] = field(default_factory=list)
    linker: list[str] = field(default_factory=list)
    architectures: list[str] = field(default_factory=list)  # the values of -arch and -gencode

    @property
    def standard(self) -> str:
        """C++17 at least, as our headers need it."""
        year = self.values.get("std", "c++17")[-2:]
        return f"-std=c++{'17' if year in ('03', '11', '14') else year}"

    @property
    def contracts(self) -> bool:
        return self.values.get("fmad", "true") == "true"

    @property
    def contraction_flag(self) -> str:
        return f"-ffp-contract={'fast' if self.contracts else 'off'}"

    @property
    def measures_coverage(self) -> bool:
        return not {"--coverage", "-ftest-coverage"}.isdisjoint(self.compiler)

    @property
    def include_folders(self) -> list[str]:
        """The project's own, as against the system's."""
        pairs = itertools.pairwise(self.preprocessor)
        return [value for flag, value in pairs if flag in ("-I", "-idirafter")]

    @property
    def approximations(self) -> list[str]:
        """The flags that ask for less exact arithmetic."""
        asked = [("ftz", "true"), ("prec-div", "false"), ("prec-sqrt", "false")]
        flags = [f"--{name}={value}" for name, value in asked if self.values.get(name) == value]
        return ["--use_fast_math"] * ("use_fast_math" in self.switches) + flags

    def unhonoured(self, can_approximate: bool) -> list[str]:
        notes = [] if can_approximate else [f"{flag} {_EXACT}" for flag in self.approximations]
        if self.values.get("default-stream") == "per-thread":
            notes.append("--default-stream=per-thread is not honoured: all threads share one default stream")
        return notes

    def dependency_flags(self, output: str) -> list[str]:
        kind = next((each for each in ("MD", "MMD") if each in self.switches), None)
        file = self.values.get("MF", str(Path(output).with_suffix(".d")))
        return [f"-{kind}", "-MF", file, "-MQ", self.values.get("MT", output)] if kind else []


def names_architecture(flags: str) -> bool:
    return (
        re.search(r"(?<![\w-])--?(?:arch|gpu-architecture|gencode|generate-code)(?![\w-])", flags) is not None
    )


def parse(arguments: Sequence[str]) -> Command:
    command = Command()
    for name, value in _options(arguments, depth=0):
        if name == "input":
            command.inputs.append(value)
        elif name in ("I", "isystem", "include", "U"):
            command.preprocessor += [f"-{name}", value]
        elif name == "D":
            command.preprocessor.append(f"-D{value}")
        elif name in ("L", "l"):
            command.linker.append(f"-{name}{value}")
        elif name in ("arch", "gencode"):
            command.architectures.append(value)
        elif name == "Xlinker":
            command.linker.append(f"-Wl,{value}")
        elif name == "Xcompiler":
            words = (each for part in re.split(r",(?=-)", value) for each in shlex.split(part))
            command.compiler += [word for word in words if not _NOT_FOR_KERNELS.fullmatch(word)]
        elif name == "dc":
            command.switches.add("c")
            command.values["rdc"] = "true"
        elif name == "coverage":
            command.compiler.append("--coverage")
        elif name in _SWITCHES:
            command.switches.add(name)
        elif name:
            command.values[name] = value
    return command


def _options(arguments: Sequence[str], depth: int) -> Iterator[tuple[str, str]]:
    words = iter(arguments)
    for word in words:
        spelling, equals, value = word.lstrip("-").partition("=")
        joined = _JOINED.fullmatch(word)
        if not word.startswith("-"):
            name, value = "input", word
        elif spelling in _SWITCHES:
            name = _SWITCHES[spelling]
        elif spelling in _TAKES_VALUE:
            name, value = _TAKES_VALUE[spelling], value if equals else next(words, "\0")
            if value == "\0":
                raise TorchportError(f"nvcc: {word} needs a value")
        elif joined:
            name, value = _TAKES_VALUE[joined[1]], joined[2]
        elif re.match(
            r"-[fWm]|-pthread$|--gpu-max-threads-per-block=", word
        ):  # as with --forward-unknown-to-host-compiler
            name, value = "Xcompiler", word
        else:
            raise TorchportError(f"nvcc: torchport does not know the flag {word}. Leave it out of the build.")
        if name == "optf" and depth < 10:
            yield from _options(shlex.split(Path(value).read_text("utf-8-sig", "surrogateescape")), depth + 1)
        else:
            yield name, value
