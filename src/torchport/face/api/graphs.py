"""torch.cuda.CUDAGraph, torch.xpu.XPUGraph and torch.accelerator.Graph."""

import functools
import importlib
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch

from torchport.dispatch import naming, releases
from torchport.dispatch.shim import Native
from torchport.drivers.base import Driver
from torchport.face.api.memory import SHARED_POOL, PoolId
from torchport.face.features import Feature
from torchport.face.patching import do_nothing, provide, replace, rerun, unsupported
from torchport.files import write_atomically
from torchport.runtime.dot import GraphNode, to_dot
from torchport.runtime.locator import Locator

_MODES = ("global", "thread_local", "relaxed")  # in the order of CaptureMode
_EVENT_NODES = {"record event": "event_record", "wait for event": "wait_event"}
_native: Native = None
_locator: Locator
_by_capture: weakref.WeakValueDictionary[int, "GraphBase"] = weakref.WeakValueDictionary()


class GraphBase:
    _graph: Any
    _keeps_graph: bool
    _kept_pools: dict[PoolId, Callable[[], object]]  # each with what lets it go

    def __new__(cls, keep_graph: bool = False, num_rng_states: int = sys.maxsize) -> Self:
        graph = super().__new__(cls)
        if num_rng_states < 0:
            raise RuntimeError("num_rng_states must be nonnegative.")
        graph._graph = _native.new_graph(num_rng_states)
        graph._keeps_graph = keep_graph
        graph._kept_pools = {}
        return graph

    def __init__(self, keep_graph: bool = False, num_rng_states: int = sys.maxsize) -> None:
        pass

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        mode = "global" if capture_error_mode == "default" else capture_error_mode
        if mode not in _MODES:
            raise RuntimeError(f"Unknown capture error mode. Expected one of {', '.join(_MODES)}, got {mode}")
        naming.device_module().init()
        if pool and _native.pinned_pool_users(pool):
            raise RuntimeError(f"Pool {pool} belongs to a HostMemPool and cannot be a graph's capture pool")
        _native.begin_capture(self._graph, pool or SHARED_POOL, _MODES.index(mode))
        _by_capture[_native.capture_id()] = self

    def _end_capture(self) -> None:
        _native.end_capture(self._graph)

    def capture_end(self) -> None:
        self._end_capture()
        if not self._keeps_graph:
            _native.instantiate(self._graph)

    # From torch 2.14, its own layer ends a capture in two steps and instantiates between them.
    def capture_end_pre(self) -> None:
        self._end_capture()

    capture_end_post = do_nothing

    def instantiate(self) -> None:
        if _native.is_instantiated(self._graph) and not self._keeps_graph:
            raise RuntimeError("instantiate() is intended to be called by the user only when keep_graph=true")
        _native.instantiate(self._graph)

    def replay(self) -> None:
        _native.replay(self._graph)

    def reset(self) -> None:
        _native.reset_graph(self._graph)
        while self._kept_pools:
            self._kept_pools.popitem()[1]()

    def pool(self) -> PoolId:
        pool: PoolId = _native.graph_pool(self._graph)
        return pool

    def pools(self) -> list[PoolId]:
        own = _native.graph_pool(self._graph)
        return [
            own,
            *(pool for pool in self._kept_pools if pool != own and not _native.pinned_pool_users(pool)),
        ]

    def _retain_pool(self, pool: PoolId) -> None:
        """Another pool that was allocated from during the capture."""
        if pool in self._kept_pools:
            return
        if _native.pinned_pool_users(pool):
            _native.retain_pinned_pool(pool)
            self._kept_pools[pool] = weakref.finalize(self, _native.release_pinned_pool, pool)
        else:
            device = _native.current_device()
            _native.retain_pool(device, pool)
            self._kept_pools[pool] = weakref.finalize(self, _native.release_pool, device, pool)

    def _get_rng_state_buffers(self) -> list[torch.Tensor]:
        return []  # the native graph owns them

    @staticmethod
    def get_currently_capturing_graph() -> "GraphBase":
        if (graph := _by_capture.get(_native.capture_id())) is None:
            raise RuntimeError("The current stream is not capturing into a graph that was made in Python.")
        return graph

    @property
    def _has_graph_exec(self) -> bool:
        return bool(_native.is_instantiated(self._graph))

    def enable_debug_mode(self) -> None:
        """Every graph can be dumped without being asked."""
        self._keeps_graph |= releases.since(2, 14)

    def register_generator_state(self, generator: torch.Generator) -> None:
        _native.register_generator(self._graph, generator)

    def debug_dump(self, debug_path: str | os.PathLike[str], *, verbose: bool = True) -> None:
        if not _native.is_captured(self._graph):
            raise RuntimeError("Called debug_dump without a preceding successful capture.")
        nodes = [
            GraphNode(op, stream, _locator.describe(file, line), after)
            for op, stream, file, line, after in _native.graph_nodes(self._graph)
        ]
        write_atomically(Path(debug_path), to_dot(nodes).encode(errors="backslashreplace"))

    def raw_cuda_graph(self) -> int:
        if not self._keeps_graph:
            raise RuntimeError("You cannot access the raw cudaGraph_t unless keep_graph=true")
        return self._handle(
            _native.is_captured(self._graph), _native.graph_handle(self._graph), "capture_end"
        )

    def raw_cuda_graph_exec(self) -> int:
        return self._handle(
            _native.is_instantiated(self._graph), _native.executable_handle(self._graph), "instantiate"
        )

    def set_raw_cuda_graph_exec(self, graph_exec: int) -> None:
        if not self._keeps_graph:
            raise RuntimeError("You cannot set the raw cudaGraphExec_t unless keep_graph=true")
        if (
            _native.is_captured(self._graph)
            and not _native.graph_handle(self._graph)
            and graph_exec not in (0, id(self._graph))
        ):
            unsupported("a graph that was instantiated by NVIDIA's runtime on this driver")()
        _native.adopt_executable(self._graph, graph_exec)

    raw_xpu_graph, raw_xpu_graph_exec = raw_cuda_graph, raw_cuda_graph_exec

    def _handle(self, exists: bool, handle: int, step: str) -> int:
        if not exists:
            raise RuntimeError(f"You cannot access the raw graph until {step}() has been called")
        return handle or id(self._graph)  # a driver without graphs of its own has only a name to give

    begin_capture_to_if_node = begin_capture_to_while_node = unsupported("conditional graph nodes")
    end_capture_to_conditional_node = set_conditional_handle_for_current_node = begin_capture_to_if_node


