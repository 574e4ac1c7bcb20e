"""What stands in for nvcc."""

import os
import sys
import tempfile
from pathlib import Path

from torchport import __version__
from torchport.errors import TorchportError, say
from torchport.extensions import flags, library
from torchport.extensions.flags import Command
from torchport.extensions.toolkit import Toolkit
from torchport.toolchain import cxx

_ARCHITECTURES = (75, 80, 86, 89, 90)
_SOURCES = (".cu", ".cuh", ".hip", ".c", ".cc", ".cpp", ".cxx")


def main(encoded_toolkit: str, script: str, *arguments: str) -> int:
    try:
        _run(Toolkit.of_script(encoded_toolkit, script), flags.parse(arguments))
    except (TorchportError, OSError) as error:
        say(str(error))
        return 1
    return 0


def _run(toolkit: Toolkit, command: Command) -> None:
    target, switches = toolkit.target, command.switches
    if switches & {"V", "h"}:
        return print(
            f"nvcc: NVIDIA (R) Cuda compiler driver, as torchport {__version__} stands in for it\n"
            f"Cuda compilation tools, release {target.cuda_version}, V{target.cuda_version}.0"
        )
    if switches & {"arch-ls", "code-ls"}:
        return print(
            "\n".join(f"{'sm' if 'code-ls' in switches else 'compute'}_{each}" for each in _ARCHITECTURES)
        )
    if "v" in switches:
        sys.stderr.write(_description(toolkit))
    if "ptx" in switches:
        raise TorchportError("nvcc: only NVIDIA's own compiler makes PTX and cubin files. Compile with -c.")
    if not command.inputs:
        raise TorchportError("nvcc: no input files")
    for note in command.unhonoured(target.can_approximate):
        say(f"warning: {note}")
    output = command.values.get("o")
    if only := next((each for each in ("E", "M", "MM") if each in switches), None):
        arguments = [
            *target.preprocessor_flags(toolkit.home, command),
            command.standard,
            f"-{only}",
            "-x",
            "c++",
        ]
        sys.stdout.write(_compiler([*arguments, *command.inputs, *(["-o", output] if output else [])]))
    elif "dlink" in switches:  # device code is linked with the rest
        _compiler(["-c", "-x", "c++", os.devnull, "-o", output or "a_dlink.o"])
    elif "c" in switches:
        for source in command.inputs:
            default = os.path.join(command.values.get("odir", ""), f"{Path(source).stem}.o")
            target.compile_object(toolkit.home, command, source, output or default)
    elif "shared" in switches:
        _link(toolkit, command, output or "a.out")
    else:
        _build_plain_program(toolkit, command, output or "a.out")


def _description(toolkit: Toolkit) -> str:
    """In the form of nvcc's list of its steps, from which CMake learns a toolkit and how to link."""
    linker, libraries = toolkit.home / "bin" / "torchport-link", f'"-L{toolkit.libraries}"'
    lines = [
        f"TOP={toolkit.home}",
        f"PATH={linker.parent}",
        "INCLUDES=" + " ".join(f'"-I{folder}"' for folder in toolkit.include_folders()[1:]),
        f"LIBRARIES={libraries}",
        f"compile -arch compute_{_ARCHITECTURES[-1]}",
        f"{linker.name} {libraries} -lcudadevrt -lcudart_static",
    ]
    return "".join(f"#$ {line}\n" for line in lines)


def _build_plain_program(toolkit: Toolkit, command: Command, output: str) -> None:
    """One with no CUDA in it, by which a build system identifies its compiler."""
    flags = [command.standard, *toolkit.target.nvcc_macros(), *command.preprocessor, *command.compiler]
    inputs = (word for each in command.inputs for word in ("-x", "c++" if _is_source(each) else "none", each))
    hint = "nvcc: torchport builds libraries that PyTorch loads, not programs. Add -shared."
    cxx.compile_for_user([*cxx.find_compiler(), *flags, *inputs, "-o", output], hint=lambda said: hint)


def _is_source(name: str) -> bool:
    return name.lower().endswith(_SOURCES)


def _link(toolkit: Toolkit, command: Command, output: str) -> None:
    runtime = library.build(toolkit)
    beside = f"{Path(output).name.partition('.')[0]}.libs"
    with tempfile.TemporaryDirectory() as work:
        objects = list(command.inputs)
        for index, source in enumerate(objects):
            if _is_source(source):
                objects[index] = os.path.join(work, f"{index}.o")
                toolkit.target.compile_object(toolkit.home, command, source, objects[index])
        linker = [
            f"-L{toolkit.libraries}",
            *command.linker,
            "-lcudart",
            "-Xlinker",
            f"-rpath=$ORIGIN/{beside}",
        ]
        _compiler(["-shared", *command.compiler, *objects, *linker, "-o", output])
    library.check_served(toolkit, Path(output), command.inputs)
    library.ship(runtime, Path(output).with_name(beside))


def _compiler(arguments: list[str]) -> str:
    return cxx.compile_for_user([*cxx.find_compiler(), *arguments])
