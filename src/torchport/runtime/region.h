// The bytes that a strided view touches.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

namespace tp {

class Region {
 public:
  Region(const void* first, size_t bytes);
  // Strides count elements and are not negative.
  Region(const void* first, size_t element_bytes, c10::IntArrayRef sizes, c10::IntArrayRef strides);

  uintptr_t begin() const { return begin_; }
  uintptr_t end() const { return end_; }
  bool empty() const { return begin_ == end_; }
  bool dense() const { return axes_.size() == 1; }

  // Exact, except that a search of more than kMaxSteps answers no.
  bool overlaps(const Region& other) const;
  // May answer no for a true subset with gaps.
  bool covers(const Region& other) const;

  struct Axis {
    int64_t stride, last;  // its offsets are 0, stride, ... last * stride bytes
    bool operator==(const Axis&) const = default;
  };

  c10::ArrayRef<Axis> axes() const { return axes_; }

 private:
  static void simplify(c10::SmallVectorImpl<Axis>&);

  uintptr_t begin_, end_;
  c10::SmallVector<Axis, 3> axes_;  // by rising stride; the first has a stride of one byte
};

}  // namespace tp
