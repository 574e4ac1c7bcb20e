// Gemm by hipBLAS.
#include <mutex>

#include "drivers/handles.h"
#include "drivers/hip/libraries_api.h"
#include "drivers/hip/providers.h"
#include "drivers/library.h"

namespace tp::hip {
namespace {

const std::map<c10::ScalarType, int> kBlasTypes = {
    {c10::kFloat, HIP_R_32F},     {c10::kDouble, HIP_R_64F},       {c10::kHalf, HIP_R_16F},
    {c10::kBFloat16, HIP_R_16BF}, {c10::kComplexFloat, HIP_C_32F}, {c10::kComplexDouble, HIP_C_64F},
};

class HipBlas {
 public:
  HipBlas(Driver& driver, std::string path)
      : driver_(driver),
        path_(std::move(path)),
        handles_(
            driver, "hipBLAS", [this] { return create(); },
            [this](void* handle, Queue queue) { bind(handle, queue); }) {}

  bool takes(const Gemm& p) {
    const bool has_16_bits = p.dtype == c10::kHalf || p.dtype == c10::kBFloat16;
    return kBlasTypes.contains(p.dtype) && (!p.float_result || has_16_bits) && !p.has_bias;
  }

  // TF32 is never asked for, as rocBLAS answers "not supported" to it.
  void run(Queue queue, const Gemm& p, c10::ArrayRef<void*> pointers) {
    void *a = pointers[0], *b = pointers[1], *c = pointers[2];
    const int type = kBlasTypes.at(p.dtype), result_type = p.float_result ? HIP_R_32F : type;
    const bool wide = type == HIP_R_64F || type == HIP_C_64F;
    const int compute = wide ? HIPBLAS_COMPUTE_64F : HIPBLAS_COMPUTE_32F;
    const std::complex<float> narrow[] = {std::complex<float>(p.alpha), std::complex<float>(p.beta)};
    const void* alpha = wide ? static_cast<const void*>(&p.alpha) : &narrow[0];
    const void* beta = wide ? static_cast<const void*>(&p.beta) : &narrow[1];

    std::lock_guard lock(mutex_);
    driver_.make_current(queue.device);
    void* handle = handles_.of(queue);
    check_rocblas("rocblas_set_atomics_mode",
                  TP_FUNCTION(library_, rocblas_set_atomics_mode)(
                      handle, p.deterministic ? rocblas_atomics_not_allowed : rocblas_atomics_allowed));
    check("hipblasGemmEx",
          p.batches == 1 ? gemm_(handle, operation_on(p.a), operation_on(p.b), p.m, p.n, p.k, alpha, a, type,
                                 p.a.leading, b, type, p.b.leading, beta, c, result_type, p.c.leading,
                                 compute, HIPBLAS_GEMM_DEFAULT)
                         : batched_gemm_(handle, operation_on(p.a), operation_on(p.b), p.m, p.n, p.k, alpha,
                                         a, type, p.a.leading, p.a.batch_stride, b, type, p.b.leading,
                                         p.b.batch_stride, beta, c, result_type, p.c.leading,
                                         p.c.batch_stride, p.batches, compute, HIPBLAS_GEMM_DEFAULT));
  }

  void before_capture(int device) {
    std::lock_guard lock(mutex_);
    handles_.stock(device);
  }

 private:
  static int operation_on(const Matrix& matrix) { return matrix.transposed ? HIPBLAS_OP_T : HIPBLAS_OP_N; }

  void check(const char* call, int status) {
    if (status == 0) return;
    const char* text = TP_FUNCTION(library_, hipblasStatusToString)(status);
    throw_device_error(status, c10::str("HIP error: ", text, " (in ", call, ")"));
  }

  // A handle of hipBLAS is one of rocBLAS, to which it links.
  static void check_rocblas(const char* call, int status) {
    if (status)
      throw_device_error(status, c10::str("HIP error: rocBLAS status ", status, " (in ", call, ")"));
  }

  // hipBLAS 3 has these signatures under the plain names, which in hipBLAS 2 take other enums.
  template <class Function>
  void find(Function*& function, const std::string& name) {
    void* second_version = dlsym(library_, (name + "_v2").c_str());
    function =
        reinterpret_cast<Function*>(second_version ? second_version : find_symbol(library_, name.c_str()));
  }

  void* create() {
    if (!library_) library_ = open_library(path_);
    find(gemm_, "hipblasGemmEx");
    find(batched_gemm_, "hipblasGemmStridedBatchedEx");
    void* handle;
    check("hipblasCreate", TP_FUNCTION(library_, hipblasCreate)(&handle));
    set_workspace(handle, nullptr, 0);  // which frees its own, as `bind` could not do in a capture
    return handle;
  }

  // Left to itself, rocBLAS would replace its workspace by a larger one under a captured graph.
  void bind(void* handle, Queue queue) {
    check("hipblasSetStream", TP_FUNCTION(library_, hipblasSetStream)(handle, queue.handle));
    const Properties card = driver_.properties(queue.device);
    const bool is_mi300 =
        std::get<int64_t>(card.at("major")) == 9 && std::get<int64_t>(card.at("minor")) >= 4;
    const size_t mebibytes = is_mi300 ? 128 : 32;  // rocBLAS's own defaults
    void* workspace = driver_.allocate(queue.device, mebibytes << 20);
    TORCH_CHECK_WITH(OutOfMemoryError, workspace, "HIP out of memory. hipBLAS needs ", mebibytes,
                     " MiB for each stream.");
    set_workspace(handle, workspace, mebibytes << 20);
  }
  void set_workspace(void* handle, void* workspace, size_t bytes) {
    check_rocblas("rocblas_set_workspace",
                  TP_FUNCTION(library_, rocblas_set_workspace)(handle, workspace, bytes));
  }

  Driver& driver_;
  const std::string path_;
  void* library_ = nullptr;
  decltype(&hipblasGemmEx_v2) gemm_;
  decltype(&hipblasGemmStridedBatchedEx_v2) batched_gemm_;
  std::mutex mutex_;
  Handles handles_;
};

}  // namespace

void add_hipblas(Providers& providers, Driver& driver, const Options& options) {
  if (options.at("blas").empty()) return;
  providers.push_back(
      direct_provider<Gemm>("hipBLAS", std::make_shared<HipBlas>(driver, options.at("blas"))));
}

}  // namespace tp::hip
