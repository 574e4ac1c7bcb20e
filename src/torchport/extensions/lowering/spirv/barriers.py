"""Barriers that not every thread reaches.

Note [Rounds]
CUDA lets a thread leave its kernel while others go on to a barrier. In OpenCL that hangs, or is silently
wrong. So a kernel in which it might happen becomes a loop with one barrier. In each round a thread runs from
where it stopped to its next barrier or its end, and the loop ends when all have ended.

The same loop lets a thread spin until another of its block acts, which on a CPU would never run. The thread
stops after each try, and those at barriers stay there until none is spinning.
"""

import re
from collections import defaultdict

from torchport.extensions.lowering.spirv import ir

BARRIER = "@_Z7barrierj"
_PAUSE = "@__tp_pause"
_POLL = re.compile(
    r"= (?:load (?:volatile|atomic) |atomicrmw (?:xchg |.*, i\d+ 0 )|cmpxchg [^,]*, i\d+ -?\d+,)"
)
_NOT_SPINNING = re.compile(rf" = phi |^  store |{BARRIER}|{_PAUSE}")
_LABEL = re.compile(r'([-\w$.]+|"[^"]*"):')
_TARGET = re.compile(rf"\blabel ({ir.LOCAL.pattern})")
_DIFFERS_BY_THREAD = re.compile(
    r"local_id|sub_group|= (?:alloca|atomicrmw|cmpxchg|load (?:volatile|atomic)) "
)
_EXIT = ""


def _blocks(kernel: ir.Function) -> dict[str, list[str]]:
    blocks: dict[str, list[str]] = {}
    for line in kernel.lines:
        if label := _LABEL.match(line):
            lines = blocks[f"%{label[1]}"] = []
        else:
            lines.append(line)
    return blocks


def spinning_loops(kernel: ir.Function) -> list[str]:
    """Blocks that repeat themselves, and that only another thread can give a reason to stop."""
    return [
        name
        for name, lines in _blocks(kernel).items()
        if lines[-1].startswith("  br ")
        and name in _TARGET.findall(lines[-1])
        and any(map(_POLL.search, lines))
        and not any(_NOT_SPINNING.search(line) for line in lines)
    ]


def pause_in_loops(module: ir.Module, kernel: ir.Function) -> None:
    """Not where lanes meet: the others would go on to that without the one that paused."""
    loops = spinning_loops(kernel)
    if not loops or any("sub_group" in line for line in kernel.lines):
        return
    module.declare(f"void {_PAUSE}() convergent nounwind")
    blocks = _blocks(kernel)
    for index, name in enumerate(loops):
        pause = f"%tp.pause.{index}"
        blocks[name][-1] = re.sub(rf"label {re.escape(name)}(?=,|$)", f"label {pause}", blocks[name][-1])
        blocks[pause] = [f"  call spir_func void {_PAUSE}()", f"  br label {name}"]
    kernel.lines = [line for name, lines in blocks.items() for line in (f"{name[1:]}:", *lines)]


def has_pauses(kernel: ir.Function) -> bool:
    """PTX's waits pause by themselves, and a whole warp at a time."""
    return any(_PAUSE in line for line in kernel.lines)


def may_diverge(kernel: ir.Function) -> bool:
    """Whether a barrier depends on a branch that the threads of a block might take differently."""
    blocks = _blocks(kernel)
    waiting = {name for name, lines in blocks.items() if any(BARRIER in line for line in lines)}
    if not waiting:
        return False
    successors = {name: _TARGET.findall("\n".join(lines)) or [_EXIT] for name, lines in blocks.items()}
    joins = _joins(successors)
    users = defaultdict(list)
    for name, lines in blocks.items():
        for line in lines:
            for value in ir.LOCAL.findall(line)[bool(ir.result(line)) :]:
                users[value].append((name, line))
    written = (
        each for each in kernel.parameters if "byval" in each and not re.search("read(only|none)", each)
    )
    pending = [each.split()[-1] for each in written]
    pending += [ir.result(line) for line in kernel.lines if _DIFFERS_BY_THREAD.search(line)]
    differing = {""}
    while pending:
        if (value := pending.pop()) in differing:
            continue
        differing.add(value)
        for name, line in users[value]:
            pending.append(ir.result(line))
            if line.startswith(("  br ", "  switch ")):
                region = _reached(successors, name, joins[name])
                if region & waiting:
                    return True
                pending += [ir.result(each) for inner in region for each in blocks[inner]]
                pending += [ir.result(each) for each in blocks.get(joins[name], ()) if " = phi " in each]
    return False


