// CUB on the virtual GPU. Its device-wide algorithms run as one piece of work on one core.
#pragma once

#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <torchport/cub_neighbours.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <class T>
using CountingInputIterator = thrust::counting_iterator<T>;
template <class T>
using ConstantInputIterator = thrust::constant_iterator<T>;
template <class = void>
using DiscardOutputIterator = thrust::discard_iterator<>;
template <class T, class Function, class Iterator>
using TransformInputIterator = thrust::transform_iterator<Function, Iterator, T, T>;

template <class T>
struct DoubleBuffer {
  T* d_buffers[2] = {};
  int selector = 0;
  DoubleBuffer() = default;
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() { return d_buffers[selector]; }
  T* Alternate() { return d_buffers[selector ^ 1]; }
};

// A scan's first value, which is read when the scan runs.
template <class T, class Iterator = T*>
struct FutureValue {
  explicit FutureValue(Iterator place) : place(place) {}
  Iterator place;
};

// The runtime's allocator caches already.
struct CachingDeviceAllocator {
  explicit CachingDeviceAllocator(bool = false, bool = false) {}
  CachingDeviceAllocator(unsigned, unsigned, unsigned = -1, size_t = -1, bool = false, bool = false) {}
  cudaError_t DeviceAllocate(void** data, size_t bytes, cudaStream_t stream = nullptr) {
    return cudaMallocAsync(data, bytes, stream);
  }
  cudaError_t DeviceFree(void* data) { return cudaFree(data); }
  cudaError_t SetMaxCachedBytes(size_t) { return cudaSuccess; }
  cudaError_t FreeAllCached() { return cudaSuccess; }
};

