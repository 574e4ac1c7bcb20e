// See Note [Overlay headers].
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

namespace at::detail {
inline namespace overlay {

inline TensorBase empty_cuda(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout> layout,
                             std::optional<Device> device, std::optional<bool> is_pinned,
                             std::optional<c10::MemoryFormat> format) {
  return at::empty(size, dtype, layout, device.value_or(kCUDA), is_pinned, format);
}
inline TensorBase empty_cuda(IntArrayRef size, ScalarType dtype, std::optional<Device> device,
                             std::optional<c10::MemoryFormat> format) {
  return empty_cuda(size, dtype, std::nullopt, device, std::nullopt, format);
}
inline TensorBase empty_cuda(IntArrayRef size, const TensorOptions& options) {
  return at::empty(size, options.has_device() ? options : options.device(kCUDA));
}

inline TensorBase empty_strided_cuda(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                                     std::optional<Layout> layout, std::optional<Device> device,
                                     std::optional<bool> is_pinned) {
  return at::empty_strided(size, stride, dtype, layout, device.value_or(kCUDA), is_pinned);
}
inline TensorBase empty_strided_cuda(IntArrayRef size, IntArrayRef stride, ScalarType dtype,
                                     std::optional<Device> device) {
  return empty_strided_cuda(size, stride, dtype, std::nullopt, device, std::nullopt);
}
inline TensorBase empty_strided_cuda(IntArrayRef size, IntArrayRef stride, const TensorOptions& options) {
  return at::empty_strided(size, stride, options.has_device() ? options : options.device(kCUDA));
}

}  // namespace overlay
}  // namespace at::detail
