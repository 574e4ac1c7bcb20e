"""Which way a graph of torch.compile goes: through Inductor, or operator by operator."""

import functools
import hashlib
import importlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from torchport.dispatch import naming
from torchport.dispatch.releases import ChangedError
from torchport.errors import say_once
from torchport.face.patching import replace
from torchport.report.recorder import Recorder

_ONLY_IN_TRITON = ("flex_attention", "triton_kernel_wrapper", "inline_asm")  # as their operators' names begin
# These tune Triton's kernels, and would be applied to C++ loops because the device is a GPU.
_TUNING = """loop_ordering_after_fusion benchmark_fusion benchmark_kernel benchmark_epilogue_fusion
    combo_kernels benchmark_combo_kernel coordinate_descent_tuning max_autotune max_autotune_gemm
    max_autotune_pointwise"""


class Backend(NamedTuple):
    """What Inductor generates code with."""

    name: str  # as in "its C++ back end"
    is_triton: bool = False
    lacks: tuple[str, ...] = _ONLY_IN_TRITON  # the operators for which it has no code
    facts: Callable[[], object] = tuple  # on which its code depends, for the key of Inductor's cache


def set_defaults(config: Any, **values: object) -> None:
    """For all threads, which an assignment is not in newer releases."""
    for name, value in values.items():
        if name not in config._config:
            raise ChangedError(f"it has no {config.__name__}.{name}")
        replace(config._config[name], default=value)


def configure(config: ModuleType) -> None:
    """An installed Triton must not be taken for one that can compile for this device."""
    set_defaults(config, triton_disable_device_detection=True)


def tag_caches(*facts: object) -> None:
    """Inductor's cache outlives this folder's code, and is shared with other drivers and stock PyTorch."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    version = hashlib.sha256(b"".join(sources)).hexdigest()
    set_defaults(torch.compiler.config, cache_key_tag=f"torchport {version} {facts}")


def nodes_of(graph: torch.fx.GraphModule) -> list[torch.fx.Node]:
    return [
        node
        for part in graph.modules()
        if isinstance(part, torch.fx.GraphModule)
        for node in part.graph.nodes
    ]


def uses_device(graph: torch.fx.GraphModule, inputs: Sequence[object]) -> bool:
    values = [node.meta.get(key) for node in nodes_of(graph) for key in ("example_value", "val")]
    return any(map(naming.is_on_device, tree_leaves([inputs, values])))


def _first_of(graph: torch.fx.GraphModule, operators: tuple[str, ...]) -> str | None:
    names = (
        node.target.name()
        for node in nodes_of(graph)
        if isinstance(node.target, torch._ops.HigherOrderOperator)
    )
    return next((name for name in names if name.startswith(operators)), None)


def _backend(name: str) -> Any:
    return importlib.import_module("torch._dynamo.backends.registry").lookup_backend(name)


def cause_of(error: Exception) -> str:
    """In one line. That of an error in one of Inductor's processes ends the traceback which it quotes."""
    first, *others = str(error).strip().splitlines() or [repr(error)]
    raised = [line for line in others if re.match(r"[\w.]+(Error|Exception)\b", line)]
    return raised[-1] if raised and first.startswith("SubprocException") else first


def _by_operator(graph: torch.fx.GraphModule, inputs: Sequence[object], why: str, captured: bool) -> Any:
    captured &= naming.device_type() == "cuda"  # PyTorch captures no compiled code on other devices
    say_once(f"torch.compile {why}, so graphs run operator by operator{' and are then captured' * captured}")
    if captured:
        return _backend("cudagraphs")(graph, inputs)
    return _backend("aot_eager")(graph, inputs) if _first_of(graph, _ONLY_IN_TRITON) else graph.forward


def refuse_cpp_wrapper(config: Any) -> None:
    if config.cpp_wrapper:
        raise NotImplementedError(
            "torchport does not support AOTInductor or cpp_wrapper for GPU tensors, as their code calls "
            "the vendor's runtime. Use torch.compile without cpp_wrapper, or `--driver native`."
        )


def install(compiler: Any, choose: Callable[[], Backend | None]) -> None:
    """`choose` is called for each graph that uses the device."""
    compile_with_inductor = compiler.compile_fx
    untuned = {name: False for name in _TUNING.split() if name in compiler.config._config}
    # So that a failure comes while there is still another way to go.
    backward_at_once = functools.partial(torch._functorch.config.patch, force_non_lazy_backward_lowering=True)

    @functools.wraps(compile_with_inductor)
    def compile_graph(model_: Any, example_inputs_: Sequence[object], *arguments: Any, **options: Any) -> Any:
        graph, inputs = model_, example_inputs_
        if not isinstance(graph, torch.fx.GraphModule) or not uses_device(graph, inputs):
            return compile_with_inductor(graph, inputs, *arguments, **options)
        backend = choose()
        patches = (options.get("config_patches") or {}) | ({} if backend and backend.is_triton else untuned)
        with compiler.config.patch(patches):
            refuse_cpp_wrapper(compiler.config)
            wants_graphs = compiler.config.triton.cudagraphs
        if name := _first_of(graph, backend.lacks if backend else _ONLY_IN_TRITON):
            say_once(f"torch.compile has only Triton code for {name}, so its graphs run operator by operator")
            return _backend("aot_eager")(graph, inputs)
        if not backend:
            return _by_operator(graph, inputs, "generates no code on this driver", wants_graphs)
        instead = "" if backend.is_triton else ", in place of Triton"
        say_once(f"torch.compile runs Inductor with its {backend.name} back end{instead}")
        settings: Any = torch.compiler.config
        tagged = settings.patch(cache_key_tag=f"{settings.cache_key_tag} {backend.facts()}")
        try:
            with compiler.config.patch(patches), backward_at_once(), tagged:
                return compile_with_inductor(graph, inputs, *arguments, **options | {"config_patches": None})
        except (torch._inductor.exc.InductorError, torch._inductor.exc.CppCompileError) as error:
            why = f"failed in Inductor's {backend.name} back end ({cause_of(error)})"
            return _by_operator(graph, inputs, why, wants_graphs)

    replace(compiler, compile_fx=compile_graph)


def guard_captures(trees: Any, recorder: Recorder) -> None:
    """A function is captured only if a first run shows that none of it falls back to the CPU."""
    capture = trees.cudagraphify_impl

    @functools.wraps(capture)
    def capture_if_able(
        model: Callable[[list[Any]], Any], examples: object, *rest: Any, **options: Any
    ) -> Any:
        chosen: Callable[[list[Any]], Any] | None = None

        def run(inputs: list[Any]) -> Any:
            nonlocal chosen
            if chosen:
                return chosen(inputs)
            # There is a graph for each value of the integer inputs, which in the examples are symbols.
            captured = capture(model, inputs, *rest, **options)
            before = recorder.fallbacks()
            outputs = model(inputs)
            lacking = ", ".join(sorted(recorder.fallbacks() - before))
            if lacking:
                say_once(f"torch.compile leaves a graph uncaptured: this driver has no kernel for {lacking}")
            chosen = model if lacking else captured
            return outputs

        return run

    replace(trees, cudagraphify_impl=capture_if_able)
