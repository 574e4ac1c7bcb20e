"""`--html`: the report as one page, which loads nothing and runs no script."""

import html
import itertools
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchport.report import answer, memory
from torchport.report.answer import size
from torchport.report.channel import Json

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 920, 250, 68, 14, 30  # of the plot
_MOST_ROWS, _OPEN_ROWS, _MOST_CODE, _MOST_DEVICES = 200, 8, 200, 16
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Markup(str):
    """Every other string is text, and is escaped where it goes into a tag."""


def _tag(name: str, /, *children: object, **attributes: object) -> _Markup:
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    inside = "".join(each if isinstance(each, _Markup) else html.escape(str(each)) for each in children)
    return _Markup(f"<{name}{written}>{inside}</{name}>")


def of(report: Json) -> str:
    verdict, run = answer.verdict(report), report.get("dry_run")
    verdict = verdict[0].upper() + verdict[1:]
    mood = {True: "good", False: "bad", None: "plain"}[report["memory"].get("fits")]
    body = [
        _tag(
            "p",
            "torchport: ",
            "a dry run" if run else f"a run on the {report['driver']} driver",
            class_="kicker",
        ),
        _tag("h1", verdict, class_=mood),
        *([_tag("p", f"In a dry run {answer.NOT_REAL}.", class_="note")] if run else []),
        *_memory(report["memory"]["devices"]),
        *(_dry_run(run) if run else ()),
        *_waits(report["waits"]),
        *_fallbacks(report["ops"]["fallback_reasons"]),
        *_findings(report["findings"]),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{_tag('title', verdict)}<style>{Path(__file__).with_suffix('.css').read_text()}</style></head>\n"
        f"{_tag('body', _tag('main', *body))}</html>\n"
    )


def _memory(devices: list[Json]) -> Iterator[_Markup]:
    if not devices:
        return
    first = memory.fullest(devices)
    yield from _device(first)
    if len(devices) > 1:
        yield _tag("h2", f"All devices. Above is the fullest: {answer.device_name(first)}")
        rows = [
            [
                answer.device_name(each),
                *(size(each[key]) for key in ("peak_allocated", "peak_reserved", "total")),
            ]
            for each in devices
        ]
        yield _table(["Device", "#Allocated", "#Reserved", "#Of"], rows)
    for each in [each for each in devices if each is not first][:_MOST_DEVICES]:
        yield _tag("details", _tag("summary", answer.device_name(each).capitalize()), *_device(each))


def _device(device: Json) -> Iterator[_Markup]:
    words = answer.peak(device)
    yield _tag("p", words[0].upper(), words[1:], ".")
    if "kinds" not in device:
        return
    parts = {answer.kind(name): held for name, held in device["kinds"].items()}
    parts |= {"between blocks": max(0, device["peak_reserved"] - sum(parts.values()))}
    parts |= {"context": device.get("context", 0)}
    whole = max(device["total"], sum(parts.values()))
    shown = [(name, held, name.split()[0]) for name, held in parts.items() if held]
    pieces = (
        _tag("i", class_=key, style=f"width:{held / whole:.3%}", title=name) for name, held, key in shown
    )
    limit = _tag("b", style=f"left:{device['total'] / whole:.3%}", title="the card's size")
    yield _tag("div", *pieces, limit, class_="bar", role="img", aria_label="The peak, by kind")
    keys = (_tag("li", _tag("i", class_=key), name, " ", _tag("b", size(held))) for name, held, key in shown)
    yield _tag("ul", *keys, class_="legend")
    yield from (_tag("p", line[0].upper(), line[1:], ".", class_="advice") for line in answer.advice(device))
    if device["timeline"]["samples"]:
        yield _tag("h2", "Memory over time")
        yield _tag("div", _plot(device), class_="scrolls")
    yield _tag("h2", "The lines that hold most at the peak")
    rows = [
        [size(row["bytes"]), answer.kind(row["kind"]), row["tensors"], _site(row)] for row in device["lines"]
    ]
    yield _table(["#Size", "Kind", "#Tensors", "Allocated at"], rows)


