// The plainest headers of libcu++, where that is not to be had. Kernels may call what is constexpr in C++'s
// own.
#pragma once

#include <torchport/c_math.h>

#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cuda::std {
using namespace ::std;
}
