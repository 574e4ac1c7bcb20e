"""Finding inline PTX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchport.source.syntax.document import Document

_KEYWORDS = frozenset({"asm", "__asm", "__asm__"})
# How much of a template is read to tell whose assembly it is.
_ENOUGH = 1000
_OPENING = re.compile(r"(?:\s*+(?:volatile|__volatile__|__volatile|inline|goto)\b)*+\s*+\(")
_LITERAL = re.compile(r'"( *)"')
_FILLER = re.compile(r"//.*?(?:\\n|$)|/\*.*?\*/|\\[nt]|^\w*\(|\)\w*$", re.DOTALL)
_AMD_INSTRUCTION = re.compile(r"[\s;{]*(?:v|s|ds|buffer|global|flat|scratch|image)_\w+")
_PTX = re.compile(
    r"\b[a-z]\w*(?:\.[\w:]+)*\.(?:[busf](?:8|16|32|64)|b?f16x2|bf16|pred|sync|aligned|async|global|shared|gl|cta)\b"
    r"|%(?:laneid|warpid|smid|lanemask|clock|globaltimer)|\b(?:trap|exit|brkpt)\s*;"
)
_INSTRUCTION = re.compile(r"(?<![.%\w@])[a-z]\w*(?:\.[\w:]+)*")


class Assembly(NamedTuple):
    """An `asm` statement that is neither empty nor AMD's own."""

    offset: int
    instruction: str
    looks_like_ptx: bool


def is_amd_instruction(template: str) -> bool:
    return _AMD_INSTRUCTION.match(template) is not None


def foreign_assembly(document: Document) -> Iterator[Assembly]:
    code = document.code
    for keyword in document.find(_KEYWORDS):
        opening = _OPENING.match(code, keyword.end)
        if opening is None or keyword.start in document.amd_only:
            continue
        closing = document.brackets.partner.get(opening.end() - 1, opening.end())
        colon = code.find(":", opening.end(), closing)
        literals = list(_LITERAL.finditer(code, opening.end(), closing if colon < 0 else colon))
        pieces = (_FILLER.sub(" ", document.text[slice(*literal.span(1))][:_ENOUGH]) for literal in literals)
        template = "".join(pieces).strip()[:_ENOUGH]
        if is_amd_instruction(template) or (literals and not template.strip("; ")):
            continue
        statements = (part.strip("{} ") for part in template.split(";"))
        matches = (_INSTRUCTION.search(part) for part in statements if not part.startswith("."))
        instruction = next((match[0] for match in matches if match), "")
        yield Assembly(keyword.start, instruction, _PTX.search(template) is not None)
