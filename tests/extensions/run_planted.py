"""Calls the functions of kernels/planted.cu: LIBRARY COUNT FUNCTION..."""

import contextlib
import ctypes
import sys

import torch

library, count = ctypes.CDLL(sys.argv[1]), int(sys.argv[2])
for name in sys.argv[3:]:
    x, y = (torch.rand(count, device="cuda:1" if name.endswith("other_device") else "cuda:0") for _ in "xy")
    x = torch.empty_like(x) if name.endswith("unwritten") else x
    torch.cuda.synchronize(x.device)
    scope = contextlib.nullcontext()
    if name.endswith("captured"):
        scope = torch.cuda.graph(torch.cuda.CUDAGraph())
    elif name.endswith("side_stream"):
        scope = torch.cuda.stream(torch.cuda.Stream())
    with scope:
        if name.endswith("side_stream"):
            x.mul_(2)
        pointers = [ctypes.c_void_p(each) for each in (x.data_ptr(), y.data_ptr())]
        getattr(library, name)(*pointers, count, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    try:
        torch.cuda.synchronize(x.device)
    except torch.AcceleratorError as error:
        print(name, str(error).partition(":")[2].partition("\n")[0])
