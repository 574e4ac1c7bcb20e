"""Variables in shared, global and constant memory."""

import re
from collections.abc import Iterator

from torchport.extensions.lowering.text import Preprocessed
from torchport.source.syntax.document import Document, Word
from torchport.source.syntax.lexer import Span

MAX_STATIC_SHARED_BYTES = 48 << 10  # nvcc's limit

_ATTRIBUTE = re.compile(r"\b(?:__attribute__|alignas|decltype)\s*\(")
_TOKEN = re.compile(r"[\w$]+|[=({\[<]")
_NO_REFERENCES = re.compile(r"\]\s*(?:[({]|__device__|mutable)|\b(?:goto|case|decltype)\b")
_NOT_A_TYPE = {"return", "else", "do", "sizeof", "case"}


def rewrite(source: Preprocessed, is_relocatable: bool) -> None:
    document = source.document
    shared = document.find({"__shared__"})
    for mark in shared:
        statement = _statement_around(document, mark)
        words = {word.text: word for word in _words(document, statement)}
        if "extern" in words:
            _rewrite_dynamic(source, statement, words["extern"])
        else:
            _rewrite_static(source, statement, mark, words)
    for mark in document.find({"__device__"}):
        if not source.scopes.function_at(mark.start):
            _register(source, mark, is_relocatable)


def align_by_attribute(source: Preprocessed) -> None:
    """For clang, in which `alignas` may not follow __shared__."""
    document = source.document
    for mark in document.find({"__shared__"}):
        for word in _words(document, _statement_around(document, mark)):
            if word.text == "alignas" and (arguments := document.call_arguments(word)):
                source.replace(word, "__attribute__((aligned")
                source.insert(arguments[-1].end, "))")


def _statement_around(document: Document, word: Word) -> Span:
    code = document.statements
    start = word.start
    while start and code[start - 1] not in ";{}" and not _is_label_end(code, start):
        start -= 1
    end = word.end
    while (match := re.compile(r"[;({]").search(code, end)) and match[0] != ";":
        end = document.brackets.partner.get(match.start(), match.start()) + 1
    return Span(start, match.start() if match else len(code))


def _is_label_end(code: str, offset: int) -> bool:
    return code[offset - 1] == ":" and code[offset] != ":" and code[offset - 2] != ":"


def _words(document: Document, span: Span) -> Iterator[Word]:
    for match in re.compile(r"\w+").finditer(document.statements, *span):
        yield Word(match[0], *match.span())


def _declared_names(document: Document, statement: Span) -> Iterator[Word]:
    """Nothing for a function."""
    code = document.statements
    for part in document.brackets.split(*statement, types=True):
        name, position = None, part.start
        while match := _TOKEN.search(code, position, part.end):
            position = match.end()
            if attribute := _ATTRIBUTE.match(code, match.start()):
                position = document.brackets.partner.get(attribute.end() - 1, position) + 1
            elif match[0] == "<":
                position = document.brackets.template_end(match.start(), part.end, types=True) or position
            elif (
                match[0] == "{"
                and code[document.brackets.partner.get(match.start(), 0) + 1 : part.end].strip()
            ):
                position = document.brackets.partner.get(match.start(), position) + 1  # a struct's members
            elif match[0] in ("(", "operator"):
                return
            elif match[0] in "={[":
                break
            else:
                name = Word(match[0], *match.span())
        if name:
            yield name


def _rewrite_static(source: Preprocessed, statement: Span, mark: Word, words: dict[str, Word]) -> None:
    """A core runs one block at a time, so the block's memory is the core's."""
    document = source.document
    storage = "thread_local" if "static" in words else "static thread_local"
    source.replace(mark, f"{storage} __attribute__((aligned(16)))")
    if aligned := words.get("alignas"):  # it may not follow `static`, where CUDA lets it follow __shared__
        whole = Span(aligned.start, document.brackets.partner[document.after(aligned.end)] + 1)
        source.replace(whole, "")
        source.insert(document.after(statement.start), f"{source.one_line(whole)} ")
    function = source.scopes.function_at(mark.start)
    # A reference is quicker, but a lambda would have to capture it and a jump could not pass it.
    by_reference = (
        function and function.is_kernel and not _NO_REFERENCES.search(document.code, *function.body)
    )
    for name in _declared_names(document, statement):
        variable = f"__tp_{name.text}" if by_reference else name.text
        source.replace(name, variable)
        if "?" not in document.code[slice(*statement)]:  # else a size may be absurd only where it is unused
            source.insert(statement.end, f"; {_size_check(variable, name.text)}")
        if by_reference:
            source.insert(statement.end, f"; auto& {name.text} = __tp::found_once({variable})")


