"""The GPU's name in this process: "cuda", or "xpu" in the mirror, where `borrow` runs over the CUDA build."""

import torch

DEVICE = "xpu" if torch.xpu.is_available() else "cuda"
GPU = getattr(torch, DEVICE)
