// Gemm by cuBLAS, and by cuBLASLt where a bias is added or the factors have 8 bits.
#include <array>
#include <mutex>

#include "drivers/cuda/blas_api.h"
#include "drivers/cuda/providers.h"
#include "drivers/library.h"

#define TRY_BLAS(name, ...) TP_FUNCTION(library(), name)(__VA_ARGS__)
#define BLAS(name, ...) check(#name, TRY_BLAS(name, __VA_ARGS__))

namespace tp::cuda {
namespace {

constexpr size_t kBlasWorkspaceBytes = 32 << 20;  // what cuBLAS recommends for Hopper
constexpr size_t kMaxRecipes = 4096;

const std::map<c10::ScalarType, int> kBlasTypes = {
    {c10::kFloat, CUDA_R_32F},     {c10::kDouble, CUDA_R_64F},       {c10::kHalf, CUDA_R_16F},
    {c10::kBFloat16, CUDA_R_16BF}, {c10::kComplexFloat, CUDA_C_32F}, {c10::kComplexDouble, CUDA_C_64F},
};

const std::map<c10::ScalarType, int> kByteGemmTypes = {
    {c10::kChar, CUDA_R_8I},
    {c10::kFloat8_e4m3fn, CUDA_R_8F_E4M3},
    {c10::kFloat8_e5m2, CUDA_R_8F_E5M2},
    {c10::kInt, CUDA_R_32I},
    {c10::kFloat, CUDA_R_32F},
    {c10::kHalf, CUDA_R_16F},
    {c10::kBFloat16, CUDA_R_16BF},
};
const std::map<Scaling, int> kScaleModes = {
    {Scaling::kRows, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F},
    {Scaling::kBlocksOfRows, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F},
    {Scaling::kSquareBlocks, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F},
};
constexpr uint32_t kByteGemmAlignment = 16;

uint32_t alignment_of(const void* data) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) | 256;
  return address & -address;
}

class CuBlas {
 public:
  CuBlas(Driver& driver, std::string path) : driver_(driver), path_(std::move(path)) {}

  bool takes(const Gemm& p) {
    const bool has_16_bits = p.dtype == c10::kHalf || p.dtype == c10::kBFloat16;
    return kBlasTypes.contains(p.dtype) && (!p.float_result || has_16_bits) &&
           (!p.has_bias || has_16_bits || p.dtype == c10::kFloat);
  }