def _size_check(variable: str, name: str) -> str:
    complaint = f"{name} is over a block's {MAX_STATIC_SHARED_BYTES} bytes of static shared memory"
    return f'static_assert(sizeof({variable}) <= {MAX_STATIC_SHARED_BYTES}, "{complaint}")'


def _rewrite_dynamic(source: Preprocessed, statement: Span, extern: Word) -> None:
    """The declaration becomes a typedef, and each use a cast of the core's buffer."""
    document = source.document
    source.replace(extern, "typedef")
    for attribute in _ATTRIBUTE.finditer(document.statements, *statement):
        if not attribute[0].startswith("decltype"):
            source.replace(Span(attribute.start(), document.brackets.partner[attribute.end() - 1] + 1), "")
    for name in _declared_names(document, statement):
        type_name = f"__tp_shared_{name.start}"
        source.replace(name, type_name)
        for use in _uses(source, name, statement.end):
            source.replace(use, f"(*({type_name}*)__tp::core.shared)")


def _uses(source: Preprocessed, name: Word, start: int) -> Iterator[Word]:
    """Up to the end of its scope, less the scopes that declare the name again."""
    document = source.document
    is_local = source.scopes.function_at(start) is not None
    end = document.end_of_block(start) if is_local else len(document.code)
    hidden_until = 0
    for match in re.compile(rf"\b{name.text}\b").finditer(document.code, start, end):
        use = Word(name.text, *match.span())
        function = source.scopes.function_at(use.start)
        before = document.token_before(use.start)
        if use.start < hidden_until or document.is_member_access(use.start) or before.text == "::":
            continue
        if function and use.start < function.body.start:
            hidden_until = function.body.end
        elif function and _is_declaration(document, before):
            hidden_until = document.end_of_block(use.end)
        elif function:
            yield use
        elif (
            _is_declaration(document, before)
            and "__shared__" in document.code[slice(*_statement_around(document, use))]
        ):
            return  # the later declaration serves from here on


def _is_declaration(document: Document, before: Word) -> bool:
    """Whether a type stands before a name, as in `float* name`, but not `x * name` inside an expression."""
    if before.text not in ("*", "&"):
        return before.text.isidentifier() and before.text not in _NOT_A_TYPE
    head = document.code[_statement_around(document, before).start : before.start]
    return re.fullmatch(r"\s*(?!return\b|else\b)[\w:][\w\s:<>*]*", head) is not None


def _register(source: Preprocessed, mark: Word, is_relocatable: bool) -> None:
    """Lists a __device__ variable, so that the instrumented build has its value and its bounds."""
    document = source.document
    if any(holder.kind == "class" for holder in source.scopes.holders_at(mark.start)):
        return
    statement = _statement_around(document, mark)
    head = re.split(r"[={]", document.code[statement.start : statement.end], maxsplit=1)[0]
    if (
        re.search(r"\b(?:extern|template|typedef|using|__shared__)\b", head)
        or "__device__" in head[: mark.start - statement.start]
    ):
        return
    names = list(_declared_names(document, statement))
    if names and not is_relocatable and not re.search(r"\b(?:static|inline)\b", head):
        _keep_to_file(source, mark, names)
    for name in names:
        place = f"(void*)__builtin_addressof({name.text}), sizeof({name.text})"
        entry = f'{{{place}, "{name.start}", &__tp_unit, __tp::kIsConst<decltype({name.text})>}}'
        attributes = '__attribute__((used, section("tp_variables")))'
        source.insert(
            statement.end, f"; static __tp::Variable __tp_variable_{name.start} {attributes} = {entry}"
        )
        if re.search(r"\bconst(?:expr)?\b", head) and document.follows(name.end, "["):
            _watch_table(source, name, statement.end)


def _keep_to_file(source: Preprocessed, mark: Word, names: list[Word]) -> None:
    """As nvcc does, so that two files may each have one of a name. C++ forbids it after an `extern`."""
    document = source.document
    if any(
        document.token_before(name.start).text == "::" or source.declares_extern(name.text) for name in names
    ):
        return
    position = mark.end
    while attribute := re.compile(r"\s*(?:__device__\s*)?alignas\s*\(").match(document.code, position):
        position = document.brackets.partner.get(attribute.end() - 1, attribute.end()) + 1
    source.insert(position, " static ")


def _watch_table(source: Preprocessed, name: Word, start: int) -> None:
    """Lets --check see the indexing of a constant array."""
    document = source.document
    for use in _uses(source, name, start):
        is_listed = document.token_before(use.start).text == ","  # so it may be a second declarator
        if source.scopes.on_device(use.start) and document.follows(use.end, "[") and not is_listed:
            source.replace(use, f"__tp::watched({name.text})")
