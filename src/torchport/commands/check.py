"""`torchport check`: name the lines that will break off NVIDIA."""

import argparse
import json
import os

from torchport.findings import Finding, as_sarif
from torchport.source.lint import report
from torchport.source.lint.console import add_project_arguments, running_as_command, say
from torchport.source.lint.runner import Linter
from torchport.source.lint.suppress import Suppressions
from torchport.source.syntax.project import Project
from torchport.source.tables.names import Names, read_map
from torchport.source.tree import is_python, is_source, neighbours, walk


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchport check",
        description="Name the lines of CUDA, C++ and Python that will break off NVIDIA.",
        epilog="Silence a finding with a comment `torchport: ignore[rule]`, or with `ignore` and `exclude` "
        "under [tool.torchport] in pyproject.toml. The exit status is 1 if any finding is an error.",
        allow_abbrev=False,
    )
    add_project_arguments(parser)
    parser.add_argument("--format", choices=("text", "json", "sarif"), default="text")
    parser.add_argument(
        "--through-torchport",
        action="store_true",
        help="judge by torchport's own build for AMD, whose warps have 32 lanes, and not by plain HIP",
    )
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    with running_as_command():
        return _check(options)


def _check(options: argparse.Namespace) -> int:
    suppressions = Suppressions()
    tree = walk(options.paths, lambda path: suppressions.settings.for_file(path).excludes(path))
    walked = set(tree.files)
    named = [path for path in map(os.path.normpath, options.paths) if path in walked]
    # A file that links lead to twice is read once, under its own name if that was walked.
    by_identity: dict[str, str] = {}
    for path in sorted(tree.files, key=os.path.islink):
        if is_source(path) or is_python(path):
            by_identity.setdefault(os.path.realpath(path), path)
    files = sorted(by_identity.values())

    names = Names(
        own=read_map(options.map) if options.map else {}, through_torchport=options.through_torchport
    )
    sources = [path for path in files if is_source(path)]
    project = Project(
        names,
        dict.fromkeys([*sources, *neighbours(filter(is_source, named))]),
        options.include_folders,
        through_torchport=options.through_torchport,
    )
    linter = Linter(project)
    # What a source includes is source too, whatever its suffix.
    included = {header.path for unit in project.readable(sources) for header in unit.headers.values()}
    files += sorted(path for path in included & walked if not is_source(path))
    found = [*(problem.finding for problem in tree.problems), *linter.lint(files)]
    message = (
        "is not checked, since its suffix is none of CUDA's, C++'s or Python's; check it together "
        "with a file that includes it"
    )
    read = set(map(os.path.realpath, files))
    found += [
        Finding("bad-input", "warning", path, 1, message)
        for path in named
        if os.path.realpath(path) not in read
    ]
    findings = [finding for finding in found if not suppressions.covers(finding)]
    findings += suppressions.mistakes

    if options.format == "text":
        unbuildable = 0 if options.through_torchport else len(linter.files_with_kernels)
        say("\n".join(report.as_text(findings, len(files), unbuildable)))
    elif options.format == "json":
        say(json.dumps({"findings": [finding.as_json() for finding in findings]}, indent=2))
    else:
        say(json.dumps(as_sarif(findings), indent=2))
    return int(any(finding.severity == "error" for finding in findings))
