// HIP's types have CUDA's values, but ROCm 6 lacks the narrowest.
#pragma once

#include <cuda_runtime.h>
#include <hip/library_types.h>

#undef CUDA_R_8F_E4M3
#undef CUDA_R_8F_E5M2
#undef CUDA_R_4F_E2M1
#define CUDA_R_8F_E4M3 hipDataType(28)
#define CUDA_R_8F_E5M2 hipDataType(29)
#define CUDA_R_4F_E2M1 hipDataType(33)
