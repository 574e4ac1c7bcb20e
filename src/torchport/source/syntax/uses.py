"""Which places that spell a CUDA name really mean it, and not something of the project's own."""

import re
from collections.abc import Iterator

from torchport.source.syntax.document import Document, Word
from torchport.source.syntax.preprocessor import Include
from torchport.source.syntax.project import Project, Unit
from torchport.source.tables.names import names_in

_NOT_TYPES = {"return", "else", "do", "case", "throw", "goto", "new", "delete", "sizeof", "and", "or", "not"}
_TYPE_PREFIXES = {
    *("const", "constexpr", "volatile", "static", "extern", "inline", "typedef", "typename", "using"),
    *(
        "struct",
        "enum",
        "union",
        "class",
        "mutable",
        "explicit",
        "virtual",
        "friend",
        "operator",
        "namespace",
    ),
}
_KERNEL_ATTRIBUTES = {"__cluster_dims__", "__maxnreg__"}  # they may follow the type, as a name does
_STATEMENT_REACH = 500
_CUDA_PREFIX = re.compile(r"_|cu|CU|nv|NV|Cub|make_|atomic|nccl")


def api_uses(unit: Unit) -> list[Word]:
    """The places where a name from the tables stands for CUDA's, whether or not it has an equivalent."""
    return unit.remembered(_api_uses)


def lacking_uses(unit: Unit) -> Iterator[Word]:
    """The uses, in code that an AMD build reads, of names that HIP lacks and the project does not supply."""
    document = unit.document
    for word in api_uses(unit):
        if unit.names.words[word.text] or word.start in document.skipped or word.start in document.amd_only:
            continue
        directive = document.directive_at(word.start)
        if directive and directive.keyword != "define":
            continue
        # Names such as umin and mulhi are only CUDA's where they are called.
        is_plain = word.text in names_in("device") and not _CUDA_PREFIX.match(word.text)
        if is_plain and not (document.follows(word.end, "(") and unit.scopes.on_device(word.start)):
            continue
        if not is_own(unit, word.text):
            yield word


def foreign_header(unit: Unit, include: Include) -> str | None:
    """The equivalent of an included header (empty if HIP has none); None if it is not one of CUDA's."""
    equivalent = unit.names.header(include.name)
    if equivalent is None or unit.project.resolve(unit.path, include):
        return None
    # A copy of CUTLASS in the project is translated with the rest of it.
    return None if not equivalent and include in unit.headers else equivalent


def is_own(unit: Unit, name: str) -> bool:
    """Whether the file, its headers or the files that include it declare the name."""
    supplied = unit.remembered(_supplied_names)
    if name not in supplied:
        supplied[name] = any(_declares(each.document, name) for each in surroundings(unit))
    return supplied[name]


def is_declarator(document: Document, word: Word) -> bool:
    """Whether the word is being declared here: `int word;`, `T* word(...)`, `(*word)(...)`."""
    before = document.token_before(word.start)
    if word.text in _KERNEL_ATTRIBUTES:
        return False
    if before.text in ("*", "&"):
        outer = document.token_before(before.start)
        if outer.text == "(":
            return before.text == "*" and document.follows(document.after(word.end) + 1, "(")
        return _starts_declaration(document, outer)
    if before.text == ")":
        opening = document.brackets.partner.get(before.start, 0)
        return document.token_before(opening).text == "decltype"
    if before.text in _NOT_TYPES or before.text in _TYPE_PREFIXES or not before.text.isidentifier():
        return False
    # After a type comes what it declares; after a mark such as __device__ comes a type.
    return not _is_macro_head(document, before) and document.follows(word.end, *"(;=,)[{")


def _starts_declaration(document: Document, word: Word) -> bool:
    earlier = document.token_before(word.start).text
    starts = earlier in ("", ";", "{", "}", ":") or (earlier.isidentifier() and earlier not in _NOT_TYPES)
    return starts and word.text.isidentifier() and word.text not in _NOT_TYPES


def _is_macro_head(document: Document, word: Word) -> bool:
    return document.directive_at(word.start) is not None and not document.token_before(word.start).text


def _supplied_names(unit: Unit) -> dict[str, bool]:
    return {}


