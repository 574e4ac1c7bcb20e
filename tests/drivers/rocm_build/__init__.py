"""A mock of a ROCm build of PyTorch: the installed one, seen through links, with what such a build adds.

That is its version.py, a HIP runtime of its own (the stand-in), and a libc10_hip that serves "cuda" on it.
"""

import shutil
from pathlib import Path

from drivers import standins
from torchport.toolchain import cache, cxx
from torchport.toolchain.packages import package_folder

HERE = Path(__file__).parent
VERSION = "6.4.43484-123eb5128"
PRELOAD = """
import ctypes

def initialize():
    ctypes.CDLL({!r}, ctypes.RTLD_GLOBAL)
"""


def _c10_hip(torch, runtime):
    source = (HERE / "c10_hip.cpp").read_text()
    flags = [*standins.FLAGS, "-DUSE_ROCM", "-DAT_PER_OPERATOR_HEADERS", f"-I{torch}/include"]
    linking = ["-shared", "-fPIC", runtime, f"-L{torch}/lib", "-lc10", "-ltorch_cpu", "-Wl,-rpath,$ORIGIN"]
    return cache.entry(
        f"mock-c10-hip-{cache.digest(source, (torch / 'version.py').read_bytes())}.so",
        lambda path: cxx.run_compiler([*flags, HERE / "c10_hip.cpp", *linking, "-o", path]),
    )


def link_all(source, target, leaving=()):
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path.name not in leaving:
            (target / path.name).symlink_to(path)


def install(site, in_wheels):
    """Answers its HIP runtime. `in_wheels` takes ROCm from AMD's wheels, and else it is bundled."""
    real, torch, rocm = package_folder("torch"), site / "torch", standins.build() / "lib"
    (standin,) = rocm.glob("libamdhip64.so*")
    link_all(real, torch, ("lib", "version.py", "__init__.py", "__pycache__"))
    link_all(real / "lib", torch / "lib")
    shutil.copy(_c10_hip(real, standin), torch / "lib/libc10_hip.so")
    version = f"\ncuda, hip, rocm = None, {VERSION!r}, '6.4.4'\n"
    (torch / "version.py").write_text((real / "version.py").read_text() + version)
    (torch / "__init__.py").write_text((real / "__init__.py").read_text() + "\nfrom torch import _mock\n")
    shutil.copy(HERE / "bindings.py", torch / "_mock.py")

    core = site / "_rocm_sdk_core/lib" if in_wheels else torch / "lib"
    libraries = site / "_rocm_sdk_libraries/lib" if in_wheels else core
    link_all(rocm, libraries, [standin.name])
    core.mkdir(parents=True, exist_ok=True)
    runtime = shutil.copy(standin, core / ("libamdhip64.so.6" if in_wheels else "libamdhip64.so"))
    (libraries / standin.name).symlink_to(runtime)  # by this name the other stand-ins ask for it
    if in_wheels:
        (torch / "_rocm_init.py").write_text(PRELOAD.format(str(runtime)))
    return runtime