def _plot(device: Json) -> _Markup:
    timeline, samples = device["timeline"], device["timeline"]["samples"]
    limit: int = device["allowed" if "allowed" in device else "total"]
    end: int = max(timeline["end"], 2)
    shows_limit = limit < 3 * device["peak_reserved"]
    top: float = 1.1 * max(device["peak_reserved"], limit * shows_limit)

    def x(time: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - 8) * max(0, time - 1) / end, 1)

    def y(held: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * held / top, 1)

    def area(column: int, name: str) -> _Markup:
        steps = "".join(f"H{x(each[0])}V{y(each[column])}" for each in samples)
        return _tag("path", _tag("title", name), d=f"M{x(0)} {y(0)}{steps}H{x(end + 1)}V{y(0)}Z", class_=name)

    def across(held: float, name: str) -> _Markup:
        return _tag("path", d=f"M{x(0)} {y(held)}H{x(end + 1)}", class_=name)

    step = 1 << int(top / 3).bit_length() - 1
    marks = []
    for held in range(0, int(top), step):
        marks += [
            across(held, "grid"),
            _tag("text", size(held).replace(".00", ""), x=_LEFT - 6, y=y(held) + 4, text_anchor="end"),
        ]
    marks += [area(2, "reserved"), area(1, "allocated")]
    if shows_limit and limit > 0:
        marks += [across(limit, "limit"), _tag("text", "what the card can give", x=_LEFT + 6, y=y(limit) - 5)]
    at, height = x(timeline["peak"]), y(device["peak_allocated"])
    marks.append(
        _tag("circle", _tag("title", f"peak: {size(device['peak_allocated'])}"), cx=at, cy=height, r=4)
    )
    caption = (
        f"{timeline['end']:,} allocations, in order. Dark: allocated. Light: reserved. The dot is the peak."
    )
    marks.append(_tag("text", caption, x=_LEFT, y=_HEIGHT - 8))
    return _tag("svg", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Memory over time")


def _dry_run(run: Json) -> Iterator[_Markup]:
    if limits := list(answer.limits(run)):
        yield _tag("h2", "What the answer covers")
        yield _tag("ul", *(_tag("li", line[0].upper(), line[1:]) for line in limits))
    rows = [[row["count"], answer.STEERING[row["by"]], _site(row)] for row in run["steered"]]
    yield from _section("Where a stand-in reached the program", ["#Times", "As", "Line"], rows)


def _waits(waits: list[Json]) -> Iterator[_Markup]:
    rows = [[row["count"], ", ".join(row["causes"]), _site(row)] for row in waits]
    return _section("Where the CPU waits for the GPU", ["#Times", "For", "Line"], rows)


def _fallbacks(reasons: Json) -> Iterator[_Markup]:
    rows = [[count, _tag("code", op), reason] for op, own in reasons.items() for reason, count in own.items()]
    return _section("Fallbacks to the CPU", ["#Calls", "Operator", "Why"], rows)


def _findings(findings: list[Json]) -> Iterator[_Markup]:
    rows = [
        [
            _tag("b", row["severity"], class_=row["severity"]),
            row["rule"],
            _tag("div", _tag("p", row["message"]), _site(row)),
        ]
        for row in findings
    ]
    return _section("Findings", ["Severity", "Rule", "What and where"], rows)


def _section(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[_Markup]:
    yield _tag("h2", title)
    yield _table(headings, rows) if rows else _tag("p", "None.", class_="note")


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> _Markup:
    """A heading that begins with # is over numbers."""

    def row(cell: str, values: Iterable[object]) -> _Markup:
        pairs = zip(headings, values, strict=True)
        return _tag("tr", *(_tag(cell, value, class_="number" * (name[0] == "#")) for name, value in pairs))

    def table(own: Sequence[Sequence[object]]) -> _Markup:
        return _tag(
            "table", row("th", (name.lstrip("#") for name in headings)), *(row("td", each) for each in own)
        )

    rest = rows[_OPEN_ROWS:_MOST_ROWS]
    more = [_tag("details", _tag("summary", f"{len(rest)} more"), table(rest))] if rest else []
    cut = [_tag("p", f"--report has {len(rows) - _MOST_ROWS} more.", class_="note")] * (
        len(rows) > _MOST_ROWS
    )
    return _tag("div", table(rows[:_OPEN_ROWS]), *more, *cut, class_="scrolls")


def _site(site: Json) -> _Markup:
    places = [site, site["library"]] if "library" in site else [site]
    return _tag(
        "div",
        *(
            _tag(
                "div",
                _tag(
                    "span",
                    "in " * (each is not site),
                    answer.place({"file": each["file"], "line": each["line"]}),
                ),
                " ",
                _tag("code", _source(each)),
            )
            for each in places
        ),
        class_="site",
    )


def _source(site: Json) -> str:
    try:
        if not Path(site["file"]).is_file() or site["line"] < 1:
            return ""
        with tokenize.open(site["file"]) as file:
            return next(itertools.islice(file, site["line"] - 1, None), "").strip()[:_MOST_CODE]
    except (OSError, SyntaxError, UnicodeError):  # the page is still worth having
        return ""