  void run(Queue queue, const Gemm& p, c10::ArrayRef<void*> pointers) {
    const Data data{pointers[0], pointers[1], pointers[2], p.has_bias ? pointers[3] : nullptr};
    const int type = kBlasTypes.at(p.dtype), result_type = p.float_result ? CUDA_R_32F : type;
    const bool wide = type == CUDA_R_64F || type == CUDA_C_64F;
    const bool tf32 = p.allow_tf32 && (type == CUDA_R_32F || type == CUDA_C_32F);
    const int compute = wide ? CUBLAS_COMPUTE_64F : tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    // cuBLAS reads its scalars with aligned loads, and c10's complex numbers are aligned as its own.
    const c10::complex<double> wide_alpha(p.alpha), wide_beta(p.beta);
    const c10::complex<float> narrow_alpha(wide_alpha), narrow_beta(wide_beta);
    const void* alpha = wide ? static_cast<const void*>(&wide_alpha) : &narrow_alpha;
    const void* beta = wide ? static_cast<const void*>(&wide_beta) : &narrow_beta;

    std::lock_guard lock(mutex_);
    driver_.make_current(queue.device);
    const Lane& lane = lane_of(queue);
    if (data.bias) {
      const Recipe& recipe = recipe_for(queue.device, lane, p, data, type, compute);
      set(recipe.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, data.bias);
      return multiply(queue, lane, recipe, alpha, beta, data);
    }
    BLAS(cublasSetMathMode, lane.handle,
         p.allow_16_bit_sums ? CUBLAS_DEFAULT_MATH : CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (p.batches == 1) {
      BLAS(cublasGemmEx, lane.handle, operation_on(p.a), operation_on(p.b), p.m, p.n, p.k, alpha, data.a,
           type, p.a.leading, data.b, type, p.b.leading, beta, data.c, result_type, p.c.leading, compute,
           CUBLAS_GEMM_DEFAULT);
    } else {
      BLAS(cublasGemmStridedBatchedEx, lane.handle, operation_on(p.a), operation_on(p.b), p.m, p.n, p.k,
           alpha, data.a, type, p.a.leading, p.a.batch_stride, data.b, type, p.b.leading, p.b.batch_stride,
           beta, data.c, result_type, p.c.leading, p.c.batch_stride, p.batches, compute, CUBLAS_GEMM_DEFAULT);
    }
  }

  // Which dtypes, scales and sizes there are kernels for depends on the card and on cuBLAS's release.
  std::unique_ptr<Routine> byte_gemm(int device, const ByteGemm& p) {
    for (c10::ScalarType dtype : {p.a_dtype, p.b_dtype, p.c_dtype})
      if (!kByteGemmTypes.contains(dtype)) return nullptr;
    auto routine = std::make_unique<ByteRoutine>(*this, p);
    std::lock_guard lock(mutex_);
    driver_.make_current(device);
    Recipe& recipe = routine->recipe;
    const int c_type = kByteGemmTypes.at(p.c_dtype);
    const bool is_integral = p.c_dtype == c10::kInt;
    recipe.a = layout_of({false, p.k}, kByteGemmTypes.at(p.a_dtype), p.k, p.m);
    recipe.b = layout_of({false, p.k}, kByteGemmTypes.at(p.b_dtype), p.k, p.n);
    recipe.c = layout_of({false, p.m}, c_type, p.m, p.n);
    BLAS(cublasLtMatmulDescCreate, &recipe.operation, is_integral ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
         is_integral ? CUDA_R_32I : CUDA_R_32F);
    set(recipe.operation, CUBLASLT_MATMUL_DESC_TRANSA, int{CUBLAS_OP_T});
    if (p.fast_sums) set(recipe.operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (p.has_bias) {
      set(recipe.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, int{CUBLASLT_EPILOGUE_BIAS});
      set(recipe.operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, c_type);
    }
    for (const auto& [attribute, scaling] : {std::pair(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, p.a_scaling),
                                             std::pair(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, p.b_scaling)}) {
      const auto mode = kScaleModes.find(scaling);
      if (mode != kScaleModes.end() &&
          TRY_BLAS(cublasLtMatmulDescSetAttribute, recipe.operation, attribute, &mode->second, sizeof(int)))
        return nullptr;
    }
    // The choice looks at whether these are given, and at their alignment.
    routine->point_at(std::vector(6, reinterpret_cast<void*>(uintptr_t{kByteGemmAlignment})));
    choose(recipe, handle_of(device), kByteGemmAlignment, kByteGemmAlignment, kByteGemmAlignment, true);
    if (!recipe.found) return nullptr;
    return routine;
  }

 private:
  struct Data {
    void *a, *b, *c;
    const void* bias;
  };
  // Gemms on two streams may overlap, so each has a workspace. With one of ours, cuBLAS also adds
  // no allocation nodes to a graph that is being captured.
  struct Lane {
    void *handle, *workspace;
  };
  struct Recipe {
    void *operation, *a, *b, *c;
    Heuristic choice;
    int found;
  };

  struct ByteRoutine final : Routine {
    ByteRoutine(CuBlas& blas, const ByteGemm& problem) : blas(blas), problem(problem) {}
    ~ByteRoutine() override { blas.destroy(recipe); }

    size_t workspace_bytes() override { return 0; }
    void run(Queue queue, c10::ArrayRef<void*> pointers, void*) override {
      std::lock_guard lock(blas.mutex_);
      blas.driver_.make_current(queue.device);
      point_at(pointers);
      alignas(16) const float real_one = 1;
      alignas(16) const int one = 1, zero = 0;  // zero has the same bits in both types
      const void* alpha = problem.c_dtype == c10::kInt ? static_cast<const void*>(&one) : &real_one;
      blas.multiply(queue, blas.lane_of(queue), recipe, alpha, &zero,
                    {pointers[0], pointers[1], pointers[2]});
    }
    void point_at(c10::ArrayRef<void*> pointers) {
      auto next = pointers.begin() + 3;
      if (problem.a_scaling != Scaling::kNone)
        blas.set(recipe.operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, *next++);
      if (problem.b_scaling != Scaling::kNone)
        blas.set(recipe.operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, *next++);
      if (problem.has_bias) blas.set(recipe.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, *next);
    }

    CuBlas& blas;
    const ByteGemm problem;
    Recipe recipe{};
  };

  static int operation_on(const Matrix& matrix) { return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

  // cuBLAS links to cuBLASLt, so one library answers for the functions of both.
  void* library() { return library_ ? library_ : library_ = open_library(path_); }
  void check(const char* call, int status) {
    if (status == 0) return;
    throw_device_error(status,
                       c10::str("CUDA error: ", TRY_BLAS(cublasGetStatusString, status), " (in ", call, ")"));
  }

  void* handle_of(int device) {
    void*& handle = handles_[device];
    if (!handle) BLAS(cublasCreate_v2, &handle);
    return handle;
  }
  Lane lane_of(Queue queue) {
    void* handle = handle_of(queue.device);
    void*& workspace = workspaces_[{queue.device, queue.handle}];
    if (!workspace) workspace = driver_.allocate(queue.device, kBlasWorkspaceBytes);
    TORCH_CHECK_WITH(OutOfMemoryError, workspace, "CUDA out of memory. cuBLAS needs 32 MiB for each stream.");
    BLAS(cublasSetStream_v2, handle, queue.handle);
    BLAS(cublasSetWorkspace_v2, handle, workspace, kBlasWorkspaceBytes);
    return {handle, workspace};
  }

  template <class Value>
  void set(void* operation, int attribute, Value value) {
    BLAS(cublasLtMatmulDescSetAttribute, operation, attribute, &value, sizeof value);
  }
  template <class Value>
  void prefer(void* preference, int attribute, Value value) {
    BLAS(cublasLtMatmulPreferenceSetAttribute, preference, attribute, &value, sizeof value);
  }
  void* layout_of(const Matrix& matrix, int type, int64_t rows, int64_t columns) {
    void* layout;
    if (matrix.transposed) std::swap(rows, columns);
    BLAS(cublasLtMatrixLayoutCreate, &layout, type, rows, columns, matrix.leading);
    return layout;
  }

  const Recipe& recipe_for(int device, const Lane& lane, const Gemm& p, const Data& data, int type,
                           int compute) {
    const uint32_t a = alignment_of(data.a), b = alignment_of(data.b);
    const uint32_t c = std::min(alignment_of(data.c), alignment_of(data.bias));
    const std::array<int64_t, 15> key = {p.m,
                                         p.n,
                                         p.k,
                                         p.a.leading,
                                         p.b.leading,
                                         p.c.leading,
                                         p.a.transposed,
                                         p.b.transposed,
                                         device,
                                         type,
                                         compute,
                                         p.allow_16_bit_sums,
                                         a,
                                         b,
                                         c};
    if (const auto known = recipes_.find(key); known != recipes_.end()) return known->second;
    if (recipes_.size() == kMaxRecipes) forget_recipes();

    Recipe recipe{nullptr, layout_of(p.a, type, p.m, p.k), layout_of(p.b, type, p.k, p.n),
                  layout_of(p.c, type, p.m, p.n)};
    BLAS(cublasLtMatmulDescCreate, &recipe.operation, compute, CUDA_R_32F);
    set(recipe.operation, CUBLASLT_MATMUL_DESC_TRANSA, operation_on(p.a));
    set(recipe.operation, CUBLASLT_MATMUL_DESC_TRANSB, operation_on(p.b));
    set(recipe.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, int{CUBLASLT_EPILOGUE_BIAS});
    set(recipe.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, data.bias);
    // If this finds nothing, the matmul itself chooses or reports why it cannot.
    choose(recipe, lane.handle, a, b, c, p.allow_16_bit_sums);
    return recipes_[key] = recipe;
  }
  void choose(Recipe& recipe, void* handle, uint32_t a, uint32_t b, uint32_t c, bool allow_16_bit_sums) {
    void* preference;
    BLAS(cublasLtMatmulPreferenceCreate, &preference);
    prefer(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kBlasWorkspaceBytes});
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a);
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b);
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c);
    prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c);
    if (!allow_16_bit_sums)
      prefer(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             int{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    if (TRY_BLAS(cublasLtMatmulAlgoGetHeuristic, handle, recipe.operation, recipe.a, recipe.b, recipe.c,
                 recipe.c, preference, 1, &recipe.choice, &recipe.found))
      recipe.found = 0;
    BLAS(cublasLtMatmulPreferenceDestroy, preference);
  }
  void multiply(Queue queue, const Lane& lane, const Recipe& recipe, const void* alpha, const void* beta,
                const Data& data) {
    BLAS(cublasLtMatmul, lane.handle, recipe.operation, alpha, data.a, recipe.a, data.b, recipe.b, beta,
         data.c, recipe.c, data.c, recipe.c, recipe.found ? recipe.choice.algorithm : nullptr, lane.workspace,
         kBlasWorkspaceBytes, queue.handle);
  }
  void destroy(const Recipe& recipe) {  // these only free the CPU's memory
    if (recipe.operation) TRY_BLAS(cublasLtMatmulDescDestroy, recipe.operation);
    for (void* layout : {recipe.a, recipe.b, recipe.c})
      if (layout) TRY_BLAS(cublasLtMatrixLayoutDestroy, layout);
  }
  void forget_recipes() {
    for (const auto& [key, recipe] : std::exchange(recipes_, {})) destroy(recipe);
  }

  Driver& driver_;
  const std::string path_;
  void* library_ = nullptr;
  std::mutex mutex_;
  std::map<int, void*> handles_;
  std::map<std::pair<int, void*>, void*> workspaces_;
  std::map<std::array<int64_t, 15>, Recipe> recipes_;
};

}  // namespace

void add_cublas(Providers& providers, Driver& driver, const Options& options) {
  const auto cublas = std::make_shared<CuBlas>(driver, options.at("blas"));
  providers.push_back(direct_provider<Gemm>("cuBLAS", cublas));
  providers.push_back(provider("cuBLASLt", cublas, &CuBlas::byte_gemm));
}

}  // namespace tp::cuda
