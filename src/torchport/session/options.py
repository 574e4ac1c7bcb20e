"""What `torchport run`, `activate()` and the pytest plugin make of the same options."""

from collections.abc import Iterable
from typing import Any

from torchport.settings import FileName


def silencing(packages: Iterable[str], origins: Iterable[str], baseline: FileName | None) -> dict[str, Any]:
    """Fields of Settings."""
    known: tuple[str, ...] = ()
    if baseline is not None:
        from torchport.report.baseline import read

        known = read(baseline)
    return {"ignore_packages": _names(packages), "ignore_origins": _names(origins), "baseline": known}


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
