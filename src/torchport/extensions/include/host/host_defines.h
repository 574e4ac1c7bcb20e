// CUDA's keywords. In a .cu file some become marks, which extensions/lowering rewrites.
#pragma once

#ifdef __TORCHPORT_KERNELS__
#define __global__ __tp_gbl__
#define __device__ __tp_dev__
#define __constant__ __tp_dev__
#define __managed__ __tp_dev__
#define __shared__ __tp_shr__
#define __launch_bounds__(...) __tp_bounds__(__VA_ARGS__)
#else
#define __global__
#define __device__
#define __constant__
#define __managed__
#define __shared__
#define __launch_bounds__(...)
#endif

#ifdef __TP_SPIRV  // clang compiles host and device code apart
#define __host__ __attribute__((host))
#define __TP_BEGIN_ANYWHERE _Pragma("clang force_cuda_host_device begin")
#define __TP_END_ANYWHERE _Pragma("clang force_cuda_host_device end")
#undef __managed__
#define __managed__ _Pragma("GCC error \"OpenCL has no managed variables. Use cudaMallocManaged\"")
#else
#define __host__
#define __TP_BEGIN_ANYWHERE
#define __TP_END_ANYWHERE
#endif

// nvcc's traits. Every lambda here may run on both sides.
#define __nv_is_extended_host_device_lambda_closure_type(...) __is_class(__VA_ARGS__)
#define __nv_is_extended_device_lambda_closure_type(...) false
#define __nv_is_extended_device_lambda_with_preserved_return_type(...) false

#define __grid_constant__
#define __device_builtin__
#define __maxnreg__(count)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

// A call of a function with this mark stops the build at the caller's line.
#define __TP_LACKING(what) __attribute__((unavailable(what)))
#if !__has_attribute(unavailable)
#undef __TP_LACKING
#define __TP_LACKING(what) __attribute__((error(what)))
#endif
