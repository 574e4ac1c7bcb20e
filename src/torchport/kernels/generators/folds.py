"""Ways to fold many values into a few, which reductions and row-wise kernels share."""

from collections.abc import Mapping
from dataclasses import dataclass

from torchport.kernels.dtypes import INT, DType
from torchport.kernels.source import Writer
from torchport.kernels.target import source_file


@dataclass(frozen=True)
class Fold:
    """Statements on an accumulator `a`, whose fields have at least 4 bytes each."""

    fields: Mapping[str, tuple[DType, str]]  # with their first values
    step: str  # takes in one element, seeing the inputs by name
    combine: str  # takes in another accumulator, `b`
    seal: str = ""  # after a thread's last step

    @property
    def size(self) -> int:
        return len(self.fields) * max(dtype.size for dtype, _ in self.fields.values())

    def declare(self, writer: Writer, name: str, span: int) -> None:
        """The type `name`, and its functions `_start`, `_combine` and `_across`."""
        fields = " ".join(f"{dtype.value} {field};" for field, (dtype, _) in self.fields.items())
        start = " ".join(f"a.{field} = {first};" for field, (_, first) in self.fields.items())
        writer.declare(source_file("generators/folds.inc"))
        writer.declare(f"""typedef struct {{ {fields} }} {name};
TP_FUNCTION {name} {name}_start(void) {{ {name} a; {start} return a; }}
TP_FUNCTION {name} {name}_combine({name} a, {name} b) {{ {self.combine} return a; }}
TP_DEFINE_ACROSS({name}, {span})""")


def accumulator(dtype: DType) -> DType:
    return dtype.unrounded if dtype.kind == "real" else dtype if dtype.size >= 4 else INT


def first_extreme(dtype: DType, sign: str, place: DType) -> Fold:
    """The `best` of the values `x`, and its `place`: the first NaN, else the first of the most extreme."""
    fields = {"best": (accumulator(dtype), dtype.limits[sign == "<"]), "place": (place, place.limits[1])}

    def take(best: str, place: str) -> str:
        ties = f"({best} == a.best || ({best} != {best} && a.best != a.best))"
        beats = (
            f"{best} {sign} a.best || ({best} != {best} && a.best == a.best) || ({ties} && {place} < a.place)"
        )
        return f"if ({beats}) {{ a.best = {best}; a.place = {place}; }}"

    return Fold(fields, take("x", "position"), take("b.best", "b.place"))


def sums(dtype: DType, **terms: str) -> Fold:
    """A field for each term."""
    return Fold(
        dict.fromkeys(terms, (dtype.unrounded, "0")),
        " ".join(f"a.{field} += {term};" for field, term in terms.items()),
        " ".join(f"a.{field} += b.{field};" for field in terms),
    )


def moments(dtype: DType, value: str) -> Fold:
    """`count`, `mean` and `spread`, the sum of squared deviations.

    Each thread sums around its own first value, which avoids both cancellation and Welford's
    division at every element. Threads are then combined by Chan's formula.
    """
    real = dtype.value
    return Fold(
        dict.fromkeys(("count", "mean", "spread", "drift"), (dtype.unrounded, "0")),
        f"""{{ const {real} seen = {value};
if (a.count == 0 && fabs(seen) < TP_INFINITY) a.mean = seen;
const {real} gap = seen - a.mean; a.drift += gap; a.spread += gap * gap; a.count += 1; }}""",
        f"""const {real} both = a.count + b.count, gap = b.mean - a.mean;
const {real} share = both > 0 ? b.count / both : 0;
a.spread += b.spread + gap * (gap * (a.count * share));
a.mean = fabs(gap) < TP_INFINITY ? a.mean + gap * share : a.mean + b.mean; a.count = both;""",
        f"""if (a.count > 0) {{ const {real} gap = a.drift / a.count;
a.mean += gap; a.spread -= a.drift * gap; if (a.spread < 0) a.spread = 0; }}""",
    )


def exponential_sum(dtype: DType, value: str, exp: str) -> Fold:
    """In one pass, the largest value `top` and the `total` of exp(value - top)."""
    real = dtype.value
    return Fold(
        {
            "top": (dtype.unrounded, "-3.4028234e38f" if real == "float" else "-1.7976931348623157e308"),
            "total": (dtype.unrounded, "0"),
        },
        f"""{{ const {real} seen = {value}, gap = seen - a.top, scale = {exp}(-fabs(gap));
a.total = gap > 0 ? a.total * scale + 1 : a.total + scale; if (gap > 0) a.top = seen; }}""",
        f"""const {real} top = a.top > b.top ? a.top : b.top;
a.total = a.total * {exp}(a.top - top) + b.total * {exp}(b.top - top); a.top = top;""",
        "if (a.top == TP_INFINITY) a.total = TP_NAN;",
    )
