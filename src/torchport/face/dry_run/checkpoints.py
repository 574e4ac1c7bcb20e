"""In a dry run, loading a checkpoint takes no memory, and saving skipped values ends the run."""

import os
import sys
import zipfile
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NoReturn

import torch

from torchport.face.dry_run.reads import is_skipped
from torchport.face.features import Feature
from torchport.face.holdings import part
from torchport.face.patching import has, replace, wrap
from torchport.report.sparing import ending

_MOST_PICKLED_BYTES = 1 << 20


def install() -> None:
    @wrap(torch.serialization, "load")
    def load(original: Callable[..., Any], f: Any, *given: Any, **named: Any) -> Any:
        """A mapped file's pages are never read, as the copies from it are skipped."""
        path = _path_of(f)
        is_at_start = path and (isinstance(f, str | os.PathLike) or f.tell() == 0)
        if (
            path
            and is_at_start
            and os.path.isfile(path)
            and zipfile.is_zipfile(path)
            and not _is_scripted(path)
        ):
            f, named["mmap"] = path, True
        return original(f, *given, **named)

    @wrap(torch.serialization, "save")
    def save(original: Callable[..., Any], obj: object, f: Any, *given: Any, **named: Any) -> Any:
        if skipped := _skipped_storages(obj, given, named):
            if path := _path_of(f):
                _refuse(path)
            if sum(storage.nbytes() for storage in skipped) > _MOST_PICKLED_BYTES:
                _refuse(None)
            for storage in skipped:  # a few may travel, as ranks send each other pickled metrics
                whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
                part().fill_if_hollow(whole._cdata)
            ending.tell_judge("share")
        elif isinstance(f, str | os.PathLike):  # native code opens it
            ending.tell_judge("open", paths=[os.path.abspath(f)], flags=os.O_CREAT | os.O_TRUNC)
        return original(obj, f, *given, **named)

    def save_script(original: Callable[..., Any], m: Any, f: Any, *given: Any, **named: Any) -> Any:
        if isinstance(m, torch.nn.Module) and any(map(is_skipped, (*m.parameters(), *m.buffers()))):
            _refuse(_path_of(f))
        return original(m, f, *given, **named)

    if has(torch.jit, "save"):  # later releases have no TorchScript files
        wrap(torch.jit, "save")(save_script)
        wrap(torch.jit._script.RecursiveScriptModule, "save")(save_script)
    replace(torch, load=torch.serialization.load, save=torch.serialization.save)
    Feature("safetensors in a dry run", package="safetensors").install_after_import(
        "safetensors.torch", _of_safetensors
    )


def _path_of(file: object) -> str | None:
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.path.abspath(name) if isinstance(name, str | os.PathLike) else None


def _is_scripted(path: str) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _skipped_storages(
    saved: object, given: tuple[Any, ...], named: dict[str, Any]
) -> list[torch.UntypedStorage]:
    """It is pickled once for nothing, as only that finds every tensor."""
    found: list[torch.UntypedStorage] = []
    module = given[0] if given else named.get("pickle_module", sys.modules["pickle"])

    class Finder(module.Pickler):  # type: ignore[name-defined, misc]
        def persistent_id(self, each: object) -> bool | None:
            if not isinstance(each, torch.UntypedStorage | torch.TypedStorage):
                return None
            storage: Any = getattr(each, "_untyped_storage", each)
            if storage.device.type != "meta" and part().mark_of_storage(storage._cdata):
                found.append(storage)
            return True

    class Nowhere:
        def write(self, data: bytes) -> None:
            pass

    Finder(Nowhere()).dump(saved)
    return found


def _refuse(path: str | None) -> NoReturn:
    ending.tell_judge("save", paths=[path or os.devnull + "."])
    ending.end("save", f"before saving skipped values{f' to {path}' if path else ''}")


def _of_safetensors(module: ModuleType) -> None:
    def check(tensors: Iterable[Any], path: str | None) -> None:
        if any(isinstance(each, torch.Tensor) and is_skipped(each) for each in tensors):
            _refuse(path)
        if path:
            ending.tell_judge("open", paths=[path], flags=os.O_CREAT | os.O_TRUNC)

    @wrap(module, "save_file")
    def save_file(
        original: Callable[..., Any], tensors: Any, filename: Any, *given: Any, **named: Any
    ) -> Any:
        check(tensors.values(), _path_of(filename))
        return original(tensors, filename, *given, **named)

    @wrap(module, "save")
    def save(original: Callable[..., Any], tensors: Any, *given: Any, **named: Any) -> Any:
        check(tensors.values(), None)
        return original(tensors, *given, **named)
