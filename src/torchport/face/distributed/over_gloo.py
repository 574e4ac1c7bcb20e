"""The transport of every driver: gloo, on the device's bytes if the CPU can address them, else on copies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch import naming
from torchport.face.distributed import work
from torchport.face.distributed.algorithms import Peers, as_bytes, as_sent, explaining_failures, store
from torchport.face.distributed.transport import ByRank, Reduction, Tensors, Transfer, Transport
from torchport.face.host_work import run_on_host


def _on_cpu(reduction: Reduction) -> Reduction:
    op, factor = reduction
    return Reduction(op, factor.cpu().reshape(()) if isinstance(factor, Tensor) else factor)


class OverGloo(Transport):
    """A graph keeps the functions that go to `run_on_host`, so they hold none of the call's tensors."""

    def __init__(self, name: str, peers: Peers) -> None:
        self._name, self._peers = name, peers

    def all_reduce(self, tensors: Tensors, reduction: Reduction) -> None:
        reduction = _on_cpu(reduction)

        def compute(tensors: Tensors, _: Tensors) -> None:
            for tensor in tensors:
                store(tensor, self._peers.reduced(as_sent(tensor), *reduction))

        run_on_host(self._name, tensors, (), compute)

    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None:
        if self._peers.rank == root:
            return self.all_reduce([tensor], reduction)
        reduction = _on_cpu(reduction)
        run_on_host(
            self._name, (), [tensor], lambda _, b: self._peers.reduced(as_sent(b[0]).clone(), *reduction)
        )

    def broadcast(self, tensor: Tensor, root: int) -> None:
        outputs, inputs = ([], [tensor]) if self._peers.rank == root else ([tensor], [])
        run_on_host(self._name, outputs, inputs, lambda a, b: self._peers.broadcast((a or b)[0], root))

    def all_gather(self, outputs: Tensors, inputs: Tensors) -> None:
        run_on_host(self._name, outputs, inputs, lambda a, b: list(map(self._peers.gather_flat, a, b)))

    def reduce_scatter(self, outputs: Tensors, inputs: Tensors, reduction: Reduction) -> None:
        reduction, peers = _on_cpu(reduction), self._peers

        def compute(output: Tensor, input: Tensor) -> None:
            total = peers.reduced(as_sent(input).clone(), *reduction)
            store(output, total.view(peers.size, output.numel())[peers.rank])

        run_on_host(self._name, outputs, inputs, lambda a, b: list(map(compute, a, b)))

    def reduce_scatter_parts(self, output: Tensor, parts: Tensors, reduction: Reduction) -> None:
        reduction, peers = _on_cpu(reduction), self._peers

        def compute(results: Tensors, parts: Tensors) -> None:
            total = peers.reduced(torch.cat([part.reshape(-1) for part in parts]), *reduction)
            results[0].copy_(total.split([part.numel() for part in parts])[peers.rank].view_as(results[0]))

        run_on_host(self._name, [output], parts, compute)

    def exchange(self, outputs: ByRank, inputs: ByRank) -> None:
        sources, destinations = list(outputs), list(inputs)

        def compute(received: Tensors, sent: Tensors) -> None:
            self._peers.exchange(
                dict(zip(sources, received, strict=True)), dict(zip(destinations, sent, strict=True))
            )

        run_on_host(self._name, list(outputs.values()), list(inputs.values()), compute)

    def exchange_flat(
        self, output: Tensor, input: Tensor, counts: Sequence[int], sent: Sequence[int]
    ) -> None:
        run_on_host(
            self._name, [output], [input], lambda a, b: self._peers.exchange_flat(a[0], b[0], counts, sent)
        )

    def transfer(self, transfers: Sequence[Transfer]) -> list[Any]:
        if naming.device_module().is_current_stream_capturing():
            raise NotImplementedError(
                f"torchport cannot capture {self._name} in a graph. Move it out of the capture."
            )
        if any(transfer.peer == self._peers.rank for transfer in transfers):
            raise NotImplementedError("torchport cannot send from a rank to itself. Use copy_().")
        return [
            (self._send if sends else self._receive)(tensor, peer, tag)
            for tensor, peer, tag, sends in transfers
        ]

    def _send(self, tensor: Tensor, destination: int | None, tag: int) -> Any:
        sent: list[Tensor] = []
        run_on_host("c10d::send", (), [tensor], lambda _, b: sent.append(as_bytes(b[0]).clone()))
        transfer = self._peers.backend.send(sent, destination, tag)

        def finish() -> int:
            with explaining_failures(self._peers.rank):
                transfer.wait()
            return self._peers.rank

        return work.in_background(naming.device_module().current_stream(tensor.device), [tensor], finish)

    def _receive(self, tensor: Tensor, source: int | None, tag: int) -> Any:
        backend, places = self._peers.backend, []
        data = torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
        # The write is seen from now on, whenever the data comes.
        run_on_host("c10d::recv_", [tensor], (), lambda a, _: places.append(a[0]))
        transfer = (
            backend.recv_anysource([data], tag) if source is None else backend.recv([data], source, tag)
        )

        def finish() -> int:
            with explaining_failures(self._peers.rank):
                transfer.wait()
            store(places[0], data)
            if places[0].data_ptr() != tensor.data_ptr():
                tensor.data.copy_(places[0])
            return int(transfer._source_rank())

        return work.in_background(naming.device_module().current_stream(tensor.device), [tensor], finish)
