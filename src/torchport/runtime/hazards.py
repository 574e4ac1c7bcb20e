"""Wording what the checker saw as a finding: both accesses, and the call that is missing."""

from dataclasses import dataclass

from torchport.findings import Finding, Frame, Severity


@dataclass(frozen=True)
class Party:
    operator: str
    file: str
    line: int
    stream: str | None  # None for the CPU
    writes: bool
    library: Frame | None = None  # the innermost frame of a library within that line

    @property
    def innermost(self) -> Frame:
        return self.library or Frame(self.file, self.line, self.operator)

    @property
    def is_on_a_side_stream(self) -> bool:
        return self.stream is not None and "default stream" not in self.stream

    @property
    def inside(self) -> str:
        """Empty unless the library's line is another than the one that is named anyway."""
        frame = self.innermost
        return "" if (frame.file, frame.line) == (self.file, self.line) else f"in {frame.file}:{frame.line}"

    @property
    def where(self) -> str:
        return ", ".join(filter(None, [f"{self.file}:{self.line}", self.inside]))

    @property
    def name(self) -> str:
        return f"{self.operator} ({self.inside})" if self.inside else self.operator

    @property
    def acts(self) -> str:
        return f"{self.name} on {self.stream or 'the CPU'} {'writes' if self.writes else 'reads'}"

    @property
    def may_still_act(self) -> str:
        verb = "writing" if self.writes else "reading"
        return f"{self.operator} on {self.stream} ({self.where}) may still be {verb}"


def _origin(kind: str, later: Party, earlier: Party) -> Frame | None:
    """The earlier access, unless it is the later one that has left the default stream without waiting."""
    if kind not in ("race", "reuse", "replay-after-free", "unwritten"):
        return later.library
    if kind in ("race", "reuse") and later.is_on_a_side_stream and not earlier.is_on_a_side_stream:
        return later.innermost
    return earlier.innermost


def explain(kind: str, later: Party, earlier: Party, home_stream: str | None) -> Finding:
    """`kind` is as reported in checker.cpp. `home_stream` is the one that the memory was allocated on."""
    severity: Severity = "error"
    wait = f"Make {later.stream} wait for {earlier.stream} first, with wait_stream() or wait_event()."
    match kind:
        case "race" if later.stream is None:
            rule = "stream-race"
            message = (
                f"{later.acts} pinned memory that {earlier.may_still_act}. Call synchronize() first, on "
                f"{earlier.stream} or on an event recorded after the copy."
            )
        case "race":
            rule, message = "stream-race", f"{later.acts} memory that {earlier.may_still_act}. {wait}"
        case "reuse":
            rule = "use-after-free"
            record = (
                f"Call record_stream() on that tensor with {earlier.stream} before it is freed, or make "
                f"{home_stream} wait for that stream with wait_stream() before freeing it."
            )
            message = (
                f"{later.acts} a reused block that {earlier.may_still_act} through a tensor that has "
                f"been freed. {wait if earlier.stream == home_stream else record}"
            )
        case "replay-after-free":
            rule = "use-after-free"
            message = (
                f"this replay runs {later.operator} (captured at {earlier.where}), which "
                f"{'writes' if later.writes else 'reads'} a tensor that has since been freed. "
                "Keep the tensor alive as long as the graph, and change it with copy_(), not by assignment."
            )
        case "unwritten":
            rule, severity = "uninitialized", "warning"
            message = (
                f"{later.name} computes on bytes that nothing has written since they were allocated "
                f"({earlier.where}). They may hold anything, even NaN, which a factor of 0 "
                "does not clear. Write them first, allocate with zeros(), or slice them off."
            )
        case "outside-stream":
            rule = "wrong-device"
            message = (
                f"{later.name} runs on {later.stream}, not on {earlier.stream} that was made current: a "
                "stream serves only its own device. Create it with torch.cuda.Stream(device=tensor.device)."
            )
        case "outside-capture":
            rule = "wrong-device"
            message = (
                f"{later.name} runs at once on {later.stream}, and is left out of the graph that "
                f"{earlier.stream} is capturing. Capture under torch.cuda.device(tensor.device), on a stream "
                "of that device."
            )
        case "uncaptured-launch":
            rule = "launch-outside-capture"
            message = (
                f"{later.name} runs at once on {later.stream}, and is left out of the graph that "
                f"{earlier.stream} is capturing. Launch it on at::cuda::getCurrentCUDAStream()."
            )
        case "foreign-stream":
            rule = "wrong-device"
            message = (
                f"{later.name} is launched on {later.stream} while "
                f"{str(earlier.stream).rpartition(' ')[2]} is the current device, so the launch fails. "
                "Put a c10::cuda::CUDAGuard for the tensor's device before it."
            )
        case "mixed-devices":
            # PyTorch's own error follows, and a test may be expecting it.
            rule, severity = "wrong-device", "warning"
            first, second = (str(party.stream).rpartition(" ")[2] for party in (later, earlier))
            message = f"{later.name} is given tensors of {first} and of {second}. Move one with .to()."
        case _:
            raise AssertionError(kind)
    return Finding(
        rule, severity, later.file, later.line, message, later.library, _origin(kind, later, earlier)
    )
