"""Silencing findings, static and run-time alike.

A comment `torchport: ignore` or `torchport: ignore[rule, ...]` covers its own line, or the next one
when it stands alone. `ignore` and `exclude` under `[tool.torchport]` cover a whole project.
"""

import io
import linecache
import os
import re
import tokenize
from collections.abc import Iterable, Iterator

from torchport.findings import RULES, Finding
from torchport.source.lint.settings import SettingsFinder, unknown_rules
from torchport.source.reading import SourceError, has_suffix, read_python, read_text, split_lines
from torchport.source.syntax.lexer import Lexed

_REQUEST = re.compile(r"\btorchport:\s*ignore(?![\w-])(?:[ \t]*\[([^\]\n]*)\]?)?")


class Suppressions:
    """Answers `covers(finding)`, reading each source file and pyproject.toml once."""

    def __init__(self) -> None:
        self.settings = SettingsFinder()
        # Warnings about comments that name no rule, in the files read so far.
        self.mistakes: list[Finding] = []
        self._by_file: dict[str, dict[int, frozenset[str]]] = {}

    def covers(self, finding: Finding) -> bool:
        """Whether the user has silenced it. A faulty pyproject.toml raises TorchportError."""
        settings = self.settings.for_file(finding.file)
        if finding.rule in settings.ignore or settings.excludes(finding.file):
            return True
        return self.has_comment(finding.rule, finding.file, finding.line)

    def has_comment(self, rule: str, file: str, line: int) -> bool:
        if file not in self._by_file:
            self._by_file[file] = self._read(file)
        return rule in self._by_file[file].get(line, ())

    def _read(self, file: str) -> dict[int, frozenset[str]]:
        try:
            comments = list(_comments(file))
        except (SourceError, SyntaxError, tokenize.TokenError):
            # "<stdin>" and its like have no comments to read, so their findings stand.
            return {}
        return self._requests(file, comments)

    def in_cuda(self, file: str, text: str) -> dict[int, frozenset[str]]:
        """The rules that are silenced on each line of CUDA that is no file of its own."""
        return self._requests(file, _cpp_comments(file, text))

    def _requests(self, file: str, comments: Iterable[tuple[int, str]]) -> dict[int, frozenset[str]]:
        by_line: dict[int, frozenset[str]] = {}
        for line, comment in comments:
            for request in _REQUEST.finditer(comment):
                rules = frozenset(RULES if request[1] is None else request[1].replace(",", " ").split())
                if complaint := unknown_rules(rules):
                    self.mistakes.append(Finding("bad-input", "warning", file, line, complaint))
                by_line[line] = by_line.get(line, frozenset()) | rules
        return by_line


def _comments(file: str) -> Iterator[tuple[int, str]]:
    if file in linecache.cache and not os.path.exists(file):  # a notebook's cell
        return _python_comments("".join(linecache.getlines(file)))
    text = read_text(file)
    if "torchport:" not in text:
        return iter(())
    return _python_comments(read_python(file)) if _is_python(file, text) else _cpp_comments(file, text)


def _is_python(file: str, text: str) -> bool:
    return has_suffix(file, ".py", ".pyi", ".pyw") or text.startswith("#!")


def _python_comments(text: str) -> Iterator[tuple[int, str]]:
    """Each comment with the line that it speaks of."""
    for token in tokenize.generate_tokens(io.StringIO("\n".join(split_lines(text))).readline):
        if token.type == tokenize.COMMENT:
            alone = token.line.lstrip().startswith("#")
            yield token.start[0] + alone, token.string


def _cpp_comments(file: str, text: str) -> Iterator[tuple[int, str]]:
    lexed = Lexed(file, text)
    lines_with_code = {lexed.line_of(match.start()) for match in re.finditer(r"\S+", lexed.code)}
    for start, end in lexed.comments:
        line = lexed.line_of(start)
        if line not in lines_with_code:
            line = lexed.line_of(end - 1)
            line += line not in lines_with_code
        yield line, lexed.text[start:end]
