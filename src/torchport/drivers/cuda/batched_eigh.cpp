// Eigenvalues of many matrices at once, of any size. cuSOLVER has this since 11.7.1, and hipSOLVER lacks it.
#include "drivers/cuda/numerics_api.h"
#include "drivers/cuda/providers.h"

namespace tp::cuda {
namespace {

struct BatchedEigh : LazyLibrary {
  BatchedEigh(Driver& driver, std::string path)
      : LazyLibrary(driver, "cuSOLVER", std::move(path), TP_NAME(cusolverDnCreate),
                    TP_NAME(cusolverDnSetStream)) {}

  std::unique_ptr<Routine> spectrum(int device, const Spectrum& p) {
    const bool is_upper = p.which == SpectrumKind::kEighOfUpper;
    if (p.batches == 1 || !(is_upper || p.which == SpectrumKind::kEighOfLower) ||
        !has(TP_NAME(cusolverDnXsyevBatched)))
      return nullptr;
    const int job = p.has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
    const int half = is_upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
    const c10::ScalarType part = c10::toRealValueType(p.dtype);
    const int type = data_type_of(p.dtype), real = data_type_of(part);
    // It indexes with 32 bits, and a grid's second axis counts the matrices.
    const int64_t most = std::clamp<int64_t>(INT32_MAX / (p.n * p.n), 1, std::min<int64_t>(p.batches, 16384));
    size_t device_bytes, host_bytes;
    on({device}, [&](void* handle) {
      TP_CALL(*this, cusolverDnXsyevBatched_bufferSize, handle, nullptr, job, half, p.n, type, kAnyAddress,
              p.n, real, kAnyAddress, type, &device_bytes, &host_bytes, most);
    });
    const auto on_host = std::make_shared<std::vector<char>>(host_bytes);
    return routine(device_bytes, [=, this](void* handle, Pointers at, void* work) {
      for (int64_t first = 0; first < p.batches; first += most)
        TP_CALL(*this, cusolverDnXsyevBatched, handle, nullptr, job, half, p.n, type,
                advanced(at[0], first * p.n * p.n, p.dtype), p.n, real, advanced(at[2], first * p.n, part),
                type, work, device_bytes, on_host->data(), host_bytes, advanced(at[1], first, c10::kInt),
                std::min(most, p.batches - first));
    });
  }
};

}  // namespace

void add_batched_eigh(Providers& providers, Driver& driver, const Options& options) {
  if (!options.contains("solver")) return;
  providers.push_back(provider("cuSOLVER", std::make_shared<BatchedEigh>(driver, options.at("solver")),
                               &BatchedEigh::spectrum));
}

}  // namespace tp::cuda
