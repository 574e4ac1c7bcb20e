"""A call of attention, and what each of its kernels starts from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BITS, FLOAT, INT
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, strided
from torchport.kernels.target import source_file
from torchport.kernels.tensors import Number, Shape, Tensor, Value

LOWEST = "-3.4028234e38f"
# Philox gives each row a key. A draw of its own for each weight would cost several times the products, so the
# column is mixed in by the multiplications of MurmurHash3's last step.
DROPOUT = f"""{source_file("generators/philox.inc")}
TP_FUNCTION u32 key_of_row(u64 seed, u64 offset, u64 row) {{ return philox(seed, row, offset / 4).at[0]; }}
TP_FUNCTION u32 word_for(u32 row_key, u32 column) {{
const u32 start = row_key + column * 0x9e3779b9u, mixed = (start ^ start >> 16) * 0x85ebca6bu;
return (mixed ^ mixed >> 13) * 0xc2b2ae35u;
}}"""


class Window(NamedTuple):
    """How far a query sees behind and ahead of its own place. None, or less than 0, is no limit."""

    behind: int | None = None
    ahead: int | None = None
    aligns_ends: bool = False  # the last query's place is the last key's; else the first's is the first's

    @property
    def limits(self) -> tuple[int | None, int | None]:
        behind, ahead = (None if reach is None or reach < 0 else reach for reach in (self.behind, self.ahead))
        return behind, ahead

    @property
    def hides_keys(self) -> bool:
        return self.limits != (None, None)


class Packing(NamedTuple):
    """Sequences of different lengths. With starts they lie one after another, and the batch's stride is 0."""

    query_starts: Tensor | None = None  # and the end of the last
    key_starts: Tensor | None = None
    key_lengths: Tensor | None = None
    longest_query: int = 0
    longest_key: int = 0
    has_sums_apart: bool = False  # the log-sum-exp is not packed, but has a row for each sequence

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: given for name, given in self._asdict().items() if isinstance(given, Tensor)}


class Draws(NamedTuple):
    """Where the generator stood."""

    seed: Tensor
    offset: Tensor


class ScoreFunctions(Protocol):
    """Code of the program's own that changes and hides scores. Only the kernels on tiles call it."""

    cells: Tensor  # see attention_masks.py

    def scores(self, kernel: Any, name: str) -> str:
        """Statements that change a tile's scaled scores."""

    def slope(self, kernel: Any, slope: str) -> str:
        """A statement that turns the gradient of one changed score into that of the plain one."""


@dataclass(frozen=True)
class Attention:
    """Tensors are (batch, head, position, feature). The bias has a size for each score."""

    plan: Plan
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    scale: float
    window: Window
    packing: Packing
    functions: ScoreFunctions | None = None

    @classmethod
    def checked(
        cls,
        plan: Plan,
        inputs: tuple[Tensor, Tensor, Tensor],
        bias: Tensor | None,
        dropout: Number,
        scale: Number | None,
        window: Window,
        packing: Packing,
    ) -> "Attention":
        query, key, value = inputs
        require(query.rank == key.rank == value.rank == 4, "the query, the key or the value is not 4-D")
        require(query.dtype.unrounded is FLOAT, "the query is not float32, float16 or bfloat16")
        require(query.dtype is key.dtype is value.dtype, "the query, the key and the value differ in dtype")
        require(query.numel and key.numel and value.numel, "the query, the key or the value is empty")
        batches, heads, rows, features = query.sizes
        require(heads % key.sizes[1] == 0, "the key's heads do not divide the query's")
        require(dropout.within(0, 1), "the dropout is not a probability")
        require(
            key.sizes[:3] == value.sizes[:3] and (key.sizes[0], key.sizes[3]) == (batches, features),
            "the shapes of the query, the key and the value do not match",
        )
        require(bias is None or bias.dtype.kind == "real", "the mask is integral or complex")
        require(bias is None or packing.query_starts is None, "packed sequences have a bias")
        for name, given in packing.tensors.items():
            is_right = given.dtype is INT and given.sizes == (batches + name.endswith("starts"),)
            require(is_right, "the sequences' starts or lengths are not one int32 for each")
        bias = bias and bias.expand((batches, heads, rows, key.sizes[2]))
        factor = 1 / math.sqrt(features) if scale is None else scale.value
        return cls(plan, query, key, value, bias, dropout.value, factor, window, packing)

    @property
    def batches(self) -> int:
        return self.query.sizes[0]

    @property
    def heads(self) -> int:
        return self.query.sizes[1]

    @property
    def rows(self) -> int:
        """Of the longest sequence."""
        return min(self.packing.longest_query, self.query.sizes[2]) if self.is_packed else self.query.sizes[2]

    @property
    def columns(self) -> int:
        return min(self.packing.longest_key, self.key.sizes[2]) if self.is_packed else self.key.sizes[2]

    @property
    def is_packed(self) -> bool:
        return self.packing.query_starts is not None

    @property
    def is_causal(self) -> bool:
        behind, ahead = self.window.limits
        return behind is None and ahead == 0 and (not self.window.aligns_ends or self.rows == self.columns)

    @property
    def is_regular(self) -> bool:
        """Whether the sequences are alike, and each query sees all keys or those up to its own place."""
        return not self.packing.tensors and (self.is_causal or not self.window.hides_keys)

    @property
    def score_count(self) -> int:
        return self.batches * self.heads * self.rows * self.columns

    @property
    def result_sizes(self) -> Shape:
        return (*self.query.sizes[:3], self.value.sizes[3])

    @property
    def exp(self) -> str:
        return "fast_exp" if self.query.dtype.size == 2 else "exp"

    @property
    def dropout_values(self) -> dict[str, Value]:
        """A weight is dropped if its random word is below `limit`, and else multiplied by `boost`."""
        return {
            "limit": Value(min(round(self.dropout * 2**32), 2**32 - 1), BITS[4]),
            "boost": Value(1 / (1 - self.dropout) if self.dropout < 1 else 0, FLOAT),
        }

    def per_position(self, like: Tensor, *sizes: int) -> tuple[Shape, Shape]:
        """The sizes of memory for so much at each head and position of `like`, and those of its view."""
        seen = self.batches, self.heads, like.sizes[2], *sizes
        return (1 if self.is_packed else self.batches, *seen[1:]), seen


