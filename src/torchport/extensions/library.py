"""The library of cudart/, which each extension takes along, and the symbol that ties it to a driver."""

import os
import re
from pathlib import Path

from torchport.errors import TorchportError
from torchport.extensions.headers import INCLUDE, write_version
from torchport.extensions.toolkit import PACKAGE, Toolkit
from torchport.files import write_atomically
from torchport.toolchain import cache, cxx

_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-pthread", "-w")
_TABLES = ("runtime/bridge.h", "drivers/opencl/spirv_table.h")
_EXPORTED = "cuda*; __cuda*; hip*; __hip*; torch*; aoti_torch*; *__tp*; *Idx; *Dim; warpSize"
# Mangled. A CUDA build of PyTorch has the first kind, but they would not reach torchport.
_OF_CUDA = re.compile(
    r"_ZNK?(?:2at|3c10)4cuda|_ZN2at\w*?\d[a-z_]+_cuda[EI]|(?:aoti_)?torch_\w*cuda"
    r"|(?:cuda|cublas|cudnn|cufft|curand|cusparse|cusolver|nvrtc)[A-Z]"
)
_OF_PYTORCH = re.compile(r"_ZNK?(?:2at|3c10)\d|aoti_torch_")
_PYTORCH_LIBRARIES = ("libc10.so", "libtorch_cpu.so", "libtorch_python.so")


def driver_symbol(driver: str) -> str:
    """Its name is what the loader says when it is missing. Extensions keep it, so it never changes."""
    return (
        f"this extension was built for the {driver} driver of torchport. "
        f"Use torchport run --driver {driver} or rebuild it"
    )


def driver_library(driver: str) -> Path:
    """Defines that symbol."""
    name = f'\\"{driver_symbol(driver)}\\"'
    source = (
        f'asm(".data; .balign 8; .globl {name}; .type {name}, @object; .size {name}, 8; {name}: .quad 0");'
    )
    arguments = ["-shared", "-nostdlib", "-x", "c++", "-", "-o"]
    return cache.entry(
        f"tie-{cache.digest(source)}.so", lambda path: cxx.run_compiler([*arguments, path], source)
    )


def build(toolkit: Toolkit) -> Path:
    """Also makes `-lcudart` mean it."""
    target, folder = toolkit.target, Path(__file__).with_name("cudart")
    own = (path for name in target.cudart_folders for path in (folder / name).glob("*.*"))
    files = sorted([*folder.glob("*.*"), *own, *(PACKAGE / name for name in _TABLES)])
    headers = sorted(path for name in ("host", "spirv") for path in (INCLUDE / name).rglob("*.h"))
    runtime = target.vendor_runtime()
    vendor = [str(runtime), "-Xlinker", f"-rpath={runtime.parent}"] if runtime else []
    key = cache.digest(
        target.name, target.cuda_version, *vendor, *(path.read_bytes() for path in files + headers)
    )
    name = f"libtorchport-{target.driver}-{key}.so"

    def make(path: Path) -> None:
        # A version on each symbol keeps the vendor's runtime, and other releases of this, out of its place.
        script = path.with_name("versions")
        script.write_text(f"TORCHPORT_{key} {{ global: {_EXPORTED}; local: *; }};")
        write_version(path.parent, target.version_number)
        includes = [*target.cudart_includes(toolkit.home), path.parent]
        arguments = [
            *_FLAGS,
            *(f"-I{each}" for each in (PACKAGE, *includes)),
            f'-DTP_DRIVER_SYMBOL="{driver_symbol(target.driver)}"',
        ]
        linker = [
            "-Xlinker",
            f"--version-script={script}",
            f"-Wl,-soname,{name},-z,nodelete",
            "-ldl",
            *vendor,
        ]
        source = "".join(
            f'#include "{each.relative_to(PACKAGE)}"\n' for each in files if each.suffix == ".cpp"
        )
        cxx.run_compiler([*arguments, "-x", "c++", "-", "-x", "none", *linker, "-o", path], source)

    library = cache.entry(name, make)
    inputs = " ".join(f'"{each}"' for each in [library, *vendor[:1]])
    with cache.writing():
        for stand_in in ("libcudart.so", "libcudart_static.so"):
            write_atomically(toolkit.libraries / stand_in, os.fsencode(f"INPUT({inputs})\n"))
    return library


def ship(library: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / library.name).exists():  # one that is there may be loaded
        write_atomically(folder / library.name, cache.read(library), 0o755)


def _symbols(kind: str, *libraries: Path) -> list[str]:
    return cxx.run_tool(["nm", "--dynamic", "--no-sort", "--portability", kind, *libraries]).splitlines()


def _lacking_symbols(toolkit: Toolkit, extension: Path) -> list[str]:
    """What our library or a vendor's supplies has a version by now."""
    rows = (line.split() for line in _symbols("--undefined-only", extension))
    needed = [name for name, kind, *_ in rows if kind == "U" and "@" not in name]
    lacking = list(filter(_OF_CUDA.match, needed))
    if of_pytorch := set(filter(_OF_PYTORCH.match, needed)):
        libraries = (Path(toolkit.target.torch_folder, "lib", name) for name in _PYTORCH_LIBRARIES)
        lacking += sorted(
            of_pytorch - {line.partition(" ")[0] for line in _symbols("--defined-only", *libraries)}
        )
    return lacking


def check_served(toolkit: Toolkit, extension: Path, sources: list[str]) -> None:
    """A library may link with symbols missing, and would then fail only as it is loaded."""
    if not (lacking := _lacking_symbols(toolkit, extension)):
        return
    missing = cxx.run_tool(["c++filt", lacking[0]]).strip()
    extension.unlink()
    word = re.findall(r"\w+", re.split(r"[(<\[]", missing)[0])[-1]
    lines = (
        (source, Path(source).read_text("latin-1").splitlines())
        for source in sources
        if os.path.isfile(source)
    )
    places = (
        f"{source}:{number}: "
        for source, text in lines
        for number, line in enumerate(text, 1)
        if re.search(rf"\b{word}\b", line)
    )
    raise TorchportError(
        f"{next(places, '')}{missing} is part of CUDA or of PyTorch's CUDA library that torchport lacks. "
        "Do without it, or use `--driver native` on an NVIDIA GPU."
    )