namespace detail {

template <class T>
T present(T value) {
  return value;
}
template <class T, class Iterator>
T present(FutureValue<T, Iterator> value) {
  return *value.place;
}

template <class Iterator>
using Item = typename std::iterator_traits<Iterator>::value_type;

// For --check, where an iterator is a plain pointer.
template <class Iterator>
__tp::Range range(Iterator first, size_t count, bool writes) {
  if constexpr (std::is_pointer_v<Iterator>) return {first, count * sizeof *first, writes};
  return {};
}
template <class Iterator>
__tp::Range reads(Iterator first, size_t count) {
  return range(first, count, false);
}
template <class Iterator>
__tp::Range writes(Iterator first, size_t count) {
  return range(first, count, true);
}

// With no storage, an algorithm only says how much it needs.
template <class Run>
cudaError_t run(const char* name, void* storage, size_t& bytes, cudaStream_t stream,
                std::initializer_list<__tp::Range> ranges, Run run) {
  if (!storage) return bytes = 1, cudaSuccess;
  return __tp::submit_algorithm(
      name, stream, ranges.begin(), ranges.size(), new Run(run),
      [](void* kept) { (*static_cast<Run*>(kept))(); }, __tp::destroy<Run>);
}

template <class In, class Fold, class T>
auto fold_range(In input, ptrdiff_t first, ptrdiff_t end, Fold fold, T initial) {
  std::decay_t<decltype(fold(initial, Item<In>(*input)))> total = initial;
  if (first >= end) return total;
  // Pairwise, so that a sum of floats is as exact as a GPU's.
  const auto halves = [&](auto& halves, ptrdiff_t first, ptrdiff_t end) -> decltype(total) {
    if (end - first == 1) return Item<In>(input[first]);
    return fold(halves(halves, first, (first + end) / 2), halves(halves, (first + end) / 2, end));
  };
  return total = fold(total, halves(halves, first, end));
}

template <class Out, class In>
using Result = std::conditional_t<std::is_void_v<Item<Out>>, Item<In>, Item<Out>>;

template <bool kInclusive, class Keys, class In, class Out, class Fold, class T, class Same>
cudaError_t scan(void* storage, size_t& bytes, Keys keys, In input, Out output, Fold fold, T first,
                 size_t count, Same same, cudaStream_t stream) {
  return run("cub::DeviceScan", storage, bytes, stream,
             {reads(keys, count), reads(input, count), writes(output, count)}, [=]() mutable {
               const auto initial = present(first);
               std::decay_t<decltype(fold(initial, Item<In>(*input)))> total = initial;
               for (size_t index = 0; index < count; index++) {
                 const Item<In> item = input[index];
                 const bool starts = index == 0 || !same(keys[index - 1], keys[index]);
                 if (starts) total = initial;
                 if (!kInclusive) output[index] = total;
                 if (kInclusive && starts)
                   total = item;
                 else
                   total = fold(total, item);
                 if (kInclusive) output[index] = total;
               }
             });
}

template <class KeysIn, class KeysOut, class ValuesIn, class ValuesOut, class Less>
void sort_range(KeysIn keys, KeysOut sorted_keys, ValuesIn values, ValuesOut sorted_values, ptrdiff_t first,
                ptrdiff_t end, Less less) {
  std::vector<ptrdiff_t> order(std::max<ptrdiff_t>(end - first, 0));
  std::iota(order.begin(), order.end(), first);
  std::stable_sort(order.begin(), order.end(),
                   [&](ptrdiff_t a, ptrdiff_t b) { return less(keys[a], keys[b]); });
  const auto gather = [&](auto from, auto to) {
    std::vector<Item<decltype(from)>> items;
    for (const ptrdiff_t index : order) items.push_back(from[index]);
    std::copy(items.begin(), items.end(), to + first);
  };
  gather(keys, sorted_keys);
  if constexpr (!std::is_same_v<Item<ValuesIn>, NullType>) gather(values, sorted_values);
}

template <class Key, class Value, class Begins, class Ends>
cudaError_t radix_sort(bool descending, void* storage, size_t& bytes, const Key* keys, Key* sorted_keys,
                       const Value* values, Value* sorted_values, size_t count, size_t segments,
                       Begins begins, Ends ends, int first_bit = 0, int end_bit = 8 * sizeof(Key),
                       cudaStream_t stream = nullptr) {
  const auto bits = [=](Key key) { return sortable(key, first_bit, end_bit, descending); };
  return run(
      "cub::DeviceRadixSort", storage, bytes, stream,
      {reads(keys, count), reads(values, count), writes(sorted_keys, count), writes(sorted_values, count)},
      [=] {
        for (size_t segment = 0; segment < segments; segment++)
          sort_range(keys, sorted_keys, values, sorted_values, begins[segment], ends[segment],
                     [=](Key a, Key b) { return bits(a) < bits(b); });
      });
}

template <class In, class Out, class Count, class Keep>
cudaError_t select(void* storage, size_t& bytes, In input, Out output, Count selected, size_t count,
                   Keep keep, cudaStream_t stream, bool keeps_rest = false) {
  return run("cub::DeviceSelect", storage, bytes, stream, {reads(input, count), writes(selected, 1)},
             [=]() mutable {
               std::vector<Item<In>> kept;
               for (size_t index = 0; index < count; index++)
                 if (keep(index)) kept.push_back(input[index]);
               *selected = kept.size();
               for (size_t index = count; keeps_rest && index--;)
                 if (!keep(index)) kept.push_back(input[index]);
               std::copy(kept.begin(), kept.end(), output);
             });
}

}  // namespace detail

#define __TP_STORAGE void *storage, size_t &bytes
#define __TP_STREAM cudaStream_t stream = nullptr

struct DeviceSegmentedReduce {
  template <class In, class Out, class Begins, class Ends, class Fold, class T>
  static cudaError_t Reduce(__TP_STORAGE, In input, Out output, size_t segments, Begins begins, Ends ends,
                            Fold fold, T initial, __TP_STREAM) {
    return detail::run("cub::DeviceReduce", storage, bytes, stream, {detail::writes(output, segments)}, [=] {
      for (size_t index = 0; index < segments; index++)
        output[index] = detail::fold_range(input, begins[index], ends[index], fold, initial);
    });
  }
#define __TP_SEGMENTED(name, initial)                                                                    \
  template <class In, class Out, class Begins, class Ends, class T = detail::Result<Out, In>>            \
  static cudaError_t name(__TP_STORAGE, In input, Out output, size_t segments, Begins begins, Ends ends, \
                          __TP_STREAM) {                                                                 \
    return Reduce(storage, bytes, input, output, segments, begins, ends, cub::name(), initial, stream);  \
  }
  __TP_SEGMENTED(Sum, T{})
  __TP_SEGMENTED(Min, Traits<detail::Item<In>>::Max())
  __TP_SEGMENTED(Max, Traits<detail::Item<In>>::Lowest())
};

