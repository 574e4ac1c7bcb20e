"""One file, lexed, with all that can be known of it without reading another."""

import re
import string
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cached_property
from typing import NamedTuple

from torchport.findings import Finding, Severity
from torchport.source.reading import has_suffix
from torchport.source.syntax import platforms, preprocessor
from torchport.source.syntax.brackets import Brackets
from torchport.source.syntax.expressions import Lookup, Node
from torchport.source.syntax.lexer import Lexed, Span
from torchport.source.syntax.preprocessor import Branch, Directive, Include, Macro, Ranges, Switch

_PUNCTUATION_TO_SPACE = str.maketrans(dict.fromkeys(set(string.punctuation) - {"_", "$"}, " "))
_WORD = re.compile(r"[\w$]+")
_BRACE = re.compile(r"[{}]")
_NOT_SPACE = re.compile(r"\S")
_PROSE = ("error", "warning", "pragma")
# Up to this many words, one search for each beats a walk over every word of the file.
_FEW_WORDS = 40


class Word(NamedTuple):
    text: str
    start: int
    end: int


class Document(Lexed):
    """Its `code` also has blanks for what no AMD build reads: `#if 0` and NVIDIA's own branches."""

    def __init__(
        self, name: str, physical: str, ported_lines: Set[int] = frozenset(), *, keeps_all: bool = False
    ) -> None:
        """`ported_lines` hold conditions that name HIP only because we rewrote them. With `keeps_all`, no
        branch is blanked."""
        super().__init__(name, physical)
        self._ported_lines = ported_lines
        self.directives = preprocessor.find_directives(self.code)
        self.chains = preprocessor.find_chains(self, self.directives)
        dead = Ranges(() if keeps_all else preprocessor.skipped_branches(self.chains, self._certain_value))
        self._all_definitions = [each for each in self.directives if each.keyword == "define"]
        self._dead = dead
        self._header_switches: Callable[[], Mapping[str, Switch]] | None = None
        self._presumed: Lookup = platforms.presumed_on_amd
        if dead.spans:
            self.directives = [each for each in self.directives if each.start not in dead]
            self.chains = [chain for chain in self.chains if chain[0].directive.start not in dead]
        self._directive_starts = [each.start for each in self.directives]
        prose = [Span(each.rest, each.end) for each in self.directives if each.keyword in _PROSE]
        self.code = Ranges([*dead.spans, *prose]).blank(self.code)
        for offset in self.open_quotes:
            if offset not in self.conditional and not self.directive_at(offset):
                raise self.error(offset, f"this literal is never closed; add its {self.text[offset]}")

    def _certain_value(self, node: Node) -> int | None:
        if node.text in ("__HIPCC__", "__HIP__") and has_suffix(self.name, ".cu", ".hip"):
            return 1
        return platforms.certain_on_amd(node)

    def consult(self, header_switches: Callable[[], Mapping[str, Switch]], presumed: Lookup) -> None:
        """From now on, `skipped` also heeds the switches that the project's headers and its build set."""
        self._presumed = presumed
        self._header_switches = header_switches
        for stale in ("skipped", "_skipped_by_platform", "switches", "macros"):
            self.__dict__.pop(stale, None)

    @cached_property
    def _skipped_by_platform(self) -> Ranges:
        return Ranges(preprocessor.skipped_branches(self.chains, self._presumed))

    @cached_property
    def switches(self) -> dict[str, Switch]:
        """The macros that the file defines for one platform only, as they stand on AMD."""
        skipped = Ranges([*self._dead.spans, *self._skipped_by_platform.spans])
        if not (skipped.spans or self.amd_only.spans):
            return {}
        return preprocessor.find_switches(self.text, self._all_definitions, skipped, self.amd_only)

    @cached_property
    def skipped(self) -> Ranges:
        """What the usual AMD build does not read. It is translated, but is no cause for a finding."""
        switches = self._header_switches() if self._header_switches and self.chains else {}
        if not switches:
            return self._skipped_by_platform

        def lookup(node: Node) -> int | None:
            known = self._presumed(node)
            if known is not None or node.text not in switches:
                return known
            switch = switches[node.text]
            return switch.is_defined if node.kind == "defined" else switch.value

        return Ranges(preprocessor.skipped_branches(self.chains, lookup, also=switches.keys()))

    @cached_property
    def amd_only(self) -> Ranges:
        """What was written for AMD, and so means what it says there."""
        return Ranges(preprocessor.skipped_branches(self.amd_chains, platforms.on_nvidia))

    @cached_property
    def amd_chains(self) -> list[list[Branch]]:
        """The conditionals in which the author names AMD."""
        return [
            chain
            for chain in filter(preprocessor.chain_names_amd, self.chains)
            if not any(self.line_of(branch.directive.rest) in self._ported_lines for branch in chain)
        ]

    @cached_property
    def include_guard(self) -> Directive | None:
        """The `#define` of the include guard, if the file has one."""
        directives = [each for each in self.directives[:3] if each.keyword != "pragma"]
        if len(directives) < 2 or not self.chains or len(self.chains[0]) > 1:
            return None
        branch, define = self.chains[0][0], directives[1]
        if branch.directive != directives[0] or define.keyword != "define":
            return None
        tested = [word for word in _WORD.findall(branch.condition) if word != "defined"]
        defined = _WORD.findall(self.code, define.rest, define.end)
        ends_file = not self.code[branch.end :].strip().partition("\n")[2]
        return define if ends_file and tested == defined[:1] else None

    @cached_property
    def conditional(self) -> Ranges:
        """What lies in any `#if` but the include guard."""
        chains = self.chains[1:] if self.include_guard else self.chains
        return Ranges(branch.body for chain in chains for branch in chain)

    @cached_property
    def includes(self) -> list[Include]:
        found = (
            preprocessor.read_include(self, each.rest, each.end)
            for each in self.directives
            if each.keyword in ("include", "include_next")
        )
        return [include for include in found if include]

    @cached_property
    def macros(self) -> dict[str, list[Macro]]:
        """The definitions that an AMD build may read."""
        macros: dict[str, list[Macro]] = {}
        for directive in self.directives:
            macro = preprocessor.read_macro(self.code, directive) if directive.keyword == "define" else None
            if macro and macro.start not in self.skipped:
                macros.setdefault(macro.name, []).append(macro)
        return macros

    @cached_property
    def statements(self) -> str:
        """`code` with the directives blanked too."""
        return Ranges(Span(each.start, each.end) for each in self.directives).blank(self.code)

    @cached_property
    def brackets(self) -> Brackets:
        return Brackets(self, self.directives)

    @cached_property
    def words(self) -> frozenset[str]:
        return words_of(self.code)

    def directive_at(self, offset: int) -> Directive | None:
        index = bisect_right(self._directive_starts, offset) - 1
        return self.directives[index] if index >= 0 and offset < self.directives[index].end else None

    def has_directive_between(self, start: int, end: int) -> bool:
        return bisect_right(self._directive_starts, start) < bisect_right(self._directive_starts, end)

    def find(self, wanted: Set[str]) -> list[Word]:
        """Each place where one of these identifiers stands in the code, in order."""
        present = wanted & self.words
        if not present:
            return []
        if len(present) > _FEW_WORDS:
            return [
                Word(match[0], *match.span()) for match in _WORD.finditer(self.code) if match[0] in present
            ]
        return sorted((place for word in present for place in self._places(word)), key=lambda w: w.start)

    def find_live(self, wanted: Set[str]) -> list[Word]:
        return [word for word in self.find(wanted) if word.start not in self.skipped]

    def _places(self, word: str) -> Iterator[Word]:
        code = self.code
        end = 0
        while (start := code.find(word, end)) >= 0:
            end = start + len(word)
            if not is_word_character(code[start - 1 : start]) and not is_word_character(code[end : end + 1]):
                yield Word(word, start, end)

    def after(self, offset: int) -> int:
        """The offset of the first code at or after `offset`; the length of the file if none."""
        match = _NOT_SPACE.search(self.code, offset)
        return match.start() if match else len(self.code)

    def follows(self, offset: int, *texts: str) -> bool:
        return self.code.startswith(texts, self.after(offset))

    def token_before(self, offset: int) -> Word:
        """The word or punctuation that ends before `offset`; empty at the start of a file or macro."""
        directive = self.directive_at(offset)
        code, floor = (self.code, directive.rest) if directive else (self.statements, 0)
        end = offset
        while end > floor and code[end - 1].isspace():
            end -= 1
        start = end
        while start > floor and is_word_character(code[start - 1]):
            start -= 1
        if start == end > floor:
            start -= 2 if code.endswith(("::", "->", "##", "<<", ">>"), floor, end) else 1
        return Word(code[start:end], start, end)

    def is_member_access(self, offset: int) -> bool:
        before = self.token_before(offset)
        return before.text == "->" or (before.text == "." and not self.code.endswith("...", 0, before.end))

    def call_arguments(self, name: Word) -> list[Span] | None:
        """The arguments, if a bracket that is closed follows the name."""
        opening = self.after(name.end)
        return self.brackets.arguments(opening) if self.code.startswith("(", opening) else None

    def end_of_block(self, offset: int) -> int:
        """Where the braces around the offset close; the length of the file if there are none."""
        while (match := _BRACE.search(self.code, offset)) and match[0] == "{":
            offset = self.brackets.partner.get(match.start(), match.start()) + 1
        return match.start() if match else len(self.code)

    def spelling(self, span: Span) -> str:
        """The code in a span, on one line."""
        return " ".join(self.code[span.start : span.end].split())

    def finding(self, rule: str, severity: Severity, offset: int, message: str) -> Finding:
        return Finding(rule, severity, self.name, self.line_of(offset), message)


def is_word_character(character: str) -> bool:
    return character.isalnum() or character in ("_", "$")


def words_of(code: str) -> frozenset[str]:
    return frozenset(code.translate(_PUNCTUATION_TO_SPACE).split())
