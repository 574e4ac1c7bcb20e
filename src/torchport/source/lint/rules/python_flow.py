"""Following values through a Python module, and telling which code has asked about the vendor."""

import ast
import re
from collections.abc import Callable, Iterator

Test = Callable[[ast.AST], bool]
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)

_VENDOR = re.compile(r"(?i:(?<![a-z])(?:hip|rocm|amd(?!64)|gfx|nvidia))|Hip|Rocm|ROCm|Nvidia|gcnArchName")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# These are shared between nodes, so they have no one parent.
_SHARED = (ast.expr_context, ast.operator, ast.boolop, ast.unaryop, ast.cmpop)
_ADDERS = {"append", "extend", "insert"}
_MAX_CALL_DEPTH = 3


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def is_cuda_version(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "cuda" and last_name(node.value) == "version"


def truth_tested(test: ast.AST) -> Iterator[ast.AST]:
    """The parts of a condition that are only asked whether they are set."""
    pending = [test]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.BoolOp):
            pending += node.values
        elif isinstance(node, ast.UnaryOp):
            pending.append(node.operand)
        elif isinstance(node, ast.Compare) and not isinstance(node.ops[0], (*ORDERINGS, ast.In, ast.NotIn)):
            pending.append(node.left)
        elif isinstance(node, ast.Call) and last_name(node) in ("bool", "isinstance"):
            pending += node.args[:1]
        else:
            yield node


