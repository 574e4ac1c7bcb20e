"""Choosing a transport. The ranks agree on it over gloo, when they first work together on their cards."""

import functools
import hashlib
import os
import socket
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch.distributed as dist

from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.drivers.nccl import ID_BYTES, Installation, Nccl, NcclError
from torchport.errors import TorchportError, say_once
from torchport.face.distributed.algorithms import Peers
from torchport.face.distributed.communicators import Communicator, Queueing
from torchport.face.distributed.over_gloo import OverGloo
from torchport.face.distributed.over_nccl import OverNccl
from torchport.face.distributed.transport import Transport

VARIABLE = "TORCHPORT_COLLECTIVES"
SLOW = "so collectives go through the CPU, which is far slower and cannot be captured."
_CARD = "uuid", "pci_domain_id", "pci_bus_id", "pci_device_id"


class _Offer(IntEnum):
    READY = 0
    WANTS_GLOO = 1
    LACKS_LIBRARY = 2


class Library(NamedTuple):
    name: str
    open: Callable[[Any, Peers, int, Sequence[int]], Queueing]  # all members call it together


def follows_nccl(group: Any) -> bool:
    return group.name() in ("nccl", "xccl")


class Links:
    """As in PyTorch, a send outside a batch has a communicator for its two ranks alone, unless the group was
    bound to a device when it was made. Every other call has one for the whole group."""

    def __init__(self, driver: Driver, part: Callable[[], Native]) -> None:
        self._driver, self._part = driver, part
        self._known: dict[Any, dict[tuple[Sequence[int], int], Queueing | None]] = {}  # None for gloo

    @functools.cached_property
    def _installation(self) -> Installation | None:
        return self._driver.collectives()

    @functools.cached_property
    def _library(self) -> Library | str:
        """Or why there is none."""
        assert self._installation
        name, path, remedy = self._installation
        if not path:
            return f"{name} is not installed, {SLOW} {remedy}"
        try:
            return Library(name, functools.partial(self._open, Nccl(name, path)))
        except (OSError, AttributeError) as error:
            return f"{name} cannot be loaded ({error}), {SLOW} {remedy}"

    @property
    def may_use_a_library(self) -> bool:
        if (choice := os.environ.get(VARIABLE, "")) not in ("", "auto", "gloo"):
            raise TorchportError(f"{VARIABLE} is {choice!r}. Choose auto or gloo.")
        return bool(self._driver.capabilities.lender) or self._installation is not None

    def members(self, group: Any, peers: Peers, partner: int | None = None) -> Sequence[int]:
        """Those of a call's communicator. `partner` is the other rank of a send outside a batch."""
        if partner in (None, peers.rank) or group.bound_device_id or not self.may_use_a_library:
            return range(peers.size)
        return min(partner, peers.rank), max(partner, peers.rank)

    def transport(
        self, name: str, group: Any, peers: Peers, device: int, members: Sequence[int]
    ) -> Transport:
        communicator = self.connect(group, peers, device, members)
        return OverNccl(name, communicator, peers.timeout) if communicator else OverGloo(name, peers)

    def connect(
        self, group: Any, peers: Peers, device: int, members: Sequence[int], is_a_guess: bool = False
    ) -> Queueing | None:
        """All members call it together. If the device `is_a_guess`, the rank may yet choose another."""
        if not self.may_use_a_library or not follows_nccl(group):
            return None
        known, key = self._known.setdefault(group, {}), (members, device)
        if key in known or (is_a_guess and any(members == others for others, _ in known)):
            return known.get(key)
        wants_gloo = os.environ.get(VARIABLE) == "gloo"
        offer = (
            _Offer.WANTS_GLOO if wants_gloo else _Offer(_Offer.LACKS_LIBRARY * isinstance(self._library, str))
        )
        answers = peers.share(bytes([offer]) + self._card(device), members)
        offers, is_first = [answer[0] for answer in answers], peers.rank == members[0]
        if any(offers):
            if _Offer.WANTS_GLOO not in offers and peers.rank == members[offers.index(_Offer.LACKS_LIBRARY)]:
                say_once(f"warning: {self._library}")
            known[key] = None
            return None
        library = self._library
        assert isinstance(library, Library)
        if len(set(answers)) < len(answers):
            if not is_a_guess:
                known[key] = None
                if is_first:
                    say_once(f"warning: two ranks share a card, which {library.name} does not allow, {SLOW}")
            return None
        known[key] = library.open(group, peers, device, members)
        return known[key]

    def close(self, group: Any, waits: bool) -> None:
        for communicator in filter(None, self._known.pop(group, {}).values()):
            (communicator.destroy if waits else communicator.abort)()

    def _open(self, library: Nccl, group: Any, peers: Peers, device: int, members: Sequence[int]) -> Queueing:
        try:
            identity = library.new_id() if peers.rank == members[0] else bytes(ID_BYTES)
        except NcclError as error:
            raise dist.DistBackendError(f"{error}. Set {VARIABLE}=gloo to go through the CPU.") from None
        identity = peers.share(identity, members)[0]
        return Communicator(library, self._part(), identity, members, peers.rank, device)

    def _card(self, device: int) -> bytes:
        properties = self._part().driver_properties(device)
        return hashlib.sha256(repr([socket.gethostname(), *map(properties.get, _CARD)]).encode()).digest()
