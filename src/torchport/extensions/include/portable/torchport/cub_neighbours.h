// CUB's classes that look at the item before or after, and its sort within a warp.
#pragma once

#include <torchport/cub_block.h>

namespace cub {
namespace detail {

template <class T, int kX, int kY, int kZ>
class BlockNeighbours : public BlockClass<T[2][kX * kY * kZ], kX, kY, kZ> {
 public:
  using BlockNeighbours::BlockClass::BlockClass;

 protected:
  // Calls `visit(item, value, neighbour)`, with a null neighbour at the end of a tile that has no `beyond`.
  template <int kStep, int kItems, class Visit>
  __TP_WARP void with_neighbours(const T (&input)[kItems], const T* beyond, Visit visit) {
    T items[kItems];  // the output may be the input
    for (int item = 0; item < kItems; item++) items[item] = input[item];
    T* const edges = this->shared[kStep > 0];
    edges[this->thread] = items[kStep > 0 ? 0 : kItems - 1];
    __syncthreads();
    const unsigned other = this->thread + kStep;
    const T* const outer = other < this->kThreads ? edges + other : beyond;
    for (int item = 0; item < kItems; item++)
      visit(item, items[item], unsigned(item + kStep) < kItems ? &items[item + kStep] : outer);
  }
};

// The test may also take the index of the later item.
template <class Differ, class T>
__TP_WARP bool differ(Differ& test, const T& a, const T& b, int index) {
  if constexpr (std::is_invocable_v<Differ&, const T&, const T&, int>)
    return test(a, b, index);
  else
    return test(a, b);
}

}  // namespace detail

template <class T, int kX, int kY = 1, int kZ = 1, int = 0>
class BlockDiscontinuity : public detail::BlockNeighbours<T, kX, kY, kZ> {
 public:
  using BlockDiscontinuity::BlockNeighbours::BlockNeighbours;

#define __TP_FLAGS(name, step)                                                          \
  template <int kItems, class Flag, class Differ>                                       \
  __TP_WARP void name(Flag(&flags)[kItems], T(&input)[kItems], Differ test) {           \
    flag<step>(flags, input, test, nullptr);                                            \
  }                                                                                     \
  template <int kItems, class Flag, class Differ>                                       \
  __TP_WARP void name(Flag(&flags)[kItems], T(&input)[kItems], Differ test, T beyond) { \
    flag<step>(flags, input, test, &beyond);                                            \
  }
  __TP_FLAGS(FlagHeads, -1)
  __TP_FLAGS(FlagTails, 1)

#define __TP_BOTH_FLAGS(heads_with, tails_with, before, after)                                     \
  template <int kItems, class Flag, class Differ>                                                  \
  __TP_WARP void FlagHeadsAndTails(Flag(&heads)[kItems] __TP_LISTED heads_with,                    \
                                   Flag(&tails)[kItems] __TP_LISTED tails_with, T(&input)[kItems], \
                                   Differ test) {                                                  \
    flag<-1>(heads, input, test, before), flag<1>(tails, input, test, after);                      \
  }
#define __TP_LISTED(...) __VA_ARGS__
  __TP_BOTH_FLAGS((), (), nullptr, nullptr)
  __TP_BOTH_FLAGS((, T before), (), &before, nullptr)
  __TP_BOTH_FLAGS((), (, T after), nullptr, &after)
  __TP_BOTH_FLAGS((, T before), (, T after), &before, &after)