struct DeviceReduce {
  template <class In, class Out, class Fold, class T>
  static cudaError_t Reduce(__TP_STORAGE, In input, Out output, size_t count, Fold fold, T initial,
                            __TP_STREAM) {
    return detail::run("cub::DeviceReduce", storage, bytes, stream,
                       {detail::reads(input, count), detail::writes(output, 1)},
                       [=] { *output = detail::fold_range(input, 0, count, fold, initial); });
  }
#define __TP_WHOLE(name, initial)                                                          \
  template <class In, class Out, class T = detail::Result<Out, In>>                        \
  static cudaError_t name(__TP_STORAGE, In input, Out output, size_t count, __TP_STREAM) { \
    return Reduce(storage, bytes, input, output, count, cub::name(), initial, stream);     \
  }
#define __TP_EXTREME(name, Start)                                                                           \
  template <class In, class Out, class Pair = KeyValuePair<int, detail::Item<In>>>                          \
  static cudaError_t name(__TP_STORAGE, In input, Out output, size_t count, __TP_STREAM) {                  \
    return detail::run("cub::DeviceReduce", storage, bytes, stream,                                         \
                       {detail::reads(input, count), detail::writes(output, 1)}, [=] {                      \
                         Pair best(1, Traits<detail::Item<In>>::Start());                                   \
                         for (size_t index = 0; index < count; index++)                                     \
                           best = index ? cub::name()(best, Pair(index, input[index])) : Pair(0, input[0]); \
                         *output = {best.key, best.value};                                                  \
                       });                                                                                  \
  }
  __TP_WHOLE(Sum, T{})
  __TP_WHOLE(Min, Traits<detail::Item<In>>::Max())
  __TP_WHOLE(Max, Traits<detail::Item<In>>::Lowest())
  __TP_EXTREME(ArgMin, Max)
  __TP_EXTREME(ArgMax, Lowest)

  template <class Keys, class Unique, class In, class Out, class Count, class Fold>
  static cudaError_t ReduceByKey(__TP_STORAGE, Keys keys, Unique unique, In input, Out output, Count runs,
                                 Fold fold, size_t count, __TP_STREAM) {
    return detail::run(
        "cub::DeviceReduce", storage, bytes, stream,
        {detail::reads(keys, count), detail::reads(input, count), detail::writes(runs, 1)}, [=] {
          size_t run = 0;
          for (size_t first = 0, end; first < count; first = end, run++) {
            for (end = first + 1; end < count && keys[end] == keys[first];) end++;
            output[run] = detail::fold_range(input, first + 1, end, fold, detail::Item<In>(input[first]));
            unique[run] = keys[first];
          }
          *runs = run;
        });
  }
};

struct DeviceRunLengthEncode {
  template <class In, class Unique, class Lengths, class Count>
  static cudaError_t Encode(__TP_STORAGE, In input, Unique unique, Lengths lengths, Count runs, size_t count,
                            __TP_STREAM) {
    return DeviceReduce::ReduceByKey(storage, bytes, input, unique, ConstantInputIterator<size_t>(1), lengths,
                                     runs, Sum(), count, stream);
  }
};

