"""What holds a device's memory: of which kind it is, and which lines asked for it."""

import functools
import gc
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torchport.dispatch import naming
from torchport.dispatch.shim import Native
from torchport.face.features import Feature
from torchport.face.patching import get, wrap
from torchport.report import answer
from torchport.report.channel import Json
from torchport.report.recorder import Recorder
from torchport.runtime.locator import Locator

part = Feature("the dry run, memory by line, the allocator's history and expandable segments").part("memory")

KINDS = "activations", "temporaries", "optimizer_state", "gradients", "parameters"  # a later one wins
_ACTIVATIONS, _TEMPORARIES = range(2)
_MOST_LINES = 30
# The methods whose allocations are all of one kind, by module and class.
_ALLOCATORS = {
    ("torch.distributed", "Reducer"): {"__init__": "gradients", "_rebuild_buckets": "gradients"},
    ("torch.distributed.fsdp._fully_shard._fsdp_param_group", "FSDPParamGroup"): {
        "unshard": "parameters",
        "wait_for_unshard": "parameters",
        "post_backward": "gradients",
    },
    ("torch.distributed.fsdp._flat_param", "FlatParamHandle"): {"unshard": "parameters"},
}


def _plain_tensors(tensor: object) -> Iterator[Tensor]:
    """Those of a wrapper, such as a DTensor's shard."""
    if not isinstance(tensor, Tensor):
        return
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _plain_tensors(getattr(tensor, name))
    elif not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        is_dense = tensor.layout == torch.strided and not tensor.is_nested and torch._C._has_storage(tensor)
        if is_dense and tensor.device.type == naming.device_type():
            yield tensor


def _by_kind(objects: Iterable[object]) -> dict[str, list[Tensor]]:
    """What the modules and optimizers among them hold."""
    parameters: list[Any] = []
    state: list[Any] = []
    for each in objects:
        if issubclass(type(each), torch.nn.Module):  # isinstance would wake lazy proxies
            parameters += [
                *vars(each).get("_parameters", {}).values(),
                *vars(each).get("_buffers", {}).values(),
            ]
        elif issubclass(type(each), torch.optim.Optimizer):
            parameters += [one for group in vars(each).get("param_groups", ()) for one in group["params"]]
            rows = vars(each).get("state", {}).values()
            state += [value for row in rows if isinstance(row, dict) for value in row.values()]
    with torch._C.DisableTorchFunction():
        gradients = [each.grad for each in parameters if isinstance(each, Tensor) and each.is_leaf]
        found = {"optimizer_state": state, "gradients": gradients, "parameters": parameters}
        return {
            kind: [plain for each in own for plain in _plain_tensors(each)] for kind, own in found.items()
        }


def _place(tensor: Tensor) -> tuple[int, int]:
    """Its device, and its storage's address. A storage object would keep autograd from reusing the memory."""
    with torch._C.DisableTorchFunction():
        return tensor.device.index, torch._C._data_address(tensor)  # type: ignore[attr-defined]


def kinds_now(device: int, allocated: int) -> dict[str, int]:
    """For a run that has not followed its blocks."""
    sizes = {
        _place(tensor): (kind, tensor.untyped_storage().nbytes())
        for kind, tensors in _by_kind(gc.get_objects()).items()
        for tensor in tensors
    }
    kinds = Counter[str]()
    for (index, _), (kind, size) in sizes.items():
        kinds[kind] += size * (index == device)
    return {**kinds, "activations": max(0, allocated - kinds.total())}


def _label_what_they_allocate(owner: str, kinds: dict[str, str], module: ModuleType) -> None:
    for method, kind in kinds.items():

        @wrap(get(module, owner), method)
        def labelled(original: Callable[..., Any], *given: Any, _kind: str = kind, **named: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*given, **named)
            before = part().set_fresh_kind(KINDS.index(_kind))
            try:
                return original(*given, **named)
            finally:
                part().set_fresh_kind(before)


