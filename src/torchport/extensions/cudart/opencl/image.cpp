// Reading images, which clang's code registers as an extension is loaded.
#include "extensions/cudart/opencl/image.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>

namespace __tp {
namespace {

struct Reader {
  uint64_t number() {
    uint64_t value;
    std::memcpy(&value, next, sizeof value);
    return next += sizeof value, value;
  }
  std::string_view text() {
    const size_t bytes = number();
    return next += bytes, std::string_view(next - bytes, bytes);
  }
  const char* next;
};

struct Registry {
  std::mutex mutex;
  std::map<const void*, Kernel*> kernels;
  std::map<const void*, std::pair<Image*, size_t>> variables;
};
Registry& registry = *new Registry;

}  // namespace

bool Kernel::needs(std::string_view feature) const {
  return std::any_of(all_needs.begin(), all_needs.end(),
                     [&](const Need& each) { return each.feature == feature; });
}

Image::Image(const char* data) {
  Reader reader{data};
  initial_values = reader.text();
  for (size_t left = reader.number(); left--;) {
    const std::string_view name = reader.text();
    offsets[name] = reader.number();
  }
  for (size_t left = reader.number(); left--;) {
    const auto code = cudaError_t(reader.number());
    faults.emplace_back(code, reader.text());
  }
  for (size_t left = reader.number(); left--;) {
    Kernel& kernel = kernels[reader.text()];
    kernel.image = this;
    kernel.name = reader.text();
    kernel.most_threads = reader.number();
    kernel.static_shared_bytes = reader.number();
    kernel.can_fail = reader.number();
    kernel.spins = reader.number();
    for (size_t left = reader.number(); left--;)
      kernel.parameters.push_back({reader.number(), bool(reader.number())});
    for (size_t left = reader.number(); left--;)
      kernel.all_needs.push_back({std::string(reader.text()), std::string(reader.text())});
    kernel.module = reader.text();
  }
}

char* Image::variables_on(int device) {
  if (initial_values.empty()) return nullptr;
  const auto allocate = driver().allocate;
  std::lock_guard lock(mutex_);
  char*& data = variables_[device];
  if (!data) data = static_cast<char*>(allocate(device, initial_values.data(), initial_values.size()));
  return data;
}

uint32_t Image::first_fault() {
  static std::mutex numbering;  // so that the numbers follow one another
  const auto add = driver().add_fault;
  std::lock_guard lock(numbering);
  if (first_fault_) return first_fault_;
  for (const auto& [code, why] : faults) {
    const uint32_t number =
        add(code, (std::string("CUDA error: ") + cudaGetErrorString(code) + ": " + why).c_str());
    if (!first_fault_) first_fault_ = number;
  }
  return first_fault_;
}

Kernel* find_kernel(const void* handle) {
  std::lock_guard lock(registry.mutex);
  const auto found = registry.kernels.find(handle);
  return found == registry.kernels.end() ? nullptr : found->second;
}

char* place_of(const void* symbol) {
  std::unique_lock lock(registry.mutex);
  const auto found = registry.variables.find(symbol);
  if (found == registry.variables.end()) return nullptr;
  const auto [image, offset] = found->second;
  lock.unlock();
  return image->variables_on(current_device()) + offset;
}

}  // namespace __tp

using namespace __tp;

#pragma GCC visibility push(default)
extern "C" {

struct FatBinary {
  int magic, version;
  const char* data;
};

void* __hipRegisterFatBinary(const FatBinary* binary) { return new Image(binary->data); }
void __hipUnregisterFatBinary(void*) {}  // graphs may still hold its kernels

int __hipRegisterFunction(Image* image, const void* handle, const char*, const char* name) {
  std::lock_guard lock(registry.mutex);
  const auto found = image->kernels.find(name);
  if (found != image->kernels.end()) registry.kernels[handle] = &found->second;
  return 0;
}

void __hipRegisterVar(Image* image, const void* symbol, const char*, const char* name) {
  std::lock_guard lock(registry.mutex);
  const auto found = image->offsets.find(name);
  if (found != image->offsets.end()) registry.variables[symbol] = {image, found->second};
}
}
#pragma GCC visibility pop
