// CPU tensors that stand for device tensors during one call of a CPU kernel. A proxy has its device
// tensor's strides, offset and aliasing, so the kernel decides all that it would have decided.
#pragma once

#include "dispatch/csrc/memory.h"

namespace tp {

// Makes a kernel's result a device tensor. Nobody else has seen it, and its block is our allocator's.
void relabel_as_device(const at::Tensor&, int device);

class Proxies {
 public:
  enum Memory {
    kShared,  // the device's own bytes
    kCopied,  // downloaded first, and uploaded afterwards
    kBlank,   // only shapes come back: see Note [Rehearsal]
  };
  Proxies(Stream& stream, Memory memory) : stream_(stream), memory_(memory) {}
  ~Proxies();

  at::Tensor to_cpu(at::Tensor device_tensor, bool written);
  void fill(int value);

  // After the kernel, which may have written, resized or re-seated its arguments:
  void write_back();
  at::Tensor to_device(at::Tensor result);
  void store(const at::Tensor& result, const at::Tensor& device_target);

 private:
  struct StoragePair {
    c10::StorageImpl* device;  // kept alive by a tensor of this call
    c10::Storage cpu;
    const void* cpu_data;
  };
  struct TensorPair {
    at::Tensor device, cpu;
    bool written;
  };

  at::Tensor make_proxy(const at::Tensor& device_tensor);
  c10::Storage to_device(const c10::Storage& cpu);
  at::Tensor assemble_on_device(const at::Tensor& cpu, bool uploads);
  c10::DataPtr upload(const c10::Storage& cpu);
  void upload_view(const TensorPair&);

  Stream& stream_;
  const Memory memory_;
  c10::SmallVector<StoragePair, 6> storages_;
  c10::SmallVector<TensorPair, 6> tensors_;
  c10::SmallVector<c10::Storage, 2> fresh_storages_;
  // Optimizers pass thousands of tensors to one call, where searching the lists would be quadratic.
  ska::flat_hash_map<const void*, size_t> positions_;
};

}  // namespace tp