struct DeviceScan {
  template <class Keys, class In, class Out, class Fold, class Same = Equality>
  static cudaError_t InclusiveScanByKey(__TP_STORAGE, Keys keys, In input, Out output, Fold fold,
                                        size_t count, Same same = {}, __TP_STREAM) {
    return detail::scan<true>(storage, bytes, keys, input, output, fold, detail::Item<In>{}, count, same,
                              stream);
  }
  template <class Keys, class In, class Out, class Fold, class T, class Same = Equality>
  static cudaError_t ExclusiveScanByKey(__TP_STORAGE, Keys keys, In input, Out output, Fold fold, T initial,
                                        size_t count, Same same = {}, __TP_STREAM) {
    return detail::scan<false>(storage, bytes, keys, input, output, fold, initial, count, same, stream);
  }
  template <class Keys, class In, class Out, class Same = Equality>
  static cudaError_t InclusiveSumByKey(__TP_STORAGE, Keys keys, In input, Out output, size_t count,
                                       Same same = {}, __TP_STREAM) {
    return InclusiveScanByKey(storage, bytes, keys, input, output, Sum(), count, same, stream);
  }
  template <class Keys, class In, class Out, class Same = Equality>
  static cudaError_t ExclusiveSumByKey(__TP_STORAGE, Keys keys, In input, Out output, size_t count,
                                       Same same = {}, __TP_STREAM) {
    return ExclusiveScanByKey(storage, bytes, keys, input, output, Sum(), detail::Item<In>{}, count, same,
                              stream);
  }
  template <class In, class Out, class Fold>
  static cudaError_t InclusiveScan(__TP_STORAGE, In input, Out output, Fold fold, size_t count, __TP_STREAM) {
    return InclusiveScanByKey(storage, bytes, ConstantInputIterator<int>(0), input, output, fold, count, {},
                              stream);
  }
  template <class In, class Out, class Fold, class T>
  static cudaError_t ExclusiveScan(__TP_STORAGE, In input, Out output, Fold fold, T initial, size_t count,
                                   __TP_STREAM) {
    return ExclusiveScanByKey(storage, bytes, ConstantInputIterator<int>(0), input, output, fold, initial,
                              count, {}, stream);
  }
  template <class In, class Out>
  static cudaError_t InclusiveSum(__TP_STORAGE, In input, Out output, size_t count, __TP_STREAM) {
    return InclusiveScan(storage, bytes, input, output, Sum(), count, stream);
  }
  template <class In, class Out>
  static cudaError_t ExclusiveSum(__TP_STORAGE, In input, Out output, size_t count, __TP_STREAM) {
    return ExclusiveScan(storage, bytes, input, output, Sum(), detail::Item<In>{}, count, stream);
  }
};

namespace detail {
// A partition puts the other items after those that it selects, in reverse.
template <bool kKeepsRest>
struct Selects {
  template <class In, class Flags, class Out, class Count>
  static cudaError_t Flagged(__TP_STORAGE, In input, Flags flags, Out output, Count selected, size_t count,
                             __TP_STREAM) {
    return detail::select(
        storage, bytes, input, output, selected, count, [=](size_t at) { return bool(flags[at]); }, stream,
        kKeepsRest);
  }
  template <class In, class Out, class Count, class Keep>
  static cudaError_t If(__TP_STORAGE, In input, Out output, Count selected, size_t count, Keep keep,
                        __TP_STREAM) {
    return detail::select(
        storage, bytes, input, output, selected, count, [=](size_t at) mutable { return keep(input[at]); },
        stream, kKeepsRest);
  }
};
}  // namespace detail

struct DevicePartition : detail::Selects<true> {};

struct DeviceSelect : detail::Selects<false> {
  template <class Keys, class In, class Unique, class Out, class Count>
  static cudaError_t UniqueByKey(__TP_STORAGE, Keys keys, In input, Unique unique, Out output, Count selected,
                                 size_t count, __TP_STREAM) {
    const auto is_first = [=](size_t at) { return at == 0 || !(keys[at] == keys[at - 1]); };
    const cudaError_t error =
        detail::select(storage, bytes, input, output, selected, count, is_first, stream);
    return error ? error : detail::select(storage, bytes, keys, unique, selected, count, is_first, stream);
  }
  template <class In, class Out, class Count>
  static cudaError_t Unique(__TP_STORAGE, In input, Out output, Count selected, size_t count, __TP_STREAM) {
    return detail::select(
        storage, bytes, input, output, selected, count,
        [=](size_t at) { return at == 0 || !(input[at] == input[at - 1]); }, stream);
  }
};

// Each sort takes separate outputs or DoubleBuffers, and after the count what its class adds.
#define __TP_SORTS(suffix, descending)                                                                     \
  template <class Key, class Value, class... Rest>                                                         \
  static cudaError_t SortPairs##suffix(__TP_STORAGE, const Key* keys, Key* sorted, const Value* values,    \
                                       Value* sorted_values, Rest... rest) {                               \
    return Self::sort(descending, storage, bytes, keys, sorted, values, sorted_values, rest...);           \
  }                                                                                                        \
  template <class Key, class... Rest>                                                                      \
  static cudaError_t SortKeys##suffix(__TP_STORAGE, const Key* keys, Key* sorted, Rest... rest) {          \
    return SortPairs##suffix(storage, bytes, keys, sorted, (const NullType*)nullptr, (NullType*)nullptr,   \
                             rest...);                                                                     \
  }                                                                                                        \
  template <class Key, class Value, class... Rest>                                                         \
  static cudaError_t SortPairs##suffix(__TP_STORAGE, DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values, \
                                       Rest... rest) {                                                     \
    return SortPairs##suffix(storage, bytes, keys.Current(), keys.Current(), values.Current(),             \
                             values.Current(), rest...);                                                   \
  }                                                                                                        \
  template <class Key, class... Rest>                                                                      \
  static cudaError_t SortKeys##suffix(__TP_STORAGE, DoubleBuffer<Key>& keys, Rest... rest) {               \
    return SortKeys##suffix(storage, bytes, keys.Current(), keys.Current(), rest...);                      \
  }

