"""torch.utils.cpp_extension, turned to torchport's toolkit."""

import contextlib
import functools
import os
import re
import shlex
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torchport.drivers.base import Driver
from torchport.errors import TorchportError, say_once
from torchport.extensions import architectures, flags, library, targets
from torchport.extensions.targets.base import DEFAULT_CUDA_VERSION, is_hip
from torchport.extensions.toolkit import Toolkit
from torchport.face.patching import do_nothing, get, replace, wrap
from torchport.settings import Settings
from torchport.toolchain import cxx


def toolkit_for(driver: Driver, settings: Settings) -> Toolkit:
    if problem := targets.refusal(settings):
        raise TorchportError(problem)
    target = targets.BY_DRIVER[settings.driver].for_driver(driver, _cards)
    return Toolkit(target.with_warp(settings.warp or 32))


def _cards() -> list[str]:
    return [torch.cuda.get_device_properties(index).gcnArchName for index in range(torch.cuda.device_count())]


def answer_build_script(script: str) -> None:
    """On AMD it takes its CUDA path, as its sources will, unless it names .hip files."""
    text = Path(script).read_bytes() if os.path.isfile(script) else b""
    if torch.version.hip and not re.search(rb"""(?<!version)\.hip["']""", text):
        replace(torch.version, cuda=DEFAULT_CUDA_VERSION, hip=None)


def install(module: Any, driver: Driver, settings: Settings) -> None:
    toolkit = functools.cache(lambda: _prepare(module, toolkit_for(driver, settings)))
    replace(module, IS_HIP_EXTENSION=False, ROCM_HOME=None, HIP_HOME=None, CUDNN_HOME=None, CUDA_HOME=None)
    get(module, "_check_cuda_version")  # needed later
    with contextlib.suppress(TorchportError):  # it comes again if an extension needs CUDA
        toolkit()
    _wrap_architectures(module, toolkit, settings)
    _wrap_sources(module, toolkit)
    _wrap_paths(module, toolkit)
    _wrap_ninja(module, toolkit)
    _wrap_jit(module, toolkit, driver.name)
    _wrap_setuptools(module.BuildExtension, toolkit)


def _prepare(module: Any, toolkit: Toolkit) -> Toolkit:
    toolkit.mend()
    toolkit.export()
    module.CUDA_HOME = str(toolkit.cuda_home)
    if toolkit.target.uses_our_nvcc:
        replace(module, _check_cuda_version=do_nothing)
        os.environ["PYTORCH_NVCC"] = _for_ninja(str(toolkit.home / "bin" / "nvcc"))
    return toolkit


def _for_ninja(word: str) -> str:
    return shlex.quote(word).replace("$", "$$")


def _wrap_architectures(module: Any, toolkit: Callable[[], Toolkit], settings: Settings) -> None:
    @wrap(module, "_get_cuda_arch_flags")
    def architecture_flags(original: Any, cflags: list[str] | None = None) -> list[str]:
        if not toolkit().target.uses_our_nvcc:
            return list(original(cflags))
        is_listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "") not in ("", "native")
        card = architectures.card_of(settings.profile) // 10
        if is_listed or any(flags.names_architecture(each) for each in cflags or ()):
            return [*(original(cflags) if is_listed else ()), f"--torchport-card={card}"]
        return [f"-arch=sm_{card}", f"--torchport-card={card}"]


def _wrap_sources(module: Any, toolkit: Callable[[], Toolkit]) -> None:
    @wrap(module, "_is_cuda_file")
    def holds_kernels(original: Any, path: str) -> bool:
        if is_hip(os.fspath(path)) and not toolkit().target.compiles_hip:
            raise TorchportError(
                f"{path} is HIP, which needs an AMD GPU. Use `--simulate gfx942` or `--driver hip`."
            )
        return is_hip(os.fspath(path)) or bool(original(path))


