"""A sweep over time, in which each step multiplies what the last one sent by a matrix of weights.

Small weights take one kernel: a group loops over the time steps of one sequence. Larger ones take a loop of
the plan, with a gemm and a kernel for each step. Either way both directions of a layer run together.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torchport.kernels.generators.coordinates import for_each, with_accessors
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, arithmetic
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling

_LANES = 32  # a gate's threads are a multiple of this
_SPARE_REGISTERS, _MOST_HELD = 48, 128  # of a thread


@dataclass(frozen=True)
class Sweep:
    """Its statements are for element `j` of the state of sequence `row` in direction `way`.

    `weight` is direction x gate x j x j. Forwards, a step gets `received0` and so on, one for each gate, and
    assigns `sent0`. Backwards it gets their sum over the transposed weights, `received0`, and assigns one
    `sent` for each gate.
    """

    name: str
    is_backward: bool
    steps: int
    rows: int
    weight: Tensor
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    carried: Mapping[
        str, str
    ]  # each variable of the state, with its first value. Forwards, the first is sent
    loaded: Mapping[str, str]  # what a step reads, which may depend on `time`
    step: str
    finish: str  # backwards it sees the last `received0`

    @property
    def sends(self) -> int:
        return self.weight.sizes[1] if self.is_backward else 1

    @property
    def receives(self) -> int:
        return 1 if self.is_backward else self.weight.sizes[1]

    def time_of(self, turn: str) -> str:
        return f"const Index time = way == {int(self.is_backward)} ? {turn} : steps - 1 - ({turn});"


def fits_one_kernel(plan: Plan, weight: Tensor, rows: int) -> bool:
    ways, gates, width, _ = weight.sizes
    pitch, waves = _pitch(width), ceiling(ways * rows, plan.target.units)
    read = waves * gates * pitch * pitch * weight.dtype.size
    return gates * pitch <= plan.target.most_threads and read <= plan.tuning.recurrent_bytes


def run(plan: Plan, sweep: Sweep, matmul: Callable[[Plan, Tensor, Tensor, Tensor], None]) -> None:
    if fits_one_kernel(plan, sweep.weight, sweep.rows):
        _in_one_kernel(plan, sweep, _pitch(sweep.weight.sizes[2]))
    else:
        _step_by_step(plan, sweep, matmul)


def _pitch(width: int) -> int:
    return ceiling(width, _LANES) * _LANES


def _each(template: str, names: Mapping[str, str] | int) -> str:
    """`template` may use `{n}`, and for variables `{name}` and `{value}`."""
    pairs = [("", "")] * names if isinstance(names, int) else list(names.items())
    return "\n".join(template.format(n=n, name=name, value=value) for n, (name, value) in enumerate(pairs))


def _step_by_step(plan: Plan, sweep: Sweep, matmul: Callable[[Plan, Tensor, Tensor, Tensor], None]) -> None:
    (ways, _, width, _), dtype = sweep.weight.sizes, sweep.weight.dtype
    state = plan.empty((len(sweep.carried), ways, sweep.rows, width), dtype.unrounded)
    sent, received = (
        plan.empty((ways, sweep.rows, count, width), dtype) for count in (sweep.sends, sweep.receives)
    )
    weight = sweep.weight.merged(1, 3)
    assert weight

    def multiply() -> None:
        out, left = (x.view(ways, sweep.rows, x.sizes[2] * width) for x in (received, sent))
        matmul(plan, out, left, weight if sweep.is_backward else weight.transposed)

    def launch(part: str, code: str) -> None:
        grid = {"j": width, "row": sweep.rows, "way": ways}
        outputs = {**sweep.outputs, "state": state, "sent": sent, "received": received}
        name, sizes = f"{sweep.name}_{part}", {"steps": sweep.steps}
        for_each(
            plan, name, grid, code, sweep.inputs, outputs, sizes, arithmetic(dtype), sees_turn=part == "step"
        )

    keep = _each("set_state({name}, {n}, way, row, j);", sweep.carried)
    recall = _each("T {name} = state({n}, way, row, j);", sweep.carried)
    recall += _each("const T received{n} = received(way, row, {n}, j);", sweep.receives)
    first = "set_received(0, way, row, 0, j);"
    if not sweep.is_backward:
        first = f"set_sent({next(iter(sweep.carried))}, way, row, 0, j);"
    launch("start", _each("const T {name} = {value};", sweep.carried) + keep + first)
    step = f"""{sweep.time_of("turn")}
{recall}
{_each("const T {name} = {value};", sweep.loaded)}
{_each("T sent{n};", sweep.sends)}
{sweep.step}
{_each("set_sent(sent{n}, way, row, {n}, j);", sweep.sends)}
{keep}"""
    with plan.loop(sweep.steps):
        if not sweep.is_backward:
            multiply()
        launch("step", step)
        if sweep.is_backward:
            multiply()
    launch("finish", recall + sweep.finish)


def _packed(plan: Plan, sweep: Sweep, pitch: int, vector: int) -> Tensor:
    """The weights, with each thread's vectors beside its neighbours' and zeros beyond the width."""
    ways, gates, width, _ = sweep.weight.sizes
    out = plan.empty((ways, pitch // vector, gates, pitch, vector), sweep.weight.dtype)
    code = """const Index k = part * lane_extent + lane;
