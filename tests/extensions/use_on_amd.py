"""Builds kernels/native.hip, and uses it soundly and with mistakes, each of which has a comment."""

import ctypes
import subprocess
from pathlib import Path

import torch
from torch.utils.cpp_extension import CUDA_HOME

source = Path(__file__).with_name("kernels") / "native.hip"
subprocess.run(
    [f"{CUDA_HOME}/bin/nvcc", "--offload-arch=native", "-shared", source, "-o", "hip.so"], check=True
)
library, side = ctypes.CDLL("./hip.so"), torch.cuda.Stream()
results = torch.zeros(3, dtype=torch.int).cuda()
print(library.launch_count(ctypes.c_void_p(results.data_ptr())), *results.tolist())


def arguments(x, y, stream=side, count=40):
    return map(ctypes.c_void_p, (x.data_ptr(), y.data_ptr(), stream.cuda_stream, count))


def fresh():
    tensors = torch.ones(40).cuda(), torch.zeros(40).cuda()
    torch.cuda.synchronize()
    return tensors


twice, main = library.launch_twice, torch.cuda.current_stream()
x, y = fresh()
twice(*arguments(x, y, count=20))
y[20:] = x[20:]
main.wait_stream(side)
assert y.tolist() == [2] * 20 + [1] * 20

with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
    twice(*arguments(x, y))
x.copy_(y)
graph.replay()
assert y.tolist() == [4] * 20 + [2] * 20

x, y = fresh()
x.copy_(y)
twice(*arguments(x, y))  # stream-race
torch.cuda.synchronize()

x, y = fresh()
twice(*arguments(x, y, count=20))
y[:5].cpu()  # stream-race

(x, y), (_, z) = fresh(), fresh()
twice(*arguments(x, y))
twice(*arguments(y, z, main))  # stream-race

x, y = fresh()
twice(*arguments(x, y))
del x
torch.ones(40).cuda()  # use-after-free

(x, y), others = fresh(), fresh()
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    x.copy_(y)
    twice(*arguments(*others))  # launch-outside-capture
