// CUB's utilities and warp classes, on logical warps.
#pragma once

#include <cuda_runtime.h>
#include <torchport/logical_warp.h>

#include <iterator>
#include <limits>
#include <type_traits>

#define CUB_VERSION 200800
#define CUB_MAJOR_VERSION 2
#define CUB_MINOR_VERSION 8
#define CUB_NS_QUALIFIER ::cub
#define CUB_NAMESPACE_BEGIN namespace cub {
#define CUB_NAMESPACE_END }
#define CUB_PTX_ARCH 900
#define CUB_WARP_THREADS(unused) 32
#define CUB_LOG_WARP_THREADS(unused) 5
#define CUB_PTX_WARP_THREADS 32
#define CUB_PTX_LOG_WARP_THREADS 5
#define CUB_MAX(a, b) ((b) > (a) ? (b) : (a))
#define CUB_MIN(a, b) ((b) < (a) ? (b) : (a))
#define CubDebug(error) (error)
#define __TP_BOTH __host__ __device__ inline

namespace cub {

struct NullType {};
template <int kValue>
struct Int2Type {
  enum { VALUE = kValue };
};
template <int kNumber>
struct Log2 {
  static constexpr int VALUE = kNumber > 1 ? 32 - __builtin_clz(kNumber - 1) : 0;
};
template <int kNumber>
struct PowerOfTwo {
  static constexpr bool VALUE = (kNumber & (kNumber - 1)) == 0;
};
template <class T>
struct Uninitialized {
  alignas(T) char storage[sizeof(T)];
  __TP_BOTH T& Alias() { return reinterpret_cast<T&>(*this); }
};
template <class T>
struct Traits {
  using UnsignedBits =
      std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, unsigned char, unsigned short>,
                         std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>;
  // Bits that sort as the numbers do, and back.
  static constexpr UnsignedBits HIGH_BIT = UnsignedBits(1) << (8 * sizeof(UnsignedBits) - 1);
  __TP_BOTH static UnsignedBits TwiddleIn(UnsignedBits bits) {
    if (std::is_unsigned<T>::value) return bits;
    return std::is_integral<T>::value || !(bits & HIGH_BIT) ? bits ^ HIGH_BIT : ~bits;
  }
  __TP_BOTH static UnsignedBits TwiddleOut(UnsignedBits bits) {
    if (std::is_unsigned<T>::value) return bits;
    return std::is_integral<T>::value || bits & HIGH_BIT ? bits ^ HIGH_BIT : ~bits;
  }
  __TP_BOTH static T Max() { return std::numeric_limits<T>::max(); }
  __TP_BOTH static T Lowest() { return std::numeric_limits<T>::lowest(); }
};
template <class T>
using FpLimits = Traits<T>;
template <class T>
using NumericTraits = Traits<T>;

template <class K, class V>
struct KeyValuePair {
  using Key = K;
  using Value = V;
  Key key;
  Value value;
  KeyValuePair() = default;
  __TP_BOTH KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
  __TP_BOTH bool operator!=(const KeyValuePair& other) const {
    return key != other.key || value != other.value;
  }
};

#define __TP_FUNCTOR(name, value)                             \
  struct name {                                               \
    template <class A, class B>                               \
    __TP_BOTH auto operator()(const A& a, const B& b) const { \
      return value;                                           \
    }                                                         \
  };
__TP_FUNCTOR(Sum, a + b)
__TP_FUNCTOR(Difference, a - b)
__TP_FUNCTOR(Max, b > a ? b : a)
__TP_FUNCTOR(Min, b < a ? b : a)
__TP_FUNCTOR(Equality, a == b)
__TP_FUNCTOR(Inequality, a != b)
__TP_FUNCTOR(ArgMax, b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a)
__TP_FUNCTOR(ArgMin, b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a)
using __Sum = Sum;  // classes have a member of that name

__TP_WARP int RowMajorTid(int x, int y, int z) {
  return threadIdx.x + (y == 1 ? 0 : threadIdx.y * x) + (z == 1 ? 0 : threadIdx.z * x * y);
}
__TP_WARP unsigned LaneId() { return __tp::logical_lane() % 32; }
__TP_WARP unsigned WarpId() { return RowMajorTid(blockDim.x, blockDim.y, blockDim.z) / 32; }
__TP_WARP void CTA_SYNC() { __syncthreads(); }
__TP_WARP void WARP_SYNC(unsigned mask) { __syncwarp(mask); }

template <int kLanes, int = 0>
__TP_BOTH unsigned WarpMask(unsigned warp) {
  return ~0u >> (32 - kLanes) << (PowerOfTwo<kLanes>::VALUE && kLanes < 32 ? warp * kLanes : 0);
}

namespace detail {
// CUB's warps have 32 lanes, also where the logical warp has 64.
__TP_WARP __tp::Lanes lanes_of(unsigned mask) {
  return mask == ~0u ? __tp::segment(32) : __tp::Lanes(mask) << (__tp::wave::lane() & 32);
}
template <int kLanes>
constexpr int kWidth = PowerOfTwo<kLanes>::VALUE ? kLanes : 32;
}  // namespace detail

template <int kLanes, class T>
__TP_WARP T ShuffleIndex(T value, int lane, unsigned mask) {
  return __tp::read_lane(detail::lanes_of(mask), value, __tp::at_index(lane, detail::kWidth<kLanes>));
}
template <int kLanes, class T>
__TP_WARP T ShuffleDown(T value, int delta, int last, unsigned mask) {
  const int lane = LaneId() % detail::kWidth<kLanes>;
  return ShuffleIndex<kLanes>(value, lane + delta <= last ? lane + delta : lane, mask);
}
template <int kLanes, class T>
__TP_WARP T ShuffleUp(T value, int delta, int first, unsigned mask) {
  const int lane = LaneId() % detail::kWidth<kLanes>;
  return ShuffleIndex<kLanes>(value, lane - delta >= first ? lane - delta : lane, mask);
}

namespace detail {
template <int kLanes>
struct WarpClass {
  static_assert(kLanes >= 1 && kLanes <= 32, "CUB's warps have from 1 to 32 threads");
  struct TempStorage {};
  __TP_WARP WarpClass(TempStorage&) {}
  __TP_WARP WarpClass() {}
  const int lane = LaneId() % kWidth<kLanes>;
  const unsigned mask = WarpMask<kLanes>(LaneId() / kLanes);
};
}  // namespace detail

template <class T, int kLanes = 32, int = 0>
struct WarpReduce : detail::WarpClass<kLanes> {
  using detail::WarpClass<kLanes>::WarpClass;

