"""Skipped values that reach Python, and so may steer the program or be saved."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils import fetch

from torchport.face.holdings import Holdings, part
from torchport.face.patching import wrap
from torchport.report.channel import Json
from torchport.report.sparing import ending

_MOST_LINES, _MOST_NUMBERS = 200, 64


def is_skipped(tensor: Tensor) -> bool:
    return bool(part().mark_of(tensor._cdata))


class Reads:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._lines = Counter[str]()
        self._computed: set[str] = set()
        self._told: set[object] = set()
        self._printing = threading.local()
        for name in ("tolist", "numpy", "__dlpack__"):
            self._follow(name)
        self._follow_printing()
        _follow_between_processes()
        _compute_while_loading_data()

    def note(self, how: str, what: Any) -> None:
        """As `tell` in parts/memory/values.cpp calls it."""
        if getattr(self._printing, "has_read", None) is not None:
            self._printing.has_read = True
        elif how == "computed":
            self._computed.add(what)
        elif how in ("lent", "shared"):
            self._tell_judge("lend" if how == "lent" else "share")
        else:
            self._lines[json.dumps({**self._holdings.site(), "by": how})] += 1
            if what is not None and len(self._told) < _MOST_NUMBERS:
                self._tell_judge("read", what)

    def summary(self) -> Json:
        lines = [json.loads(line) | {"count": count} for line, count in self._lines.most_common(_MOST_LINES)]
        return {"steered": lines, "computed": sorted(self._computed)}

    def _tell_judge(self, change: str, number: float | None = None) -> None:
        if (change, number) not in self._told:
            self._told.add((change, number))
            ending.tell_judge(change, number=number)

    def _follow_printing(self) -> None:
        """PyTorch's tests of what it prints are not the program's."""

        @wrap(torch._tensor_str, "_str")
        def describe(original: Callable[..., str], *given: Any, **named: Any) -> str:
            before, self._printing.has_read = getattr(self._printing, "has_read", None), False
            try:
                return original(*given, **named)
            finally:
                has_read, self._printing.has_read = self._printing.has_read, before
                if has_read:
                    self.note("text", None)

    def _follow(self, name: str) -> None:
        """These read the bytes with no operator."""

        @wrap(Tensor, name)
        def read(original: Callable[..., Any], tensor: Tensor, *given: Any, **named: Any) -> Any:
            may_copy = name == "tolist" or named.get("force")
            if not is_skipped(tensor) or tensor.layout != torch.strided or not (tensor.is_cpu or may_copy):
                return original(tensor, *given, **named)
            tensor = tensor if tensor.is_cpu else tensor.cpu()
            part().fill_if_hollow(tensor._cdata)
            self.note("array", None)
            self.note("lent" if name == "tolist" or tensor.numel() == 1 else "shared", None)
            return original(tensor, *given, **named)


def _marked(mark: int, rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    storage = rebuild(*arguments)
    part().mark_storage(getattr(storage, "_untyped_storage", storage)._cdata, mark)
    return storage


def _follow_between_processes() -> None:
    reducers: Any = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    reduce = reducers[torch.UntypedStorage]

    def reduce_with_mark(storage: torch.UntypedStorage) -> Any:
        reduced, mark = reduce(storage), part().mark_of_storage(storage._cdata)
        return (_marked, (mark, *reduced)) if mark else reduced

    ForkingPickler.register(torch.UntypedStorage, reduce_with_mark)


def _compute_while_loading_data() -> None:
    """A data set's own code often depends on its values, as where a mask gives boxes."""
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):

        @wrap(fetcher, "fetch")
        def fetch_for_real(original: Callable[..., Any], *given: Any) -> Any:
            before = part().set_loading_data(True)
            try:
                return original(*given)
            finally:
                part().set_loading_data(before)
