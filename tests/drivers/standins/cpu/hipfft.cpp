// hipFFT's transforms, by the definition. Like rocFFT, it may spoil any input.
#include <hipfft/hipfft.h>
#include <hipfft/hipfftXt.h>

#include <numbers>
#include <vector>

#include "computing.h"

struct hipfftHandle_t {
  int device;
  bool allocates = true;
  hipStream_t stream = nullptr;
  void* workspace = nullptr;
  std::vector<long long> lengths;
  long long step, distance, batches;
  hipDataType input_type, output_type;
};

namespace {

constexpr size_t kWorkspaceBytes = 1000;

bool is_real(hipDataType type) { return type == HIP_R_32F || type == HIP_R_64F; }

// Along the axis of `length` elements that lie `stride` apart.
void transform(std::vector<Number>& values, long long length, long long stride, int direction) {
  std::vector<Number> roots, sums(values.size());
  for (long long n = 0; n < length; n++)
    roots.push_back(std::polar(1.0, direction * 2 * std::numbers::pi * n / length));
  for (long long at = 0; at < std::ssize(values); at++)
    for (long long k = at / stride % length, n = 0; n < length; n++)
      sums[at] += values[at + (n - k) * stride] * roots[n * k % length];
  values = sums;
}

// The place of the opposite frequency.
long long opposite(const std::vector<long long>& lengths, long long at) {
  long long place = 0, stride = 1;
  for (size_t axis = lengths.size(); axis--; stride *= lengths[axis])
    place += (lengths[axis] - at / stride % lengths[axis]) % lengths[axis] * stride;
  return place;
}

}  // namespace

hipfftResult hipfftCreate(hipfftHandle* plan) {
  *plan = new hipfftHandle_t;
  return hipGetDevice(&(*plan)->device), HIPFFT_SUCCESS;
}
hipfftResult hipfftDestroy(hipfftHandle plan) { return delete plan, HIPFFT_SUCCESS; }
hipfftResult hipfftSetAutoAllocation(hipfftHandle plan, int allocates) {
  return plan->allocates = allocates, HIPFFT_SUCCESS;
}
hipfftResult hipfftSetStream(hipfftHandle plan, hipStream_t stream) {
  return plan->stream = stream, HIPFFT_SUCCESS;
}
hipfftResult hipfftSetWorkArea(hipfftHandle plan, void* workspace) {
  return plan->workspace = workspace, HIPFFT_SUCCESS;
}

hipfftResult hipfftXtMakePlanMany(hipfftHandle plan, int rank, long long* lengths, long long* input_sizes,
                                  long long step, long long distance, hipDataType input_type,
                                  long long* output_sizes, long long output_step, long long,
                                  hipDataType output_type, long long batches, size_t* bytes,
                                  hipDataType compute) {
  REQUIRE(rank >= 1 && rank <= 3 && batches > 0 && step > 0 && distance > 0, HIPFFT_INVALID_SIZE);
  REQUIRE(!input_sizes == !output_sizes && output_step == 1, HIPFFT_INVALID_VALUE);
  REQUIRE(!is_real(compute) && compute == (is_real(input_type) ? output_type : input_type),
          HIPFFT_INVALID_VALUE);
  plan->lengths.assign(lengths, lengths + rank);
  plan->input_type = input_type, plan->output_type = output_type, plan->batches = batches;
  plan->step = input_sizes ? step : 1, plan->distance = input_sizes ? distance : 0;
  return *bytes = kWorkspaceBytes, HIPFFT_SUCCESS;
}

hipfftResult hipfftXtExec(hipfftHandle plan, void* input, void* output, int direction) {
  const hipfftHandle_t p = *plan;
  long long count = 1;
  for (long long length : p.lengths) count *= length;
  const long long last = p.lengths.back(), lines = count / last;
  const long long given = is_real(p.output_type) ? last / 2 + 1 : last,
                  made = is_real(p.input_type) ? last / 2 + 1 : last;
  const long long distance = p.distance ? p.distance : lines * given;
  const size_t alignment = size_of(is_real(p.input_type) ? p.output_type : p.input_type);
  REQUIRE(is_current(p.device) && (p.allocates || is_device_memory(p.workspace, kWorkspaceBytes)),
          HIPFFT_INVALID_PLAN);
  REQUIRE(!((reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output)) % alignment),
          HIPFFT_INVALID_VALUE);
  REQUIRE(is_device_memory(
              input, ((p.batches - 1) * distance + (lines * given - 1) * p.step + 1) * size_of(p.input_type)),
          HIPFFT_INVALID_VALUE);
  REQUIRE(is_device_memory(output, p.batches * lines * made * size_of(p.output_type)), HIPFFT_INVALID_VALUE);
  const bool queued = run_in_order(p.stream, [=] {
    for (long long batch = 0; batch < p.batches; batch++) {
      const auto read = [&](long long at) {
        return load(input, p.input_type, batch * distance + (at / last * given + at % last) * p.step);
      };
      std::vector<Number> values;
      for (long long at = 0; at < count; at++)
        values.push_back(at % last < given ? read(at) : std::conj(read(opposite(p.lengths, at))));
      for (long long axis = p.lengths.size(), stride = 1; axis--; stride *= p.lengths[axis])
        transform(values, p.lengths[axis], stride, direction);
      for (long long at = 0; at < lines * made; at++) {
        const Number value = values[at / made * last + at % made];  // an input that is not Hermitian shows
        store(output, p.output_type, batch * lines * made + at,
              is_real(p.output_type) ? value.real() + value.imag() : value);
      }
    }
    store(input, p.input_type, 0, NAN);
  });
  return queued ? HIPFFT_SUCCESS : HIPFFT_EXEC_FAILED;
}
