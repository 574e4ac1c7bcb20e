// nvcuda::wmma. A fragment is a row or column of the fragments of `mma`: see Note [Fragments of mma].
#pragma once

#include <cuda_runtime.h>

#if defined(__TORCHPORT_KERNELS__) || defined(__HIP__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define __CUDA_MMA_H__

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}
namespace experimental {
namespace precision {
struct u4;
struct s4;
struct b1;
}  // namespace precision
enum bmmaBitOp { bmmaBitOpXOR = 1, bmmaBitOpAND };
enum bmmaAccumulateOp { bmmaAccumulateOpPOPC = 1 };
}  // namespace experimental

namespace __detail {

using namespace __ptx;

template <class InPtx, class InMemory>
struct Stored {
  using Ptx = InPtx;
  using Storage = InMemory;
};
// clang-format off
template <class T> struct Element : Stored<T, T> {};
template <> struct Element<__half> : Stored<f16, __half> {};
template <> struct Element<__nv_bfloat16> : Stored<bf16, __nv_bfloat16> {};
template <> struct Element<float> : Stored<f32, float> {};
template <> struct Element<double> : Stored<f64, double> {};
template <> struct Element<precision::tf32> : Stored<__ptx::tf32, float> {};
template <> struct Element<experimental::precision::u4> : Stored<__ptx::u4, unsigned> {};
template <> struct Element<experimental::precision::s4> : Stored<__ptx::s4, int> {};
template <> struct Element<experimental::precision::b1> : Stored<__ptx::b1, unsigned> {};
// clang-format on

constexpr bool is_shape(int m, int n, int k, int bits) {
  if (bits == 8 || bits == 16) return k == 16 && m * n == 256 && (m == 8 || m == 16 || m == 32);
  return bits == 32 ? m == 16 && n == 16 && k == 8 : m == 8 && n == 8 && k == (bits == 64 ? 4 : 128 / bits);
}

// A fragment's tiles have 16 rows if the product has as many, and 8 columns.
constexpr int groups_of_rows(int m) { return m < 16 ? 1 : 2; }

}  // namespace __detail

template <class Use, int kM, int kN, int kK, class T, class Layout = void>
class alignas(8) fragment {
  using Ptx = typename __detail::Element<T>::Ptx;
  static constexpr bool kIsSum = std::is_same_v<Use, accumulator>;
  static_assert(kIsSum || __detail::is_shape(kM, kN, kK, __ptx::kWidth<Ptx>),
                "wmma has no such shape for this type");

 public:
  using element_type = T;
  using storage_element_type = typename __detail::Element<T>::Storage;
  static constexpr int __distinct = (kIsSum                          ? kM * kN
                                     : std::is_same_v<Use, matrix_a> ? kM * kK
                                                                     : kN * kK) /
                                    32;
  static constexpr int __packed = 8 * sizeof(storage_element_type) / __ptx::kWidth<Ptx>;
  // As under nvcc, a factor of float16 has 16 elements, of which the later ones are copies.
  enum { num_elements = !kIsSum && std::is_same_v<T, __half> ? 16 : __distinct };
  enum { num_storage_elements = num_elements / __packed };

  storage_element_type x[num_storage_elements];
};

namespace __detail {

// How far element `index` of the caller's fragment lies from the matrix's first.
template <class Use, int kM, int kN, int kK, class T>
__TP_PTX size_t offset_of(int index, unsigned stride, bool is_row_major) {
  constexpr int kRows = groups_of_rows(kM), kCount = matrix::Factor<typename Element<T>::Ptx>::kCount;
  const unsigned g = own_lane() / 4, t = own_lane() % 4;
  size_t row, column;
  if constexpr (std::is_same_v<Use, accumulator>) {
    const int tile = index / (2 * kRows);
    row = (tile / (kN / 8) * kRows + index / 2 % kRows) * 8 + g,
    column = tile % (kN / 8) * 8 + 2 * t + index % 2;
  } else {
    constexpr int kChunks = kK / (4 * kCount), kWords = std::is_same_v<Use, matrix_a> ? kRows : 1;
    const int word = index / kCount, tile = word / (kWords * kChunks);
    const size_t across = (tile * kWords + word % kWords) * 8 + g;
    const size_t depth = (word / kWords % kChunks * 4 + t) * kCount + index % kCount;
    row = std::is_same_v<Use, matrix_a> ? across : depth,
    column = std::is_same_v<Use, matrix_a> ? depth : across;
  }
  return is_row_major ? row * stride + column : column * stride + row;
}

template <class Use, int kM, int kN, int kK, class T, class Layout>
__TP_PTX void load(fragment<Use, kM, kN, kK, T, Layout>& to, const void* from, unsigned stride,
                   bool is_row_major) {
  sync_warp();
  __TP_UNROLLED (int i = 0; i < to.num_storage_elements; i++) {
    const size_t offset = offset_of<Use, kM, kN, kK, T>(i * to.__packed, stride, is_row_major) / to.__packed;
    to.x[i] =
        i < to.__distinct ? ((const typename Element<T>::Storage*)from)[offset] : to.x[i % to.__distinct];
  }
  sync_warp();
}

template <class Words, class Fragment>
__TP_PTX Words tile_of(const Fragment& whole, int index) {
  Words words;
  __builtin_memcpy(&words, (const char*)whole.x + index * sizeof words, sizeof words);
  return words;
}

template <class Mods, int kM, int kN, int kK, class TypeD, class TypeA, class OfA, class TypeB, class OfB,
          class TypeC>
__TP_PTX void multiply(fragment<accumulator, kM, kN, kK, TypeD>& d,
                       const fragment<matrix_a, kM, kN, kK, TypeA, OfA>& a,
                       const fragment<matrix_b, kM, kN, kK, TypeB, OfB>& b,
                       const fragment<accumulator, kM, kN, kK, TypeC>& c, const char* file, int line) {
  using Factor = matrix::Factor<typename Element<TypeA>::Ptx>;
  using Word = typename Factor::Word;
  constexpr int kRows = groups_of_rows(kM), kChunks = kK / (4 * Factor::kCount);
  __TP_UNROLLED (int tile = 0; tile < kM * kN / (64 * kRows); tile++) {
    const auto sums = matrix::mma<Mods, typename Element<TypeD>::Ptx, typename Element<TypeA>::Ptx,
                                  typename Element<TypeB>::Ptx, typename Element<TypeC>::Ptx>(
        tile_of<Vector<Word, kRows * kChunks>>(a, tile / (kN / 8)),
        tile_of<Vector<Word, kChunks>>(b, tile % (kN / 8)),
        tile_of<Vector<Word, 2 * kRows * sizeof(TypeC) / sizeof(Word)>>(c, tile), file, line);
    __builtin_memcpy((char*)d.x + tile * sizeof sums, &sums, sizeof sums);
  }
}

// Factors of under 8 bits are named by any pointer.
template <class T>
using Pointee =
    std::conditional_t<(kWidth<typename Element<T>::Ptx> < 8), void, typename Element<T>::Storage>;

}  // namespace __detail

