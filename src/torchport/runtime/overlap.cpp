// Comparing regions, which only the checker does.
#include <numeric>

#include "runtime/region.h"

namespace tp {
namespace {

using Axis = Region::Axis;
constexpr int kMaxSteps = 100'000;

// Is `target` the sum of one offset from each axis? Tries the coarsest axis first.
bool reachable(c10::ArrayRef<Axis> axes, int64_t target, int& steps) {
  if (axes.empty()) return target == 0;
  const Axis coarse = axes.back();
  const auto finer = axes.slice(0, axes.size() - 1);
  int64_t reach = 0, divisor = coarse.stride;
  for (const Axis& axis : finer) {
    reach += axis.stride * axis.last;
    if (axis.last) divisor = std::gcd(divisor, axis.stride);
  }
  if (target % divisor) return false;
  const int64_t first = target > reach ? (target - reach + coarse.stride - 1) / coarse.stride : 0;
  const int64_t last = std::min(coarse.last, target / coarse.stride);
  for (int64_t index = first; index <= last && steps++ < kMaxSteps; index++)
    if (reachable(finer, target - index * coarse.stride, steps)) return true;
  return false;
}

}  // namespace

bool Region::overlaps(const Region& other) const {
  if (empty() || other.empty() || begin_ >= other.end_ || other.begin_ >= end_) return false;
  if (dense() && other.dense()) return true;
  // A view's offsets are symmetric, so the other's bytes are its last byte minus each offset.
  // They meet ours if one offset of each adds up to the distance between those two ends.
  c10::SmallVector<Axis, 6> both(axes_.begin(), axes_.end());
  both.append(other.axes_.begin(), other.axes_.end());
  simplify(both);
  int steps = 0;
  return reachable(both, other.end_ - 1 - begin_, steps);
}

bool Region::covers(const Region& other) const {
  return dense() ? begin_ <= other.begin_ && other.end_ <= end_
                 : begin_ == other.begin_ && axes_ == other.axes_;
}

}  // namespace tp
