// Cooperative groups, on logical warps.
#pragma once

#include <cuda_runtime.h>
#include <torchport/logical_warp.h>

#define _COOPERATIVE_GROUPS_H_
#define __TP_PLACE const char *file = __builtin_FILE(), int line = __builtin_LINE()

namespace cooperative_groups {

struct thread_block {
  __TP_WARP static void sync(__TP_PLACE) { __tp::barrier(file, line); }
  __TP_WARP static unsigned thread_rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  __TP_WARP static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  __TP_WARP static unsigned size() { return num_threads(); }
  __TP_WARP static dim3 group_index() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
  __TP_WARP static dim3 thread_index() { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
  __TP_WARP static dim3 dim_threads() { return {blockDim.x, blockDim.y, blockDim.z}; }
  __TP_WARP static dim3 group_dim() { return dim_threads(); }
};

struct grid_group {
  using Count = unsigned long long;
  __TP_WARP static bool is_valid() { return true; }
  __TP_WARP static void sync(__TP_PLACE) { __tp::sync_grid(); }
  __TP_WARP static Count block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + Count(gridDim.y) * blockIdx.z);
  }
  __TP_WARP static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  __TP_WARP static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  __TP_WARP static Count num_threads() { return num_blocks() * thread_block::size(); }
  __TP_WARP static Count size() { return num_threads(); }
  __TP_WARP static dim3 block_index() { return thread_block::group_index(); }
  __TP_WARP static dim3 dim_blocks() { return {gridDim.x, gridDim.y, gridDim.z}; }
  __TP_WARP static dim3 group_dim() { return dim_blocks(); }
};

// What groups within a warp share. `Group` has lanes(), lane_of(rank) and by_rank(logical lanes).
template <class Group>
struct lanes_of_a_warp {
  __TP_WARP void sync(__TP_PLACE) const { __tp::wave::sync(group().lanes()); }
  __TP_WARP int any(int yes) const { return votes(yes) != 0; }
  __TP_WARP int all(int yes) const { return votes(!yes) == 0; }
  __TP_WARP unsigned ballot(int yes) const { return group().by_rank(votes(yes)); }
  template <class T>
  __TP_WARP T shfl(T value, unsigned rank) const {
    return __tp::read_lane(group().lanes(), value, group().lane_of(rank % group().size()));
  }
  template <class T>
  __TP_WARP T shfl_down(T value, unsigned delta) const {
    const unsigned rank = group().thread_rank();
    return shfl(value, rank + delta < group().size() ? rank + delta : rank);
  }
  template <class T>
  __TP_WARP T shfl_up(T value, unsigned delta) const {
    const unsigned rank = group().thread_rank();
    return shfl(value, rank >= delta ? rank - delta : rank);
  }
  template <class T>
  __TP_WARP unsigned match_any(T value) const {
    return group().by_rank(matching(value));
  }
  template <class T>
  __TP_WARP unsigned match_all(T value, int& same) const {
    same = matching(value) == votes(true);
    return same ? ballot(true) : 0;
  }

  __TP_WARP __tp::Lanes votes(bool yes) const { return __tp::vote(group().lanes(), yes); }
  template <class T>
  __TP_WARP __tp::Lanes matching(T value) const {
    return __tp::match(group().lanes(), value);
  }

 private:
  __TP_WARP const Group& group() const { return *static_cast<const Group*>(this); }
};

class coalesced_group : public lanes_of_a_warp<coalesced_group> {
 public:
  __TP_WARP explicit coalesced_group(__tp::Lanes members, unsigned rank = 0, unsigned count = 1)
      : members_(members), rank_(rank), count_(count) {}
  __TP_WARP unsigned num_threads() const { return __builtin_popcountll(members_); }
  __TP_WARP unsigned size() const { return num_threads(); }
  __TP_WARP unsigned thread_rank() const {
    return __builtin_popcountll(members_ & ((1ull << __tp::logical_lane()) - 1));
  }
  __TP_WARP unsigned meta_group_rank() const { return rank_; }
  __TP_WARP unsigned meta_group_size() const { return count_; }

  __TP_WARP __tp::Lanes lanes() const { return members_ << __tp::first_lane(); }
  __TP_WARP unsigned lane_of(unsigned rank) const {
    __tp::Lanes left = members_;
    while (rank--) left &= left - 1;
    return __builtin_ctzll(left);
  }
  __TP_WARP unsigned by_rank(__tp::Lanes chosen) const {
    unsigned ranks = 0, rank = 0;
    for (__tp::Lanes left = members_; left; left &= left - 1)
      ranks |= unsigned((chosen & left & -left) != 0) << rank++;
    return ranks;
  }

 private:
  __tp::Lanes members_;
  unsigned rank_, count_;
};

template <unsigned kSize, class Parent = void>
class thread_block_tile : public lanes_of_a_warp<thread_block_tile<kSize, Parent>> {
  static_assert(kSize <= 32 && (kSize & (kSize - 1)) == 0,
                "torchport has tiles of 1, 2, 4, 8, 16 and 32 threads");

 public:
  __TP_WARP thread_block_tile(unsigned rank, unsigned count) : rank_(rank), count_(count) {}
  template <class Other>
  __TP_WARP thread_block_tile(const thread_block_tile<kSize, Other>& other)
      : rank_(other.meta_group_rank()), count_(other.meta_group_size()) {}
  __TP_WARP static constexpr unsigned num_threads() { return kSize; }
  __TP_WARP static constexpr unsigned size() { return kSize; }
  __TP_WARP static unsigned thread_rank() { return thread_block::thread_rank() % kSize; }
  __TP_WARP unsigned meta_group_rank() const { return rank_; }
  __TP_WARP unsigned meta_group_size() const { return count_; }
  template <class T>
  __TP_WARP T shfl_xor(T value, unsigned bits) const {
    return this->shfl(value, thread_rank() ^ bits);
  }

