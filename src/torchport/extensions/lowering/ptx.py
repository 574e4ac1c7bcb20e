"""Refusing inline PTX, for every target that cannot run it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchport.extensions.lowering.text import literal
from torchport.source.syntax.assembly import Assembly, foreign_assembly
from torchport.source.syntax.document import Document
from torchport.source.syntax.lexer import Span


class Refusal(NamedTuple):
    """A call in place of a statement. It stops the build unless the function around it is never used."""

    assembly: Assembly
    statement: Span
    declaration: str
    call: str


def complaint(instruction: str) -> str:
    return (
        f"inline PTX ({instruction}) needs an NVIDIA GPU. "
        "Use the intrinsic that does the same, or give it a plain branch under #ifdef __TORCHPORT__"
    )


def refusals(document: Document, place_of: Callable[[int], str]) -> Iterator[Refusal]:
    """`place_of` gives the user's file and line for an offset."""
    for assembly in foreign_assembly(document):
        if closing := document.brackets.partner.get(document.code.index("(", assembly.offset)):
            name = f"inline_PTX_{assembly.offset}"
            message = f"{place_of(assembly.offset)}: {complaint(assembly.instruction)}"
            declaration = f"void {name}() __attribute__((error({literal(message)})));"
            yield Refusal(assembly, Span(assembly.offset, closing + 1), declaration, f"{name}()")
