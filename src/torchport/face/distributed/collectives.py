"""The kernels of the c10d operators on the device. See Note [Collectives and streams] in work.py."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torchport.dispatch import naming
from torchport.dispatch.shim import Native
from torchport.face.distributed import work
from torchport.face.distributed.algorithms import Peers, explaining_failures
from torchport.face.distributed.links import Links, follows_nccl
from torchport.face.distributed.transport import Reduction, Transfer, Transport
from torchport.face.patching import replace, unsupported

_Tensors = Sequence[Tensor]
_NOT_IN_NCCL = (dist.ReduceOp.BAND, dist.ReduceOp.BOR, dist.ReduceOp.BXOR)


class _Batches(threading.local):
    def __init__(self) -> None:
        # By group, the transfers that start when its batch ends, and what then finishes their works.
        self.open: dict[Any, list[tuple[Transfer, Callable[[], None]]]] = {}


_batches = _Batches()
# A dry run sets these: see face/dry_run/world.py.
in_a_dry_run: Callable[..., None] | None = None
imagined_peers: type[Peers] | None = None


class Call:
    """One call of an operator. Each public method serves the operator of its name."""

    def __init__(self, name: str, links: Links, group: Any, timeout_ms: int, is_async: bool) -> None:
        self._name, self._links, self._group, self._is_async = f"c10d::{name}", links, group, is_async
        backend = group._get_backend(torch.device(naming.device_type()))
        self._peers = (imagined_peers or Peers)(backend, timeout_ms)
        self._is_nccl = follows_nccl(group)

    def allreduce_(self, tensors: _Tensors, op: Any, sparse_indices: Tensor | None = None) -> Any:
        if tensors[0].is_sparse:
            return tensors, self._allreduce_sparse(tensors[0], op)
        return tensors, self.allreduce_coalesced_(self._one(tensors), op)

    def allreduce_coalesced_(self, tensors: _Tensors, op: Any) -> Any:
        reduction = self._reduction(op, tensors)
        return self._run(tensors, (), lambda over: over.all_reduce(tensors, reduction))

    def reduce_(self, tensors: _Tensors, op: Any, root: int, root_tensor: int) -> Any:
        reduction, root = self._reduction(op, self._one(tensors)), self._rank(root)
        return self._run(tensors, (), lambda over: over.reduce(tensors[0], reduction, root))

    def broadcast_(self, tensors: _Tensors, root: int, root_tensor: int) -> Any:
        self._check_dense(self._one(tensors))
        root = self._rank(root)
        return tensors, self._run(tensors, (), lambda over: over.broadcast(tensors[0], root))

    def allgather_(self, outputs: Sequence[_Tensors], inputs: _Tensors) -> Any:
        self._check_dense(self._one(inputs))
        self._check_list(outputs[0], inputs[0])
        return outputs, self._run(
            outputs[0], inputs, lambda over: over.all_gather_parts(outputs[0], inputs[0])
        )

    def allgather_coalesced_(self, outputs: Sequence[_Tensors], inputs: _Tensors) -> Any:
        works = [self.allgather_([[of[i] for of in outputs]], [x])[1] for i, x in enumerate(inputs)]
        return works[-1]

    def _allgather_base_(self, output: Tensor, input: Tensor) -> Any:
        return output, self.allgather_into_tensor_coalesced_([output], [input])

    def allgather_into_tensor_coalesced_(self, outputs: _Tensors, inputs: _Tensors) -> Any:
        for output, input in zip(outputs, inputs, strict=True):
            self._check_parts(output, input, "output")
        return self._run(outputs, inputs, lambda over: over.all_gather(outputs, inputs))

    def gather_(self, outputs: Sequence[_Tensors], inputs: _Tensors, root: int) -> Any:
        received = outputs[0] if self._peers.rank == self._rank(root) else ()
        if self._peers.rank == root:
            self._check_list(received, inputs[0])
        return self._run(
            received, inputs, lambda over: over.exchange(dict(enumerate(received)), {root: inputs[0]})
        )

    def gather_into_tensor_(self, output: Tensor, input: Tensor, root: int) -> Any:
        if self._peers.rank != root:
            return output, self.gather_([], [input], root)
        self._check_parts(output, input, "output")
        return output, self.gather_([output.view(self._peers.size, *input.shape).unbind()], [input], root)

    def scatter_(self, outputs: _Tensors, inputs: Sequence[_Tensors], root: int) -> Any:
        sent = inputs[0] if self._peers.rank == self._rank(root) else ()
        if self._peers.rank == root:
            self._check_list(sent, outputs[0])
        return outputs, self._run(
            outputs, sent, lambda over: over.exchange({root: outputs[0]}, dict(enumerate(sent)))
        )

    def reduce_scatter_(self, outputs: _Tensors, inputs: Sequence[_Tensors], op: Any) -> Any:
        self._check_list(inputs[0], outputs[0])
        reduction, parts = self._reduction(op, self._one(outputs)), inputs[0]
        return outputs, self._run(
            outputs, parts, lambda over: over.reduce_scatter_parts(outputs[0], parts, reduction)
        )

    def _reduce_scatter_base_(self, output: Tensor, input: Tensor, op: Any) -> Any:
        return output, self.reduce_scatter_tensor_coalesced_([output], [input], op)

    def reduce_scatter_tensor_coalesced_(self, outputs: _Tensors, inputs: _Tensors, op: Any) -> Any:
        for output, input in zip(outputs, inputs, strict=True):
            self._check_parts(input, output, "input")
        reduction = self._reduction(op, inputs)
        return self._run(outputs, inputs, lambda over: over.reduce_scatter(outputs, inputs, reduction))

    def alltoall_(self, outputs: _Tensors, inputs: _Tensors) -> Any:
        self._check_list(outputs, inputs[0], sized=False)
        self._check_list(inputs, inputs[0], sized=False)
        self._check_dense([*outputs, *inputs])
        return outputs, self._run(
            outputs, inputs, lambda over: over.exchange(dict(enumerate(outputs)), dict(enumerate(inputs)))
        )

    def alltoall_base_(self, output: Tensor, input: Tensor, rows: list[int], rows_sent: list[int]) -> Any:
        self._check_dense([output, input])
        counts = self._bytes_by_rank(output, rows), self._bytes_by_rank(input, rows_sent)
        return self._run([output], [input], lambda over: over.exchange_flat(output, input, *counts))

    def barrier(self, tensor: Tensor, device_ids: list[int]) -> Any:
        device = torch.device(naming.device_type(), device_ids[0]) if device_ids else tensor.device
        stream = work.stream_for(self._group, device)
        stream.synchronize()
        # Programs rely on it to connect a group, before a batch in which only some ranks take part.
        self._links.connect(
            self._group, self._peers, stream.device.index, range(self._peers.size), is_a_guess=True
        )
        self._peers.barrier()
        return work.finished(stream, [tensor])

    def send(self, tensors: _Tensors, destination: int, tag: int) -> Any:
        return self._transfer(tensors, destination, tag, sends=True)

    def recv_(self, tensors: _Tensors, source: int | None, tag: int) -> Any:
        return self._transfer(tensors, source, tag, sends=False)

    def recv_any_source_(self, tensors: _Tensors, tag: int) -> Any:
        if self._is_nccl:
            raise NotImplementedError(
                "ProcessGroupNCCL does not support recvAnysource. Name the sender in `src`."
            )
        return self.recv_(tensors, None, tag)

    def _run(self, outputs: _Tensors, inputs: _Tensors, action: Callable[[Transport], None]) -> Any:
        stream = self._stream([*outputs, *inputs])
        with self._transport(stream, range(self._peers.size)) as transport:
            if in_a_dry_run:
                in_a_dry_run(self._name, self._peers, outputs, inputs, lambda: action(transport))
            else:
                action(transport)
        if not self._is_async:
            naming.device_module().current_stream(stream.device).wait_stream(stream)
        return work.finished(stream, list(outputs or inputs))

    @contextmanager
    def _transport(self, stream: torch.Stream, members: Sequence[int]) -> Iterator[Transport]:
        """None of the user's modes may see what it does."""
        with naming.device_module().stream(stream), torch._C._DisableTorchDispatch(), torch.no_grad():
            yield self._links.transport(self._name, self._group, self._peers, stream.device.index, members)

    def _transfer(self, tensors: _Tensors, peer: int | None, tag: int, sends: bool) -> Any:
        self._check_dense(self._one(tensors))
        transfer = Transfer(tensors[0], peer and self._rank(peer), 0 if self._is_nccl else tag, sends)
        if (batch := _batches.open.get(self._group)) is not None:
            promise, finish = work.promised(self._stream(tensors), list(tensors), peer)
            batch.append((transfer, finish))
            return promise
        members = self._links.members(self._group, self._peers, peer)
        stream = self._stream(tensors, None if isinstance(members, range) else members)
        with self._transport(stream, members) as transport:
            return transport.transfer([transfer])[0]

    def _end_batch(self, device: torch.device) -> Any:
        """Only sends and receives are held back. The work stands for all calls of the batch."""
        batch = _batches.open.pop(self._group, [])
        transfers = [transfer for transfer, _ in batch]
        tensors = [transfer.tensor for transfer in transfers]
        if not batch:
            stream = work.stream_for(self._group, naming.device_module().current_stream(device).device)
            return work.finished(stream, [torch.empty(0, device=stream.device)])
        stream = self._stream(tensors)
        with self._transport(stream, range(self._peers.size)) as transport:
            work.join(transport.transfer(transfers))
        for _, finish in batch:
            finish()
        return work.finished(stream, tensors)

    def _stream(self, tensors: _Tensors, pair: object = None) -> torch.Stream:
        devices = {tensor.device for tensor in tensors}
        if len(devices) > 1 or any(tensor.layout != torch.strided for tensor in tensors):
            raise ValueError(
                f"Tensors must be CUDA and dense, and on one device, but {self._name} got {devices}"
            )
        if self._is_nccl and any(tensor.dtype == torch.int16 for tensor in tensors):
            raise TypeError("Input tensor data type is not supported for NCCL process group: Short")
        stream = work.stream_for(self._group, devices.pop(), pair)
        for tensor in tensors if self._is_async else ():
            tensor.record_stream(stream)
        return stream

    def _allreduce_sparse(self, tensor: Tensor, op: Any) -> Any:
        if self._is_nccl:
            raise ValueError(
                "NCCL does not support all_reduce with sparse tensors. Use dense tensors, or gloo."
            )
        transfer = self._peers.backend.allreduce([tensor.cpu()], op)
        with explaining_failures(self._peers.rank):
            transfer.wait()
        return work.finished(
            naming.device_module().current_stream(tensor.device), [tensor.copy_(transfer.result()[0])]
        )

    def _reduction(self, op: Any, tensors: _Tensors) -> Reduction:
        self._check_dense(tensors)
        if self._is_nccl and op.op in _NOT_IN_NCCL:
            raise ValueError(f"Cannot use ReduceOp.{op.op.name} with NCCL")
        if op.op == dist.ReduceOp.AVG and any(tensor.dtype == torch.bool for tensor in tensors):
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        return Reduction(op, op.__getstate__()[1] if op.op == dist.ReduceOp.PREMUL_SUM else None)

    def _one(self, tensors: _Tensors) -> _Tensors:
        if len(tensors) != 1:
            raise ValueError(f"{self._name} takes one tensor from each process, but got {len(tensors)}")
        return tensors

    def _rank(self, rank: int) -> int:
        if rank not in range(self._peers.size):
            raise ValueError(f"invalid rank {rank} in a group of {self._peers.size}")
        return rank

    def _check_dense(self, tensors: _Tensors) -> None:
        if self._is_nccl and not all(map(torch.ops.aten.is_non_overlapping_and_dense, tensors)):
            raise ValueError(
                "Tensors must be contiguous: NCCL refuses one with gaps. Call .contiguous() first."
            )

    def _check_list(self, tensors: _Tensors, own: Tensor, sized: bool = True) -> None:
        if len(tensors) != self._peers.size:
            raise ValueError(
                f"{self._name} needs a tensor for each of {self._peers.size} ranks, not {len(tensors)}"
            )
        if any(tensor.dtype != own.dtype for tensor in tensors):
            raise TypeError(f"all tensors of {self._name} must have the same type")
        if sized and tensors[self._peers.rank].numel() != own.numel():
            raise ValueError(f"in {self._name}, this rank's tensor and its place in the list differ in size")

    def _check_parts(self, whole: Tensor, part: Tensor, role: str) -> None:
        self._check_dense([whole, part])
        other = "input" if role == "output" else "output"
        if whole.dtype != part.dtype:
            raise TypeError(f"{role} tensor must have the same type as {other} tensor")
        if whole.numel() != part.numel() * self._peers.size:
            raise ValueError(f"{role} tensor size must be equal to world_size times {other} tensor size")

    def _bytes_by_rank(self, tensor: Tensor, rows: list[int]) -> list[int]:
        rows = rows or [len(tensor) // self._peers.size] * self._peers.size
        if len(rows) != self._peers.size or sum(rows) != len(tensor):
            raise RuntimeError(
                f"Split sizes {rows} do not divide {len(tensor)} rows among {self._peers.size} ranks"
            )
        return [count * (tensor.nbytes // max(1, len(tensor))) for count in rows]


def install_batches(links: Links) -> None:
    start, end = dist.ProcessGroup._start_coalescing, dist.ProcessGroup._end_coalescing

    def is_ours(group: Any, device: torch.device) -> bool:
        return device.type == naming.device_type() and isinstance(
            group._get_backend(device), dist.ProcessGroupGloo
        )

    def start_batch(group: Any, device: torch.device) -> None:
        if not is_ours(group, device):
            return start(group, device)
        _batches.open[group] = []

    def end_batch(group: Any, device: torch.device) -> Any:
        if not is_ours(group, device):
            return end(group, device)
        with torch._C.DisableTorchFunction():
            return Call("batch_isend_irecv", links, group, -1, True)._end_batch(device)

    replace(dist.ProcessGroup, _start_coalescing=start_batch, _end_coalescing=end_batch)


def _kernel(part: Callable[[], Native], links: Links, name: str) -> Callable[..., Any]:
    formals = torch._C._get_schema(f"c10d::{name}", "").arguments
    names, defaults = [formal.name for formal in formals], [formal.default_value for formal in formals]
    op, key = f"c10d::{name}", naming.dispatch_key()
    original: Any = unsupported(f"this backend for {naming.device_type()} tensors", 'Use "xccl" or "gloo".')
    if torch._C._dispatch_has_kernel_for_dispatch_key(op, key):
        original = torch.library.get_kernel(op, key).call_boxed

    def kernel(keys: Any, *arguments: Any) -> Any:
        given: dict[str, Any] = dict(zip(names, (*arguments, *defaults[len(arguments) :]), strict=True))
        group = dist.ProcessGroup.unbox(given.pop("process_group"))
        backend = group._get_backend(torch.device(naming.device_type()))
        if not (imagined_peers or isinstance(backend, dist.ProcessGroupGloo)):  # such as "fake"
            return original(keys, *arguments)
        if "reduce_op" in given:
            given["reduce_op"] = part().unbox_reduction(given["reduce_op"])
        given.pop("config", None)  # it only tunes NCCL's kernels
        call = Call(name, links, group, given.pop("timeout", -1), given.pop("async_op", True))
        with torch._C.DisableTorchFunction():
            result = getattr(call, name)(*given.values())
        return (result[0], result[1].boxed()) if isinstance(result, tuple) else result.boxed()

    return kernel


def served() -> list[str]:
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    return [op for op in registered if op.startswith("c10d::") and hasattr(Call, op.removeprefix("c10d::"))]


def kernels(part: Callable[[], Native], links: Links) -> dict[str, Callable[..., Any]]:
    return {op: _kernel(part, links, op.removeprefix("c10d::")) for op in served()}