def surroundings(unit: Unit) -> Iterator[Unit]:
    yield from unit.visible
    for user in unit.users:
        yield from user.visible


def _declares(document: Document, name: str) -> bool:
    if name in document.macros:
        return True
    for word in document.find_live({name}):
        before = document.token_before(word.start).text
        if before in ("struct", "class", "enum", "namespace", "using") and document.follows(word.end, *"{="):
            return True
        if is_declarator(document, word):
            return True
    return False


def _spelled_names(unit: Unit) -> list[Word]:
    return unit.document.find(unit.names.known_words)


def _api_uses(unit: Unit) -> list[Word]:
    document = unit.document
    words = unit.remembered(_spelled_names)
    if not words:
        return []
    shims = {name for name in {word.text for word in words} if _is_shim(unit, name)}
    members = _members(unit)
    uses = []
    for word in words:
        before = document.token_before(word.start)
        if word.text in shims or before.text == "##" or document.follows(word.end, "##"):
            continue
        if document.is_member_access(word.start):
            if _is_torch_driver_table(document, before):
                uses.append(word)
        elif word.text not in members or not _means_member(unit, word, before, members[word.text]):
            uses.append(word)
    return uses


def _is_shim(unit: Unit, name: str) -> bool:
    """A project that defines `cudaMalloc` for its AMD build has chosen the meaning itself."""
    return any(macro.start in owner.document.amd_only for owner, macro in unit.macros(name))


def _is_torch_driver_table(document: Document, dot: Word) -> bool:
    """PyTorch's NVRTC struct has the driver's functions as members, and on ROCm under HIP's names."""
    return re.search(r"(?i)nvrtc(\(\))?\s*$", document.code[max(dot.start - 20, 0) : dot.start]) is not None


def _members(unit: Unit) -> dict[str, set[str]]:
    """For each CUDA name that a visible class or namespace declares as its own, the names of those."""
    members: dict[str, set[str]] = {}
    for owner in unit.visible:
        for word, holder in owner.remembered(_member_declarations).items():
            members.setdefault(word.text, set()).add(holder)
    return members


def _member_declarations(unit: Unit) -> dict[Word, str]:
    """Each such declaration in the file, with the name of its holder."""
    document = unit.document
    found: dict[Word, str] = {}
    if document.words.isdisjoint(("struct", "class", "union", "namespace")):
        return found
    for word in unit.remembered(_spelled_names):
        before = document.token_before(word.start).text
        is_listed = before in ("{", ",", ">") and document.follows(word.end, *";,=}")
        if document.directive_at(word.start) or not (is_listed or is_declarator(document, word)):
            continue
        holders, function = unit.scopes.holders_at(word.start), unit.scopes.function_at(word.start)
        if not holders or (function and word.start > function.parameters):
            continue
        start = max(word.start - _STATEMENT_REACH, holders[-1].body.start + 1)
        statement = document.statements[start : word.start].rpartition(";")[2]
        # In a list of values, or among the parameters of a prototype, it declares no member.
        is_nested = (
            statement.count("(") > statement.count(")") + (before == "*")
            or "{" in statement.rpartition("}")[2]
        )
        is_value = (
            is_listed
            and holders[-1].kind != "enum"
            and ((before != ">" and "<" in statement) or "=" in statement)
        )
        if not (is_nested or is_value or 'extern "' in statement):
            found[word] = holders[-1].name
    return found


def _means_member(unit: Unit, word: Word, before: Word, holders: set[str]) -> bool:
    if word in unit.remembered(_member_declarations):
        return True
    if before.text == "::":
        return unit.document.token_before(before.start).text in holders - {""}
    function = unit.scopes.function_at(word.start)
    if function is None or word.start < function.parameters:
        return False
    around = {function.owner, *(holder.name for holder in unit.scopes.holders_at(word.start))}
    return not around.isdisjoint(holders - {""})


def files_using(project: Project, word: str) -> list[Unit]:
    return project.remembered(_files_by_word).get(word, [])


def _files_by_word(project: Project) -> dict[str, list[Unit]]:
    files: dict[str, list[Unit]] = {}
    for unit in project.units:
        for word in unit.document.words:
            files.setdefault(word, []).append(unit)
    return files
