// Fourier transforms.
#include <c10/util/accumulate.h>

#include "drivers/cuda/numerics_api.h"
#include "drivers/cuda/providers.h"

namespace tp::cuda {
namespace {

class FftPlan final : public Routine {
 public:
  FftPlan(LazyLibrary& library, int device, const Fft& p)
      : library_(library),
        device_(device),
        direction_(p.which == FftKind::kForward || p.which == FftKind::kFromReal ? CUFFT_FORWARD
                                                                                 : CUFFT_INVERSE) {
    library_.on({device}, [&](void*) { TP_CALL(library_, cufftCreate, &plan_); });
  }
  // Freeing its tables waits for the work that uses them. A failure here is met again by the next call.
  ~FftPlan() override {
    try {
      library_.on({device_}, [&](void*) { TP_CALL(library_, cufftDestroy, plan_); });
    } catch (const c10::Error& error) {
      TORCH_WARN(error.msg());
    }
  }

  void describe(const Fft& p) {
    std::vector<long long> lengths(p.lengths.begin(), p.lengths.end()), input = lengths, output = lengths;
    const int complex = data_type_of(p.dtype), real = data_type_of(c10::toRealValueType(p.dtype));
    if (p.which == FftKind::kFromReal) output.back() = output.back() / 2 + 1;
    if (p.which == FftKind::kToReal) input.back() = input.back() / 2 + 1;
    const bool has_gaps = p.step != 1 || p.distance != c10::multiply_integers(input);
    library_.on({device_}, [&](void*) {
      TP_CALL(library_, cufftSetAutoAllocation, plan_, false);
      TP_CALL(library_, cufftXtMakePlanMany, plan_, lengths.size(), lengths.data(),
              has_gaps ? input.data() : nullptr, p.step, p.distance,
              p.which == FftKind::kFromReal ? real : complex, has_gaps ? output.data() : nullptr, 1,
              c10::multiply_integers(output), p.which == FftKind::kToReal ? real : complex, p.batches,
              &bytes_, complex);
    });
    if (kFftKeepsItsInput || p.which == FftKind::kToReal) return;
    const int64_t span = (p.batches - 1) * p.distance + (c10::multiply_integers(input) - 1) * p.step + 1;
    copied_bytes_ = span * c10::elementSize(p.dtype) / (p.which == FftKind::kFromReal ? 2 : 1);
    bytes_ = (bytes_ + 255) / 256 * 256;
  }

  size_t workspace_bytes() override { return bytes_ + copied_bytes_; }
  void run(Queue queue, Pointers pointers, void* workspace) override {
    void* const input = copied_bytes_ ? static_cast<char*>(workspace) + bytes_ : pointers[0];
    if (copied_bytes_) library_.driver().copy(queue, input, pointers[0], copied_bytes_);
    library_.on(queue, [&](void*) {
      TP_CALL(library_, cufftSetStream, plan_, queue.handle);
      if (bytes_) TP_CALL(library_, cufftSetWorkArea, plan_, workspace);
      TP_CALL(library_, cufftXtExec, plan_, input, pointers[1], direction_);
    });
  }

 private:
  LazyLibrary& library_;
  const int device_, direction_;
  cufftHandle plan_;
  size_t bytes_ = 0, copied_bytes_ = 0;  // the workspace holds the library's own, then any copy of the input
};

struct FftLibrary : LazyLibrary {
  using LazyLibrary::LazyLibrary;

  std::unique_ptr<Routine> transform(int device, const Fft& problem) {
    auto plan = std::make_unique<FftPlan>(*this, device, problem);
    plan->describe(problem);
    return plan;
  }
};

}  // namespace

void add_fft(Providers& providers, Driver& driver, const Options& options) {
  if (!options.contains("fft")) return;
  providers.push_back(provider("cuFFT", std::make_shared<FftLibrary>(driver, "cuFFT", options.at("fft")),
                               &FftLibrary::transform));
}

}  // namespace tp::cuda
