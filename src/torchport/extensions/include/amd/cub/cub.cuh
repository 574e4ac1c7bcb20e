// CUB on AMD. Most of its names are translated to hipCUB's: see `_OUR_CUB` in lowering/translated.py.
#pragma once

#include <torchport/cub_neighbours.h>

#include <hipcub/hipcub.hpp>
#include <rocprim/iterator/constant_iterator.hpp>
#include <rocprim/iterator/counting_iterator.hpp>
#include <rocprim/iterator/discard_iterator.hpp>
#include <rocprim/iterator/transform_iterator.hpp>

namespace cub {

// hipCUB 5 has dropped these four.
template <class T, class Offset = ptrdiff_t>
using ConstantInputIterator = rocprim::constant_iterator<T, Offset>;
template <class T, class Offset = ptrdiff_t>
using CountingInputIterator = rocprim::counting_iterator<T, Offset>;
template <class Offset = ptrdiff_t>
using DiscardOutputIterator = rocprim::discard_iterator;
template <class T, class Function, class Iterator, class Offset = ptrdiff_t>
using TransformInputIterator = rocprim::transform_iterator<Iterator, Function, T>;

using hipcub::CachingDeviceAllocator, hipcub::DevicePartition, hipcub::DoubleBuffer, hipcub::FutureValue;
using hipcub::DeviceHistogram, hipcub::DeviceMergeSort, hipcub::DeviceRadixSort, hipcub::DeviceReduce,
    hipcub::DeviceRunLengthEncode, hipcub::DeviceScan, hipcub::DeviceSegmentedRadixSort,
    hipcub::DeviceSegmentedReduce, hipcub::DeviceSegmentedSort, hipcub::DeviceSelect;

}  // namespace cub
