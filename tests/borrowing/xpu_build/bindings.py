"""As torch._mock_bindings, the part of torch.xpu and of XCCL that the mock's backend has."""

import ctypes
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import torch

backend = ctypes.PyDLL(str(Path(torch.__file__).with_name("libmock_xpu.so")))
backend.begin_capture.restype = backend.last_queue.restype = ctypes.c_void_p
backend.allocated.restype = ctypes.c_int64
backend.install()

aten = torch.ops.aten
WITHOUT_A_KERNEL = {"aten::polygamma", "aten::polygamma.out"}  # so that a test can fall back
# PyTorch's own would reach oneDNN, or a stub for XPU that only a real build has.
WHOLE = {"aten::convolution", "aten::convolution_backward", "aten::copy_"}
for op in {*torch._C._dispatch_get_registrations_for_dispatch_key("CPU"), *WHOLE} - WITHOUT_A_KERNEL:
    if op.startswith("aten::"):
        name, _, overload = op.partition(".")
        backend.add_kernel(name.encode(), overload.encode())

attention_calls = []
library = torch.library.Library("aten", "IMPL")


def attend(query, key, value, bias=None, dropout=0.0, causal=False, debug=False, *, scale=None):
    attention_calls.append(query.device.type)
    output, _ = aten._scaled_dot_product_attention_math(
        query, key, value, bias, dropout, causal, scale=scale, enable_gqa=True
    )
    seed = torch.empty((), dtype=torch.long)
    return output, query.new_empty(query.shape[:3], dtype=torch.float), None, None, 0, 0, seed, seed, None


library.impl("_scaled_dot_product_fused_attention_overrideable", attend, "XPU")


def properties(index):
    return SimpleNamespace(
        name="Intel(R) Arc(TM) Mock Graphics",
        total_memory=8 << 30,
        uuid=uuid.UUID(int=index + 1),
        gpu_subslice_count=20,
        max_work_group_size=1024,
        local_mem_size=128 << 10,
        has_fp64=True,
    )


class XPUGraph:
    def capture_begin(self, pool=None):
        self._graph = ctypes.c_void_p(backend.begin_capture())

    def capture_end(self):
        backend.end_capture(self._graph)

    def replay(self):
        backend.replay(self._graph)


torch._C._has_xpu = True
torch._C._xpu_getDeviceCount = lambda: 2
torch._C._xpu_getCurrentRawStream = lambda index: 0
torch._C._xpu_init = lambda: None
torch.xpu.default_generators = torch.Generator(), torch.Generator()  # only torch.xpu's own seeding uses them
torch._C._xpu_getDevice = lambda: backend.device()
torch._C._xpu_setDevice = torch.xpu._exchange_device = lambda index: backend.exchange_device(index)
torch.xpu._maybe_exchange_device = lambda index: backend.exchange_device(index)
torch._C._xpu_getMemoryInfo = lambda index: ((8 << 30) - backend.allocated(), 8 << 30)
torch.xpu._get_device_properties = properties
torch.xpu._sleep = lambda cycles: backend.pause_for(ctypes.c_int64(cycles))  # at a gigahertz
torch.xpu.XPUGraph = XPUGraph
torch.version.xpu = "20250300"


class Done:
    def __init__(self, *steps):
        self.steps = steps

    def wait(self):
        for step in self.steps:
            step()


class ProcessGroupXCCL:
    """Over gloo. It takes only the backend's own tensors."""

    calls = 0

    def __init__(self, store, rank, size):
        self._gloo, self._batch = torch.distributed.ProcessGroupGloo(store, rank, size), None

    def _on_cpu(self, *tensors):
        assert all(tensor.is_xpu for tensor in tensors)
        type(self).calls += 1
        return [torch.empty(each.shape, dtype=each.dtype).copy_(each) for each in tensors]

    def _reduced(self, tensor, options):
        (total,), op = self._on_cpu(tensor), options.reduceOp
        averages = op == torch.distributed.ReduceOp.AVG
        self._gloo.allreduce([total], torch.distributed.ReduceOp.SUM if averages else op).wait()
        return total / self._gloo.size() if averages else total

    def allreduce(self, tensors, options):
        return Done(lambda total=self._reduced(tensors[0], options): tensors[0].copy_(total))  # noqa: B008

    def reduce(self, tensors, options):
        done = self.allreduce(tensors, options)
        return done if options.rootRank == self._gloo.rank() else Done()

    def broadcast(self, tensors, options):
        copies = self._on_cpu(*tensors)
        return Done(self._gloo.broadcast(copies, options).wait, lambda: tensors[0].copy_(copies[0]))

    def _allgather_base(self, whole, part, options):
        gathered, own = self._on_cpu(whole, part)
        work = self._gloo.allgather([list(gathered.chunk(self._gloo.size()))], [own])
        return Done(work.wait, lambda: whole.copy_(gathered))

    def _reduce_scatter_base(self, part, whole, options):
        total = self._reduced(whole, options)
        return Done(lambda: part.copy_(total.chunk(self._gloo.size())[self._gloo.rank()]))

    def send(self, tensors, peer, tag):
        copies = self._on_cpu(*tensors)
        if peer == self._gloo.rank():
            self._to_itself = copies[0]
            return self._started()
        return self._started(self._gloo.send(copies, peer, tag).wait)

    def recv(self, tensors, peer, tag):
        if peer == self._gloo.rank():
            return self._started(lambda: tensors[0].copy_(self._to_itself))
        copies = self._on_cpu(*tensors)
        return self._started(self._gloo.recv(copies, peer, tag).wait, lambda: tensors[0].copy_(copies[0]))

    def _started(self, *steps):
        if self._batch is None:
            return Done(*steps)
        self._batch += steps

    def _start_coalescing(self):
        self._batch = []

    def _end_coalescing(self):
        steps, self._batch = self._batch, None
        return Done(*steps)

    def shutdown(self):
        pass

    abort = shutdown


sys.modules["torch._C._distributed_c10d"].ProcessGroupXCCL = ProcessGroupXCCL