def _wrap_paths(module: Any, toolkit: Callable[[], Toolkit]) -> None:
    @wrap(module, "include_paths")
    def include_paths(original: Any, device_type: str = "cpu", *rest: Any, **named: Any) -> list[str]:
        ours = [str(folder) for folder in toolkit().include_folders()] if device_type == "cuda" else []
        return list(dict.fromkeys([*ours[:2], *original(device_type, *rest, **named), *ours[2:]]))

    @wrap(module, "library_paths")
    def library_paths(original: Any, device_type: str = "cpu", *rest: Any, **named: Any) -> list[str]:
        if device_type != "cuda":
            return list(original(device_type, *rest, **named))
        library.build(toolkit())
        return list(dict.fromkeys([str(toolkit().libraries), *original(device_type, *rest, **named)]))


def _wrap_ninja(module: Any, toolkit: Callable[[], Toolkit]) -> None:
    @wrap(module, "_maybe_write")
    def write(original: Any, filename: str, content: str) -> None:
        if os.fspath(filename).endswith(".ninja") and re.search("/toolkit-[0-9a-f]+/overlay", content):
            launcher = _for_ninja(str(toolkit().launcher))
            content = _with_less_debugging(content.replace("= $cxx -MMD", f"= {launcher} $cxx -MMD"))
        original(filename, content)


def _with_less_debugging(ninja_file: str) -> str:
    """The -g that Python itself was built with costs a quarter of the time. A script's own comes later."""
    inherited = " ".join(sysconfig.get_config_var("OPT").split())
    if {"CFLAGS", "CXXFLAGS"} & os.environ.keys() or "-g" not in inherited.split():
        return ninja_file
    return ninja_file.replace(inherited, re.sub(r"(?<!\S)-g(?!\S)", "-g1", inherited))


def _wrap_jit(module: Any, toolkit: Callable[[], Toolkit], driver: str) -> None:
    @wrap(module, "_get_build_directory")
    def build_directory(original: Any, name: str, verbose: bool) -> str:
        folder = Path(original(name, verbose), f"torchport-{driver}")
        folder.mkdir(exist_ok=True)
        return str(folder)

    @wrap(module, "_prepare_ldflags")
    def linker_flags(original: Any, extra: list[str], with_cuda: bool, *rest: Any, **named: Any) -> list[str]:
        if not with_cuda:
            return list(original(extra, with_cuda, *rest, **named))
        added = original([], with_cuda, *rest, **named)
        ours = [f"-L{toolkit().libraries}", "-Wl,-rpath,$ORIGIN", *cxx.thin_lto_flags()]
        ours += toolkit().target.linker_flags()
        return [
            *map(_for_ninja, ours),
            *extra,
            *(_for_ninja(each) if "'" not in each else each for each in added),
        ]

    @wrap(module, "_write_ninja_file_and_build_library")
    def build_library(original: Any, **named: Any) -> None:
        if not (named["with_cuda"] or any(map(module._is_cuda_file, named["sources"]))):
            original(**named)
            return
        folder = Path(named["build_directory"])
        library.ship(library.build(toolkit()), folder)
        _say_unhonoured(toolkit(), shlex.split(" ".join(named["extra_cuda_cflags"])))
        named["extra_cflags"] = [*named["extra_cflags"], *_host_flags(toolkit(), named["sources"])]
        named["extra_cuda_cflags"] = [*named["extra_cuda_cflags"], *_kernel_lto_flags(toolkit())]
        named["extra_ldflags"] = [*named["extra_ldflags"], *_coverage_flags(named["extra_cuda_cflags"])]
        with _answering_as_cuda(toolkit()):
            original(**named)
        if not named.get("is_standalone"):
            library.check_served(toolkit(), folder / f"{named['name']}.so", named["sources"])


def _host_flags(toolkit: Toolkit, sources: list[Any]) -> list[str]:
    return [*cxx.thin_lto_flags()[:1], *toolkit.target.host_flags(list(map(str, sources)))]


