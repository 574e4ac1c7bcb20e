// Addressable memory: Intel's unified shared memory where there is any, else shared virtual memory.
#pragma once

#include <mutex>
#include <optional>

#include "drivers/opencl/session.h"

namespace tp::opencl {

class Memory {
 public:
  static constexpr int kHost = -1;

  explicit Memory(const Session& session) : session_(session) {}

  // On a device, or pinned for kHost. Null if there is no room. `largest` is OpenCL's limit on one block.
  void* allocate(int device, size_t bytes, size_t largest) {
    // OpenCL promises no more than 128 bytes of alignment.
    char* raw = static_cast<char*>(allocate_raw(device, bytes + kAlignment, bytes + kAlignment > largest));
    if (!raw) return nullptr;
    char* data = raw + -reinterpret_cast<uintptr_t>(raw) % kAlignment;
    std::lock_guard lock(mutex_);
    blocks_[data] = {raw, data + bytes, device};
    return data;
  }

  void release(void* data) {
    std::unique_lock lock(mutex_);
    const Block block = blocks_.extract(data).mapped();
    lock.unlock();
    if (session_.has_usm)
      check("clMemBlockingFreeINTEL", EXTENSION(clMemBlockingFreeINTEL)(session_.context, block.raw));
    else if (block.device == kHost)
      std::free(block.raw);
    else
      TRY(clSVMFree, session_.context, block.raw);
  }

  bool owns(const void* address) { return find(address).has_value(); }

  // `otherwise` for the host's memory.
  int device_of(const void* address, int otherwise) {
    const auto block = session_.devices.size() > 1 ? find(address) : std::nullopt;
    return block && block->device != kHost ? block->device : otherwise;
  }

  void copy(void* queue, bool blocks, void* to, const void* from, size_t bytes, void** event) {
    const auto enqueue = session_.has_usm ? EXTENSION(clEnqueueMemcpyINTEL)
                                          : TP_FUNCTION(session_.library, clEnqueueSVMMemcpy);
    check("a copy", enqueue(queue, blocks, to, from, bytes, 0, nullptr, event));
  }

  void set_arguments(void* kernel, c10::ArrayRef<void*> pointers) {
    const auto set = session_.has_usm ? EXTENSION(clSetKernelArgMemPointerINTEL)
                                      : TP_FUNCTION(session_.library, clSetKernelArgSVMPointer);
    for (size_t index = 0; index < pointers.size(); index++) {
      // NVIDIA's driver takes a null SVM pointer for an argument that was never set. A null buffer is one.
      if (!pointers[index] && !session_.has_usm)
        CALL(clSetKernelArg, kernel, index, sizeof(void*), &pointers[index]);
      else
        check("setting a kernel's pointer", set(kernel, index, pointers[index]));
    }
  }

 private:
  static constexpr size_t kAlignment = 512;
  // CL_MEM_FLAGS_INTEL with CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL: lifts the 4 GiB limit of Intel's GPUs.
  static constexpr uint64_t kAnySize[] = {0x10001, 1 << 23, 0};

  struct Block {
    void* raw;
    const void* end;
    int device;
  };

  std::optional<Block> find(const void* address) {
    std::lock_guard lock(mutex_);
    const auto after = blocks_.upper_bound(address);
    if (after == blocks_.begin() || address >= std::prev(after)->second.end) return std::nullopt;
    return std::prev(after)->second;
  }

  void* allocate_raw(int device, size_t bytes, bool oversized) {
    if (!session_.has_usm)
      return device == kHost ? std::malloc(bytes)
                             : TRY(clSVMAlloc, session_.context, CL_MEM_READ_WRITE, bytes, 0);
    int status;
    void* raw;
    const uint64_t* properties = oversized && session_.is_gpu ? kAnySize : nullptr;
    if (device == kHost) {
      raw = EXTENSION(clHostMemAllocINTEL)(session_.context, properties, bytes, 0, &status);
    } else {  // oneDNN's CPU engine works on the memory of a CPU device, so that is shared
      const auto take = session_.is_gpu ? EXTENSION(clDeviceMemAllocINTEL) : EXTENSION(clSharedMemAllocINTEL);
      raw = take(session_.context, session_.devices[device], properties, bytes, 0, &status);
    }
    for (int full : {CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY,
                     CL_INVALID_BUFFER_SIZE})
      if (status == full) return nullptr;
    check("an allocation", status);
    return raw;
  }

  const Session& session_;
  std::mutex mutex_;
  std::map<const void*, Block> blocks_;
};

}  // namespace tp::opencl
