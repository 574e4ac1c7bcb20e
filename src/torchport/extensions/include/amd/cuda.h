// HIP has the driver API in its runtime's header.
#pragma once

#include <cuda_runtime.h>

#define CUDA_VERSION __TP_CUDA_VERSION
