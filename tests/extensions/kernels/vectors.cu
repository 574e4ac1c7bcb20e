// Programs define operators for CUDA's vector types, which have none. HIP's have their own.
#include <cuComplex.h>

#include "cases.h"

#define BOTH inline __host__ __device__
// As complex numbers, so that an operator of HIP's would give other values.
BOTH float2 operator*(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
BOTH float2 operator+(float2 a, float b) { return {a.x + b, a.y}; }
BOTH float2 operator-(float2 a, float2 b) { return {a.x - b.y, 0}; }
BOTH void operator*=(float2& a, float2 b) { a = a * b; }
BOTH float2 operator-(float2& a) { return {a.x, -a.y}; }
BOTH void operator+=(float3& a, const float3& b) { a.x += b.z; }
BOTH float3 operator/(const float3& a, const float3& b) { return {a.x / b.z, 0, 0}; }
BOTH bool operator==(int4 a, int4 b) { return a.x == b.x; }
template <class Scalar>
BOTH double2 operator*(double2 a, Scalar b) { return {a.x * b, 0}; }

KERNEL_CASE(own_operators_are_chosen, 1, 1) {
  float2 z = make_float2(1, 2);
  EXPECT((z * z).x == -3 && (z + 1).y == 2 && (z + 0.5).y == 2 && (-z).x == 1 && (z - z).x == -1);
  z *= z;
  float3 v = make_float3(8, 1, 2);
  v += v;
  EXPECT(z.y == 4 && v.x == 10 && v.y == 1 && (v / v).x == 5);
  EXPECT(make_int4(1, 2, 3, 4) == make_int4(1, 0, 0, 0) && (make_double2(1, 1) * 3).y == 0);
}

template <class T>
__device__ T larger(T a, T b) { return a > b ? a : b; }

KERNEL_CASE(coordinates_are_unsigned_numbers, dim3(1, 2), dim3(2, 1, 3)) {
  auto index = threadIdx.z;
  const uint3 block = blockIdx;
  const dim3 size = blockDim;
  index *= 2;
  EXPECT(index == 2 * threadIdx.z && larger(blockDim.z, gridDim.y) == 3 && block.y == blockIdx.y && size.x == 2);
  if (threadIdx.x > 5) printf("%u", threadIdx.x);
}

CASE(the_host_sees_the_kernels_warps) {
  cudaDeviceProp properties;
  int lanes;
  cudaGetDeviceProperties(&properties, 0), cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0);
  REQUIRE(properties.warpSize == 32 && lanes == 32);
}

#ifdef __HIP__
KERNEL_CASE(hips_operators_serve_the_rest, 1, 1) {
  float4 v = 2 * make_float4(1, 2, 3, 4) - 1.0;
  v /= make_float4(1, 3, 5, 7);
  int3 n = make_int3(1, 2, 3) << 1;
  EXPECT(v == make_float4(1, 1, 1, 1) && v != make_float4(1, 1, 1, 2) && (-v).w == -1);
  EXPECT((n++).z == 6 && (--n).x == 2 && (n % 4).z == 2 && (~n & 7).y == 3);
}
#endif
