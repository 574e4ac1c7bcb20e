"""A dry run's collectives: among real ranks, and in a world of which only the first rank runs."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from torchport.errors import TorchportError
from torchport.face.distributed import collectives
from torchport.face.distributed.algorithms import Peers
from torchport.face.holdings import part
from torchport.face.host_work import run_on_host
from torchport.face.patching import do_nothing, replace, wrap

_REAL, _DERIVED, _HOLLOW = range(3)  # as in parts/memory/marks.h


def install(size: int | None) -> None:
    collectives.in_a_dry_run = _run_collective
    if size:
        _stand_for_all(size)


class _Twins(Peers):
    """Ranks that do not run. Each is taken to hold what this one does."""

    def _run(self, method: str, options: Any, *arguments: Any, **settings: Any) -> None:
        if method == "allreduce" and settings["reduceOp"] == dist.ReduceOp.SUM:
            arguments[0][0].mul_(self.size)
        elif method in ("_allgather_base", "alltoall_base") and len(arguments[1]):
            received, sent = arguments[:2]
            received.copy_(sent.repeat(-(-len(received) // len(sent)))[: len(received)])


def _stand_for_all(size: int) -> None:
    collectives.imagined_peers = _Twins
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    c10d = dist.distributed_c10d

    @wrap(c10d, "init_process_group")
    def join(original: Callable[..., None], backend: object = None, *given: Any, **named: Any) -> None:
        asked = given[2] if len(given) > 2 else named.get("world_size", -1)
        if asked not in (-1, None, size):
            raise TorchportError(f"torchport: the program asks for {asked} ranks, and --world for {size}.")
        original("fake", rank=0, world_size=size, store=fake.FakeStore())

    @wrap(c10d, "_new_process_group_helper")
    def new_group(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """Whichever backend it names. Its options would be that backend's."""
        named.update({"backend_options": None} if "backend_options" in named else {})
        return original(*given[:3], dist.Backend("fake"), *given[4:], **named)

    replace(dist, init_process_group=c10d.init_process_group)
    replace(dist.device_mesh, init_process_group=c10d.init_process_group)


def _run_collective(
    name: str, peers: Peers, outputs: Sequence[Tensor], inputs: Sequence[Tensor], run: Callable[[], None]
) -> None:
    """All ranks skip it if one would. An output with no inputs is read too."""
    marks = [part().mark_of(each._cdata) for each in inputs or outputs]
    is_large = any(part().is_large(each._cdata) for each in (*outputs, *inputs))
    was_inside = part().set_inside(True)
    try:
        mark = max(
            peers.share(bytes([_HOLLOW if is_large else max(marks, default=_REAL)]), range(peers.size))
        )[0]
        run_on_host(name, outputs, inputs, do_nothing) if mark == _HOLLOW else run()
    finally:
        part().set_inside(was_inside)
    for output in outputs:
        if mark == _HOLLOW:
            part().leave_skipped(output._cdata)
        else:
            part().mark_as_written(output._cdata, mark)
