// See Note [Overlay headers]. PyTorch's own build puts CUB in this namespace.
#pragma once

#include_next <ATen/cuda/cub_definitions.cuh>
#include <cub/cub.cuh>

#ifndef CUB_WRAPPED_NAMESPACE
namespace at_cuda_detail {
namespace cub = ::cub;
}
#endif
