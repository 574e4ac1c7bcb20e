// Changing who owns a storage's memory, for Inductor's trees of graphs.
#include "dispatch/csrc/bindings/bindings.h"
#include "dispatch/csrc/memory.h"
#include "runtime/restoring.cpp"

namespace tp {
namespace {

void give_up_memory(uintptr_t address) {
  c10::StorageImpl& storage = storage_at(address);
  storage.set_data_ptr_noswap({storage.mutable_data(), storage.device()});
}

// The block at its address is allocated, and nothing else will free it.
void take_over_memory(uintptr_t address) {
  c10::StorageImpl& storage = storage_at(address);
  void* data = storage.mutable_data();
  storage.mutable_data_ptr().release_context();
  storage.set_data_ptr_noswap({data, data, device_memory()->raw_deleter(), storage.device()});
}

at::Tensor view_of_storage(uintptr_t address, c10::ScalarType dtype, const std::vector<int64_t>& sizes,
                           const std::vector<int64_t>& strides, int64_t offset) {
  c10::Storage storage = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage_at(address));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(dispatch_key), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

}  // namespace
}  // namespace tp

TP_MODULE(trees) {
  using namespace tp;
  module.def("give_up_memory", give_up_memory);
  module.def("take_over_memory", take_over_memory);
  module.def("owns_memory", [](uintptr_t address) { return !!storage_at(address).data_ptr().get_context(); });
  module.def("forbid_storage", [](const at::Tensor& tensor, std::string message) {
    tensor.unsafeGetTensorImpl()->release_storage_and_set_meta_custom_data_ptr_error_msg_(message);
  });
  module.def("forbid_data", [](uintptr_t address, std::string message) {
    storage_at(address).release_data_and_set_meta_custom_data_ptr_error_msg_(message);
  });
  module.def("view_of_storage", view_of_storage);
  module.def("allocate_at", [](int device, uintptr_t data, size_t bytes, size_t requested) {
    allocator(device).allocate_at(reinterpret_cast<char*>(data), bytes, requested);
  });
}
