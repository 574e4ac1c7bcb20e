#include "dispatch/csrc/proxies.h"

#include <c10/core/CPUAllocator.h>

#include "dispatch/csrc/layouts.h"
#include "dispatch/csrc/planned.h"

namespace tp {
namespace {

constexpr size_t kSearchedLinearly = 16;
constexpr size_t kMaxSpares = 8;

// Proxies of earlier calls, each with its storage. Making them anew is a tenth of a tiny operator.
thread_local c10::SmallVector<at::Tensor, kMaxSpares> spares;

// Reaches the fields of a tensor that nobody else has seen.
struct Relabel : c10::TensorImpl {
  static void as(c10::TensorImpl* impl, c10::Device device) {
    impl->_change_backend_component_keys(device);
    impl->*(&Relabel::device_opt_) = device;
  }
  static void as(c10::TensorImpl* impl, caffe2::TypeMeta dtype) { impl->*(&Relabel::data_type_) = dtype; }
};

c10::Storage cpu_storage(c10::DataPtr data, size_t bytes, bool resizable) {
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), c10::GetCPUAllocator(), resizable};
}

// Undefined if this thread has none that fits.
at::Tensor spare_proxy(const at::Tensor& device_tensor) {
  auto& kept = spares;
  const c10::Storage& storage = device_tensor.storage();
  if (kept.empty() || !storage.resizable()) return {};
  at::Tensor proxy = kept.pop_back_val();
  if (proxy.is_inference() != c10::InferenceMode::is_enabled()) return {};
  proxy.storage().set_data_ptr_noswap({storage.mutable_data(), c10::kCPU});
  proxy.storage().set_nbytes(storage.nbytes());
  Relabel::as(proxy.unsafeGetTensorImpl(), device_tensor.dtype());
  copy_geometry(proxy.unsafeGetTensorImpl(), device_tensor);
  return proxy;
}

char* first_byte(const at::Tensor& tensor) {
  return static_cast<char*>(tensor.storage().mutable_data()) + tensor.storage_offset() * tensor.itemsize();
}

size_t bytes_spanned(const at::Tensor& tensor) {
  const Region region = region_of(tensor);
  return region.end() - region.begin();
}

}  // namespace

void relabel_as_device(const at::Tensor& result, int device) {
  c10::StorageImpl* storage = result.storage().unsafeGetStorageImpl();
  storage->mutable_data_ptr().unsafe_set_device(torch_device(device));
  storage->set_allocator(device_memory());
  Relabel::as(result.unsafeGetTensorImpl(), torch_device(device));
}

Proxies::~Proxies() {
  if (memory_ != kShared) return;
  storages_.clear();
  auto& kept = spares;
  for (TensorPair& pair : tensors_) {
    if (kept.size() == kMaxSpares || pair.cpu.use_count() != 1 || has_parts(pair.cpu)) continue;
    const c10::Storage& storage = pair.cpu.storage();
    const bool is_borrowed = !storage.data_ptr().get_context();
    if (is_borrowed && storage.use_count() == 1 && storage.resizable()) kept.push_back(std::move(pair.cpu));
  }
}

at::Tensor Proxies::to_cpu(at::Tensor device_tensor, bool written) {
  const void* key = device_tensor.unsafeGetTensorImpl();
  TensorPair* known = nullptr;
  if (!positions_.empty() && positions_.count(key)) known = &tensors_[positions_[key]];
  for (size_t i = 0; i < std::min(tensors_.size(), kSearchedLinearly); i++)
    if (tensors_[i].device.unsafeGetTensorImpl() == key) known = &tensors_[i];
  if (known) {
    known->written |= written;
    return known->cpu;
  }
  at::Tensor proxy;
  if (has_parts(device_tensor)) {
    Parts parts = parts_of(device_tensor);
    for (at::Tensor& part : parts) part = to_cpu(part, /*written=*/false);
    proxy = assemble_like(device_tensor, parts);
  } else {
    proxy = make_proxy(device_tensor);
    if (memory_ == kCopied && proxy.numel())
      driver().copy(stream_.queue, first_byte(proxy), first_byte(device_tensor), bytes_spanned(proxy));
  }
  if (tensors_.size() >= kSearchedLinearly) positions_[key] = tensors_.size();
  return tensors_.emplace_back(TensorPair{std::move(device_tensor), std::move(proxy), written}).cpu;
}

at::Tensor Proxies::make_proxy(const at::Tensor& device_tensor) {
  c10::StorageImpl* storage = device_tensor.storage().unsafeGetStorageImpl();
  if (!positions_.empty() && positions_.count(storage))
    return tensor_like(device_tensor, storages_[positions_[storage]].cpu);
  for (size_t i = 0; i < std::min(storages_.size(), kSearchedLinearly); i++)
    if (storages_[i].device == storage) return tensor_like(device_tensor, storages_[i].cpu);

  TORCH_CHECK(storage->data() || !device_tensor.numel(),
              "The tensor has a non-zero number of elements, but its data is not allocated yet.");
  at::Tensor proxy = memory_ == kShared ? spare_proxy(device_tensor) : at::Tensor();
  if (!proxy.defined()) {
    // A copy has room for the whole storage, but only the pages of the views are ever touched.
    c10::DataPtr data = memory_ == kShared ? c10::DataPtr(storage->mutable_data(), c10::kCPU)
                                           : c10::GetCPUAllocator()->allocate(storage->nbytes());
    proxy = tensor_like(device_tensor, cpu_storage(std::move(data), storage->nbytes(), storage->resizable()));
  }
  if (storages_.size() >= kSearchedLinearly) positions_[storage] = storages_.size();
  storages_.push_back({storage, proxy.storage(), proxy.storage().data()});
  return proxy;
}

