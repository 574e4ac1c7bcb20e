// The stand-ins for solvers compute in complex doubles, with the LAPACK inside PyTorch's CPU library.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "computing.h"

// Fortran takes every argument by its address.
inline void lapack(const char* name, auto... arguments) {
  static void* const library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  const auto address = [](auto& value) -> const void* {
    if constexpr (std::is_pointer_v<std::remove_reference_t<decltype(value)>>)
      return value;
    else
      return &value;
  };
  reinterpret_cast<void (*)(decltype(address(arguments))...)>(dlsym(library, name))(address(arguments)...);
}

inline hipDataType real_of(hipDataType type) {
  return type == HIP_C_32F ? HIP_R_32F : type == HIP_C_64F ? HIP_R_64F : type;
}

// Column-major, in device memory.
struct Matrix {
  const void* data;
  hipDataType type;
  int rows, columns, lead;

  bool is_valid() const {
    return rows > 0 && columns > 0 && lead >= rows &&
           is_device_memory(data, (int64_t{lead} * (columns - 1) + rows) * size_of(type));
  }
  Matrix member(int i) const {
    return at(static_cast<const char*>(data) + int64_t{i} * lead * columns * size_of(type));
  }
  Matrix at(const void* other) const { return {other, type, rows, columns, lead}; }
  std::vector<Number> read() const {
    std::vector<Number> values;
    for (int column = 0; column < columns; column++)
      for (int row = 0; row < rows; row++) values.push_back(load(data, type, column * lead + row));
    return values;
  }
  void write(const auto& values) const {
    for (int column = 0; column < columns; column++)
      for (int row = 0; row < rows; row++)
        store(const_cast<void*>(data), type, column * lead + row, values[column * rows + row]);
  }
};

inline void factor_lu(Matrix a, int* pivots, int* info) {
  auto values = a.read();
  lapack("zgetrf_", a.rows, a.columns, values.data(), a.rows, pivots, info);
  a.write(values);
}

inline void factor_qr(Matrix a, void* tau) {
  const int count = std::min(a.rows, a.columns);
  std::vector<Number> values = a.read(), taus(count), work(a.columns);
  lapack("zgeqrf_", a.rows, a.columns, values.data(), a.rows, taus.data(), work.data(), a.columns, 0);
  a.write(values);
  Matrix{tau, a.type, count, 1, count}.write(taus);
}
