// The CUDA functions of the stable ABI are in cudart/pytorch.cpp, but for this one.
#pragma once

#include_next <torch/csrc/stable/c/shim.h>

#ifdef USE_CUDA
#include <torchport/current_blas.h>
#define torch_get_current_cuda_blas_handle torchport_current_blas_handle
#endif
