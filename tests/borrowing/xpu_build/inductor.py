"""As torch._mock_inductor, a back end of Inductor for the mock: its C++ loops, where Intel's has Triton."""

import torch
from torch._inductor import config
from torch._inductor.codegen import common, cpp
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.scheduler import BaseSchedulerNode, Scheduler
from torch._inductor.virtualized import V

devices = []


class KernelGroup(cpp.KernelGroup):
    def call_kernel(self, wrapper, kernel_name):
        _, arguments, _ = self.args.cpp_argdefs()
        wrapper.generate_kernel_call(kernel_name, arguments, triton=False, device=torch.device("cpu"))


class Scheduling(cpp.CppScheduling):
    def reset_kernel_group(self):
        self.kernel_group = KernelGroup()


def create_backend(scheduler, device):
    devices.append(device.type)
    V.graph.add_device_info(device)
    return Scheduling(scheduler)


common.init_backend_registration()
common.register_backend_for_device("xpu", Scheduling, PythonWrapperCodegen)
Scheduler.create_backend = create_backend
BaseSchedulerNode.is_cpu = lambda node: node.get_device() is not None
config.xpu_backend = "cpp"
config.triton_disable_device_detection = True
torch._C._dynamo.guards._empty_strided_xpu = lambda sizes, strides, dtype: torch.empty_strided(
    sizes, strides, dtype=dtype, device="xpu"
)
