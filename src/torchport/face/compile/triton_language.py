"""Where Triton's interpreter has a Python number, and its compiler a typed scalar."""

import ast
import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy

from torchport.face.compile.triton_numbers import encode
from torchport.face.patching import add, replace, wrap

_RANGE = "torchport_range"  # the interpreter copies its own globals into those of each kernel


def bind(executor: Any, arguments: tuple[object, ...], options: dict[str, object]) -> dict[str, Any]:
    """A launch's arguments by name. It also settles the grid, whose function takes plain numbers."""
    signature = inspect.signature(executor.fn)
    bound = signature.bind(
        *arguments, **{name: options[name] for name in options if name in signature.parameters}
    )
    bound.apply_defaults()
    executor.grid = tuple(
        executor.grid(options | bound.arguments) if callable(executor.grid) else executor.grid
    )
    return dict(bound.arguments)


def with_typed_scalars(interpreter: Any, executor: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A float has 32 bits, unless the parameter's annotation says otherwise."""
    language, annotations = interpreter.tl, executor.fn.__annotations__

    def typed(value: Any, annotation: object) -> Any:
        if isinstance(value, tuple):
            items = [typed(item, None) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if not isinstance(value, int | float):
            return value
        if isinstance(annotation, str):
            annotation = getattr(language, annotation.rpartition(".")[2], None)
        if isinstance(annotation, language.dtype) and (annotation.is_int() or annotation.is_floating()):
            dtype = annotation
        elif isinstance(value, bool | float):
            dtype = language.int1 if isinstance(value, bool) else language.float32
        else:
            return value  # the interpreter picks the width of an integer
        data = numpy.array([value])
        data = (
            encode(data.astype(float), dtype)
            if dtype.is_floating()
            else data.astype(interpreter._get_np_dtype(dtype))
        )
        return language.tensor(interpreter.TensorHandle(data, dtype), dtype)

    return {
        name: value if name in executor.constexprs else typed(value, annotations.get(name))
        for name, value in arguments.items()
    }


def install(interpreter: Any) -> None:
    language, semantic = interpreter.tl, interpreter.interpreter_semantic

    def typed_range(
        arg1: Any, arg2: Any = None, step: Any = None, *hints: object, **options: object
    ) -> Iterator[Any]:
        given = (0, arg1) if arg2 is None else (arg1, arg2)
        bounds = [semantic.to_tensor(bound) for bound in (*given, 1 if step is None else step)]
        dtype = functools.reduce(semantic.integer_promote_impl, (bound.dtype for bound in bounds))
        kind = interpreter._get_np_dtype(dtype)
        for index in range(*(bound.handle.data.item() for bound in bounds)):
            yield language.tensor(interpreter.TensorHandle(numpy.array([index], kind), dtype), dtype)

    def visit_loop(self: ast.NodeTransformer, loop: ast.For) -> ast.AST:
        match loop.iter:
            case ast.Call(ast.Name("range") | ast.Attribute(attr="range")) as call:
                call.func = ast.copy_location(ast.Name(_RANGE, ast.Load()), call.func)
        return self.generic_visit(loop)

    add(interpreter, **{_RANGE: typed_range})
    add(interpreter.ASTTransformer, visit_For=visit_loop)
    _patch_once_a_launch(interpreter)
    builder = interpreter.interpreter_builder
    if not builder.options.debug:  # it would compute each check for overflow, and then drop its assertion
        replace(builder, options=dataclasses.replace(builder.options, sanitize_overflow=False))


def _patch_once_a_launch(interpreter: Any) -> None:
    """The interpreter would patch the language again at each call of a device function, which is slow."""
    patched: dict[int, Any] = {}  # by a module's globals

    @wrap(interpreter, "_patch_lang")
    def patch(original: Any, function: Any) -> Any:
        if id(function.__globals__) not in patched:
            patched[id(function.__globals__)] = original(function)
        return patched[id(function.__globals__)]

    @wrap(interpreter.GridExecutor, "_init_args_hst")
    def start_launch(original: Any, *arguments: object) -> Any:
        patched.clear()
        return original(*arguments)
