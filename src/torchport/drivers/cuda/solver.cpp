// Dense solvers. The BLAS has triangular solves and two of the batched forms.
#include "drivers/cuda/numerics_api.h"
#include "drivers/cuda/providers.h"

namespace tp::cuda {
namespace {

constexpr int kMostSweeps = 400;  // as PyTorch allows

// A batched form gives each matrix few threads, so some large matrices are better taken in turn.
bool is_worth_batching(int64_t batches, int64_t rows) { return batches > 1 && rows <= 16 * batches; }

struct BlasSolvers : LazyLibrary {
  BlasSolvers(Driver& driver, std::string path)
      : LazyLibrary(driver, "cuBLAS", std::move(path), TP_NAME(cublasCreate_v2), TP_NAME(cublasSetStream_v2),
                    kForbidAtomics) {}

  std::unique_ptr<Routine> solve(int, const TriangularSolve& p) {
    return routine(0, [this, p](void* handle, Pointers at, void*) {
      const auto trsm = [&](const auto& family, void* a, void* b, auto... batches) {
        call(family, p.dtype, handle, p.is_left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT,
             p.is_upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
             p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, p.is_unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT,
             p.m, p.n, one_as(p.dtype), a, p.a.leading, b, p.b.leading, batches...);
      };
      if (p.batches > 8 || (p.batches > 1 && std::min(p.m, p.n) < 64))
        return trsm(kTrsmBatched, at[2], at[3], p.batches);
      for (int64_t i = 0; i < p.batches; i++)
        trsm(kTrsm, advanced(at[0], i * p.a.batch_stride, p.dtype),
             advanced(at[1], i * p.b.batch_stride, p.dtype));
    });
  }

  std::unique_ptr<Routine> factor(int, const Factoring& p) {
    if (!is_worth_batching(p.batches, p.m)) return nullptr;
    if (p.which == FactoringKind::kLu && p.m == p.n)
      return routine(0, [this, p](void* handle, Pointers at, void*) {
        call(kGetrfBatched, p.dtype, handle, p.n, at[3], p.m, at[2], at[1], p.batches);
      });
    if (p.which == FactoringKind::kQr && p.m <= 256)
      return routine(0, [this, p](void* handle, Pointers at, void*) {
        int wrong_argument;  // which its status tells too
        call(kGeqrfBatched, p.dtype, handle, p.m, p.n, at[3], p.m, at[4], &wrong_argument, p.batches);
      });
    return nullptr;
  }
};

class Solvers : public LazyLibrary {
 public:
  Solvers(Driver& driver, std::string path)
      : LazyLibrary(driver, "cuSOLVER", std::move(path), TP_NAME(cusolverDnCreate),
                    TP_NAME(cusolverDnSetStream), kForbidAtomics) {}

  std::unique_ptr<Routine> factor(int device, const Factoring& p) {
    if (p.which == FactoringKind::kCholesky && p.batches > 1)
      return routine(0, [this, p](void* handle, Pointers at, void*) {
        call(kPotrfBatched, p.dtype, handle, CUBLAS_FILL_MODE_LOWER, p.n, at[2], p.n, at[1], p.batches);
      });
    if (p.which == FactoringKind::kLu && p.batches > 1)
      return nullptr;  // the shared kernels take all at once
    int room;
    on({device}, [&](void* handle) {
      if (p.which == FactoringKind::kCholesky)
        call(kPotrfRoom, p.dtype, handle, CUBLAS_FILL_MODE_LOWER, p.n, kAnyAddress, p.n, &room);
      else
        call(p.which == FactoringKind::kLu ? kGetrfRoom : kGeqrfRoom, p.dtype, handle, p.m, p.n, kAnyAddress,
             p.m, &room);
    });
    return routine(room * c10::elementSize(p.dtype), [this, p, room](void* handle, Pointers at, void* work) {
      if (p.which == FactoringKind::kCholesky)
        return call(kPotrf, p.dtype, handle, CUBLAS_FILL_MODE_LOWER, p.n, at[0], p.n, work, room, at[1]);
      if (p.which == FactoringKind::kLu)
        return call(kGetrf, p.dtype, handle, p.m, p.n, at[0], p.m, work, at[2], at[1]);
      for (int64_t i = 0; i < p.batches; i++)
        call(kGeqrf, p.dtype, handle, p.m, p.n, advanced(at[0], i * p.m * p.n, p.dtype), p.m,
             advanced(at[2], i * std::min(p.m, p.n), p.dtype), work, room, advanced(at[1], i, c10::kInt));
    });
  }

  std::unique_ptr<Routine> spectrum(int device, const Spectrum& p) {
    const bool is_batched = p.batches > 1 && p.is_small;
    if (p.which == SpectrumKind::kSvdByQr) return svd_by_qr(device, p);
    if (p.which == SpectrumKind::kSvdByJacobi)
      return svd_by_jacobi(device, p, is_batched && (p.is_full || p.m == p.n));
    return eigh(device, p, is_batched);
  }

