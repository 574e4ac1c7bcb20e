"""The kernel of a fused program that has no rows to fold."""

from torchport.kernels.fusion.body import ALWAYS, Body, Scope
from torchport.kernels.fusion.facts import Access, Facts
from torchport.kernels.fusion.program import KEPT
from torchport.kernels.fusion.widths import large_accesses, widest_run
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.tensors import ceiling, power_of_two

_MOST_ROUNDS = 4
_MOST_STATEMENTS = 1024  # of a thread, beyond which more rounds only take registers
_LEAST_TILED = 12  # along either edge
_SECTOR_BYTES = 32


def pointwise(plan: Plan, facts: Facts) -> None:
    accesses = large_accesses(facts)
    line, transposed = _transposition(plan, facts, accesses)
    width = widest_run(facts, KEPT, [access for access in accesses if access not in transposed])
    if line is None or facts.known(line) % width:
        body, scopes, groups = _in_a_line(plan, facts, accesses, width)
    else:
        body, scopes, groups = _in_tiles(plan, facts, accesses, width, line)
    effects = facts.program.effects
    body.compute((arg for effect in effects for arg in effect.args), scopes)
    for scope in scopes:
        for effect in effects:
            body.perform(effect, scope)
    body.launch(groups)


def _in_a_line(plan: Plan, facts: Facts, accesses: list[Access], width: int) -> tuple[Body, list[Scope], int]:
    threads, runs = min(plan.tuning.vector_threads, plan.target.most_threads), facts.kept // width
    moved, period = width * sum(access.tensor.dtype.size for access in accesses), _period(facts, width)
    wanted = plan.tuning.bytes_per_thread * (1 if period is None else 2)
    rounds = min(_MOST_ROUNDS, power_of_two(ceiling(wanted, max(moved, 1))))
    while rounds > 1 and rounds * width * len(facts.ops) > _MOST_STATEMENTS * (1 if period is None else 2):
        rounds //= 2
    if runs < rounds * plan.target.units * plan.target.threads_per_unit // 4:
        rounds = 1
    body = Body(plan, facts, KEPT, width, Writer(plan, facts.program.name, threads=threads))
    body.lines.append(f"const Index runs = {body.extent(facts.program.kept)} / {width};")
    if rounds > 1 and period is not None:
        return body, *_a_period_apart(body, rounds, period)
    is_exact = facts.is_constant(facts.program.kept) and not runs % (rounds * threads)
    scopes = []
    for turn in range(rounds):
        run = f"run{turn}"
        body.lines.append(
            f"const Index {run} = ((Index)TP_GROUP * {rounds} + {turn}) * TP_THREADS + TP_THREAD;"
        )
        inside, is_live = (run, ALWAYS) if is_exact else (f"TP_MIN({run}, runs - 1)", f"{run} < runs")
        scopes.append(body.scope(KEPT, f"{inside} * {width}", is_live, body.lines, body.top))
    return body, scopes, ceiling(runs, rounds * threads)


def _period(facts: Facts, width: int) -> int | None:
    """The position within a short period, if several loads need nothing else, as a channel's statistics."""
    indices = [access.index_value for access in facts.accesses]
    for number, op in enumerate(facts.ops):
        if op.code == "%" and op.args[0] == KEPT and indices.count(number) > 1 and not facts.axes[op.args[1]]:
            is_known = facts.ops[op.args[1]].code in ("constant", "size")
            if (
                is_known
                and not facts.known(op.args[1]) % width
                and 0 < 64 * facts.known(op.args[1]) <= facts.kept
            ):
                return number
    return None


def _a_period_apart(body: Body, rounds: int, period: int) -> tuple[list[Scope], int]:
    """A thread's runs lie at one place in the period, so the compiler loads and computes for that once."""
    facts, width = body.facts, body.width
    length = facts.known(facts.ops[period].args[1])
    apart = ceiling(facts.kept, rounds * length) * (length // width)
    body.writer.size("apart", apart)
    body.lines.append(
        "const Index run = (Index)TP_GROUP * TP_THREADS + TP_THREAD;\nif (run >= apart) return;"
    )
    scopes = []
    for turn in range(rounds):
        run = f"run + {turn} * apart"
        scopes.append(
            body.scope(KEPT, f"TP_MIN({run}, runs - 1) * {width}", f"{run} < runs", body.lines, body.top)
        )
    body.compute([period], scopes[:1])
    for scope in scopes:
        scope.values[period] = scopes[0].values[period]
    return scopes, ceiling(apart, body.writer.threads)


def _transposition(plan: Plan, facts: Facts, accesses: list[Access]) -> tuple[int | None, list[Access]]:
    """The length of a line, such that some accesses are contiguous from each line to the next; and those."""
    along = facts.strides(KEPT)
    scattered = [access for access in accesses if abs(along[access.index_value]) >= _LEAST_TILED]
    if not scattered or facts.kept <= plan.tuning.small:
        return None, []
    for op in facts.ops:
        if op.code == "//" and op.args[0] == KEPT and facts.ops[op.args[1]].code in ("constant", "size"):
            length = facts.known(op.args[1])
            if length >= _LEAST_TILED and facts.kept >= _LEAST_TILED * length:
                across = facts.strides(KEPT, length)
                if found := [access for access in scattered if across[access.index_value] == 1]:
                    return op.args[1], found
    return None, []


def _in_tiles(
    plan: Plan, facts: Facts, accesses: list[Access], width: int, line: int
) -> tuple[Body, list[Scope], int]:
    """Neighbouring threads cover whole sectors in both directions, and the cache joins those of a group."""
    threads = min(plan.tuning.threads, plan.target.most_threads)
    size = min(access.tensor.dtype.size for access in accesses)
    beside = min(8, max(1, _SECTOR_BYTES // (size * width)))  # threads that are neighbours in a line
    lines = min(32, threads // beside)
    step, rounds = threads // lines * width, 2 if width > 1 else _MOST_ROUNDS
    body, length = (
        Body(plan, facts, KEPT, width, Writer(plan, facts.program.name, threads=threads)),
        facts.known(line),
    )
    tiles = ceiling(length, step * rounds)
    body.writer.divisor("tiles", tiles)
    body.writer.size("lines", ceiling(facts.kept, length))
    count, length_text = body.extent(facts.program.kept), body.extent(line)
    body.lines.append(f"""const Index strip = DIVIDE((Index)TP_GROUP, tiles);
const Index line = strip * {lines} + TP_THREAD / {beside} % {lines};
const Index start = TP_MIN(line, lines - 1) * {length_text};
const Index first = ((Index)TP_GROUP - strip * tiles) * {step * rounds}
    + (TP_THREAD / {beside * lines} * {beside} + TP_THREAD % {beside}) * {width};""")
    scopes = []
    for turn in range(rounds):
        place = f"first + {turn * step}"
        is_live = f"line < lines && {place} < {length_text} && start + {place} < {count}"
        scopes.append(
            body.scope(KEPT, f"TP_MIN(start + {place}, {count} - {width})", is_live, body.lines, body.top)
        )
    return body, scopes, tiles * ceiling(ceiling(facts.kept, length), lines)