def _joins(successors: dict[str, list[str]]) -> dict[str, str]:
    """Each block's immediate post-dominator."""
    bits = {name: 1 << index for index, name in enumerate([_EXIT, *successors])}
    everything = (1 << len(bits)) - 1
    after = {name: everything if name else 1 for name in bits}
    has_changed = True
    while has_changed:
        has_changed = False
        for name in reversed(successors):
            common = everything
            for successor in successors[name]:
                common &= after[successor]
            has_changed |= after[name] != common | bits[name]
            after[name] = common | bits[name]
    by_set = {mask: name for name, mask in after.items()}
    return {name: by_set.get(after[name] & ~bits[name], _EXIT) for name in successors}


def _reached(successors: dict[str, list[str]], start: str, end: str) -> set[str]:
    reached, pending = {end, _EXIT}, list(successors[start])
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += successors[name]
    return reached - {end, _EXIT}


def cut(kernel: ir.Function) -> None:
    """Ends a block at each barrier, so that `reg2mem` puts what lives across it in memory."""
    lines, last_parts = [], {}
    for name, body in _blocks(kernel).items():
        lines.append(f"{name[1:]}:")
        for line in body:
            lines.append(line)
            if BARRIER in line or _PAUSE in line:
                last_parts[name] = part = f"%tp.after.{len(lines)}"
                lines += [f"  br label {part}", f"{part[1:]}:"]
    source = re.compile(rf"({ir.LOCAL.pattern})(?= \])")
    kernel.lines = [
        source.sub(lambda found: last_parts.get(found[0], found[0]), line) if " = phi " in line else line
        for line in lines
    ]


def run_in_rounds(module: ir.Module, kernel: ir.Function) -> None:
    """After `cut` and `reg2mem`. A thread's state is where it goes on: 1 at the start, and 0 nowhere."""
    any_in_block = module.declare("i32 @_Z14work_group_anyi(i32) convergent nounwind")
    places, body = [f"%{ir.first(_LABEL, kernel.lines[0])[1]}"], []
    storage, lines = [], iter(kernel.lines)
    for line in lines:
        if " = alloca " in line:
            storage.append(line)
        elif BARRIER in line or _PAUSE in line:
            body += ["  store i32 1, ptr %tp.spins"] * (_PAUSE in line)
            while not (target := _TARGET.search(line := next(lines))):
                body.append(line)
            places.append(target[1])
            body += [f"  store i32 {len(places)}, ptr %tp.state", "  br label %tp.meet"]
        elif line.startswith("  ret void"):
            body += ["  store i32 0, ptr %tp.state", "  br label %tp.meet"]
        elif "@llvm.lifetime" not in line:
            body.append(line)
    cases = " ".join(f"i32 {number}, label {place}" for number, place in enumerate(places, 1))
    pauses = has_pauses(kernel)
    kernel.lines = [
        "tp.start:",
        *storage,
        "  %tp.state = alloca i32",
        "  %tp.spins = alloca i32",
        "  store i32 1, ptr %tp.state",
        "  br label %tp.round",
        "tp.round:",
        "  %tp.runs = phi i1 [ true, %tp.start ], [ %tp.may_run, %tp.meet ]",
        "  store i32 0, ptr %tp.spins",
        "  %tp.stopped = load i32, ptr %tp.state",
        "  %tp.place = select i1 %tp.runs, i32 %tp.stopped, i32 0",
        f"  switch i32 %tp.place, label %tp.meet [ {cases} ]",
        *body,
        "tp.meet:",
        f"  call spir_func void {BARRIER}(i32 3)",
        "  %tp.next = load i32, ptr %tp.state",
        "  %tp.goes_on = icmp ne i32 %tp.next, 0",
        "  %tp.alive = zext i1 %tp.goes_on to i32",
        f"  %tp.any = call spir_func i32 {any_in_block}(i32 %tp.alive)",
        "  %tp.mine = load i32, ptr %tp.spins",
        f"  %tp.others = {f'call spir_func i32 {any_in_block}(i32 %tp.mine)' if pauses else 'add i32 0, 0'}",
        "  %tp.none = icmp eq i32 %tp.others, 0",
        "  %tp.retries = icmp ne i32 %tp.mine, 0",
        "  %tp.may_run = or i1 %tp.none, %tp.retries",
        "  %tp.again = icmp ne i32 %tp.any, 0",
        "  br i1 %tp.again, label %tp.round, label %tp.end",
        "tp.end:",
        "  ret void",
    ]
