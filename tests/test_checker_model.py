"""--check against a brute-force happens-before model, on seeded random programs."""

import itertools
import random
from dataclasses import dataclass

import pytest
from planted.catalog import check

PROGRAMS, STEPS = 250, 36
STREAMS, EVENTS, BUFFERS, BUFFER_BYTES = 4, 3, 3, 384
ITEM_SIZES = {"float16": 2, "float32": 4, "float64": 8}
PRELUDE = [
    "import torch",
    f"streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range({STREAMS - 1}))]",
    f"events = [torch.cuda.Event() for _ in range({EVENTS})]",
    f"buffers = [torch.zeros({BUFFER_BYTES}, dtype=torch.uint8, device='cuda') for _ in range({BUFFERS})]",
]


@dataclass(frozen=True)
class View:
    code: str
    touched: frozenset  # of (buffer, byte)


def random_view(rng, buffer, dtype, shape, writable):
    """Any strides, so that views interleave and cross; only a view that is read may repeat an element."""
    size = ITEM_SIZES[dtype]
    while True:
        strides = [rng.choice([0, 1, 1, 2, 3, 4, 6, 8, 12, 16]) for _ in shape]
        indices = itertools.product(*map(range, shape))
        elements = [sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in indices]
        room = BUFFER_BYTES // size - max(elements)
        if room > 0 and not (writable and len(set(elements)) < len(elements)):
            break
    offset = rng.randrange(room)
    touched = frozenset((buffer, (offset + e) * size + byte) for e in elements for byte in range(size))
    return View(f"buffers[{buffer}].view(torch.{dtype}).as_strided({shape}, {strides}, {offset})", touched)


class Program:
    """A script, and the graph in which each of its lines points at the lines that it must follow."""

    def __init__(self):
        self.lines = list(PRELUDE)
        self.follows = {}
        self.accesses = []  # (line, stream, bytes read, bytes written) since the program began
        self.last_on_stream, self.last_record, self.last_host_wait = {}, {}, None
        self.racing, self.ordered = set(), set()

    def _add(self, code, *earlier):
        self.lines.append(code)
        self.follows[len(self.lines)] = {*earlier, self.last_host_wait} - {None}
        return len(self.lines)

    def enqueue(self, stream, code, *earlier):
        self.last_on_stream[stream] = self._add(code, self.last_on_stream.get(stream), *earlier)
        return self.last_on_stream[stream]

    def host_wait(self, code, *earlier):
        self.last_host_wait = self._add(code, *earlier)

    def happens_before(self, earlier, later):
        reached, frontier = set(), {later}
        while frontier:
            frontier = {line for node in frontier for line in self.follows[node] if line >= earlier} - reached
            reached |= frontier
        return earlier in reached

    def launch(self, stream, code, reads, written=frozenset()):
        line = self.enqueue(stream, f"with torch.cuda.stream(streams[{stream}]): {code}")
        for earlier, earlier_stream, earlier_reads, earlier_written in self.accesses:
            if earlier_written & (reads | written) or earlier_reads & written:
                if not self.happens_before(earlier, line):
                    self.racing.add(line)
                elif earlier_stream != stream:
                    self.ordered.add(line)
        self.accesses.append((line, stream, reads, written))
        return line

    def begin_afresh(self):
        self.host_wait("torch.cuda.synchronize()", *self.last_on_stream.values())
        self.accesses.clear()


def add_operator(program, rng, stream):
    shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
    shape[0] = min(shape[0], 2) if len(shape) == 3 else shape[0]
    dtype = rng.choice(list(ITEM_SIZES))
    target, *sources = rng.sample(range(BUFFERS), 3)
    out = random_view(rng, target, dtype, shape, writable=True)
    left, right = (random_view(rng, source, dtype, shape, writable=False) for source in sources)
    code, reads = rng.choice(
        [
            (f"{out.code}.fill_(1)", frozenset()),
            (f"{out.code}.copy_({left.code})", left.touched),
            (f"{out.code}.sub_({left.code})", out.touched | left.touched),
            (f"torch.mul({left.code}, {right.code}, out={out.code})", left.touched | right.touched),
        ]
    )
    program.launch(stream, code, reads, out.touched)


def add_step(program, rng):
    (stream, other), event = rng.sample(range(STREAMS), 2), rng.randrange(EVENTS)
    weights = {"operator": 24, "record": 8, "wait_event": 8, "wait_stream": 20}
    weights |= {"stream_sync": 1, "event_sync": 1, "item": 1, "device_sync": 0.3}
    match rng.choices(list(weights), list(weights.values()))[0]:
        case "operator":
            add_operator(program, rng, stream)
        case "record":
            program.last_record[event] = program.enqueue(stream, f"events[{event}].record(streams[{stream}])")
        case "wait_event":
            code = f"streams[{stream}].wait_event(events[{event}])"
            program.enqueue(stream, code, program.last_record.get(event))
        case "wait_stream":
            code = f"streams[{stream}].wait_stream(streams[{other}])"
            program.enqueue(stream, code, program.last_on_stream.get(other))
        case "stream_sync":
            program.host_wait(f"streams[{stream}].synchronize()", program.last_on_stream.get(stream))
        case "event_sync":
            program.host_wait(f"events[{event}].synchronize()", program.last_record.get(event))
        case "item":
            view = random_view(rng, rng.randrange(BUFFERS), "float64", [1], writable=False)
            program.last_host_wait = program.launch(stream, f"{view.code}.item()", view.touched)
        case "device_sync":
            program.host_wait("torch.cuda.synchronize()", *program.last_on_stream.values())


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_flagged_lines_are_the_lines_that_race(seed, tmp_path):
    rng, program = random.Random(seed), Program()
    for _ in range(PROGRAMS):
        program.begin_afresh()
        for _ in range(STEPS):
            add_step(program, rng)
    saved_by_a_wait = program.ordered - program.racing
    assert min(len(program.racing), len(saved_by_a_wait)) > PROGRAMS, "the programs have become too easy"

    script = tmp_path / "programs.py"
    script.write_text("\n".join(program.lines) + "\n")
    status, findings = check(script)
    flagged = {line for _, _, line in findings}
    mistakes = {"missed": sorted(program.racing - flagged), "false alarms": sorted(flagged - program.racing)}
    assert mistakes == {"missed": [], "false alarms": []}, f"lines of {script}"
    assert (status, len(findings)) == (1, len(flagged))
    assert {(rule, file) for rule, file, _ in findings} == {("stream-race", str(script))}