namespace detail {
template <class Self>
struct Sorts {
  __TP_SORTS(, false)
  __TP_SORTS(Descending, true)
};

// A literal 0 has lost its meaning as a stream by the time it gets here.
template <class Stream>
cudaStream_t as_stream(Stream stream) {
  if constexpr (std::is_integral_v<Stream>)
    return cudaStream_t(uintptr_t(stream));
  else
    return stream;
}
}  // namespace detail

#define __TP_SORTED                                                                                       \
  bool descending, __TP_STORAGE, const Key *keys, Key *sorted, const Value *values, Value *sorted_values, \
      size_t count

struct DeviceSegmentedRadixSort : detail::Sorts<DeviceSegmentedRadixSort> {
  template <class Key, class Value, class Begins, class Ends, class Stream = cudaStream_t>
  static cudaError_t sort(__TP_SORTED, size_t segments, Begins begins, Ends ends, int first_bit = 0,
                          int end_bit = 8 * sizeof(Key), Stream stream = {}) {
    return detail::radix_sort(descending, storage, bytes, keys, sorted, values, sorted_values, count,
                              segments, begins, ends, first_bit, end_bit, detail::as_stream(stream));
  }
};

struct DeviceSegmentedSort : detail::Sorts<DeviceSegmentedSort> {
  template <class Key, class Value, class Begins, class Ends, class Stream = cudaStream_t>
  static cudaError_t sort(__TP_SORTED, size_t segments, Begins begins, Ends ends, Stream stream = {}) {
    return DeviceSegmentedRadixSort::sort(descending, storage, bytes, keys, sorted, values, sorted_values,
                                          count, segments, begins, ends, 0, 8 * sizeof(Key), stream);
  }
};

struct DeviceRadixSort : detail::Sorts<DeviceRadixSort> {
  template <class Key, class Value, class... Rest>
  static cudaError_t sort(__TP_SORTED, Rest... rest) {
    return DeviceSegmentedRadixSort::sort(descending, storage, bytes, keys, sorted, values, sorted_values,
                                          count, 1, ConstantInputIterator<size_t>(0),
                                          ConstantInputIterator<size_t>(count), rest...);
  }
};

struct DeviceMergeSort {
  template <class Keys, class Values, class Less>
  static cudaError_t SortPairs(__TP_STORAGE, Keys keys, Values values, size_t count, Less less, __TP_STREAM) {
    return detail::run("cub::DeviceMergeSort", storage, bytes, stream,
                       {detail::writes(keys, count), detail::writes(values, count)},
                       [=] { detail::sort_range(keys, keys, values, values, 0, count, less); });
  }
  template <class Keys, class Less>
  static cudaError_t SortKeys(__TP_STORAGE, Keys keys, size_t count, Less less, __TP_STREAM) {
    return SortPairs(storage, bytes, keys, (NullType*)nullptr, count, less, stream);
  }
};

struct DeviceHistogram {
  template <class In, class Count, class Level>
  static cudaError_t HistogramEven(__TP_STORAGE, In samples, Count* bins, int levels, Level lowest,
                                   Level limit, size_t count, __TP_STREAM) {
    return detail::run("cub::DeviceHistogram", storage, bytes, stream,
                       {detail::reads(samples, count), detail::writes(bins, levels - 1)}, [=] {
                         std::fill_n(bins, levels - 1, 0);
                         for (size_t index = 0; index < count; index++)
                           if (const long double sample = samples[index]; sample >= lowest && sample < limit)
                             bins[size_t((sample - lowest) * (levels - 1) / ((long double)limit - lowest))]++;
                       });
  }
};

}  // namespace cub
