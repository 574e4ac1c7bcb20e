"""The transport of NCCL and RCCL. Its work is queued on the current stream, so a graph can capture it."""

import itertools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchport.dispatch import naming
from torchport.drivers.nccl import CONSTANTS
from torchport.face.distributed import work
from torchport.face.distributed.algorithms import as_sent
from torchport.face.distributed.communicators import Queueing, Request
from torchport.face.distributed.transport import ByRank, Reduction, Tensors, Transfer, Transport

TYPES = {
    torch.bool: "ncclUint8",
    torch.uint8: "ncclUint8",
    torch.int8: "ncclInt8",
    torch.int: "ncclInt32",
    torch.long: "ncclInt64",
    torch.half: "ncclFloat16",
    torch.bfloat16: "ncclBfloat16",
    torch.float: "ncclFloat32",
    torch.double: "ncclFloat64",
}
_Op = dist.ReduceOp
OPS = {_Op.PRODUCT: "ncclProd", _Op.MAX: "ncclMax", _Op.MIN: "ncclMin", _Op.AVG: "ncclAvg"}
_BYTES = CONSTANTS["ncclUint8"]


def _as_real(tensor: Tensor) -> Tensor:
    return as_sent(tensor).view(tensor.dtype.to_real()) if tensor.is_complex() else tensor


def _addends(tensor: Tensor, factor: Tensor | float | None) -> Tensor:
    """In a dtype that the library adds, and in the same order of memory."""
    if tensor.dtype not in TYPES:
        tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
    if factor is None:
        return tensor
    return tensor * (factor.reshape(()) if isinstance(factor, Tensor) else factor)


class OverNccl(Transport):
    def __init__(self, name: str, communicator: Queueing, timeout: timedelta) -> None:
        self._name, self._communicator, self._timeout = name, communicator, timeout
        self._rank = communicator.rank

    def all_reduce(self, tensors: Tensors, reduction: Reduction) -> None:
        self._reduce("ncclAllReduce", [(tensor, tensor, ()) for tensor in tensors], reduction)

    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None:
        self._reduce("ncclReduce", [(tensor if self._rank == root else None, tensor, (root,))], reduction)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        outputs, inputs = ([], [tensor]) if self._rank == root else ([tensor], [])
        address = tensor.data_ptr()
        self._queue([("ncclBroadcast", address, address, tensor.nbytes, _BYTES, root)], outputs, inputs)

    def all_gather(self, outputs: Tensors, inputs: Tensors) -> None:
        pairs = zip(outputs, inputs, strict=True)
        self._queue(
            [("ncclAllGather", b.data_ptr(), a.data_ptr(), b.nbytes, _BYTES) for a, b in pairs],
            outputs,
            inputs,
        )

    def all_gather_parts(self, parts: Tensors, input: Tensor) -> None:
        if any(part.numel() != input.numel() for part in parts):
            return super().all_gather_parts(parts, input)
        whole = input.new_empty(len(parts), input.numel())
        self.all_gather([whole], [input.contiguous()])
        for part, row in zip(parts, whole, strict=True):
            part.copy_(row.view(part.shape))

    def reduce_scatter(self, outputs: Tensors, inputs: Tensors, reduction: Reduction) -> None:
        self._reduce(
            "ncclReduceScatter", [(*pair, ()) for pair in zip(outputs, inputs, strict=True)], reduction
        )

    def reduce_scatter_parts(self, output: Tensor, parts: Tensors, reduction: Reduction) -> None:
        total = output if output.is_contiguous() else output.new_empty(output.shape)
        if all(part.numel() == output.numel() for part in parts):
            self.reduce_scatter([total], [torch.cat([part.reshape(-1) for part in parts])], reduction)
        else:
            jobs = [
                (total if root == self._rank else None, x.contiguous(), (root,))
                for root, x in enumerate(parts)
            ]
            self._reduce("ncclReduce", jobs, reduction)
        if total is not output:
            output.copy_(total)

    def exchange(self, outputs: ByRank, inputs: ByRank) -> None:
        landings = {rank: x if x.is_contiguous() else x.new_empty(x.shape) for rank, x in outputs.items()}
        sent = {rank: x.contiguous() for rank, x in inputs.items()}
        requests = [
            self._request(x.data_ptr(), x.nbytes, rank, sends=side is sent)
            for side in (sent, landings)
            for rank, x in side.items()
        ]
        self._queue(requests, list(landings.values()), list(sent.values()))
        for rank, output in outputs.items():
            if landings[rank] is not output:
                output.copy_(landings[rank])

    def exchange_flat(
        self, output: Tensor, input: Tensor, counts: Sequence[int], sent: Sequence[int]
    ) -> None:
        requests = [
            self._request(start, size, rank, sends)
            for tensor, sizes, sends in ((input, sent, True), (output, counts, False))
            for rank, (start, size) in enumerate(
                zip(itertools.accumulate(sizes, initial=tensor.data_ptr()), sizes, strict=False)
            )
        ]
        self._queue(requests, [output], [input])

    def transfer(self, transfers: Sequence[Transfer]) -> list[Any]:
        to_itself = [transfer.sends for transfer in transfers if transfer.peer == self._rank]
        if to_itself.count(True) != to_itself.count(False):
            raise NotImplementedError(
                "a rank can send to itself only in a batch that receives it. Use copy_()."
            )
        requests = [self._request(x.data_ptr(), x.nbytes, peer, sends) for x, peer, _, sends in transfers]
        received, sent = ([x for x, _, _, sends in transfers if sends == side] for side in (False, True))
        self._queue(requests, received, sent)
        stream = naming.device_module().current_stream(self._communicator.device)
        return [work.finished(stream, [transfer.tensor], transfer.peer) for transfer in transfers]

    def _request(self, address: int, size: int, peer: int | None, sends: bool) -> Request:
        return (
            "ncclSend" if sends else "ncclRecv",
            address,
            size,
            _BYTES,
            self._communicator.members.index(peer),
        )

    def _reduce(
        self,
        function: str,
        jobs: Sequence[tuple[Tensor | None, Tensor, tuple[int, ...]]],
        reduction: Reduction,
    ) -> None:
        """A job has its output, if this rank gets one, its input, and the function's further arguments."""
        requests: list[Request] = []
        outputs, inputs, widened = [], [], []
        for output, given, more in jobs:
            input = total = _addends(_as_real(given), reduction.factor)
            if output is not None:
                total = output = _as_real(output)
                if output.dtype != input.dtype:
                    total = torch.empty_like(output, dtype=input.dtype)
                    widened.append((output, total))
                outputs.append(total)
            inputs.append(input)
            op = OPS.get(reduction.op.op, "ncclMax" if input.dtype == torch.bool else "ncclSum")
            how = total.numel(), CONSTANTS[TYPES[input.dtype]], CONSTANTS[op]
            requests.append((function, input.data_ptr(), total.data_ptr(), *how, *more))
        self._queue(requests, outputs, inputs)
        for output, total in widened:
            output.copy_(total)

    def _queue(self, requests: Sequence[Request], outputs: Tensors, inputs: Tensors) -> None:
        self._communicator.queue(self._name, requests, outputs, inputs, self._timeout)
