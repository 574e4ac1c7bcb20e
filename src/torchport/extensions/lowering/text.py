"""Preprocessed text, of which only the files with CUDA in them are analysed."""

import os
import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from torchport.source.reading import SourceError
from torchport.source.syntax.document import Document, Word
from torchport.source.syntax.lexer import Edit, Span
from torchport.source.syntax.scopes import Scopes

# As include/host/host_defines.h spells the keywords, so that strings which hold CUDA stay as they are.
# Each is as long as what it stands for.
MARKS = re.compile(r"__tp_(?:gbl|dev|shr)__")
_KEYWORDS = {
    "__tp_gbl__": "__global__",
    "__tp_dev__": "__device__",
    "__tp_shr__": "__shared__",
    "__tp_bounds__": "__attribute__",
    **{f"__attribute__(({name}))": f"__{name}__".ljust(23) for name in ("global", "device")},  # HIP's
}
_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"[ \d]*\n', re.MULTILINE)
_SIGN_OF_CUDA = re.compile(r"__tp_(?:gbl|dev|shr|bounds)__|<\s*+<\s*+<|cudaLaunch")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)")
_ESCAPED = [chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in range(256)]
_IN_TOOLKIT = re.compile(r"/toolkit-[0-9a-f]{24}/")
_OWN_HEADERS = ("/torchport/launch.h", "/cuda_runtime.h", "/cuda_runtime_api.h")


class Place(NamedTuple):
    file: str
    line: int


class _Piece(NamedTuple):
    """The lines from one line marker to the next."""

    start: int
    end: int
    quoted_file: str
    line: int


class Preprocessed:
    """Offsets are those of `document`, which joins the pieces that matter."""

    document: Document
    scopes: Scopes

    def __init__(self, text: str, sign: re.Pattern[str] = _SIGN_OF_CUDA) -> None:
        """A file matters if it has the `sign`."""
        self._whole = text
        markers = list(_LINE_MARKER.finditer(text))
        ends = [*(marker.start() for marker in markers[1:]), len(text)]
        pieces = [
            _Piece(each.end(), end, each[2], int(each[1])) for each, end in zip(markers, ends, strict=True)
        ]
        files = {each.quoted_file for each in pieces if sign.search(text, each.start, each.end)}
        files = {file for file in files if not file.endswith(_OWN_HEADERS)}
        self._all_pieces = pieces
        self._pieces = [each for each in pieces if each.quoted_file in files]
        self._starts = [0]
        for piece in self._pieces:
            self._starts.append(self._starts[-1] + piece.end - piece.start)
        self.text = "".join(text[each.start : each.end] for each in self._pieces)
        self._edits: list[Edit] = []
        self.declarations: list[str] = []  # to go before all else

    def analyse(self) -> None:
        text = re.sub(r"\\(?=[ \t]*\n)|\r", " ", self.text)  # inside raw strings; the lexer would splice them
        for mark, keyword in _KEYWORDS.items():
            text = text.replace(mark, keyword)
        self.document = Document("", text)
        self.scopes = Scopes(self.document, lambda word: frozenset({word} & {"__global__", "__device__"}))

    def mentions(self, word: str) -> bool:
        """In any file but our own headers."""
        pieces = (each for each in self._all_pieces if not _IN_TOOLKIT.search(each.quoted_file))
        return any(self._whole.find(word, each.start, each.end) >= 0 for each in pieces)

    def is_in_other_files(self, word: str) -> bool:
        """In one that is not analysed, or is ours."""
        analysed = {each.quoted_file for each in self._pieces if not _IN_TOOLKIT.search(each.quoted_file)}
        pattern = re.compile(rf"{word}\b(?<!\w{word})")
        others = (each for each in self._all_pieces if each.quoted_file not in analysed)
        return any(pattern.search(self._whole, each.start, each.end) for each in others)

    def declares_extern(self, name: str) -> bool:
        return name in self._extern_words

    @cached_property
    def _extern_words(self) -> set[str]:
        statements = re.findall(r"extern\b[^;{(]*;", self._whole)
        return {word for each in statements for word in re.findall(r"\w+", each)}

    def place(self, offset: int) -> Place:
        index = self._piece_at(offset)
        piece = self._pieces[index]
        name = _ESCAPE.sub(
            lambda m: bytes([int(m[1], 8)]) if m[1].isdigit() else m[1], os.fsencode(piece.quoted_file)
        )
        lines = self.document.line_of(offset) - self.document.line_of(self._starts[index])
        return Place(os.fsdecode(name), piece.line + lines)

    def error(self, offset: int, problem: str) -> SourceError:
        return SourceError(*self.place(offset), problem)

    def relocated(self, error: SourceError) -> SourceError:
        if error.finding.file:
            return error
        offset = sum(len(line) + 1 for line in self.text.split("\n")[: error.finding.line - 1])
        index = self._piece_at(offset)
        line = self._pieces[index].line + self.text.count("\n", self._starts[index], offset)
        return SourceError(self._pieces[index].quoted_file, line, error.finding.message)

    def one_line(self, span: Span) -> str:
        return re.sub(r"\n(?:#.*)?", " ", self.text[span.start : span.end])

    def replace(self, span: Span | Word, text: str) -> None:
        self._edits.append(Edit(span.start, span.end, text))

    def insert(self, offset: int, text: str) -> None:
        self._edits.append(Edit(offset, offset, text))

    def render(self) -> str:
        parts = [*self.declarations]
        done = 0
        for edit in sorted(self._edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
            start = self._in_whole(edit.start)
            end = self._in_whole(edit.end - 1) + 1 if edit.end > edit.start else start
            if start < done:
                continue
            lines = "".join(re.findall(r"\n(?:#.*)?", self._whole[start:end]))
            parts += (self._whole[done:start], edit.text, lines)
            done = end
        return "".join([*parts, self._whole[done:]])

    def _piece_at(self, offset: int) -> int:
        return min(bisect_right(self._starts, offset), len(self._pieces)) - 1

    def _in_whole(self, offset: int) -> int:
        index = self._piece_at(offset)
        return self._pieces[index].start + offset - self._starts[index]


def literal(text: str | bytes) -> str:
    """`text` as a C++ string."""
    return f'"{os.fsencode(text).decode("latin-1").translate(_ESCAPED)}"'
