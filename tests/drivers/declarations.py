"""Comparing our declarations of a vendor's calls with the vendor's own, as C++ is compiled."""

# Two declarations are interchangeable if each parameter and the result agree in size and in kind.
SAME_SHAPE = """
#include <cstddef>
#include <type_traits>
template <class T>
constexpr size_t shape = sizeof(T) * 4 + std::is_pointer_v<T> * 2 + std::is_floating_point_v<T>;
template <> constexpr size_t shape<void> = 0;
template <class R, class... A, class S, class... B>
constexpr bool same_shape(R (*)(A...), S (*)(B...)) requires(sizeof...(A) == sizeof...(B)) {
  return shape<R> == shape<S> && ((shape<A> == shape<B>) && ...);
}
"""