  __TP_WARP static __tp::Lanes lanes() { return __tp::segment(kSize); }
  __TP_WARP static unsigned lane_of(unsigned rank) { return (__tp::logical_lane() & -kSize) + rank; }
  __TP_WARP static unsigned by_rank(__tp::Lanes chosen) { return chosen >> lane_of(0); }

 private:
  unsigned rank_, count_;
};

// Any group but a grid, chosen at run time.
class thread_group {
 public:
  __TP_WARP thread_group(const thread_block& block) : rank_(block.thread_rank()), size_(block.size()) {}
  template <class Group, class = decltype(&Group::lanes)>
  __TP_WARP thread_group(const Group& group)
      : lanes_(group.lanes()), rank_(group.thread_rank()), size_(group.size()) {}
  __TP_WARP thread_group(__tp::Lanes lanes, unsigned rank, unsigned size)
      : lanes_(lanes), rank_(rank), size_(size) {}
  __TP_WARP void sync(__TP_PLACE) const {
    lanes_ ? void(__tp::wave::sync(lanes_)) : __tp::barrier(file, line);
  }
  __TP_WARP unsigned long long thread_rank() const { return rank_; }
  __TP_WARP unsigned long long num_threads() const { return size_; }
  __TP_WARP unsigned long long size() const { return size_; }

 private:
  __tp::Lanes lanes_ = 0;
  unsigned rank_, size_;
};

__TP_WARP thread_block this_thread_block() { return {}; }
__TP_WARP grid_group this_grid() { return {}; }
__TP_WARP thread_block_tile<1> this_thread() { return {0, 1}; }
__TP_WARP coalesced_group coalesced_threads(unsigned line = __builtin_LINE()) {
  return coalesced_group(__tp::to_logical(__tp::wave::active(line)));
}

template <unsigned kSize, class Parent>
__TP_WARP thread_block_tile<kSize, Parent> tiled_partition(const Parent& parent) {
  return {unsigned(parent.thread_rank() / kSize), unsigned((parent.size() + kSize - 1) / kSize)};
}
__TP_WARP thread_group tiled_partition(const thread_group& parent, unsigned size) {
  return {__tp::segment(size), unsigned(parent.thread_rank() % size), size};
}
__TP_WARP coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  const unsigned tile = parent.thread_rank() / size;
  return coalesced_group(parent.matching(tile), tile, (parent.size() + size - 1) / size);
}
template <class Group, class Label>
__TP_WARP coalesced_group labeled_partition(const Group& parent, Label label) {
  return coalesced_group(parent.matching(label));
}
template <class Group>
__TP_WARP coalesced_group binary_partition(const Group& parent, bool side) {
  const __tp::Lanes everyone = parent.votes(true), chosen = parent.votes(side);
  return coalesced_group(side ? chosen : everyone & ~chosen);
}

template <class Group>
__TP_WARP void sync(const Group& group, __TP_PLACE) {
  group.sync(file, line);
}
template <class Group>
__TP_WARP auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
__TP_WARP auto group_size(const Group& group) {
  return group.size();
}
template <class Group, class Function, class... Arguments>
__TP_WARP void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}

#define __TP_FOLD(name, value)                               \
  template <class T>                                         \
  struct name {                                              \
    __TP_WARP T operator()(T a, T b) const { return value; } \
  };
__TP_FOLD(plus, a + b)
__TP_FOLD(less, b < a ? b : a)
__TP_FOLD(greater, a < b ? b : a)
__TP_FOLD(bit_and, a& b)
__TP_FOLD(bit_or, a | b)
__TP_FOLD(bit_xor, a ^ b)

template <class Group, class T, class Fold = plus<T>>
__TP_WARP T inclusive_scan(const Group& group, T value, Fold fold = {}) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2)
    if (const T earlier = group.shfl_up(value, delta); group.thread_rank() >= delta)
      value = fold(earlier, value);
  return value;
}
template <class Group, class T, class Fold = plus<T>>
__TP_WARP T exclusive_scan(const Group& group, T value, Fold fold = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, fold), 1);
  return group.thread_rank() ? earlier : T{};
}
template <class T, class Fold>
__TP_WARP T reduce(const coalesced_group& group, T value, Fold fold) {
  return group.shfl(inclusive_scan(group, value, fold), group.size() - 1);
}
template <unsigned kSize, class Parent, class T, class Fold>
__TP_WARP T reduce(const thread_block_tile<kSize, Parent>& group, T value, Fold fold) {
  for (unsigned bit = kSize / 2; bit; bit /= 2) value = fold(value, group.shfl_xor(value, bit));
  return value;
}

// The copy is done at once, so waiting for it is a barrier.
template <class Group, class T>
__TP_WARP void memcpy_async(const Group& group, T* to, const T* from, size_t bytes) {
  for (size_t byte = group.thread_rank(); byte < bytes; byte += group.size()) {
    ((char*)to)[byte] = ((const char*)from)[byte];
    __TP_NOTE(note_copy((char*)to + byte, from, 1, 1));
  }
  __TP_NOTE(note_commit());
}
template <class Group, class T>
__TP_WARP void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  memcpy_async(group, to, from, sizeof(T) * (room < count ? room : count));
}
template <unsigned kStagesLeft, class Group>
__TP_WARP void wait_prior(const Group& group, __TP_PLACE) {
  __TP_NOTE(note_wait(kStagesLeft));
  group.sync(file, line);
}
template <class Group>
__TP_WARP void wait(const Group& group, __TP_PLACE) {
  wait_prior<0>(group, file, line);
}

}  // namespace cooperative_groups