class Holdings:
    """Follows every block, for --dry-run and --html."""

    def __init__(self, native: Native, locator: Locator, recorder: Recorder) -> None:
        self._native, self._locator, self._recorder = native, locator, recorder
        self._modules = weakref.WeakValueDictionary[int, torch.nn.Module]()  # not all can be hashed
        self._devices: set[int] = set()  # with a label
        self._labelled_peaks: list[int] = []
        self.more: Callable[[int], Json] = lambda device: {}  # about a device, for the report
        part().watch(True)
        self._label_as_things_are_made()
        for (module, owner), kinds in _ALLOCATORS.items():
            label = functools.partial(_label_what_they_allocate, owner, kinds)
            Feature(f"the kinds of {owner}'s memory").install_after_import(module, label)
        recorder.before_finishing.append(self._hand_over)

    def site(self, numbers: Iterable[int] | None = None) -> Json:
        """The user's line, by default the one that is running."""
        file, line, library_file, library_line = numbers or part().site()
        place: Json = {"file": self._locator.file(file), "line": line}
        if library_file >= 0 and (library_file, library_line) != (file, line):
            place["library"] = {"file": self._locator.file(library_file), "line": library_line}
        return place

    def split(self, device: int, at_peak: bool) -> Json:
        """Its `kinds` and its `lines`."""
        self._label(gc.get_objects())
        kinds = dict.fromkeys(reversed(KINDS), 0)
        lines = []
        for kind, *site, size, blocks in part().held(device, at_peak):
            kinds[KINDS[kind]] += size
            lines.append({**self.site(site), "kind": KINDS[kind], "bytes": size, "tensors": blocks})
        return {"kinds": kinds, "lines": sorted(lines, key=lambda line: -line["bytes"])[:_MOST_LINES]}

    def _label(self, objects: Iterable[object]) -> None:
        for kind, tensors in _by_kind(objects).items():
            self._label_as(kind, tensors)

    def _label_as(self, kind: str, tensors: Iterable[Tensor]) -> None:
        places = [_place(tensor) for tensor in tensors]
        self._devices.update(device for device, _ in places)
        part().label(places, KINDS.index(kind))

    def _label_as_things_are_made(self) -> None:
        """A block keeps its label, so what the peak held is known even if it is gone by the end."""

        def registered(module: torch.nn.Module, name: str, tensor: Tensor | None) -> None:
            if not torch.compiler.is_compiling():
                self._modules[id(module)] = module
                with torch._C.DisableTorchFunction():
                    self._label_as("parameters", _plain_tensors(tensor))

        def before_step(optimizer: object, *arguments: object) -> None:
            if not torch.compiler.is_compiling():
                self._label([optimizer])
                part().set_fresh_kind(_TEMPORARIES)

        def after_step(optimizer: object, *arguments: object) -> None:
            if not torch.compiler.is_compiling():
                part().set_fresh_kind(_ACTIVATIONS)
                self._label([optimizer])

        torch.nn.modules.module.register_module_parameter_registration_hook(registered)
        torch.nn.modules.module.register_module_buffer_registration_hook(registered)
        register_optimizer_step_pre_hook(before_step)
        register_optimizer_step_post_hook(after_step)

        @wrap(torch.nn.Module, "_apply")
        def move(original: Callable[..., Any], module: torch.nn.Module, *given: Any, **named: Any) -> Any:
            moved = original(module, *given, **named)
            self._modules[id(module)] = module
            self._label([module])
            return moved

        @wrap(type(torch.autograd.Variable._execution_engine), "run_backward")
        def run_backward(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
            result = original(*given, **named)
            peaks = [part().times(device)[1] for device in self._devices]
            if peaks != self._labelled_peaks and torch._C._current_graph_task_id() < 0:
                self._labelled_peaks = peaks
                self._label(list(self._modules.values()))
            return result

    def _hand_over(self) -> None:
        module = naming.device_module()
        if not module.is_initialized():
            return
        for device in range(module.device_count()):
            time, peak_time = part().times(device)
            if not time and not self.more(device).get("out_of_memory"):
                continue
            self._recorder.describe_memory(
                device,
                {
                    "name": module.get_device_name(device),
                    **self.split(device, at_peak=True),
                    "timeline": {"samples": part().samples(device), "peak": peak_time, "end": time},
                    **self.more(device),
                },
            )


def explain_out_of_memory(native: Native, holdings: Holdings | None, device: int) -> str:
    """What follows PyTorch's own words."""
    if holdings:
        split = holdings.split(device, at_peak=False)
    else:
        split = {"kinds": kinds_now(device, native.memory_stats(device)["allocated_bytes"]["all"]["current"])}
    hint = [] if holdings else ["`torchport run --dry-run` or `--html` also names the lines that hold it."]
    return "".join(f"\n{line}" for line in (*answer.of_holdings(split, "now"), *hint))
