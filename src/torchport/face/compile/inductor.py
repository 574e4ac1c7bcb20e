"""Inductor's C++ back end, for the virtual GPU.

The graph stays on the device, so all that Inductor does not fuse is an ordinary call of our operators. What
it fuses becomes a C++ loop over the device's own bytes, which is launched on the current stream.
"""

import shlex
from typing import Any
from unittest import mock

import torch
from torch._inductor import config, lowering
from torch._inductor.codegen import common, cpp
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.cpp_builder import CppBuilder
from torch._inductor.scheduler import BaseSchedulerNode, Scheduler
from torch._inductor.virtualized import V

from torchport.dispatch import naming
from torchport.face import host_work
from torchport.face.compile.accesses import touches_all
from torchport.face.compile.paths import set_defaults
from torchport.face.patching import add, get, replace

_LAUNCH = "_torchport_launch"  # in torch._C, as generated code has `torch` at hand wherever it stands


class _KernelGroup(cpp.KernelGroup):
    def call_kernel(self, wrapper: Any, kernel_name: str) -> None:
        _, arguments, types = self.args.cpp_argdefs()
        modes = "".join(map(self._mode, arguments, types))
        wrapper.generate_kernel_call(
            f"torch._C.{_LAUNCH}",
            [repr(kernel_name), kernel_name, repr(modes), *arguments],
            triton=False,
            device=torch.device("cpu"),  # for which the call is a plain one
        )

    def _mode(self, name: str, c_type: str) -> str:
        """See run_python in parts/host_work.cpp."""
        if not c_type.endswith("*"):
            return "-"
        buffer = V.graph.try_get_buffer(name)
        device = buffer.get_device() if buffer is not None else None
        if device is not None and device.type != naming.device_type():
            return "-"
        writes = not c_type.startswith("const")
        letter = "w" if writes else "r"
        return letter if touches_all(self.scheduled_nodes, name, writes) else letter.upper()


class _Scheduling(cpp.CppScheduling):
    def reset_kernel_group(self) -> None:
        self.kernel_group = _KernelGroup()

    def ready_to_flush(self) -> bool:
        """Loops are gathered into one kernel, which must not reach across a change of stream."""
        streams = set(getattr(self.scheduler, "node_to_stream", {}).values())
        return len(streams) > 1 or bool(super().ready_to_flush())


def _install_cpp_rules() -> None:
    """In places Inductor goes by the device's name where it means the kind of code that it writes."""
    make_reduction = get(lowering, "_make_reduction_inner")
    get(lowering, "is_triton")

    def make_reduction_with_logical_indices(*arguments: Any, **options: Any) -> Any:
        """Else argmax counts in the order of memory. It asks nothing else of `is_triton`."""
        with mock.patch.object(lowering, "is_triton", lambda value: True):
            return make_reduction(*arguments, **options)

    replace(lowering, _make_reduction_inner=make_reduction_with_logical_indices)
    replace(BaseSchedulerNode, is_cpu=lambda node: node.get_device() is not None)


def _quote_library_folders() -> None:
    """Else nothing links where the path of PyTorch has a space, which Triton would not mind."""
    initialize = CppBuilder.__init__

    def initialize_and_quote(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        folders = self._build_option.get_libraries_dirs()
        self._libraries_dirs_args = "".join(f"-L{shlex.quote(folder)} " for folder in folders)

    replace(CppBuilder, __init__=initialize_and_quote)


def install() -> None:
    create_backend = Scheduler.create_backend

    def create_without_triton(self: Scheduler, device: torch.device) -> Any:
        if device.type != naming.device_type():
            return create_backend(self, device)
        V.graph.add_device_info(device)
        return _Scheduling(self)

    common.init_backend_registration()
    common.register_backend_for_device(naming.device_type(), _Scheduling, PythonWrapperCodegen)
    replace(Scheduler, create_backend=create_without_triton)
    add(torch._C, **{_LAUNCH: lambda *arguments: host_work.part().run_compiled(*arguments)})
    _install_cpp_rules()
    _quote_library_folders()
    set_defaults(config, **{f"{naming.device_type()}_backend": "cpp"})
