"""What the processes of a run have told, and the report that follows from it."""

from collections import Counter
from dataclasses import dataclass, field

from torchport.findings import Finding
from torchport.report import memory
from torchport.report.channel import Json

Place = tuple[object, ...]


def place(finding: Json) -> Place:
    return Finding.from_json(finding).place


def _line_of(finding: Json) -> Json:
    return {key: finding[key] for key in ("file", "line", "library") if key in finding}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def named(counts: Counter[str], kind: str) -> Counter[str]:
    """Those of one kind, by the rest of their names."""
    prefix = f"{kind} "
    return Counter({name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)})


def fallback_reasons(counts: Counter[str]) -> dict[str, Counter[str]]:
    reasons: dict[str, Counter[str]] = {}
    for name, count in named(counts, "fallback").most_common():
        op, _, reason = name.partition("\n")
        reasons.setdefault(op, Counter())[reason] = count
    return reasons


def fallbacks(counts: Counter[str]) -> Counter[str]:
    return Counter({op: reasons.total() for op, reasons in fallback_reasons(counts).items()})


@dataclass
class Tally:
    driver: str | None = None
    # "device", "extension", "fallback OPERATOR\nREASON", "routine OPERATION IMPLEMENTATION" and "lost",
    # and those of report/memory.py
    counts: Counter[str] = field(default_factory=Counter)
    findings: dict[Place, Json] = field(default_factory=dict)
    starts: Counter[str] = field(default_factory=Counter)  # see channel.starting
    entries: dict[Place, Json] = field(default_factory=dict)  # the findings, as a baseline names them
    known: dict[str, Json] = field(default_factory=dict)  # the baseline's entries that were met, by digest
    told: memory.Told = field(default_factory=memory.Told)

    def add_finding(self, finding: Json, entry: Json) -> bool:
        """Whether it is new. If only its line is, the first of its origin gets that."""
        at = place(finding)
        first = self.findings.setdefault(at, dict(finding))
        here = _line_of(finding)
        if here != _line_of(first) and here not in first.setdefault("also_at", []):
            first["also_at"].append(here)
        return self.entries.setdefault(at, entry) is entry

    def report(self, default_driver: str, is_a_dry_run: bool = False) -> Json:
        report: Json = {
            "driver": self.driver or default_driver,
            "ops": {
                "device": self.counts["device"],
                "extension": self.counts["extension"],
                "fallback": dict(fallbacks(self.counts).most_common()),
                "fallback_reasons": {op: dict(each) for op, each in fallback_reasons(self.counts).items()},
            },
            "findings": list(self.findings.values()),
            "memory": memory.memory(named(self.counts, "memory"), self.told),
            "waits": memory.waits(named(self.counts, "wait")),
        }
        if is_a_dry_run:
            report["dry_run"] = memory.dry_run(self.told)
        if entries := [*self.known.values(), *self.entries.values()]:
            report["baseline"] = entries
        for label, count in named(self.counts, "routine").items():
            operation, _, implementation = label.partition(" ")
            report.setdefault("routines", {}).setdefault(operation, {})[implementation] = count
        return report

    def faults(self) -> list[str]:
        """Why the results are not the whole truth. Each fails the run."""
        faults = []
        if failed := self.starts["failed"]:
            faults.append(f"failed to start in {plural(failed, 'process')}, so the results are incomplete")
        if self.counts["lost"]:
            faults.append("a process could not hand over all of its results, so they are incomplete")
        return faults

    def doubt(self) -> str | None:
        """This is no fault: a Pool may end workers that it never needed."""
        cut_short = self.starts["begun"] - self.starts["done"] - self.starts["failed"]
        return f"{plural(cut_short, 'process')} did not finish starting" if cut_short > 0 else None