 private:
  // The operands of one matrix of a batch.
  struct Parts {
    Parts(const Spectrum& p, Pointers at, int64_t i)
        : a(advanced(at[0], i * p.m * p.n, p.dtype)),
          info(advanced(at[1], i, c10::kInt)),
          values(advanced(at[2], i * p.n, c10::toRealValueType(p.dtype))),
          u(at.size() > 3 ? advanced(at[3], i * p.m * (p.is_full ? p.m : p.n), p.dtype) : nullptr),
          v(at.size() > 3 ? advanced(at[4], i * p.n * p.n, p.dtype) : nullptr) {}
    void *a, *info, *values, *u, *v;
  };

  static int job_of(const Spectrum& p) {
    return p.has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  }

  std::unique_ptr<Routine> eigh(int device, const Spectrum& p, bool is_batched) {
    const int half = p.which == SpectrumKind::kEighOfUpper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
    void* made;
    TP_CALL(*this, cusolverDnCreateSyevjInfo, &made);
    const std::shared_ptr<void> options(
        made, [this](void* old) { TP_CALL(*this, cusolverDnDestroySyevjInfo, old); });
    int room;
    on({device}, [&](void* handle) {
      if (is_batched)
        call(kSyevjBatchedRoom, p.dtype, handle, job_of(p), half, p.n, kAnyAddress, p.n, kAnyAddress, &room,
             made, p.batches);
      else
        call(kSyevdRoom, p.dtype, handle, job_of(p), half, p.n, kAnyAddress, p.n, kAnyAddress, &room);
    });
    return routine(room * c10::elementSize(p.dtype), [=, this](void* handle, Pointers at, void* work) {
      if (is_batched)
        return call(kSyevjBatched, p.dtype, handle, job_of(p), half, p.n, at[0], p.n, at[2], work, room,
                    at[1], options.get(), p.batches);
      for (int64_t i = 0; i < p.batches; i++) {
        const Parts x(p, at, i);
        call(kSyevd, p.dtype, handle, job_of(p), half, p.n, x.a, p.n, x.values, work, room, x.info);
      }
    });
  }

  std::unique_ptr<Routine> svd_by_jacobi(int device, const Spectrum& p, bool is_batched) {
    void* made;
    TP_CALL(*this, cusolverDnCreateGesvdjInfo, &made);
    const std::shared_ptr<void> options(
        made, [this](void* old) { TP_CALL(*this, cusolverDnDestroyGesvdjInfo, old); });
    const bool is_wide = c10::toRealValueType(p.dtype) == c10::kDouble;
    TP_CALL(*this, cusolverDnXgesvdjSetTolerance, made, is_wide ? 0x1p-52 : 0x1p-23);
    TP_CALL(*this, cusolverDnXgesvdjSetMaxSweeps, made, kMostSweeps);
    int room;
    on({device}, [&](void* handle) {
      void* const any = kAnyAddress;
      if (is_batched)
        call(kGesvdjBatchedRoom, p.dtype, handle, job_of(p), p.m, p.n, any, p.m, any, any, p.m, any, p.n,
             &room, made, p.batches);
      else
        call(kGesvdjRoom, p.dtype, handle, job_of(p), !p.is_full, p.m, p.n, any, p.m, any, any, p.m, any, p.n,
             &room, made);
    });
    return routine(room * c10::elementSize(p.dtype), [=, this](void* handle, Pointers at, void* work) {
      if (is_batched)
        return call(kGesvdjBatched, p.dtype, handle, job_of(p), p.m, p.n, at[0], p.m, at[2], at[3], p.m,
                    at[4], p.n, work, room, at[1], options.get(), p.batches);
      for (int64_t i = 0; i < p.batches; i++) {
        const Parts x(p, at, i);
        call(kGesvdj, p.dtype, handle, job_of(p), !p.is_full, p.m, p.n, x.a, p.m, x.values, x.u, p.m, x.v,
             p.n, work, room, x.info, options.get());
      }
    });
  }

  std::unique_ptr<Routine> svd_by_qr(int device, const Spectrum& p) {
    int room;
    on({device}, [&](void* handle) { call(kGesvdRoom, p.dtype, handle, p.m, p.n, &room); });
    return routine((room + p.n) * c10::elementSize(p.dtype),
                   [=, this](void* handle, Pointers at, void* work) {
                     const char job = !p.has_vectors ? 'N' : p.is_full ? 'A' : 'S';
                     for (int64_t i = 0; i < p.batches; i++) {
                       const Parts x(p, at, i);
                       call(kGesvd, p.dtype, handle, job, job, p.m, p.n, x.a, p.m, x.values, x.u, p.m, x.v,
                            p.n, work, room, advanced(work, room, p.dtype), x.info);
                     }
                   });
  }
};

}  // namespace

void add_solvers(Providers& providers, Driver& driver, const Options& options) {
  if (!options.at("blas").empty()) {
    const auto blas = std::make_shared<BlasSolvers>(driver, options.at("blas"));
    providers.push_back(provider("cuBLAS", blas, &BlasSolvers::solve));
    // AMD's BLAS passes these on to its solver library.
    if (options.contains("solver")) providers.push_back(provider("cuBLAS", blas, &BlasSolvers::factor));
  }
  if (!options.contains("solver")) return;
  const auto solvers = std::make_shared<Solvers>(driver, options.at("solver"));
  providers.push_back(provider("cuSOLVER", solvers, &Solvers::factor));
  providers.push_back(provider("cuSOLVER", solvers, &Solvers::spectrum));
}

}  // namespace tp::cuda