def _describe(graph: GraphBase) -> dict[str, Any]:
    """As `get_graph_data` does. A node is an operator, so it has no grid."""
    graph.raw_cuda_graph(), graph.raw_cuda_graph_exec()  # for their errors
    identity = id(graph._graph) % 2**32
    nodes: list[dict[str, Any]] = []
    for index, (op, _, _, _, after) in enumerate(_native.graph_nodes(graph._graph)):
        kind = _EVENT_NODES.get(op, "kernel")
        nodes.append(
            dict.fromkeys(("grid_dim", "block_dim", "shared_mem_bytes", "host_fn_name"))
            | {"index": index, "node_id": index, "graph_id": identity, "tools_id": identity << 32 | index}
            | {"node_type": kind, "kernel_name": op if kind == "kernel" else None}
            | {"event_ptr": 0, "host_fn_addr": 0, "dependencies": after, "dependents": []}
        )
        for earlier in after:
            nodes[earlier]["dependents"].append(index)
    edges = [
        {"from": earlier, "to": node["index"], "from_port": 0, "to_port": 0, "type": 0}
        for node in nodes
        for earlier in node["dependencies"]
    ]
    return {"exec_graph_id": identity, "nodes": nodes, "edges": edges}


def install(native: Native, driver: Driver, locator: Locator, base: type[GraphBase]) -> None:
    global _native, _locator
    _native, _locator = native, locator
    name = naming.device_type()
    entry_points = f"torch.{name}.graphs:{name.upper()}Graph.__new__", "torch.accelerator:Graph.__new__"
    feature = Feature("graphs", *entry_points)
    feature.install(_install, driver, base)
    if name == "cuda" and not driver.capabilities.seen_by_nvidia_tools and releases.since(2, 12):
        # Annotations ask NVIDIA's runtime about nodes. PyTorch skips them where that has no answer.
        feature.install_after_import(
            "torch.cuda._graph_annotations", lambda module: replace(module, _tools_id_available=False)
        )


def _install(driver: Driver, base: type[GraphBase]) -> None:
    new_pool = functools.partial(_native.new_pool_id, True)
    module = naming.device_module().graphs
    if naming.device_type() == "xpu":
        provide(torch._C, _XPUGraph=base, _xpu_graph_pool_handle=new_pool)
        rerun(module)
    else:
        provide(torch._C, _CUDAGraph=base, _graph_pool_handle=new_pool)
        rerun(module)
        # PyTorch's own would ask NVIDIA's runtime.
        if releases.since(2, 14):
            replace(module, _dump_graph_dot=GraphBase.debug_dump)
        if releases.since(2, 13) and not driver.capabilities.seen_by_nvidia_tools:
            replace(module.CUDAGraph, get_graph_data=_describe)
    if releases.since(2, 12):
        replace(torch._C, _acceleratorGraph=base)
        rerun(importlib.import_module("torch.accelerator.graphs"), torch.accelerator)
