// What the stand-ins for hipBLAS and MIOpen share. They use only HIP's public calls.
#pragma once

#include <hip/hip_runtime_api.h>
#include <hip/library_types.h>

#include <bit>
#include <complex>
#include <cstdio>
#include <functional>

using Number = std::complex<double>;

// A refusal says why, as the real libraries do in their logs.
#define REQUIRE(condition, status) \
  if (!(condition)) return fprintf(stderr, "stand-in: %s needs %s\n", __func__, #condition), status

inline size_t size_of(hipDataType type) {
  return type == HIP_C_64F ? 16 : type == HIP_R_64F || type == HIP_C_32F ? 8 : type == HIP_R_32F ? 4 : 2;
}

inline Number load(const void* data, hipDataType type, int64_t index) {
  switch (type) {
    case HIP_R_16F:
      return float(static_cast<const _Float16*>(data)[index]);
    case HIP_R_16BF:
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case HIP_R_32F:
      return static_cast<const float*>(data)[index];
    case HIP_R_64F:
      return static_cast<const double*>(data)[index];
    case HIP_C_32F:
      return Number(static_cast<const std::complex<float>*>(data)[index]);
    default:
      return static_cast<const Number*>(data)[index];
  }
}

inline void store(void* data, hipDataType type, int64_t index, Number value) {
  const uint32_t bits = std::bit_cast<uint32_t>(float(value.real()));
  switch (type) {
    case HIP_R_16F:
      static_cast<_Float16*>(data)[index] = _Float16(float(value.real()));
      break;
    case HIP_R_16BF:
      static_cast<uint16_t*>(data)[index] =
          value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      break;
    case HIP_R_32F:
      static_cast<float*>(data)[index] = value.real();
      break;
    case HIP_R_64F:
      static_cast<double*>(data)[index] = value.real();
      break;
    case HIP_C_32F:
      static_cast<std::complex<float>*>(data)[index] = std::complex<float>(value);
      break;
    default:
      static_cast<Number*>(data)[index] = value;
  }
}

inline bool is_device_memory(const void* data, size_t bytes) {
  void* start;
  size_t size;
  return hipMemGetAddressRange(&start, &size, const_cast<void*>(data)) == hipSuccess &&
         static_cast<const char*>(data) + bytes <= static_cast<char*>(start) + size;
}

inline bool is_capturing(hipStream_t stream) {
  hipStreamCaptureStatus status;
  return hipStreamIsCapturing(stream, &status) == hipSuccess && status != hipStreamCaptureStatusNone;
}

inline bool is_current(int device) {
  int current;
  return hipGetDevice(&current) == hipSuccess && current == device;
}

// As some libraries do for each new handle. HIP refuses it while any stream captures.
inline bool clear_new_memory() {
  void* data;
  constexpr size_t kBytes = 2 << 20;
  return hipMalloc(&data, kBytes) == hipSuccess && hipMemset(data, 0, kBytes) == hipSuccess;
}

inline bool run_in_order(hipStream_t stream, std::function<void()> work) {
  struct Job {
    std::function<void()> work;
    bool is_replayed;
  };
  const auto run = [](void* argument) {
    const auto* job = static_cast<Job*>(argument);
    job->work();
    if (!job->is_replayed) delete job;
  };
  return hipLaunchHostFunc(stream, run, new Job{std::move(work), is_capturing(stream)}) == hipSuccess;
}
