#include "dispatch/csrc/memory.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/set_native.h>
#include <c10/core/CPUAllocator.h>

namespace tp {

c10::DeviceType device_type;
c10::DispatchKey dispatch_key;

namespace {

void free_block(void* data) { CachingAllocator::free(data); }

void copy_storage_bytes(int device, void* to, const void* from, size_t bytes) {
  const Accesses accesses{{Region(from, bytes), false}, {Region(to, bytes), true}};
  if (skips_work && skips_work(accesses)) bytes = 0;
  launch(
      current_stream(device), "copy of a storage", [&] { return accesses; },
      [=](Queue queue) { driver().copy(queue, to, from, bytes); });
}

class DeviceMemory final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(current_device(), bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return free_block; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    copy_storage_bytes(current_device(), to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(PoolId pool) override {
    for (int device = 0; device < device_count(); device++) allocator(device).empty_cache(pool);
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    CachingAllocator::record_stream(data.get(), stream_with_id(stream.device_index(), stream.id()));
  }
  MemoryStats getDeviceStats(c10::DeviceIndex device) override { return allocator(device).stats(); }
  void resetAccumulatedStats(c10::DeviceIndex device) override { allocator(device).reset_totals(); }
  void resetPeakStats(c10::DeviceIndex device) override { allocator(device).reset_peaks(); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return allocator(device).free_and_total();
  }
};

thread_local Stream* scratch_stream = nullptr;

// Stands in front of PyTorch's CPU allocator.
class KernelMemory final : public c10::Allocator {
 public:
  static inline c10::Allocator* ordinary;

  c10::DataPtr allocate(size_t bytes) override {
    if (!scratch_stream || !bytes) return ordinary->allocate(bytes);
    void* data = allocator(scratch_stream->device()).allocate(bytes, *scratch_stream, Purpose::kScratch);
    return {data, data, free_block, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) {
      if (!CachingAllocator::free(data)) ordinary->raw_deallocate(data);
    };
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

bool fills_fresh_memory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

template <class Make>
at::Tensor make_empty(std::optional<c10::Device> device, std::optional<bool> pin, Make make) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  DeviceScope scope(device ? index_of(*device) : current_device());
  at::Tensor tensor = make();
  if (checker) checker->on_empty(tensor.storage().data(), tensor.storage().nbytes());
  if (fills_fresh_memory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

void grow_to_hold(const c10::Storage& storage, size_t bytes) {
  if (bytes > storage.nbytes()) resize_storage(storage.unsafeGetStorageImpl(), bytes);
}

}  // namespace

c10::DeviceAllocator* device_memory() {
  static auto* const memory = new DeviceMemory;
  return memory;
}

c10::DataPtr allocate_on(int device, size_t bytes, Purpose purpose) {
  Stream& stream = current_stream(device);
  void* data = bytes ? allocator(device).allocate(bytes, stream, purpose) : nullptr;
  return {data, data, free_block, torch_device(device)};
}

c10::Storage device_storage(c10::DataPtr data, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), device_memory(), /*resizable=*/true};
}

void resize_storage(c10::StorageImpl* storage, size_t bytes) {
  TORCH_CHECK(storage->resizable(), "Trying to resize storage that is not resizable");
  const int device = storage->device().index();
  c10::DataPtr fresh = allocate_on(device, bytes);
  if (const size_t kept = std::min(bytes, storage->nbytes()); kept && storage->data())
    copy_storage_bytes(device, fresh.get(), storage->data(), kept);
  storage->set_data_ptr_noswap(std::move(fresh));
  storage->set_nbytes(bytes);
}

void copy_geometry(c10::TensorImpl* to, const at::Tensor& from) {
  to->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
  if (from.is_conj() != to->is_conj()) to->_set_conj(from.is_conj());
  if (from.is_neg() != to->is_neg()) to->_set_neg(from.is_neg());
}

at::Tensor tensor_like(const at::Tensor& like, c10::Storage storage) {
  const c10::DispatchKeySet keys(storage.device_type() == device_type ? dispatch_key : c10::DispatchKey::CPU);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  copy_geometry(tensor.unsafeGetTensorImpl(), like);
  return tensor;
}

Region region_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr(), tensor.itemsize(), tensor.sizes(), tensor.strides()};
}

ScratchScope::ScratchScope(Stream* stream) : previous_(std::exchange(scratch_stream, stream)) {}
ScratchScope::~ScratchScope() { scratch_stream = previous_; }

void ScratchScope::install() {
  KernelMemory::ordinary = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new KernelMemory, /*priority=*/255);
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                 std::optional<c10::Device> device, std::optional<bool> pin,
                 std::optional<c10::MemoryFormat> format) {
  return make_empty(device, pin, [&] {
    return at::detail::empty_generic(size, device_memory(), c10::DispatchKeySet(dispatch_key),
                                     c10::dtype_or_default(dtype), format);
  });
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout>, std::optional<c10::Device> device,
                         std::optional<bool> pin) {
  return make_empty(device, pin, [&] {
    return at::detail::empty_strided_generic(size, stride, device_memory(), c10::DispatchKeySet(dispatch_key),
                                             c10::dtype_or_default(dtype));
  });
}

at::Tensor zero_tensor(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype,
                       std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>) {
  at::native::ZeroTensorAllocator no_memory(torch_device(device ? index_of(*device) : current_device()));
  const auto keys = c10::DispatchKeySet(dispatch_key) | c10::DispatchKeySet(c10::DispatchKey::ZeroTensor);
  return at::detail::empty_generic(size, &no_memory, keys, c10::dtype_or_default(dtype), std::nullopt);
}

const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef size,
                         std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format", *format);
  c10::TensorImpl* impl = self.unsafeGetTensorImpl();
  const int64_t old_bytes = self.storage().nbytes();
  if (self.sizes() != size) {
    at::detail::check_size_nonnegative(size);
    const size_t bytes =
        at::detail::computeStorageNbytesContiguous(size, self.itemsize(), self.storage_offset());
    if (c10::multiply_integers(size)) grow_to_hold(self.storage(), bytes);
    impl->set_sizes_contiguous(size);
  }
  if (format) impl->empty_tensor_restride(*format);
  if (fills_fresh_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  return self.set_(device_storage(allocate_on(self.get_device(), 0), 0), 0, {0}, {});
}

at::Tensor& set_storage(at::Tensor& self, c10::Storage storage, int64_t offset, c10::IntArrayRef size,
                        c10::IntArrayRef stride) {
  // The CPU's kernel does the rest, but would grow the storage with memcpy.
  const bool valid =
      storage.device() == self.device() && offset >= 0 && (!stride.data() || stride.size() == size.size());
  if (valid && c10::multiply_integers(size) > 0) {
    grow_to_hold(storage, stride.data()
                              ? at::detail::computeStorageNbytes(size, stride, self.itemsize(), offset)
                              : at::detail::computeStorageNbytesContiguous(size, self.itemsize(), offset));
  }
  return at::native::set_storage_cpu_(self, std::move(storage), offset, size, stride);
}

void record_stream(at::Tensor& self, c10::Stream stream) {
  TORCH_CHECK(stream.device_type() == device_type, "Expected a ", device_prefix, " stream, but got ", stream);
  device_memory()->recordStream(self.storage().data_ptr(), stream);
}

}  // namespace tp
