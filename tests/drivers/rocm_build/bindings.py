"""As torch._mock, the little of torch.cuda that the mock's runtime has."""

import ctypes
from pathlib import Path

import torch

c10_hip = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10_hip.so"))

torch._C._cuda_getDeviceCount = lambda: 1
torch._C._cuda_getAllocatorBackend = lambda: "native"
torch._C._cuda_init = lambda: None
torch._C._cuda_isInBadFork = lambda: False
torch.cuda._cudart = object()
torch.cuda._queued_calls.clear()
torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda index: 0
torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