set_out(j < width && k < width ? weight(way, gate, j, k) : 0, way, part, gate, j, lane);"""
    grid = {"lane": vector, "j": pitch, "gate": gates, "part": pitch // vector, "way": ways}
    weight = sweep.weight.transposed if sweep.is_backward else sweep.weight
    for_each(plan, "pack_recurrent", grid, code, {"weight": weight}, {"out": out}, {"width": width})
    return out


def _in_one_kernel(plan: Plan, sweep: Sweep, pitch: int) -> None:
    """A thread has one row of one gate's weights, as much of it in registers as fits."""
    (ways, gates, width, _), dtype = sweep.weight.sizes, sweep.weight.dtype
    threads, vector = gates * pitch, VECTOR_BYTES // dtype.size
    packed = _packed(plan, sweep, pitch, vector)
    registers = min(_MOST_HELD, plan.tuning.registers_per_group // threads - _SPARE_REGISTERS)
    held = max(0, min(pitch, registers * 4 // dtype.unrounded.size)) // vector
    writer = Writer(plan, sweep.name, arithmetic(dtype), threads)
    stored, computed = writer.vector(dtype, vector), writer.vector(dtype.unrounded, vector)
    writer.operands({**sweep.inputs, "packed": packed}, sweep.outputs)
    writer.sizes(steps=sweep.steps, width=width, ways=ways)
    lanes = f"TP_UNROLL for (int lane = 0; lane < {vector}; lane++)"
    factor = f"const {computed} factor = sent[{'gate' if sweep.is_backward else 0}][part];"
    fetch, unpacked = f"const {stored} got = mine[part * TP_THREADS];", dtype.load("got.at[lane]")
    receive = _each("received{n} = sums[{n}][j];", gates)
    if sweep.is_backward:
        receive = f"received0 = {' + '.join(f'sums[{gate}][j]' for gate in range(gates))};"
    multiply = f"""TP_BARRIER;
{{ T sum[2] = {{0, 0}};
TP_UNROLL for (int part = 0; part < {held}; part++) {{
{factor} {lanes} sum[lane & 1] += held[part].at[lane] * factor.at[lane];
}}
TP_UNROLL_BY_4 for (int part = {held}; part < {pitch // vector}; part++) {{
{fetch} {factor} {lanes} sum[lane & 1] += {unpacked} * factor.at[lane];
}}
sums[gate][j] = sum[0] + sum[1]; }}
TP_BARRIER;
if (has_state) {{ {receive} }}"""
    place = f"[j / {vector}].at[j % {vector}]"
    first = "0" if sweep.is_backward else next(iter(sweep.carried))
    prefetch = _each("next_{name} = {value};", sweep.loaded)  # during the step before
    body = f"""TP_SHARED {computed} sent[{sweep.sends}][{pitch // vector}];
TP_SHARED T sums[{gates}][{pitch}];
const int gate = TP_THREAD / {pitch}, j = TP_THREAD % {pitch}, has_state = !gate && j < width;
const Index way = (Index)TP_GROUP % ways, row = (Index)TP_GROUP / ways;
TP_GLOBAL {stored}* mine = (TP_GLOBAL {stored}*)packed_data
+ way * {pitch // vector} * TP_THREADS + TP_THREAD;
{computed} held[{max(held, 1)}];
TP_UNROLL for (int part = 0; part < {held}; part++) {{ {fetch} {lanes} held[part].at[lane] = {unpacked}; }}
{_each("T {name} = has_state ? {value} : 0;", sweep.carried)}
{_each("T received{n} = 0;", sweep.receives)}
{_each("T next_{name} = 0;", sweep.loaded)}
if (gate < {sweep.sends}) sent[gate]{place} = {first};
if (has_state) {{ {sweep.time_of("0")} {prefetch} }}
{"TP_BARRIER;" if sweep.is_backward else ""}
TP_NO_UNROLL for (Index turn = 0; turn < steps; turn++) {{
{_each("const T {name} = next_{name};", sweep.loaded)}
if (has_state && turn + 1 < steps) {{ {sweep.time_of("turn + 1")} {prefetch} }}
{"" if sweep.is_backward else multiply}
if (has_state) {{
{sweep.time_of("turn")}
{_each("T sent{n};", sweep.sends)}
{sweep.step}
{_each(f"sent[{{n}}]{place} = sent{{n}};", sweep.sends)}
}}
{multiply if sweep.is_backward else ""}
}}
if (has_state) {{ {sweep.finish} }}"""
    writer.launch(
        with_accessors(writer, body, sweep.inputs, sweep.outputs), ways * sweep.rows, cooperates=True
    )
