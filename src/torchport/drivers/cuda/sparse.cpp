// Products and transposes of CSR matrices.
#include "drivers/cuda/numerics_api.h"
#include "drivers/cuda/providers.h"

namespace tp::cuda {
namespace {

class SparseLibrary : public LazyLibrary {
 public:
  SparseLibrary(Driver& driver, std::string path)
      : LazyLibrary(driver, "cuSPARSE", std::move(path), TP_NAME(cusparseCreate),
                    TP_NAME(cusparseSetStream)) {}

  std::unique_ptr<Routine> prepare(int device, const Sparse& p) {
    size_t bytes = 0;
    on({device}, [&](void* handle) { serve(handle, p, std::vector(6, kAnyAddress), nullptr, &bytes); });
    // Some algorithms want a workspace although they ask for none.
    return routine(std::max<size_t>(bytes, 16),
                   [this, p](void* handle, Pointers at, void* work) { serve(handle, p, at, work, nullptr); });
  }

 private:
  using Descriptor = std::shared_ptr<void>;

  // Given `bytes`, it only asks for the size of the workspace.
  void serve(void* handle, const Sparse& p, Pointers at, void* work, size_t* bytes) {
#define SIZE_OR_RUN(ask, run, ...) \
  bytes ? TP_CALL(*this, ask, handle, __VA_ARGS__, bytes) : TP_CALL(*this, run, handle, __VA_ARGS__, work)
    constexpr int kPlain = CUSPARSE_OPERATION_NON_TRANSPOSE, kTransposed = CUSPARSE_OPERATION_TRANSPOSE;
    const int type = data_type_of(p.dtype);
    const void* const one = one_as(p.dtype);
    if (p.which == SparseKind::kTranspose)
      return SIZE_OR_RUN(cusparseCsr2cscEx2_bufferSize, cusparseCsr2cscEx2, p.rows, p.columns, p.entries,
                         at[2], at[0], at[1], at[5], at[3], at[4], type, CUSPARSE_ACTION_NUMERIC,
                         CUSPARSE_INDEX_BASE_ZERO, CUSPARSE_CSR2CSC_ALG1);
    const Descriptor a = sparse(p, at);
    if (p.which == SparseKind::kSampledProduct) {
      const Descriptor left = matrix(p, p.rows, at[3]), right = matrix(p, p.columns, at[4]);
      if (!bytes)
        TP_CALL(*this, cusparseSDDMM_preprocess, handle, kPlain, kTransposed, one, left.get(), right.get(),
                &kZero, a.get(), type, CUSPARSE_SDDMM_ALG_DEFAULT, work);
      return SIZE_OR_RUN(cusparseSDDMM_bufferSize, cusparseSDDMM, kPlain, kTransposed, one, left.get(),
                         right.get(), &kZero, a.get(), type, CUSPARSE_SDDMM_ALG_DEFAULT);
    }
    const int operation = p.which == SparseKind::kProduct ? kPlain : kTransposed;
    const int64_t inner = operation == kPlain ? p.columns : p.rows, outer = p.rows + p.columns - inner;
    if (p.width == 1) {
      const Descriptor x = vector(p, inner, at[3]), y = vector(p, outer, at[4]);
      return SIZE_OR_RUN(cusparseSpMV_bufferSize, cusparseSpMV, operation, one, a.get(), x.get(), &kZero,
                         y.get(), type, CUSPARSE_SPMV_ALG_DEFAULT);
    }
    const Descriptor b = matrix(p, inner, at[3]), c = matrix(p, outer, at[4]);
    SIZE_OR_RUN(cusparseSpMM_bufferSize, cusparseSpMM, operation, kPlain, one, a.get(), b.get(), &kZero,
                c.get(), type, CUSPARSE_SPMM_CSR_ALG2);
#undef SIZE_OR_RUN
  }

  Descriptor sparse(const Sparse& p, Pointers at) {
    void* made;
    TP_CALL(*this, cusparseCreateCsr, &made, p.rows, p.columns, p.entries, at[0], at[1], at[2],
            CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, data_type_of(p.dtype));
    return {made, [this](void* old) { TP_CALL(*this, cusparseDestroySpMat, old); }};
  }
  Descriptor matrix(const Sparse& p, int64_t rows, void* values) {
    void* made;
    TP_CALL(*this, cusparseCreateDnMat, &made, rows, p.width, p.width, values, data_type_of(p.dtype),
            CUSPARSE_ORDER_ROW);
    return {made, [this](void* old) { TP_CALL(*this, cusparseDestroyDnMat, old); }};
  }
  Descriptor vector(const Sparse& p, int64_t size, void* values) {
    void* made;
    TP_CALL(*this, cusparseCreateDnVec, &made, size, values, data_type_of(p.dtype));
    return {made, [this](void* old) { TP_CALL(*this, cusparseDestroyDnVec, old); }};
  }
};

}  // namespace

void add_sparse(Providers& providers, Driver& driver, const Options& options) {
  if (!options.contains("sparse")) return;
  providers.push_back(provider("cuSPARSE", std::make_shared<SparseLibrary>(driver, options.at("sparse")),
                               &SparseLibrary::prepare));
}

}  // namespace tp::cuda