 private:
  template <int kStep, int kItems, class Flag, class Differ>
  __TP_WARP void flag(Flag (&flags)[kItems], T (&input)[kItems], Differ test, const T* beyond) {
    this->template with_neighbours<kStep>(input, beyond, [&](int item, const T& own, const T* other) {
      const int later = this->thread * kItems + item + (kStep > 0);
      flags[item] = !other || detail::differ(test, kStep > 0 ? own : *other, kStep > 0 ? *other : own, later);
    });
  }
};

template <class T, int kX, int kY = 1, int kZ = 1, int = 0>
class BlockAdjacentDifference : public detail::BlockNeighbours<T, kX, kY, kZ> {
 public:
  using BlockAdjacentDifference::BlockNeighbours::BlockNeighbours;

#define __TP_SUBTRACT(name, step, valid, beyond, ...)                                           \
  template <int kItems, class Out, class Subtract>                                              \
  __TP_WARP void name(T(&input)[kItems], Out(&output)[kItems], Subtract minus, ##__VA_ARGS__) { \
    subtract<step>(input, output, minus, valid, beyond);                                        \
  }
  __TP_SUBTRACT(SubtractLeft, -1, 1 << 30, nullptr)
  __TP_SUBTRACT(SubtractLeft, -1, 1 << 30, &before, T before)
  __TP_SUBTRACT(SubtractLeftPartialTile, -1, valid, nullptr, int valid)
  __TP_SUBTRACT(SubtractLeftPartialTile, -1, valid, &before, int valid, T before)
  __TP_SUBTRACT(SubtractRight, 1, 1 << 30, nullptr)
  __TP_SUBTRACT(SubtractRight, 1, 1 << 30, &after, T after)
  __TP_SUBTRACT(SubtractRightPartialTile, 1, valid - 1, nullptr, int valid)

 private:
  template <int kStep, int kItems, class Out, class Subtract>
  __TP_WARP void subtract(T (&input)[kItems], Out (&output)[kItems], Subtract minus, int valid,
                          const T* beyond) {
    this->template with_neighbours<kStep>(input, beyond, [&](int item, const T& own, const T* other) {
      output[item] = other && this->thread * kItems + item < valid ? Out(minus(own, *other)) : Out(own);
    });
  }
};

// Each item counts those that go before it.
template <class Key, int kItems, int kLanes = 32, class Value = NullType, int = 0>
class WarpMergeSort : detail::WarpClass<kLanes> {
  static constexpr int kCount = kItems * kLanes;

 public:
  struct TempStorage : Uninitialized<detail::SortStorage<Key, Value, kCount>> {};
  __TP_WARP WarpMergeSort(TempStorage& storage) : shared_(storage.Alias()) {}

  template <class Less>
  __TP_WARP void Sort(Key (&keys)[kItems], Less less, int valid = kCount, Key = {}) {
    sort(keys, nullptr, less, valid);
  }
  template <class Less>
  __TP_WARP void Sort(Key (&keys)[kItems], Value (&values)[kItems], Less less, int valid = kCount, Key = {}) {
    sort(keys, values, less, valid);
  }
  template <class... Arguments>
  __TP_WARP void StableSort(Arguments&&... arguments) {
    Sort(arguments...);
  }

 private:
  template <class Less>
  __TP_WARP void sort(Key (&keys)[kItems], Value* values, Less less, int valid) {
    int places[kItems];
    const int first = this->lane * kItems;
    Key* const tile = shared_.keys.Alias();
    for (int item = 0; item < kItems; item++) tile[first + item] = keys[item];
    wait();
    for (int item = 0; item < kItems; item++) {
      const int own = first + item;
      places[item] = own < valid ? 0 : own;
      for (int other = 0; own < valid && other < valid; other++)
        places[item] += other < own ? !less(keys[item], tile[other]) : less(tile[other], keys[item]);
    }
    move(keys, tile, places);
    if (values) move(values, shared_.values.Alias(), places);
  }
  template <class T>
  __TP_WARP void move(T* items, T* tile, const int* places) {
    wait();
    for (int item = 0; item < kItems; item++) tile[places[item]] = items[item];
    wait();
    for (int item = 0; item < kItems; item++) items[item] = tile[this->lane * kItems + item];
  }
  __TP_WARP void wait() { __syncwarp(detail::lanes_of(this->mask) >> __tp::first_lane()); }

  detail::SortStorage<Key, Value, kCount>& shared_;
};

}  // namespace cub
