"""The statements of a fused kernel. A thread works on runs of `width` neighbouring positions."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchport.kernels.dtypes import DType, cast
from torchport.kernels.fusion.facts import REDUCTIONS, Access, Facts, takes_vectors
from torchport.kernels.fusion.operations import Functions, literal
from torchport.kernels.fusion.program import INDEX, PART, TRUE, WRITES, Effect, Op, closure
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.target import source_file
from torchport.kernels.tensors import Value

ALWAYS = "1"
_INDEX_TEXTS = {"+": "{} + {}", "*": "{} * {}", "min": "TP_MIN({}, {})", "max": "TP_MAX({}, {})"}
_RANDOM = "uniform", "normal", "bits"


class Text(NamedTuple):
    each: str  # of position `i` of a run
    first: str = ""  # of position 0, if the value has a known step


class Scope:
    """The values at one run along `axis`. Those that do not depend on it belong to `outer`."""

    def __init__(self, axis: int, is_live: str, lines: list[str], outer: "Scope | None" = None) -> None:
        self.axis, self.is_live, self.lines, self.outer = axis, is_live, lines, outer
        self.values: ChainMap[int, Text] = outer.values.new_child() if outer else ChainMap()


def all_of(*conditions: str) -> str:
    return " && ".join(condition for condition in conditions if condition != ALWAYS) or ALWAYS


def provided(condition: str, statement: str) -> str:
    return statement if condition == ALWAYS else f"if ({condition}) {{ {statement} }}"


class Body:
    def __init__(self, plan: Plan, facts: Facts, axis: int, width: int, writer: Writer) -> None:
        self.facts, self.axis, self.width = facts, axis, width
        self.writer = writer
        writer.declare(source_file("fusion/support.inc"))
        self.lines: list[str] = []
        self.top = Scope(-1, ALWAYS, self.lines)
        self.top.values.update({PART: Text("part", "part"), TRUE: Text(ALWAYS, ALWAYS)})
        self._plan, self._ops = plan, facts.ops
        self._patterns = facts.patterns(axis, width)
        reals = [access.tensor.dtype for access in facts.accesses if access.tensor.dtype.kind == "real"]
        self._functions = Functions(is_quick=any(dtype.size < 4 for dtype in reals))
        self._declared: set[str] = set()
        self._names = 0
        written = {effect.target for effect in facts.program.effects if effect.code in WRITES}
        for position in sorted(written.union(op.detail for op in self._ops if op.code == "load")):
            self.writer.pointer(f"t{position}", facts.arguments[position], position in written)
        if any(effect.code == "fault" for effect in facts.program.effects):
            self.writer.may_fault()

    def name(self, stem: str = "v") -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def each(self, statement: str) -> str:
        """Runs it for each `i` of a run."""
        return f"RUN_OF({self.width}) {{ {statement} }}"

    def scope(self, axis: int, position: str, is_live: str, lines: list[str], outer: Scope) -> Scope:
        """A position that is not live must still be inside, so that loads need no condition."""
        scope, name = Scope(axis, is_live, lines, outer), self.name("at")
        lines.append(f"const Index {name} = {position};")
        scope.values[axis] = self._stepping(name, self._patterns[axis].step or 0)
        return scope

    def extent(self, number: int) -> str:
        """The text of a constant or a size."""
        self.compute([number], [self.top])
        return self.top.values[number].first

    def compute(self, roots: Iterable[int], scopes: Sequence[Scope]) -> None:
        """All loads come first, so that they are in flight together."""
        needed = closure(self._ops, roots, REDUCTIONS)
        loads = closure(self._ops, (n for n in needed if self._ops[n].code == "load"), REDUCTIONS)
        for numbers in (loads, needed):
            for scope in scopes:
                for number in numbers:
                    if number in scope.values:
                        continue
                    owner = scope
                    while owner.outer and owner.axis not in self.facts.axes[number]:
                        owner = owner.outer
                    owner.values[number] = self._evaluate(number, owner)

    def perform(self, effect: Effect, scope: Scope, condition: str = ALWAYS) -> None:
        index, value, mask = (scope.values[arg] for arg in effect.args)
        if effect.code == "fault":
            statement = f"REPORT_FAULT({effect.target}, {index.each}, {value.each})"
        else:
            tensor, data = self.facts.arguments[effect.target], f"t{effect.target}_data"
            stored = tensor.dtype.store(value.each)
            if effect.code == "add":
                statement = (
                    f"{self._functions.atomic_add(tensor.dtype, f'{data} + {index.each}', value.each)};"
                )
            elif takes_vectors(Access(tensor, effect.args[0], effect.args[2]), self._patterns, self.width):
                vector = self.writer.vector(tensor.dtype, self.width)
                whole = f"{vector} run; {self.each(f'run.at[i] = {stored};')} "
                whole += f"*(TP_GLOBAL {vector}*)({data} + {index.first}) = run;"
                scope.lines.append(f"if ({all_of(scope.is_live, condition, mask.first)}) {{ {whole} }}")
                return
            else:
                statement = f"{data}[{index.each}] = {stored};"
        statement = provided(mask.each, statement)
        if any(self._patterns[arg].step != 0 for arg in effect.args):
            statement = self.each(statement)
        scope.lines.append(provided(all_of(scope.is_live, condition), statement))

    def declare_functions(self) -> None:
        """Once, after all statements are written."""
        for text in self._functions.declarations():
            self.writer.declare(text)

    def launch(self, groups: int, cooperates: bool = False) -> None:
        self.declare_functions()
        limit = self._plan.tuning.narrow_limit
        is_wide = any(bound > limit for bound in self.facts.bounds.values())
        self.writer.launch("\n".join(self.lines), groups, cooperates, reach=(limit + 1) * is_wide)

    def divide(self, dividend: str, divisor: int) -> str:
        """For a dividend that is not negative, by a constant or a size that is not."""
        if self.facts.is_constant(divisor):
            return f"(Index)((Count)({dividend}) / {max(self.facts.known(divisor), 1)})"
        if self._is_new(name := f"by{self._ops[divisor].detail}"):
            self.writer.divisor(name, self.facts.known(divisor))
        return f"DIVIDE({dividend}, {name})"

    def _is_new(self, name: str) -> bool:
        is_new = name not in self._declared
        self._declared.add(name)
        return is_new

    @staticmethod
    def _stepping(first: str, step: int) -> Text:
        return Text(f"({first} + i * {step})" if step else first, first)

    def _evaluate(self, number: int, scope: Scope) -> Text:
        op, step = self._ops[number], self._patterns[number].step
        given = [scope.values[arg] for arg in op.args]
        if op.code == "constant":
            return self._stepping(literal(op.detail, op.dtype), 0)
        if op.code == "given":
            return self._stepping(op.detail, 0)
        if op.code in ("size", "number"):
            return self._stepping(self._parameter(op), 0)
        if op.code == "field":
            text = f"({op.dtype.value}){given[0].each}.{op.detail}"
            return Text(text) if step is None else Text(text, text)
        name = self.name()
        if whole := self._whole_run(op, name, given, scope.lines):
            return whole
        expression = self._expression(op, [text.each if step is None else text.first for text in given])
        if step is None:
            scope.lines.append(
                f"{op.dtype.value} {name}[{self.width}]; {self.each(f'{name}[i] = {expression};')}"
            )
            return Text(f"{name}[i]")
        scope.lines.append(f"const {op.dtype.value} {name} = {expression};")
        return self._stepping(name, step)

    def _parameter(self, op: Op) -> str:
        name, value = f"given{op.detail}_{op.dtype.name}", self.facts.arguments[op.detail]
        if self._is_new(name):
            if op.dtype is INDEX:
                self.writer.size(name, value)
            else:
                self.writer.value(name, Value(value, op.dtype))
        return name

    def _whole_run(self, op: Op, name: str, given: Sequence[Text], lines: list[str]) -> Text | None:
        """A load of a vector, or a draw of four numbers at once."""
        if op.code == "load":
            if not takes_vectors(
                Access(self.facts.arguments[op.detail], *op.args), self._patterns, self.width
            ):
                return None
            vector = self.writer.vector(op.dtype, self.width)
            run = f"*(TP_GLOBAL {vector}*)(t{op.detail}_data + {given[0].first})"
            if op.args[1] == TRUE:
                lines.append(f"const {vector} {name} = {run};")
            else:
                lines.append(f"{vector} {name} = {{{{0}}}}; if ({given[1].first}) {name} = {run};")
            return Text(op.dtype.load(f"{name}.at[i]"))
        if op.code in _RANDOM:
            self.writer.declare(source_file("generators/philox.inc"))
            self.writer.declare(source_file("fusion/random.inc"))
        if op.code == "uniform" and self.width % 4 == 0:
            seed, offset = (self._patterns[arg] for arg in op.args)
            if seed.step == 0 and offset.step == 1 and offset.alignment % 4 == 0:
                draw = f"philox({given[0].first}, 0, (u32){given[1].first} / 4 + i)"
                lines.append(f"Draw {name}[{self.width // 4}]; RUN_OF({self.width // 4}) {name}[i] = {draw};")
                return Text(f"below_one({name}[i / 4].at[i % 4])")
        return None

    def _expression(self, op: Op, given: Sequence[str]) -> str:
        if op.code in _INDEX_TEXTS:
            return _INDEX_TEXTS[op.code].format(*given)
        if op.code in ("//", "%"):
            is_plain = self.facts.signed.isdisjoint(op.args)
            is_plain &= self._ops[op.args[1]].code in ("constant", "size")
            quotient = self.divide(given[0], op.args[1]) if is_plain else f"floor_of({given[0]}, {given[1]})"
            return quotient if op.code == "//" else f"{given[0]} - {quotient} * {given[1]}"
        if op.code == "load":
            element = op.dtype.load(f"t{op.detail}_data[{given[0]}]")
            return element if op.args[1] == TRUE else f"{given[1]} ? {element} : ({op.dtype.value})0"
        if op.code == "where":
            return "{} ? {} : {}".format(*given)
        if op.code in _RANDOM:
            return f"random_{op.code}({given[0]}, (u32){given[1]})"
        source = self._ops[op.args[0]].dtype
        if op.code == "apply":
            return self._functions.call(op.detail, source, given)
        if op.dtype.is_float8 or source.is_float8:
            self.writer.declare_float8()
        if op.code == "round":
            return op.dtype.rounded(given[0])
        if op.code == "bitcast":
            return op.dtype.load(self._same_bits(source.store(given[0]), source, op.dtype))
        assert op.code in ("cast", "index"), op
        return cast(given[0], source, op.dtype)

    def _same_bits(self, stored: str, source: DType, target: DType) -> str:
        one, other = source.stored, target.stored
        self.writer.declare(
            f"TP_FUNCTION {other} {one}_as_{other}({one} given) "
            f"{{ union {{ {one} from; {other} to; }} both; both.from = given; return both.to; }}"
        )
        return f"{one}_as_{other}({stored})"