def _coverage_flags(nvcc_flags: list[str]) -> list[str]:
    """For the linker."""
    return ["--coverage"] * any("--coverage" in each for each in nvcc_flags)


def _kernel_lto_flags(toolkit: Toolkit) -> list[str]:
    return cxx.thin_lto_flags()[:1] if toolkit.target.kernels_take_lto else []


def _say_unhonoured(toolkit: Toolkit, nvcc_flags: list[str]) -> None:
    """Our nvcc says so too, but PyTorch shows its output only when a build fails."""
    if toolkit.target.uses_our_nvcc:
        for note in flags.parse(nvcc_flags).unhonoured(toolkit.target.can_approximate):
            say_once(f"warning: {note}")


@contextlib.contextmanager
def _answering_as_cuda(toolkit: Toolkit) -> Iterator[None]:
    cuda, hip = torch.version.cuda, torch.version.hip
    replace(torch.version, cuda=cuda or toolkit.target.cuda_version, hip=None)
    try:
        yield
    finally:
        replace(torch.version, cuda=cuda, hip=hip)


def _wrap_setuptools(command: Any, toolkit: Callable[[], Toolkit]) -> None:
    def uses_cuda(extension: Any) -> bool:
        return "cudart" in extension.libraries or any(
            str(each).endswith((".cu", ".hip")) for each in extension.sources
        )

    def beside(extension: Any) -> str:
        return f"{extension.name.rpartition('.')[2]}.libs"

    def ship(self: Any, extension: Any) -> None:
        folder = Path(self.get_ext_fullpath(extension.name)).with_name(beside(extension))
        runtime = library.build(toolkit())
        for stale in set(folder.glob("libtorchport-*.so")) - {folder / runtime.name}:
            stale.unlink()
        library.ship(runtime, folder)

    def build_extension(self: Any, extension: Any) -> None:
        if not uses_cuda(extension):
            super(command, self).build_extension(extension)
            return
        library.build(toolkit())
        _turn_to(toolkit(), extension)
        extension.extra_link_args = [*extension.extra_link_args, f"-Wl,-rpath,$ORIGIN/{beside(extension)}"]
        # Ninja knows what is stale, and setuptools would miss a change of driver or of our library.
        self.force = self.compiler.force = True
        with _answering_as_cuda(toolkit()):
            super(command, self).build_extension(extension)
        library.check_served(
            toolkit(), Path(self.get_ext_fullpath(extension.name)), list(map(str, extension.sources))
        )
        ship(self, extension)

    def copy_extensions_to_source(self: Any) -> None:
        super(command, self).copy_extensions_to_source()
        for extension in filter(uses_cuda, self.extensions):
            ship(self, extension)

    replace(command, build_extension=build_extension, copy_extensions_to_source=copy_extensions_to_source)


def _turn_to(toolkit: Toolkit, extension: Any) -> None:
    """A script may have named folders of its own, such as /usr/local/cuda/include."""
    ours = list(map(str, toolkit.include_folders()))
    extension.include_dirs = list(dict.fromkeys([*ours[:2], *extension.include_dirs, *ours[2:]]))
    extension.library_dirs = list(dict.fromkeys([str(toolkit.libraries), *extension.library_dirs]))
    extension.libraries = list(dict.fromkeys([*extension.libraries, "cudart"]))
    given = extension.extra_compile_args
    by_tool = given if isinstance(given, dict) else {"cxx": given, "nvcc": given}
    for_linker = [
        *cxx.thin_lto_flags(),
        *toolkit.target.linker_flags(),
        *_coverage_flags(by_tool.get("nvcc", [])),
    ]
    extension.extra_link_args = [*extension.extra_link_args, *for_linker]
    if for_host := _host_flags(toolkit, extension.sources):
        added = {"cxx": [*by_tool["cxx"], *for_host], "nvcc": [*by_tool["nvcc"], *_kernel_lto_flags(toolkit)]}
        extension.extra_compile_args = by_tool | added
