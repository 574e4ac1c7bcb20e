// The small types of Thrust that kernels use. Its algorithms are lacking, so only a use of one stops the
// build.
#pragma once

#include <cuda_runtime.h>
#include <thrust/complex.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <tuple>
#include <utility>

namespace thrust {

using std::divides, std::equal_to, std::greater, std::less, std::minus, std::multiplies, std::negate,
    std::plus;
using std::get, std::make_pair, std::make_tuple, std::pair, std::tie, std::tuple, std::tuple_element,
    std::tuple_size;
using std::make_reverse_iterator, std::max, std::min, std::reverse_iterator;

template <class T>
__host__ __device__ void swap(T& a, T& b) {
  const T kept = a;
  a = b, b = kept;
}

}  // namespace thrust