void Proxies::fill(int value) {
  for (TensorPair& pair : tensors_) {
    TORCH_CHECK(!has_parts(pair.cpu), kNotCapturable);
    pair.cpu.fill_(value);
  }
}

c10::DataPtr Proxies::upload(const c10::Storage& cpu) {
  if (memory_ == kShared && CachingAllocator::adopt(cpu.mutable_data())) {
    const auto drop = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
    return {cpu.mutable_data(), new c10::Storage(cpu), drop, torch_device(stream_.device())};
  }
  c10::DataPtr data = allocate_on(stream_.device(), cpu.nbytes());
  if (memory_ != kBlank && cpu.nbytes()) driver().copy(stream_.queue, data.get(), cpu.data(), cpu.nbytes());
  return data;
}

// Writes only the view's own elements: another stream may be at work between them.
void Proxies::upload_view(const TensorPair& pair) {
  const size_t bytes = bytes_spanned(pair.cpu);
  if (region_of(pair.cpu).dense())
    return driver().copy(stream_.queue, first_byte(pair.device), first_byte(pair.cpu), bytes);
  at::Tensor staged =
      tensor_like(pair.cpu, device_storage(allocate_on(stream_.device(), bytes, Purpose::kScratch), bytes));
  staged.unsafeGetTensorImpl()->set_storage_offset(0);
  driver().copy(stream_.queue, first_byte(staged), first_byte(pair.cpu), bytes);
  const bool has_kernel = assign(pair.device, staged);
  TORCH_INTERNAL_ASSERT(has_kernel);
}

void Proxies::write_back() {
  for (StoragePair& pair : storages_) {
    if (pair.cpu.data() == pair.cpu_data) continue;
    if (memory_ == kShared) {
      pair.device->set_data_ptr_noswap(upload(pair.cpu));
      pair.device->set_nbytes(pair.cpu.nbytes());
    } else {
      resize_storage(pair.device, pair.cpu.nbytes());  // the proxy lacks what lay outside the views
    }
  }
  for (TensorPair& pair : tensors_) {
    if (!pair.written) continue;
    c10::TensorImpl* impl = pair.device.unsafeGetTensorImpl();
    if (has_parts(pair.cpu)) {
      const at::Tensor rebuilt = assemble_on_device(pair.cpu, /*uploads=*/memory_ == kCopied);
      if (!pair.cpu.is_nested()) impl->shallow_copy_from(rebuilt.getIntrusivePtr());
      continue;
    }
    const auto own = [&](const StoragePair& s) { return s.cpu.is_alias_of(pair.cpu.storage()); };
    const bool same_bytes = memory_ == kShared && pair.cpu.storage().data() == pair.device.storage().data();
    if (!same_bytes) {
      const auto* proxied = std::ranges::find_if(storages_, own);
      if (proxied == storages_.end() || proxied->device != pair.device.storage().unsafeGetStorageImpl())
        impl->set_storage_keep_dtype(to_device(pair.cpu.storage()));
    }
    if (pair.cpu.sizes() != pair.device.sizes() || pair.cpu.strides() != pair.device.strides() ||
        pair.cpu.storage_offset() != pair.device.storage_offset() ||
        pair.cpu.is_conj() != pair.device.is_conj())
      copy_geometry(impl, pair.cpu);
    if (memory_ == kCopied && pair.cpu.numel()) upload_view(pair);
  }
}

c10::Storage Proxies::to_device(const c10::Storage& cpu) {
  for (const StoragePair& pair : storages_)
    if (pair.cpu.is_alias_of(cpu)) return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(pair.device);
  const c10::Storage& fresh = fresh_storages_.emplace_back(device_storage(upload(cpu), cpu.nbytes()));
  storages_.push_back({fresh.unsafeGetStorageImpl(), cpu, cpu.data()});
  return fresh;
}

at::Tensor Proxies::to_device(at::Tensor result) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      !result.is_quantized() && !result.is_mkldnn(),
      "torchport has no quantized tensors on the device. Keep this tensor on the CPU.");
  const bool unshared = !has_parts(result) && result.use_count() == 1 && result.storage().use_count() == 1;
  if (memory_ == kShared && unshared && CachingAllocator::adopt(result.storage().mutable_data())) {
    relabel_as_device(result, stream_.device());
    return result;
  }
  for (const TensorPair& pair : tensors_)
    if (pair.cpu.is_same(result)) return pair.device;
  return has_parts(result) ? assemble_on_device(result, /*uploads=*/false)
                           : tensor_like(result, to_device(result.storage()));
}

at::Tensor Proxies::assemble_on_device(const at::Tensor& cpu, bool uploads) {
  Parts parts = parts_of(cpu);
  for (at::Tensor& part : parts) {
    const TensorPair pair{tensor_like(part, to_device(part.storage())), part};
    if (uploads && part.numel()) upload_view(pair);
    part = pair.device;
  }
  return assemble_like(cpu, parts);
}

void Proxies::store(const at::Tensor& result, const at::Tensor& device_target) {
  if (result.const_data_ptr() == device_target.const_data_ptr() || !result.numel()) return;
  TORCH_INTERNAL_ASSERT(result.sizes() == device_target.sizes() &&
                        result.strides() == device_target.strides());
  std::memcpy(first_byte(device_target), first_byte(result), bytes_spanned(result));
}

}  // namespace tp