class Module:
    def __init__(self, tree: ast.Module, source: str) -> None:
        self.source = source
        self._tree = tree
        self.nodes = [node for node in ast.walk(tree) if not isinstance(node, _SHARED)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._scopes: dict[ast.AST, ast.AST] = {tree: tree}
        self._calls: dict[str, list[ast.AST]] = {}
        self._assignments: list[tuple[ast.expr, ast.expr]] = []
        self._loads: dict[str, list[ast.Name]] = {}
        self._exits: list[ast.If | ast.Assert] = []
        for node in self.nodes[1:]:
            self._index(node)
        self._assignments.sort(key=lambda assignment: assignment[1].lineno)
        self._values: dict[str, list[ast.expr]] = {}
        for target, value in self._assignments:
            if isinstance(target, ast.Name):
                self._values.setdefault(target.id, []).append(value)
        self._vendor_guards = Guards(self, _asks_vendor)
        self._asked: dict[tuple[ast.AST, int], bool] = {}

    def _index(self, node: ast.AST) -> None:
        parent = self.parents[node]
        self._scopes[node] = parent if isinstance(parent, _FUNCTIONS) else self._scopes[parent]
        if isinstance(node, ast.Call):
            self._calls.setdefault(last_name(node), []).append(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self._loads.setdefault(node.id, []).append(node)
        elif isinstance(node, ast.Assign):
            self._assignments += [(target, node.value) for target in node.targets]
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            self._assignments.append((node.target, node.value))
        elif isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _can_leave(node)):
            self._exits.append(node)

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each parent with its child, from the node up."""
        while parent := self.parents.get(node):
            yield parent, node
            node = parent

    def first_exits(self, asks: Test) -> dict[ast.AST, int]:
        """For each function, the first line after which it goes on only if such a test came out one way."""
        lines: dict[ast.AST, int] = {}
        for statement in self._exits:
            if asks(statement.test):
                scope = self._scopes[statement]
                lines[scope] = min(statement.lineno, lines.get(scope, statement.lineno))
        return lines

    def has_asked_vendor(self, node: ast.AST, depth: int = 0) -> bool:
        """Whether the code, or every caller of its function in this module, has asked before it gets here."""
        if self._vendor_guards.cover(node):
            return True
        function = self._scopes[node]
        if not isinstance(function, _FUNCTIONS) or depth == _MAX_CALL_DEPTH:
            return False
        if (function, depth) not in self._asked:
            calls = self._calls.get(function.name, [])
            by_callers = bool(calls) and all(self.has_asked_vendor(call, depth + 1) for call in calls)
            self._asked[function, depth] = by_callers or bool(_VENDOR.search(function.name))
        return self._asked[function, depth]

    def is_used_only_after_asking(self, node: ast.AST, depth: int = 0) -> bool:
        """Also true of a value that goes into a variable, if the same holds for each use of that."""
        if self.has_asked_vendor(node):
            return True
        variable = self._receiver(node)
        if variable is None or depth == _MAX_CALL_DEPTH:
            return False
        if (variable, depth) not in self._asked:
            scope = self._scopes[variable]
            uses = [
                use
                for use in self._loads.get(variable.id, [])
                if scope in (self._tree, self._scopes[use])
                and getattr(self.parents[use], "attr", "") not in _ADDERS
            ]
            self._asked[variable, depth] = bool(uses) and all(
                self.is_used_only_after_asking(use, depth + 1) for use in uses
            )
        return self._asked[variable, depth]

    def _receiver(self, node: ast.AST) -> ast.Name | None:
        for parent, _ in self.ancestry(node):
            match parent:
                case (
                    ast.Assign([ast.Name() as name])
                    | ast.AugAssign(ast.Name() as name)
                    | ast.AnnAssign(ast.Name() as name)
                ):
                    return name
                case ast.Call(ast.Attribute(ast.Name() as name, method)) if method in _ADDERS:
                    return name
                case ast.stmt():
                    break
        return None

    def is_caught(self, node: ast.AST, exceptions: str) -> bool:
        """Whether a handler around it takes every exception, or one whose name matches."""
        for parent, child in self.ancestry(node):
            if isinstance(parent, ast.Try) and child in parent.body:
                caught = [
                    ast.unparse(handler.type) if handler.type else "Exception" for handler in parent.handlers
                ]
            elif isinstance(parent, ast.With):
                caught = [
                    ast.unparse(item) for item in parent.items if last_name(item.context_expr) == "suppress"
                ]
            else:
                continue
            if re.search(f"Exception|{exceptions}", " ".join(caught)):
                return True
        return False

    def values_of(self, name: ast.Name) -> list[ast.expr]:
        """What is assigned to it in its function, or else in the module."""
        given = self._values.get(name.id, [])
        own = [value for value in given if self._scopes[value] is self._scopes[name]]
        return own or [value for value in given if self._scopes[value] is self._tree]

    def holders_of(
        self, is_source: Test, operands: Callable[[ast.AST], list[ast.expr]] | None = None
    ) -> Test:
        """A test for expressions that hold a source's value: directly, in variables or through `operands`."""
        variables: set[tuple[ast.AST, str]] = set()

        def is_variable(node: ast.Name) -> bool:
            return (self._scopes[node], node.id) in variables or (self._tree, node.id) in variables

        def holds(expression: ast.AST) -> bool:
            pending = [expression]
            while pending:
                node = pending.pop()
                if is_source(node) or (isinstance(node, ast.Name) and is_variable(node)):
                    return True
                pending += operands(node) if operands else []
            return False

        for target, value in self._assignments:
            if holds(value) and not self.has_asked_vendor(value):
                names = [name for name in getattr(target, "elts", [target]) if isinstance(name, ast.Name)]
                variables.update((self._scopes[name], name.id) for name in names)
        return holds


class Guards:
    """The code that runs only once a condition of some kind has been tested."""

    def __init__(self, module: Module, asks: Test) -> None:
        self._module = module
        self._asks = asks
        self._first_exits = module.first_exits(asks)

    def cover(self, node: ast.AST) -> bool:
        line = getattr(node, "lineno", 0)
        for parent, child in self._module.ancestry(node):
            if self._first_exits.get(parent, line) < line:
                return True
            if isinstance(parent, ast.If | ast.IfExp | ast.While) and child is not parent.test:
                if self._asks(parent.test):
                    return True
            elif isinstance(parent, ast.BoolOp) and any(map(self._asks, set(parent.values) - {child})):
                return True
        return False


def _can_leave(statement: ast.If) -> bool:
    for last in (branch[-1] for branch in (statement.body, statement.orelse) if branch):
        if isinstance(last, ast.Return | ast.Raise | ast.Continue):
            return True
        if isinstance(last, ast.Expr) and re.search("exit|skip", last_name(last.value)):
            return True
    return False


def _asks_vendor(test: ast.AST) -> bool:
    for node in ast.walk(test):
        text = str(node.value) if isinstance(node, ast.Constant) else last_name(node)
        if _VENDOR.search(text):
            return True
    return any(map(is_cuda_version, truth_tested(test)))
