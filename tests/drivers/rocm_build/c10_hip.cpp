// What libc10_hip and libtorch_hip register, over HIP: a guard, an allocator and kernels, all for "cuda".
// Since version 2 of PyTorch's hipify, which 2.11 has, their classes keep CUDA's names.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <hip/hip_runtime_api.h>
#include <torch/library.h>
#include <unistd.h>

namespace c10::cuda {
struct CUDAStream {
  hipStream_t stream() const;
  Stream stream_;
};
hipStream_t CUDAStream::stream() const { return reinterpret_cast<hipStream_t>(stream_.id()); }
}  // namespace c10::cuda

namespace {

const c10::Device kDevice(c10::kCUDA, 0);
hipStream_t current = nullptr;
int own_kernels_run = 0;

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::UNSAFE, kDevice, reinterpret_cast<c10::StreamId>(current));
  }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data;
    TORCH_CHECK(hipMalloc(&data, bytes) == hipSuccess);
    return {data, data, [](void* old) { hipFree(old); }, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
} allocator;
REGISTER_ALLOCATOR(c10::kCUDA, &allocator)

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                         std::optional<c10::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(
      sizes, strides, &allocator, c10::DispatchKeySet(c10::DispatchKey::CUDA), c10::dtype_or_default(dtype));
}

at::Tensor on_cpu(const at::Tensor& tensor) {  // the stand-in's memory is the CPU's
  hipStreamSynchronize(current);
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       tensor.options().device(c10::kCPU));
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool) { return on_cpu(to).copy_(on_cpu(from)), to; }

at::Tensor softmax(const at::Tensor& x, int64_t axis, bool) {
  own_kernels_run++;
  return on_cpu(x).softmax(axis).to(kDevice);
}

// `overlay` keeps the kernel of each operator that it takes, so each must have one.
void refuse(const c10::OperatorHandle& op, c10::Stack*) {
  TORCH_CHECK(false, "the mock has no kernel for ", op.operator_name());
}
TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<refuse>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("_softmax", softmax);
}

}  // namespace

extern "C" {

int count_own_kernels() { return own_kernels_run; }

// A new stream becomes current, and copies after a while.
void copy_later_on_a_new_stream(void* to, const void* from, size_t bytes) {
  hipStreamCreateWithFlags(&current, hipStreamNonBlocking);
  hipLaunchHostFunc(current, [](void*) { usleep(300'000); }, nullptr);
  hipMemcpyAsync(to, from, bytes, hipMemcpyDeviceToDevice, current);
}

// As libtorch_cpu does in such a build, where the hooks have more virtual functions.
int prefers_hipblaslt() {
  const auto& hooks = at::detail::getCUDAHooks();
  hooks.deviceSynchronize(0);
  return hooks.isGPUArch(hooks.getHipblasltPreferredArchs(), 0) ||
         !hooks.getHipblasltSupportedArchs().empty();
}
}
