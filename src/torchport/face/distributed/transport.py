"""What moves a group's data. collectives.py has checked the arguments, and made its stream current."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

Tensors = Sequence[Tensor]
ByRank = Mapping[int, Tensor]


class Reduction(NamedTuple):
    op: Any  # a ReduceOp
    factor: Tensor | float | None  # of PREMUL_SUM


class Transfer(NamedTuple):
    """A send or a receive."""

    tensor: Tensor
    peer: int | None  # None receives from any
    tag: int
    sends: bool


class Transport(ABC):
    """It serves one call. A tensor without gaps is taken in the order of its memory, as NCCL takes it."""

    @abstractmethod
    def all_reduce(self, tensors: Tensors, reduction: Reduction) -> None: ...

    @abstractmethod
    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None: ...

    @abstractmethod
    def broadcast(self, tensor: Tensor, root: int) -> None: ...

    @abstractmethod
    def all_gather(self, outputs: Tensors, inputs: Tensors) -> None:
        """Each output takes its input from all ranks, one after another."""

    def all_gather_parts(self, parts: Tensors, input: Tensor) -> None:
        """There is a part for each rank, and they may differ in size."""
        self.exchange(dict(enumerate(parts)), dict.fromkeys(range(len(parts)), input))

    @abstractmethod
    def reduce_scatter(self, outputs: Tensors, inputs: Tensors, reduction: Reduction) -> None: ...

    @abstractmethod
    def reduce_scatter_parts(self, output: Tensor, parts: Tensors, reduction: Reduction) -> None: ...

    @abstractmethod
    def exchange(self, outputs: ByRank, inputs: ByRank) -> None:
        """Each is keyed by the rank that it comes from or goes to, and is taken in index order."""

    @abstractmethod
    def exchange_flat(
        self, output: Tensor, input: Tensor, counts: Sequence[int], sent: Sequence[int]
    ) -> None:
        """`counts` and `sent` are the bytes from and to each rank."""

    @abstractmethod
    def transfer(self, transfers: Sequence[Transfer]) -> list[Any]:
        """Starts them all, and answers a work for each."""
