"""`torchport build`: compile a folder's sources for a GPU that need not be there."""

import argparse
import os
import re
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchport.errors import TorchportError, say
from torchport.extensions import flags, targets
from torchport.extensions.resources import Resources
from torchport.extensions.toolkit import Toolkit
from torchport.source import tree
from torchport.source.lint.settings import SettingsFinder
from torchport.toolchain import cxx

_KERNEL_FILES = (".cu", ".hip")
_HOST_FILES = (".cpp", ".cc", ".cxx")
# What torch.utils.cpp_extension passes.
_FOR_TORCH = ("TORCH_API_INCLUDE_EXTENSION_H", "WITH_CUDA")
_NO_IMPLICIT_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
_USES_TORCH = re.compile(rb'#\s*include\s*[<"](?:torch|ATen|c10|THC)/')
_COLUMNS = ("registers", "scalar", "spills", "scratch", "shared")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torchport build", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("folder", metavar="DIR", help="a folder of sources, or one file")
    add(
        "--target",
        required=True,
        metavar="ARCH",
        help="gfx90a, gfx942, gfx1100, sm_90 and the like, pvc, bmg, dg2, or host",
    )
    add("-o", dest="output", metavar="OUT", help="where the objects go (default: build/ARCH)")
    add("-I", dest="includes", action="append", default=[], metavar="DIR", help="another folder of headers")
    add("-D", dest="macros", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add(
        "--warp", type=int, choices=(32, 64), default=32, help="lanes to a warp on AMD (default: 32, logical)"
    )
    add("-U", dest="undefined", action="append", default=[], metavar="NAME", help="undefine a macro")
    add("--kernels-only", action="store_true", help="leave out the .cpp files")
    return parser


def _command(options: argparse.Namespace, torch_folder: str, root: str, files: list[str]) -> flags.Command:
    """Flags that stand in for the build script's, which is not run."""
    name = re.sub(r"\W", "_", Path(root).resolve().name)
    arguments = [f"-I{folder}" for folder in (*options.includes, root)]
    if any(_USES_TORCH.search(Path(file).read_bytes().replace(b"\0", b"")) for file in files):
        if not torch_folder:
            raise TorchportError("these sources include PyTorch's headers. Run `pip install torch`.")
        headers = Path(torch_folder, "include")
        for folder in (headers, headers / "torch/csrc/api/include", sysconfig.get_path("include")):
            arguments += ["-isystem", str(folder)]
        macros = [
            *_FOR_TORCH,
            f"TORCH_EXTENSION_NAME=_{name}",
            *(f"__CUDA_NO_{each}__" for each in _NO_IMPLICIT_HALF),
        ]
        arguments += [f"-D{macro}" for macro in macros]
    arguments += [*(f"-D{macro}" for macro in options.macros), *(f"-U{name}" for name in options.undefined)]
    command = flags.parse(["-std=c++20", *arguments])
    # Last of all, so that a header of the project's cannot hide one of the system's.
    headers_in = {
        os.path.dirname(file) for file in files if not file.lower().endswith(_KERNEL_FILES + _HOST_FILES)
    }
    parents = {
        str(parent) for each in headers_in for parent in Path(each).parents if parent.is_relative_to(root)
    }
    for each in sorted(headers_in | parents, key=lambda folder: (folder.count(os.sep), folder)):
        command.preprocessor += ["-idirafter", each]
    return command


def _show(source: str, output: Path, kernels: list[Resources]) -> None:
    lines = [f"{source} -> {output}"]
    if kernels:
        names = cxx.run_tool(["c++filt", "--no-params", *(each.kernel for each in kernels)]).splitlines()
        lines.append("".join(f"{column:>11}" for column in _COLUMNS) + "  kernel")
        lines += [
            "".join(f"{number:>11}" for number in each[1:]) + f"  {name}"
            for each, name in zip(kernels, names, strict=True)
        ]
    print("\n".join(lines), flush=True)


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    output = Path(options.output or Path("build", options.target))
    settings = SettingsFinder()
    walked = tree.walk([options.folder], lambda path: settings.for_file(path).excludes(path))
    files = [file for file in walked.files if tree.is_source(file)]
    wanted = _KERNEL_FILES if options.kernels_only else _KERNEL_FILES + _HOST_FILES
    sources = [file for file in files if file.lower().endswith(wanted) or os.path.isfile(options.folder)]
    if not sources:
        raise TorchportError(f"{options.folder} has no .cu file to compile")
    target = targets.for_architecture(options.target, options.warp)
    toolkit = Toolkit(target)
    root = os.path.normpath(
        options.folder if os.path.isdir(options.folder) else os.path.dirname(options.folder)
    )
    command = _command(options, target.torch_folder, root, files)
    stems = [os.path.splitext(source)[0] for source in sources]

    def build(source: str, stem: str) -> bool:
        made = output / f"{os.path.relpath(source if stems.count(stem) > 1 else stem, root)}.o"
        try:
            made.parent.mkdir(parents=True, exist_ok=True)
            _show(source, made, target.compile_object(toolkit.home, command, source, str(made)))
        except (TorchportError, OSError) as error:
            say(f"{source} was not built: {error}")
            return False
        return True

    toolkit.mend()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        built = sum(pool.map(build, sources, stems))
    say(f"built {built} of {len(sources)} files for {options.target}")
    return int(built < len(sources))
