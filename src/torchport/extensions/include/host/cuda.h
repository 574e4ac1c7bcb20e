// The virtual GPU lacks CUDA's driver API. Most files include this for the version alone.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <torchport/version.h>

#define CUDA_VERSION __TP_CUDA_VERSION

typedef struct CUstream_st* CUstream;
typedef struct CUevent_st* CUevent;
typedef unsigned long long CUdeviceptr;
typedef int CUdevice;
typedef enum cudaError_enum { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_UNKNOWN = 999 } CUresult;
typedef struct CUlaunchAttribute_st {
  char opaque[72];
} CUlaunchAttribute;

#include <torchport/tensor_maps.h>

// Libraries name these in code that is seldom used. Only a call that is compiled stops the build.
#define __TP_OF_DRIVER __attribute__((error("torchport lacks CUDA's driver API. Use the runtime's")))
CUresult cuGetErrorString(CUresult, const char**) __TP_OF_DRIVER;
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream) __TP_OF_DRIVER;
CUresult cuMemsetD16Async(CUdeviceptr, unsigned short, size_t, CUstream) __TP_OF_DRIVER;
CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t, CUstream) __TP_OF_DRIVER;
