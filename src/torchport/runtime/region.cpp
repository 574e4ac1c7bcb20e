#include "runtime/region.h"

#include <algorithm>

namespace tp {

// Sorts by stride, and folds each axis into a finer one where together they leave no gap.
void Region::simplify(c10::SmallVectorImpl<Axis>& axes) {
  std::stable_sort(axes.begin(), axes.end(),
                   [](const Axis& a, const Axis& b) { return a.stride < b.stride; });
  size_t kept = 0;
  for (size_t next = 1; next < axes.size(); next++) {
    Axis& fine = axes[kept];
    const Axis coarse = axes[next];
    if (coarse.stride % fine.stride == 0 && coarse.stride / fine.stride <= fine.last + 1)
      fine.last += coarse.stride / fine.stride * coarse.last;
    else
      axes[++kept] = coarse;
  }
  axes.resize(kept + 1);
}

Region::Region(const void* first, size_t bytes) : Region(first, bytes, {}, {}) {}

Region::Region(const void* first, size_t element_bytes, c10::IntArrayRef sizes, c10::IntArrayRef strides)
    : begin_(reinterpret_cast<uintptr_t>(first)), end_(begin_), axes_{{1, int64_t(element_bytes) - 1}} {
  if (element_bytes == 0 || std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return;
  for (size_t axis = sizes.size(); axis-- > 0;)
    if (sizes[axis] > 1 && strides[axis])
      axes_.push_back({strides[axis] * int64_t(element_bytes), sizes[axis] - 1});
  simplify(axes_);
  end_++;
  for (const Axis& axis : axes_) end_ += axis.stride * axis.last;
}

}  // namespace tp
