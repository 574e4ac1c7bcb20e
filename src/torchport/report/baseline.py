"""An earlier run's report, as the list of findings that are known.

An entry names a line by its text, so that it still matches when lines move or the project lies elsewhere.
"""

import hashlib
import json
import linecache
import os
import unicodedata
from typing import Any

from torchport.errors import TorchportError
from torchport.findings import Finding, Frame, path_in_library

Entry = dict[str, Any]
MAX_ENTRIES = 4000  # their digests reach children in one environment variable
_MAX_BYTES = 64 << 20
_FIELDS = {"rule": str, "file": str, "code": str, "occurrence": int, "operator": str, "line": int}


def entry_for(finding: Finding) -> Entry:
    origin = finding.origin
    frame = origin if origin and origin.package else Frame(finding.file, finding.line)
    entry: Entry = {"rule": finding.rule, "file": _short_name(frame.file)}
    linecache.checkcache(frame.file)
    lines = [line.strip() for line in linecache.getlines(frame.file)[: frame.line]]
    if not lines or len(lines) < frame.line:  # it has no source
        return entry | {"line": frame.line}
    entry |= {"code": lines[-1][:1000], "occurrence": lines.count(lines[-1])}
    return entry | {"operator": frame.operator} if frame.operator else entry


def digests_of(finding: Finding) -> set[str]:
    """One of these is in a baseline that knows the finding."""
    return {digest(entry_for(finding)), digest(_by_line_number(finding.as_json()))}


def digest(entry: Entry) -> str:
    """Spaces do not count, nor the form in which an editor saves accents."""
    text = unicodedata.normalize("NFKC", json.dumps(entry, sort_keys=True, ensure_ascii=False))
    return hashlib.sha256(text.replace(" ", "").encode(errors="surrogatepass")).hexdigest()[:16]


def read(name: str | os.PathLike[str]) -> tuple[str, ...]:
    """The digests of its entries. It is read once, at the start, so `--report` may replace it."""
    try:
        with open(name, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is over the limit of {_MAX_BYTES >> 20} MiB")
        entries = _entries(json.loads(data))
    except RecursionError:
        trouble = "it is nested too deeply"
    except json.JSONDecodeError as error:
        trouble = f"it is not JSON ({error})"
    except (OSError, ValueError) as error:
        trouble = getattr(error, "strerror", None) or str(error)
    else:
        return tuple(sorted(set(map(digest, entries))))
    raise TorchportError(
        f"cannot use {os.fspath(name)!r} as a baseline: {trouble}. Give the JSON file that "
        "`torchport run --check --report FILE` wrote."
    )


def _entries(report: object) -> list[Entry]:
    # A report with no findings has no entries, and nor has one of release 0.1.
    key = "baseline" if isinstance(report, dict) and "baseline" in report else "findings"
    listed = report.get(key) if isinstance(report, dict) else None
    if not isinstance(listed, list):
        raise ValueError(f"it has no list under {key!r}")
    if len(listed) > MAX_ENTRIES:
        raise ValueError(f"it has over {MAX_ENTRIES} entries")
    entries = []
    for number, given in enumerate(listed, 1):
        entry = {name: given[name] for name in _FIELDS if name in given} if isinstance(given, dict) else {}
        needed = "rule", "file", *(("code", "occurrence") if "code" in entry else ("line",))
        for name in (*needed, *entry):
            if type(entry.get(name)) is not _FIELDS[name]:
                kind = "text" if _FIELDS[name] is str else "whole number"
                raise ValueError(f"entry {number} of {key!r} has no {kind} as its {name!r}")
        entries.append(entry if key == "baseline" else _by_line_number(entry))
    return entries


def _by_line_number(finding: Entry) -> Entry:
    return {"rule": finding["rule"], "file": _short_name(finding["file"]), "line": finding.get("line")}


def _short_name(file: str) -> str:
    return path_in_library(file) or os.path.basename(file)
