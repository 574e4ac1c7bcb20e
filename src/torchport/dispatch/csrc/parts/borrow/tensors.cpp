// The same bytes, as the face's storage or the lender's.
#include <ATen/ops/copy_ops.h>

#include "dispatch/csrc/parts/borrow/borrow.h"

namespace tp::borrowing {
namespace {

using StoragePointer = c10::intrusive_ptr<c10::StorageImpl>;

void drop_storage(void* face) { StoragePointer::reclaim(static_cast<c10::StorageImpl*>(face)); }

c10::DataPtr bytes_of(c10::Storage face) {
  const c10::Device device = lender_device(face.device().index());
  void* data = const_cast<void*>(face.data());
  return data ? c10::DataPtr(data, face.unsafeReleaseStorageImpl(), drop_storage, device)
              : c10::DataPtr(nullptr, device);
}

at::Tensor tensor_on(c10::Storage storage, caffe2::TypeMeta dtype) {
  const c10::DispatchKeySet keys(storage.device_type() == lender_type ? lender_key : c10::DispatchKey::CPU);
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
}

}  // namespace

// Whether the lender took it from our allocator.
bool has_our_block(const c10::Storage& lent) {
  return lent.data_ptr().get_deleter() == device_memory()->raw_deleter();
}

c10::Storage view_of(const c10::Storage& face) {
  return {c10::Storage::use_byte_size_t(), face.nbytes(), bytes_of(face), c10::GetAllocator(lender_type),
          face.resizable()};
}

// Gives `face` the memory of `lent`, which is then a view of it.
void move_memory(const c10::Storage& lent, const c10::Storage& face) {
  const int device = lent.device().index();
  face.set_nbytes(lent.nbytes());
  if (has_our_block(lent)) {
    c10::DataPtr block = lent.set_data_ptr({nullptr, lent.device()});
    block.unsafe_set_device(torch_device(device));
    face.set_data_ptr_noswap(std::move(block));
    return lent.set_data_ptr_noswap(bytes_of(face));
  }
  // It is empty, or the lender's own. Our allocator could not hold that back for another stream.
  face.set_data_ptr_noswap(allocate_on(device, lent.nbytes()));
  if (!lent.nbytes()) return;
  const Scope scope(current_stream(device));
  copy_by_lender(bytes_at(face.data(), face.nbytes(), lent.device()),
                 bytes_at(lent.data(), lent.nbytes(), lent.device()), /*non_blocking=*/true);
}

c10::Storage take_back(const c10::Storage& lent) {
  if (const c10::DataPtr& data = lent.data_ptr(); data.get_deleter() == drop_storage)
    return StoragePointer::reclaim_copy(static_cast<c10::StorageImpl*>(data.get_context()));
  c10::Storage face = device_storage({nullptr, torch_device(lent.device().index())}, 0);
  move_memory(lent, face);
  return face;
}

at::Tensor twin_of(const at::Tensor& tensor, c10::Storage lent) {
  TORCH_CHECK(lent.data() || !tensor.numel(),
              "The tensor has a non-zero number of elements, but its data is not allocated yet.");
  at::Tensor twin = tensor_on(std::move(lent), tensor.dtype());
  copy_geometry(twin.unsafeGetTensorImpl(), tensor);
  return twin;
}

at::Tensor bytes_at(const void* data, size_t bytes, c10::Device device) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, {const_cast<void*>(data), device});
  at::Tensor tensor = tensor_on(std::move(storage), caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({int64_t(bytes)});
  return tensor;
}

void copy_by_lender(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const c10::impl::ExcludeDispatchKeyGuard hidden(kHiddenFromKernels);
  at::_ops::copy_::redispatch(c10::DispatchKeySet(lender_key), const_cast<at::Tensor&>(to), from,
                              non_blocking);
}

}  // namespace tp::borrowing
