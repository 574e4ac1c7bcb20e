// The operators of float2 and its like, in place of HIP's own.
//
// CUDA's vectors have none, so programs define theirs, and HIP's would be ambiguous with those or be chosen
// before them. These take each operand through a conversion, so any operator of the program's is a better
// match.
#pragma once

#include <initializer_list>
#include <type_traits>

#define __TP_EACH_ELEMENT for (unsigned i = 0; i < rank; i++)
#define __TP_VECTOR_BINARY(op)                                                      \
  friend __HOST_DEVICE__ HIP_vector_type& operator op##=(__Target a, __Operand b) { \
    __TP_EACH_ELEMENT((T*)&a.vector)[i] op## = b[i];                                \
    return a.vector;                                                                \
  }                                                                                 \
  friend __HOST_DEVICE__ HIP_vector_type operator op(__Operand a, __Operand b) {    \
    __TP_EACH_ELEMENT a[i] op## = b[i];                                             \
    return a.vector();                                                              \
  }
#define __TP_VECTOR_UNARY(op)                                       \
  friend __HOST_DEVICE__ HIP_vector_type operator op(__Operand a) { \
    __TP_EACH_ELEMENT a[i] = op a[i];                               \
    return a.vector();                                              \
  }
#define __TP_VECTOR_STEP(op)                                            \
  friend __HOST_DEVICE__ HIP_vector_type& operator op(__Target a) {     \
    __TP_EACH_ELEMENT op((T*)&a.vector)[i];                             \
    return a.vector;                                                    \
  }                                                                     \
  friend __HOST_DEVICE__ HIP_vector_type operator op(__Target a, int) { \
    const HIP_vector_type before = a.vector;                            \
    __TP_EACH_ELEMENT op((T*)&a.vector)[i];                             \
    return before;                                                      \
  }

// In the body of HIP_vector_type<T, rank>.
#define __TP_VECTOR_OPERATORS                                                                                \
  /* For `uint1 x = {1}`, as HIP's constructor from one number is explicit. */                               \
  template <unsigned kRank = rank, std::enable_if_t<kRank == 1, int> = 0>                                    \
  __HOST_DEVICE__ constexpr HIP_vector_type(std::initializer_list<T> one) : HIP_vector_type(*one.begin()) {} \
  struct __Target {                                                                                          \
    HIP_vector_type& vector;                                                                                 \
    __HOST_DEVICE__ __Target(HIP_vector_type& vector) : vector(vector) {}                                    \
  };                                                                                                         \
  struct __Operand {                                                                                         \
    T elements[rank];                                                                                        \
    __HOST_DEVICE__ __Operand(const HIP_vector_type& vector) {                                               \
      __TP_EACH_ELEMENT elements[i] = ((const T*)&vector)[i];                                                \
    }                                                                                                        \
    template <class U, std::enable_if_t<std::is_convertible<U, T>::value, int> = 0>                          \
    __HOST_DEVICE__ __Operand(U scalar) {                                                                    \
      __TP_EACH_ELEMENT elements[i] = scalar;                                                                \
    }                                                                                                        \
    __HOST_DEVICE__ T& operator[](unsigned i) { return elements[i]; }                                        \
    __HOST_DEVICE__ HIP_vector_type vector() const {                                                         \
      HIP_vector_type made;                                                                                  \
      __TP_EACH_ELEMENT((T*)&made)[i] = elements[i];                                                         \
      return made;                                                                                           \
    }                                                                                                        \
  };                                                                                                         \
  friend __HOST_DEVICE__ bool operator==(__Operand a, __Operand b) {                                         \
    __TP_EACH_ELEMENT if (a[i] != b[i]) return false;                                                        \
    return true;                                                                                             \
  }                                                                                                          \
  friend __HOST_DEVICE__ bool operator!=(__Operand a, __Operand b) { return !operator==(a, b); }             \
  __TP_VECTOR_BINARY(+)                                                                                      \
  __TP_VECTOR_BINARY(-)                                                                                      \
  __TP_VECTOR_BINARY(*)                                                                                      \
  __TP_VECTOR_BINARY(/)                                                                                      \
  __TP_VECTOR_BINARY(%)                                                                                      \
  __TP_VECTOR_BINARY(&)                                                                                      \
  __TP_VECTOR_BINARY(|)                                                                                      \
  __TP_VECTOR_BINARY(^)                                                                                      \
  __TP_VECTOR_BINARY(<<)                                                                                     \
  __TP_VECTOR_BINARY(>>)                                                                                     \
  __TP_VECTOR_UNARY(-)                                                                                       \
  __TP_VECTOR_UNARY(~)                                                                                       \
  __TP_VECTOR_STEP(++)                                                                                       \
  __TP_VECTOR_STEP(--)