class Kernel:
    """A tensor whose name ends in "key" or "value" has the keys' positions."""

    def __init__(
        self, call: Attention, writer: Writer, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        self.call, self.writer = call, writer
        self.tensors = {**inputs, **outputs}
        writer.operands({**inputs, **call.packing.tensors}, outputs)
        for name, tensor in {**self.tensors, **call.packing.tensors}.items():
            writer.strides(name, tensor)
        writer.divisor("heads", call.heads)
        writer.divisor("repeats", call.heads // call.key.sizes[1])
        writer.sizes(
            all_rows=call.query.sizes[2],
            all_columns=call.key.sizes[2],
            features=call.query.sizes[3],
            results=call.value.sizes[3],
        )

    def enter(self, plane: str, longest: tuple[str, int] | None = None) -> str:
        """Declares `batch`, `head`, `rows` and `columns`, and moves each tensor to that head's start.

        `longest` names the count that the launch relies on, and the most that it may be.
        """
        call, starts = self.call, {"rows": "0", "columns": "0"}
        lines = [
            f"const Index batch = DIVIDE({plane}, heads), head = {plane} - batch * heads;",
            "const Index shared_head = DIVIDE(head, repeats);",
            "Index rows = all_rows, columns = all_columns, rows_start = 0, columns_start = 0;",
        ]
        given = call.packing.tensors
        for count, name in (("rows", "query_starts"), ("columns", "key_starts")):
            if name in given:
                starts[count], first = f"{count}_start", strided(name, "batch")
                lines.append(f"{count}_start = {first}; {count} = {strided(name, 'batch + 1')} - {first};")
        if "key_lengths" in given:
            lines.append(f"columns = {strided('key_lengths', 'batch')};")
        if given:
            self.writer.may_fault()
            wrong = [f"{n}_start < 0 || {n} < 0 || {n} > all_{n} - {n}_start" for n in starts]
            if longest:
                self.writer.size("longest", longest[1])
                wrong.append(f"{longest[0]} > longest")
            lines.append(f"if ({' || '.join(wrong)}) {{ REPORT_FAULT(FAILED_ASSERTION, 0, 0) return; }}")
        for name, tensor in self.tensors.items():
            if tensor.rank > 2:
                head = "shared_head" if name in ("key", "value") else "head"
                start = starts["columns" if name.endswith(("key", "value")) else "rows"]
                is_apart = name == "log_sums" and call.packing.has_sums_apart
                offset = f"batch * {name}_stride0 + {head} * {name}_stride1"
                lines.append(f"{name}_data += {offset} + {'0' if is_apart else start} * {name}_stride2;")
        return "\n".join(lines)

    def at(self, name: str, *place: str) -> str:
        terms = (f"({coordinate}) * {name}_stride{axis}" for axis, coordinate in enumerate(place, 2))
        return f"{name}_data[{' + '.join(terms)}]"

    def load(self, name: str, *place: str) -> str:
        return self.tensors[name].dtype.load(self.at(name, *place))

    def store(self, name: str, value: str, *place: str) -> str:
        return f"{self.at(name, *place)} = {self.tensors[name].dtype.store(f'({value})')};"

    def key_of_row(self, draws: Draws, row: str) -> str:
        self.writer.declare(DROPOUT)
        self.writer.operands(draws._asdict(), {})
        return f"key_of_row(*seed_data, *offset_data, (u64)(batch * heads + head) * all_rows + {row})"