  template <class Fold>
  __TP_WARP T Reduce(T value, Fold fold, int valid = kLanes) {
    for (int delta = 1; delta < kLanes; delta *= 2)
      if (T later = ShuffleDown<kLanes>(value, delta, kLanes - 1, this->mask); this->lane + delta < valid)
        value = fold(value, later);
    return value;
  }
  __TP_WARP T Sum(T value, int valid = kLanes) { return Reduce(value, __Sum(), valid); }
  __TP_WARP T Max(T value, int valid = kLanes) { return Reduce(value, cub::Max(), valid); }
  __TP_WARP T Min(T value, int valid = kLanes) { return Reduce(value, cub::Min(), valid); }

  template <class Flag, class Fold>
  __TP_WARP T TailSegmentedReduce(T value, Flag is_tail, Fold fold) {
    const __tp::Lanes tails = __tp::vote(detail::lanes_of(this->mask), is_tail || this->lane == kLanes - 1);
    return Reduce(value, fold, this->lane + 1 + __builtin_ctzll(tails >> __tp::logical_lane()));
  }
  template <class Flag, class Fold>
  __TP_WARP T HeadSegmentedReduce(T value, Flag is_head, Fold fold) {
    return TailSegmentedReduce(value, ShuffleDown<kLanes>(int(is_head != 0), 1, kLanes - 1, this->mask),
                               fold);
  }
  template <class Flag>
  __TP_WARP T TailSegmentedSum(T value, Flag is_tail) {
    return TailSegmentedReduce(value, is_tail, __Sum());
  }
  template <class Flag>
  __TP_WARP T HeadSegmentedSum(T value, Flag is_head) {
    return HeadSegmentedReduce(value, is_head, __Sum());
  }
};

template <class T, int kLanes = 32, int = 0>
struct WarpScan : detail::WarpClass<kLanes> {
  using detail::WarpClass<kLanes>::WarpClass;

  __TP_WARP T Broadcast(T value, unsigned lane) { return ShuffleIndex<kLanes>(value, lane, this->mask); }
  template <class Fold>
  __TP_WARP void InclusiveScan(T value, T& result, Fold fold) {
    for (int delta = 1; delta < kLanes; delta *= 2)
      if (T earlier = ShuffleUp<kLanes>(value, delta, 0, this->mask); this->lane >= delta)
        value = fold(earlier, value);
    result = value;
  }
  template <class Fold>
  __TP_WARP void InclusiveScan(T value, T& result, Fold fold, T& total) {
    InclusiveScan(value, result, fold);
    total = Broadcast(result, kLanes - 1);
  }
  template <class Fold>
  __TP_WARP void Scan(T value, T& inclusive, T& exclusive, Fold fold) {
    InclusiveScan(value, inclusive, fold);
    exclusive = ShuffleUp<kLanes>(inclusive, 1, 0, this->mask);
  }
  template <class Fold>
  __TP_WARP void Scan(T value, T& inclusive, T& exclusive, T initial, Fold fold) {
    Scan(this->lane ? value : T(fold(initial, value)), inclusive, exclusive, fold);
    if (this->lane == 0) exclusive = initial;
  }
  template <class Fold>
  __TP_WARP void ExclusiveScan(T value, T& result, Fold fold) {
    Scan(value, value, result, fold);
  }
  template <class Fold>
  __TP_WARP void ExclusiveScan(T value, T& result, Fold fold, T& total) {
    Scan(value, value, result, fold);
    total = Broadcast(value, kLanes - 1);
  }
  template <class Fold>
  __TP_WARP void ExclusiveScan(T value, T& result, T initial, Fold fold, T& total) {
    ExclusiveScan(value, result, fold, total);
    result = this->lane ? T(fold(initial, result)) : initial;
  }
  template <class Fold>
  __TP_WARP void ExclusiveScan(T value, T& result, T initial, Fold fold) {
    Scan(value, value, result, initial, fold);
  }
  template <class... Total>
  __TP_WARP void InclusiveSum(T value, T& result, Total&... total) {
    InclusiveScan(value, result, __Sum(), total...);
  }
  template <class... Total>
  __TP_WARP void ExclusiveSum(T value, T& result, Total&... total) {
    ExclusiveScan(value, result, T{}, __Sum(), total...);
  }
};

}  // namespace cub
