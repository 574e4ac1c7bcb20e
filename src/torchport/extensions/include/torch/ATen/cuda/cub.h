// See Note [Overlay headers]. These are PyTorch's own operators, so they serve .cpp files and every driver.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAConfig.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAFunctions.h>

namespace at::cuda::cub {
inline namespace overlay {

inline int get_num_bits(uint64_t max_key) { return max_key ? 64 - __builtin_clzll(max_key) : 1; }

template <class T>
Tensor torchport_tensor(const T* data, int64_t count, ScalarType dtype) {
  const Device device(kCUDA, c10::cuda::current_device());
  return at::for_blob(const_cast<T*>(data), count)
      .target_device(device)
      .options(TensorOptions(dtype).device(device))
      .make_tensor();
}
template <class T>
Tensor torchport_tensor(const T* data, int64_t count) {
  return torchport_tensor(data, count, CppTypeToScalarType<T>::value);
}
// The same bits, as signed integers.
template <class T>
Tensor torchport_bits(const T* data, int64_t count) {
  static_assert(sizeof(T) <= 8 && !(sizeof(T) & (sizeof(T) - 1)), "an item has 1, 2, 4 or 8 bytes");
  return torchport_tensor(data, count,
                          sizeof(T) == 1   ? kChar
                          : sizeof(T) == 2 ? kShort
                          : sizeof(T) == 4 ? kInt
                                           : kLong);
}

// A stable order by some bits of the keys, as a radix sort has them.
template <class Key>
Tensor torchport_order(const Key* keys, int64_t count, bool descending, int64_t first_bit, int64_t end_bit) {
  constexpr int kBits = 8 * sizeof(Key);
  constexpr int64_t kSign = int64_t(~0ull << (kBits - 1));
  Tensor bits = torchport_bits(keys, count).to(kLong);
  if (!std::is_integral_v<Key>)
    bits = bits.where(bits.ge(0), bits.bitwise_and(~kSign).neg().sub(bits.ne(kSign).to(kLong)));
  if (!std::is_unsigned_v<Key>) bits = bits.bitwise_xor(kSign);  // they now sort as unsigned numbers
  const int64_t width = end_bit - first_bit;
  bits = width >= 64 ? bits.bitwise_xor(kSign)
                     : bits.bitwise_right_shift(first_bit).bitwise_and(int64_t((1ull << width) - 1));
  return bits.argsort(/*stable=*/true, 0, descending);
}

template <class T>
void torchport_gather(const T* from, T* to, const Tensor& order) {
  if (to) torchport_bits(to, order.numel()).copy_(torchport_bits(from, order.numel()).index_select(0, order));
}

template <class Key, class Value>
void radix_sort_pairs(const Key* keys, Key* sorted_keys, const Value* values, Value* sorted_values,
                      int64_t count, bool descending = false, int64_t first_bit = 0,
                      int64_t end_bit = 8 * sizeof(Key)) {
  if (!count) return;
  const Tensor order = torchport_order(keys, count, descending, first_bit, end_bit);
  torchport_gather(keys, sorted_keys, order), torchport_gather(values, sorted_values, order);
}

template <class Key>
void radix_sort_keys(const Key* keys, Key* sorted_keys, int64_t count, bool descending = false,
                     int64_t first_bit = 0, int64_t end_bit = 8 * sizeof(Key)) {
  radix_sort_pairs<Key, Key>(keys, sorted_keys, nullptr, nullptr, count, descending, first_bit, end_bit);
}

template <class In, class Out>
void inclusive_sum_truncating(const In* input, Out* output, int64_t count) {
  if (count) torchport_tensor(output, count).copy_(torchport_tensor(input, count).cumsum(0));
}
template <class T>
void inclusive_sum(const T* input, T* output, int64_t count) {
  inclusive_sum_truncating(input, output, count);
}

inline void torchport_exclusive_sum(const Tensor& input, const Tensor& output) {
  output.slice(0, 1).copy_(input.slice(0, 0, -1).cumsum(0));
  output.slice(0, 0, 1).zero_();
}
template <class In, class Out>
void exclusive_sum_in_common_type(const In* input, Out* output, int64_t count) {
  if (count) torchport_exclusive_sum(torchport_tensor(input, count), torchport_tensor(output, count));
}
template <class T>
void exclusive_sum(const T* input, T* output, int64_t count) {
  exclusive_sum_in_common_type(input, output, count);
}
template <class Flag>
void mask_exclusive_sum(const Flag* mask, int64_t* output, int64_t count) {
  if (count) torchport_exclusive_sum(torchport_tensor(mask, count).ne(0), torchport_tensor(output, count));
}

}  // namespace overlay
}  // namespace at::cuda::cub
