"""NCCL's collectives on CPU tensors, made of the few that gloo has in every release and for every dtype."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_c10d: Any = torch._C._distributed_c10d
_TAG_OF_SHARING = 1  # a group that follows NCCL sends all of its tensors with 0
_GLOO_ADDS = (
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
    torch.int8,
    torch.uint8,
    torch.int,
    torch.long,
)


def as_sent(tensor: Tensor) -> Tensor:
    """Flat, in the order of memory. It is a copy only if the tensor has gaps."""
    is_dense = torch.ops.aten.is_non_overlapping_and_dense(tensor)
    return tensor.as_strided((tensor.numel(),), (1,)) if is_dense else tensor.contiguous().view(-1)


def as_bytes(tensor: Tensor) -> Tensor:
    return as_sent(tensor).view(torch.uint8)


def store(tensor: Tensor, flat: Tensor) -> None:
    """The reverse of `as_sent` or `as_bytes`."""
    flat = flat.view(tensor.dtype)
    if not torch.ops.aten.is_non_overlapping_and_dense(tensor):
        tensor.copy_(flat.view(tensor.shape))
    elif flat.data_ptr() != tensor.data_ptr():
        as_sent(tensor).copy_(flat)


@contextmanager
def explaining_failures(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise dist.DistBackendError(
            f"rank {rank} lost touch with its group. Another rank has died, or has not made the same call "
            f"in time: look for its error first. gloo says: {error}"
        ) from None


class Peers:
    """A group, as one call sees it."""

    def __init__(self, backend: Any, timeout_ms: int) -> None:
        self.backend = backend
        self.rank: int = backend.rank()
        self.size: int = backend.size()
        self._timeout = timedelta(milliseconds=timeout_ms)

    def _run(self, method: str, options: Any, *arguments: object, **settings: object) -> None:
        for name, value in (settings | {"timeout": self._timeout}).items():
            setattr(options, name, value)
        work = getattr(self.backend, method)(*arguments, options)
        with explaining_failures(self.rank):
            work.wait()

    @property
    def timeout(self) -> timedelta:
        return self._timeout if self._timeout > timedelta() else self.backend.options._timeout

    def share(self, data: bytes, members: Sequence[int]) -> list[bytes]:
        """That of each member, all of one length. They are the whole group, or two ranks."""
        own = torch.tensor(list(data), dtype=torch.uint8, device="cpu")
        rows = own.repeat(len(members), 1)
        if isinstance(members, range):
            self.gather_flat(rows, own)
        else:
            other = 1 - members.index(self.rank)
            sending = self.backend.send([own], members[other], _TAG_OF_SHARING)
            with explaining_failures(self.rank):
                self.backend.recv([rows[other]], members[other], _TAG_OF_SHARING).wait()
                sending.wait()
        return [bytes(row) for row in rows.tolist()]

    def barrier(self) -> None:
        self._run("barrier", _c10d.BarrierOptions())

    def broadcast(self, tensor: Tensor, root: int) -> None:
        data = as_bytes(tensor)
        self._run("broadcast", _c10d.BroadcastOptions(), [data], rootRank=root)
        store(tensor, data)

    def reduced(self, flat: Tensor, op: Any, factor: Tensor | float | None) -> Tensor:
        """The result of all ranks, for which `flat` itself may be used."""
        dtype, kind = flat.dtype, op.op
        if flat.is_complex():
            flat = flat.view(dtype.to_real())
        elif dtype not in _GLOO_ADDS:
            flat = flat.float() if flat.is_floating_point() else flat.long()
        averages = kind == dist.ReduceOp.AVG
        if averages and flat.is_floating_point():
            factor = 1 / self.size  # first, so that a sum of 16-bit values cannot overflow
        if factor is not None:
            flat.mul_(factor)
        summed = averages or kind == dist.ReduceOp.PREMUL_SUM
        self._run("allreduce", _c10d.AllreduceOptions(), [flat], reduceOp=dist.ReduceOp.SUM if summed else op)
        if averages and not flat.is_floating_point():
            flat.div_(self.size, rounding_mode="trunc")
        return flat.view(dtype) if dtype.is_complex else flat.to(dtype)

    def gather_flat(self, output: Tensor, input: Tensor) -> None:
        data = as_bytes(output)
        self._run("_allgather_base", _c10d.AllgatherOptions(), data, as_bytes(input).clone())
        store(output, data)

    def exchange_flat(
        self, output: Tensor, input: Tensor, counts: Sequence[int], sent: Sequence[int]
    ) -> None:
        """`counts` and `sent` are the bytes from and to each rank."""
        data = as_bytes(output)
        self._run("alltoall_base", _c10d.AllToAllOptions(), data, as_bytes(input).clone(), counts, sent)
        store(output, data)

    def exchange(self, outputs: dict[int, Tensor], inputs: dict[int, Tensor]) -> None:
        """Each is keyed by the rank that it comes from or goes to."""
        counts, sent = (
            [side[rank].nbytes if rank in side else 0 for rank in range(self.size)]
            for side in (outputs, inputs)
        )
        received = torch.empty(sum(counts), dtype=torch.uint8)
        parts = [as_bytes(inputs[rank].contiguous()) for rank in sorted(inputs)]
        self.exchange_flat(received, torch.cat([received[:0], *parts]), counts, sent)
        for rank, part in enumerate(received.split(counts)):
            if rank in outputs:
                outputs[rank].copy_(part.clone().view(outputs[rank].dtype).view(outputs[rank].shape))
