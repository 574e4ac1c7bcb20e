"""`--driver borrow`: over a stand-in for PyTorch's XPU backend, and in the mirror, over its CUDA build."""
