"""The passes for every target that clang compiles as HIP. They edit files as written, not expanded."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchport.errors import say
from torchport.extensions.headers import INCLUDE
from torchport.extensions.lowering import cutlass
from torchport.extensions.lowering.warps import MASK_CALLS
from torchport.source.hipify.rewrites import Changes
from torchport.source.hipify.rewrites.includes import RUNTIME_HEADER
from torchport.source.hipify.translate import Options, translate
from torchport.source.reading import SourceError
from torchport.source.syntax.assembly import may_have_ptx
from torchport.source.syntax.document import Document
from torchport.source.syntax.project import Project, Unit
from torchport.source.tables import names

_OLD_WARP_CALLS = {"__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__ballot", "__any", "__all"}
# hipCUB's warp classes take a warp to have 64 lanes on some cards, and hipCUB 5 lacks these iterators.
_OUR_CUB = (
    r"Warp(?:Reduce|Scan|Load|Store)|WARP_(?:LOAD|STORE)_\w+|(?:Constant|Counting|Transform)InputIterator"
)
_OUR_CUB += "|DiscardOutputIterator|WarpMergeSort"
_PORTED_LANES = re.compile(r"(?i)\b\w*(?:warp|wave)\w*\W+64\b")
_DEVICE_QUERIES = {
    "hipGetDeviceProperties": "__tp_device_properties",
    "hipDeviceGetAttribute": "__tp_device_attribute",
}
_DEVICE_QUERY = re.compile(rf"\b(?:{'|'.join(_DEVICE_QUERIES)})(?=\s*\(\s*[^\s)])")
# nvcc lets a macro expand to a pragma.
_PRAGMA_MACRO = re.compile(
    r"^([ \t]*#[ \t]*define[ \t]+\w+[ \t]+)#[ \t]*pragma[ \t]+([\w ]*\w)", re.MULTILINE
)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if(?:.*\\\r?\n)*.*", re.MULTILINE)


class View(NamedTuple):
    path: Path
    may_have_ptx: bool


def write_view(
    source: str, folders: list[str], sets: Sequence[str], lanes: int, work: Path, is_hip: bool = False
) -> View:
    """A map by which clang reads translations under the names, and at the lines, of the originals.

    `sets` are the name tables to translate by, beside the runtime's.
    """
    folders = list(map(os.path.abspath, folders))
    unit = Project(_names(sets), [source], folders, serves_ptx=True, unread=cutlass.FOLDERS).unit(source)
    units = list(dict.fromkeys([unit, *unit.visible]))
    uses_cutlass = any(
        include.name.startswith(cutlass.FOLDERS) for each in units for include in each.document.includes
    )
    texts = dict(cutlass.headers(folders) if uses_cutlass else ())
    for each in units:
        try:
            texts[Path(os.path.abspath(each.path))] = os.fsencode(_translate(each, lanes, is_hip))
        except SourceError:
            if each is unit:
                raise
            continue  # it may never be included, and the compiler will say so if it is
    entries = []
    for index, (path, text) in enumerate(texts.items()):
        (work / str(index)).write_bytes(text)
        entries.append({"name": str(path), "type": "file", "external-contents": str(work / str(index))})
    view = work / "view.json"
    view.write_bytes(
        os.fsencode(
            json.dumps({"version": 0, "use-external-names": False, "roots": entries}, ensure_ascii=False)
        )
    )
    return View(view, uses_cutlass or any(may_have_ptx(each.document) for each in units))


def _as_rocm_build(condition: re.Match[str]) -> str:
    """A HIP source expects USE_ROCM, which PyTorch's own headers must not see."""
    return re.sub(r"\bUSE_ROCM\b", "__TP_USE_ROCM", condition[0])


def _names(sets: Sequence[str]) -> names.Names:
    constants = re.findall(r"define (CUDART_\w+)", (INCLUDE / "portable/math_constants.h").read_text())
    table = names.Names((*names.RUNTIME_SETS, *sets), through_torchport=True)
    for name in constants:
        table.words.pop(name, None)
    return table


def _translate(unit: Unit, lanes: int, is_hip: bool) -> str:
    translation = translate(unit, Options(keep_masks=True))
    document, changes = unit.document, translation.changes
    changes.edits[:] = [edit for edit in changes.edits if f"#include <{RUNTIME_HEADER}>" not in edit.text]
    _keep_our_cub(document, changes)
    _use_logical_warps(document, changes, lanes)
    _align_by_attribute(document, changes)
    if lanes == 32 and not is_hip:
        _warn_of_wide_warps(unit)
    text = _DEVICE_QUERY.sub(lambda found: _DEVICE_QUERIES[found[0]], translation.text())
    text = _PRAGMA_MACRO.sub(r'\1_Pragma("\2")', text)
    return _CONDITION.sub(_as_rocm_build, text) if is_hip else text


def _keep_our_cub(document: Document, changes: Changes) -> None:
    """`cub` stays before the names that include/amd/cub/cub.cuh serves, and where it is opened for them."""
    if re.search(rf"\b(?:{_OUR_CUB})\b", document.code):
        kept = {
            found.start()
            for found in re.finditer(rf"\bcub\b(?:\s*::\s*(?:{_OUR_CUB})\b|\s*;)", document.code)
        }
        changes.edits[:] = [edit for edit in changes.edits if edit.text != "hipcub" or edit.start not in kept]


def _use_logical_warps(document: Document, changes: Changes, lanes: int) -> None:
    for word in document.find({*_OLD_WARP_CALLS, *MASK_CALLS, "warpSize"}):
        if word.text == "warpSize":
            before = document.token_before(word.start).text
            if before not in (".", "->", "::", "int", "unsigned", "auto", "size_t", "uint32_t", "define"):
                changes.replace(word, "TORCHPORT_LOGICAL_LANES")
        elif lanes == 64 and word.text in MASK_CALLS:
            changes.replace(word, "__tp_ballot_wide" if word.text == "__ballot" else f"{word.text}_wide")
        elif word.text in _OLD_WARP_CALLS:
            changes.replace(word, f"__tp{word.text[1:]}")


def _align_by_attribute(document: Document, changes: Changes) -> None:
    for word in document.find({"alignas"}):  # CUDA lets it follow __shared__, and C++ does not
        if document.token_before(word.start).text in ("__shared__", "extern", "static") and (
            arguments := document.call_arguments(word)
        ):
            changes.replace(word, "__attribute__((aligned")
            changes.insert(arguments[-1].end, "))")


def _warn_of_wide_warps(unit: Unit) -> None:
    document = unit.document
    for span in document.amd_only.spans:
        condition = document.code[document.code.rfind("#", 0, span.start) : span.start]
        if (found := _PORTED_LANES.search(document.code, *span)) and "__HIP" in condition:
            say(
                f"{unit.path}:{document.line_of(found.start())}: warning: this was written for 64 lanes, "
                "and warps have 32 here. Build it with --warp 64."
            )
