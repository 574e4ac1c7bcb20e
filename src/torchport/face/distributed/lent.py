"""Under `--driver borrow`, the lender's process group stands where NCCL does."""

import collections
import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchport.dispatch.borrowed import BorrowedDriver
from torchport.dispatch.shim import Native
from torchport.drivers.nccl import CONSTANTS
from torchport.face.distributed.algorithms import Peers
from torchport.face.distributed.communicators import Request
from torchport.face.distributed.links import SLOW, Library, Links
from torchport.face.distributed.over_nccl import OPS, TYPES
from torchport.face.distributed.transport import Tensors

_c10d: Any = torch._C._distributed_c10d
_DTYPES = {CONSTANTS[name]: dtype for dtype, name in TYPES.items() if dtype != torch.bool}
_OPS = {CONSTANTS[name]: op for op, name in (OPS | {dist.ReduceOp.SUM: "ncclSum"}).items()}


class LentCommunicator:
    """Its methods that are named as NCCL's functions take their arguments, and answer a work."""

    def __init__(
        self,
        driver: BorrowedDriver,
        native: Native,
        backend: Any,
        members: Sequence[int],
        rank: int,
        device: int,
    ) -> None:
        self.members, self.rank, self.device = members, rank, device
        self._part, self._native, self._backend = driver.part, native, backend
        self._timeout = timedelta()

    def queue(
        self, name: str, requests: Sequence[Request], outputs: Tensors, inputs: Tensors, timeout: timedelta
    ) -> None:
        def start_all() -> None:
            # Sends and receives that wait for each other must start together.
            is_batch = len(requests) > 1 and requests[0][0] in ("ncclSend", "ncclRecv")
            if is_batch:
                self._backend._start_coalescing()
            works = [getattr(self, function)(*arguments) for function, *arguments in requests]
            for work in [self._backend._end_coalescing()] if is_batch else works:
                work.wait()  # the current stream does, and the CPU does not

        self._timeout = timeout
        self._native.begin_library_call(name, self.device, outputs, inputs)
        self._part.call_on(self.device, start_all)

    def destroy(self) -> None:
        self._part.call(self._backend.shutdown)

    def abort(self) -> None:
        self._part.call(self._backend.abort)

    def ncclAllReduce(self, sent: int, received: int, count: int, dtype: int, op: int) -> Any:
        options = self._options(_c10d.AllreduceOptions, reduceOp=_OPS[op])
        return self._backend.allreduce([self._in_place(sent, received, count, dtype)], options)

    def ncclReduce(self, sent: int, received: int, count: int, dtype: int, op: int, root: int) -> Any:
        options = self._options(_c10d.ReduceOptions, reduceOp=_OPS[op], rootRank=root)
        return self._backend.reduce([self._in_place(sent, received, count, dtype)], options)

    def ncclBroadcast(self, sent: int, received: int, count: int, dtype: int, root: int) -> Any:
        options = self._options(_c10d.BroadcastOptions, rootRank=root)
        return self._backend.broadcast([self._in_place(sent, received, count, dtype)], options)

    def ncclAllGather(self, sent: int, received: int, count: int, dtype: int) -> Any:
        whole, part = (
            self._tensor(received, count * len(self.members), dtype),
            self._tensor(sent, count, dtype),
        )
        return self._backend._allgather_base(whole, part, self._options(_c10d.AllgatherOptions))

    def ncclReduceScatter(self, sent: int, received: int, count: int, dtype: int, op: int) -> Any:
        whole, part = (
            self._tensor(sent, count * len(self.members), dtype),
            self._tensor(received, count, dtype),
        )
        options = self._options(_c10d.ReduceScatterOptions, reduceOp=_OPS[op])
        return self._backend._reduce_scatter_base(part, whole, options)

    def ncclSend(self, address: int, count: int, dtype: int, peer: int) -> Any:
        return self._backend.send([self._tensor(address, count, dtype)], peer, 0)

    def ncclRecv(self, address: int, count: int, dtype: int, peer: int) -> Any:
        return self._backend.recv([self._tensor(address, count, dtype)], peer, 0)

    def _options(self, kind: Callable[[], Any], **fields: object) -> Any:
        options = kind()
        for name, value in (fields | {"timeout": self._timeout}).items():
            setattr(options, name, value)
        return options

    def _tensor(self, address: int, count: int, code: int) -> Tensor:
        dtype = _DTYPES[code]
        lent: Tensor = self._part.lend_bytes(address, count * dtype.itemsize, self.device)
        return lent.view(dtype)

    def _in_place(self, sent: int, received: int, count: int, code: int) -> Tensor:
        tensor = self._tensor(received, count, code)
        return tensor if sent == received else tensor.copy_(self._tensor(sent, count, code))


class LentLinks(Links):
    def __init__(self, driver: BorrowedDriver, part: Callable[[], Native]) -> None:
        super().__init__(driver, part)
        self._borrowed = driver
        self._opened: collections.Counter[str] = collections.Counter()

    @functools.cached_property
    def _library(self) -> Library | str:
        name = self._borrowed.facts.process_group
        if not hasattr(_c10d, name):
            return f"this PyTorch was built without {name}, {SLOW}"
        return Library(name, self._open_lent)

    def _open_lent(self, group: Any, peers: Peers, device: int, members: Sequence[int]) -> LentCommunicator:
        name = f"torchport/{list(members)}"
        self._opened[key := f"{group.group_name}/{name}"] += 1  # a rank may come again with another card
        store = _c10d.PrefixStore(f"{name}/{self._opened[key]}", group.get_group_store())
        kind = getattr(_c10d, self._borrowed.facts.process_group)
        backend = self._borrowed.part.call_on(
            device, lambda: kind(store, members.index(peers.rank), len(members))
        )
        return LentCommunicator(self._borrowed, self._part(), backend, members, peers.rank, device)

    def _card(self, device: int) -> bytes:
        return str(self._borrowed.describe(device, {})["uuid"]).encode()