template <class Use, int kM, int kN, int kK, class T, class Layout>
__TP_PTX void load_matrix_sync(fragment<Use, kM, kN, kK, T, Layout>& to, const __detail::Pointee<T>* from,
                               unsigned stride) {
  static_assert(!std::is_void_v<Layout>, "the load of an accumulator needs mem_row_major or mem_col_major");
  __detail::load(to, from, stride, std::is_same_v<Layout, row_major>);
}

template <int kM, int kN, int kK, class T>
__TP_PTX void load_matrix_sync(fragment<accumulator, kM, kN, kK, T>& to, const __detail::Pointee<T>* from,
                               unsigned stride, layout_t layout) {
  __detail::load(to, from, stride, layout == mem_row_major);
}

template <int kM, int kN, int kK, class T>
__TP_PTX void store_matrix_sync(__detail::Pointee<T>* to, const fragment<accumulator, kM, kN, kK, T>& from,
                                unsigned stride, layout_t layout) {
  __ptx::sync_warp();
  __TP_UNROLLED (int i = 0; i < from.num_elements; i++)
    to[__detail::offset_of<accumulator, kM, kN, kK, T>(i, stride, layout == mem_row_major)] = from.x[i];
  __ptx::sync_warp();
}

template <class Use, int kM, int kN, int kK, class T, class Layout>
__TP_PTX void fill_fragment(fragment<Use, kM, kN, kK, T, Layout>& to,
                            typename __detail::Element<T>::Storage value) {
  constexpr int kBits = __ptx::kWidth<typename __detail::Element<T>::Ptx>;
  if constexpr (kBits < 8) value = (value & ((1u << kBits) - 1)) * (~0u / ((1u << kBits) - 1));
  __TP_UNROLLED (int i = 0; i < to.num_storage_elements; i++) to.x[i] = value;
}

// With `saturates`, an infinite sum becomes the largest finite one, and NaN becomes zero.
template <class TypeD, class TypeA, class TypeB, class TypeC>
__TP_PTX void mma_sync(TypeD& d, const TypeA& a, const TypeB& b, const TypeC& c, bool saturates = false,
                       __TP_AT) {
  using T = typename __detail::Element<typename TypeD::element_type>::Ptx;
  if constexpr (std::is_integral_v<T>)
    if (saturates) return __detail::multiply<__ptx::With<__ptx::kSatfinite>>(d, a, b, c, file, line);
  __detail::multiply<__ptx::With<>>(d, a, b, c, file, line);
  if constexpr (!std::is_integral_v<T>) {
    for (int i = 0; saturates && i < d.num_elements; i++) {
      typename T::Bits bits;
      __builtin_memcpy(&bits, d.x + i, sizeof bits);
      bits = T::is_nan(bits) ? 0 : bits - !T::is_finite(bits);
      __builtin_memcpy((void*)(d.x + i), &bits, sizeof bits);
    }
  }
}

template <class TypeD, class TypeA, class TypeB, class TypeC>
__TP_PTX void bmma_sync(TypeD& d, const TypeA& a, const TypeB& b, const TypeC& c,
                        experimental::bmmaBitOp operation = experimental::bmmaBitOpXOR,
                        experimental::bmmaAccumulateOp = experimental::bmmaAccumulateOpPOPC, __TP_AT) {
  if (operation == experimental::bmmaBitOpXOR)
    return __detail::multiply<__ptx::With<__ptx::kXor>>(d, a, b, c, file, line);
  __detail::multiply<__ptx::With<__ptx::kAnd>>(d, a, b, c, file, line);
}

__TP_PTX float __float_to_tf32(float x) {
  return __builtin_bit_cast(
      float, __ptx::conversion::to_tf32<__ptx::With<__ptx::kRna>>(__builtin_bit_cast(unsigned, x)));
}

}  // namespace nvcuda::wmma
#endif
