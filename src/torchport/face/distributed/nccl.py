"""ProcessGroupNCCL: a gloo backend under NCCL's name, with NCCL's options. links.py picks the transport."""

import contextlib
import ipaddress
import os
import socket
import sys
import weakref
from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from torchport.dispatch import naming, releases
from torchport.face.distributed.algorithms import Peers
from torchport.face.distributed.links import Links, follows_nccl
from torchport.face.patching import add, do_nothing, provide, replace, unsupported, wrap

_VERSION = (2, 28, 9)  # the one that torch 2.11 comes with
_DEFAULT_TIMEOUT = timedelta(minutes=10)
_Gloo: Any = dist.ProcessGroupGloo

# Only C++ refers to a group's backend, and would hand it back without its Python class.
_backends: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()


def choose_interface(pattern: str, names: list[str]) -> str | None:
    """As NCCL_SOCKET_IFNAME does: a list of prefixes, of whole names after "=", and "^" to leave out."""
    excludes, pattern = pattern.startswith("^"), pattern.removeprefix("^")
    exact, entries = pattern.startswith("="), pattern.removeprefix("=").split(",")
    matches = [
        name for entry in entries for name in names if (name == entry if exact else name.startswith(entry))
    ]
    if excludes:
        matches = sorted((name for name in names if name not in matches), key=lambda name: name == "lo")
    return next(iter(matches), None)


def _address_towards(host: str) -> str | None:
    with contextlib.suppress(OSError):
        family, kind, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # picks a route, and sends nothing
            return str(probe.getsockname()[0])
    return None


def _network_devices() -> list[object]:
    """gloo goes by the host's name, which often stands for an address that no other machine can reach."""
    if chosen := os.environ.get("GLOO_SOCKET_IFNAME"):
        return [_Gloo.create_device(interface=name) for name in chosen.split(",")]
    names = [name for _, name in socket.if_nameindex()]
    pattern = os.environ.get("NCCL_SOCKET_IFNAME")
    if pattern and (name := choose_interface(pattern, names)):
        with contextlib.suppress(RuntimeError):  # it has no address
            return [_Gloo.create_device(interface=name)]
    master = os.environ.get("MASTER_ADDR", "")
    address = _address_towards(master) if master else None
    if address and (not ipaddress.ip_address(address).is_loopback or master in ("localhost", address)):
        return [_Gloo.create_device(hostname=address)]
    return [_Gloo.create_default_device()]


def _copy_options(options: Any, memo: object = None) -> Any:
    """PyTorch copies a group's options to split it."""
    copied = type(options)()
    for name in ("_devices", "_threads", "_timeout", "global_ranks_in_group", "group_name"):
        setattr(copied, name, getattr(options, name))
    for name, value in getattr(options, "__dict__", {}).items():
        setattr(copied, name, value)
    return copied


class ProcessGroupNCCL(_Gloo):  # type: ignore[misc]
    NCCLConfig = SimpleNamespace

    class Options(_Gloo._Options):  # type: ignore[misc]
        """NCCL's own tune its kernels. They are kept, and change nothing."""

        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__()
            self._devices = _network_devices()
            self._timeout = _DEFAULT_TIMEOUT
            self.is_high_priority_stream = is_high_priority_stream
            self.config = SimpleNamespace()

    def __init__(
        self,
        store: object,
        rank: int,
        size: int,
        options: "Options | timedelta | None" = None,
        device: object = None,
    ) -> None:
        if not isinstance(options, self.Options):
            timeout, options = options, self.Options()
            options._timeout = timeout or _DEFAULT_TIMEOUT
        super().__init__(store, rank, size, _copy_options(options))

    def name(self) -> str:
        return "nccl"

    def split(self, store: object, ranks: list[int], options: Options) -> "ProcessGroupNCCL":
        """Only the new group's members call it."""
        return type(self)(store, ranks.index(self.rank()), len(ranks), options)

    perform_nocolor_split = _group_start = _group_end = _set_enable_nan_check = do_nothing
    register_mem_pool = deregister_mem_pool = do_nothing  # only a way to save copies


class ProcessGroupXCCL(ProcessGroupNCCL):
    def name(self) -> str:
        return "xccl"


def _follow_groups(links: Links) -> None:
    """A group's communicators start with it if it is bound to a device, and end with it."""

    def connect(group: Any, backend: Any, device: torch.device) -> None:
        peers = Peers(backend, -1)
        links.connect(group, peers, device.index, range(peers.size))

    def connect_early(backend: Any, device: torch.device) -> None:
        for group in [group for group, own in _backends.items() if own is backend]:
            connect(group, backend, device)

    @wrap(dist.ProcessGroup, "split_group")
    def split_group(original: Any, *arguments: object, **options: object) -> Any:
        group = original(*arguments, **options)  # its backends are made in C++, as plain gloo
        if group is not None and follows_nccl(group):
            _backends[group] = backend = group._get_backend(torch.device(naming.device_type()))
            if device := getattr(arguments[0], "bound_device_id", None):
                connect(group, backend, device)
        return group

    for name in ("shutdown", "abort"):

        @wrap(dist.ProcessGroup, name)
        def close(original: Any, group: Any, waits: bool = name == "shutdown") -> None:
            links.close(group, waits)
            original(group)

    def takes_batches(backend: Any) -> bool:
        return links.may_use_a_library and any(own is backend for own in _backends.values())

    add(ProcessGroupNCCL, eager_connect_single_device=connect_early)
    add(_Gloo, supports_coalescing=property(takes_batches))


def install(load_parts: Callable[[], object], links: Links) -> None:
    register = dist.ProcessGroup._register_backend

    def register_and_keep(group: Any, device: torch.device, backend_type: Any, backend: Any = None) -> None:
        register(group, device, backend_type, backend)
        if isinstance(backend, ProcessGroupNCCL):
            _backends[group] = backend
            load_parts()  # now, or the first collective would spend its timeout on compiling

    replace(dist.ProcessGroup, _register_backend=register_and_keep)
    _follow_groups(links)
    add(_Gloo._Options, __copy__=_copy_options, __deepcopy__=_copy_options)
    c10d = sys.modules["torch.distributed.distributed_c10d"]
    backend = ProcessGroupNCCL if naming.device_type() == "cuda" else ProcessGroupXCCL
    for module in (dist, c10d, sys.modules["torch._C._distributed_c10d"]):
        provide(module, **{backend.__name__: backend})
    if backend is ProcessGroupNCCL:
        _announce_nccl(c10d)
    else:
        replace(c10d, _XCCL_AVAILABLE=True, _NCCL_AVAILABLE=False)


def _announce_nccl(c10d: object) -> None:
    if releases.since(2, 14):
        provide(c10d, ProcessGroupNCCL2=ProcessGroupNCCL, ProcessGroupNCCLLazy=ProcessGroupNCCL)
    replace(c10d, _NCCL_AVAILABLE=True, default_pg_nccl_timeout=_DEFAULT_TIMEOUT)
    replace(dist.constants, default_pg_nccl_timeout=_DEFAULT_TIMEOUT)

    for name in [name for name in vars(torch._C) if name.startswith("_nccl_")]:
        add(torch._C, **{name: unsupported("torch.cuda.nccl", "Use torch.distributed or torch.cuda.comm.")})
    major, minor, patch = _VERSION
    provide(torch._C, _nccl_version=lambda: major << 32 | minor << 16 | patch, _nccl_version_suffix=bytes)
