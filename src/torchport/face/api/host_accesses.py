"""Showing the checker the reads of a tensor's bytes that call no operator."""

from collections.abc import Callable
from typing import Any

import torch

from torchport.dispatch.shim import Native
from torchport.face.patching import wrap


def install(checker: Native) -> None:
    @wrap(torch.Tensor, "tolist")
    def tolist(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
        checker.note_host_read(tensor._cdata)
        return original(tensor)

    @wrap(torch.Tensor, "numpy")
    def numpy(original: Callable[..., Any], tensor: torch.Tensor, **options: object) -> Any:
        array = original(tensor, **options)
        if tensor.is_cpu:
            checker.note_host_read(tensor._cdata)
        if type(array).__module__ != "numpy" or not checker.is_pinned(array.__array_interface__["data"][0]):
            return array
        from torchport.face.third_party import numpy_views

        return numpy_views.watched(array, checker.note_host_bytes)

    # torch.save asks this of each storage that it is about to write, and pickle uses torch.save.
    @wrap(torch.serialization, "location_tag")
    def location_tag(original: Callable[..., str], storage: Any) -> str:
        tag = original(storage)
        untyped = getattr(storage, "_untyped_storage", storage)
        if untyped.device.type == "cpu" and not torch.serialization._serialization_tls.skip_data:
            checker.note_host_bytes(
                "torch.save or pickle", untyped.data_ptr(), untyped.nbytes(), [], [], False
            )
        return tag
