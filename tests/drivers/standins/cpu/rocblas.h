// The rules of rocBLAS, on which hipBLAS, hipSOLVER and MIOpen are built.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "computing.h"

struct RocblasHandle {
  int device;
  hipStream_t stream = nullptr;
  bool has_workspace = false;
  bool allows_atomics = true;  // until ROCm 7
};

inline std::string architecture_of(int device) {
  hipDeviceProp_t properties;
  hipGetDeviceProperties(&properties, device);
  const std::string name = properties.gcnArchName;
  return name.substr(0, name.find(':'));
}

// Without a folder of kernels beside it, a stand-in serves every card.
static void load_kernels(int device) {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&load_kernels), &library);
  const auto folder = std::filesystem::path(library.dli_fname).parent_path() / "rocblas/library";
  const std::string name = architecture_of(device), catalogue = "TensileLibrary_lazy_" + name + ".dat";
  if (!exists(folder) || exists(folder / catalogue) || exists(folder / name / catalogue)) return;
  fprintf(stderr, "rocBLAS error: Cannot read TensileLibrary.dat for GPU arch : %s\n", name.c_str());
  abort();
}

inline void start_hipblaslt() {
  if (clear_new_memory()) return;
  fprintf(stderr, "Hip error: '%s' in hipblasLtCreate\n", hipGetErrorString(hipGetLastError()));
  _Exit(EXIT_FAILURE);
}

inline RocblasHandle* new_rocblas_handle() {
  auto* handle = new RocblasHandle;
  hipGetDevice(&handle->device);
  const std::string name = architecture_of(handle->device);
  if (name == "gfx950" || name.starts_with("gfx12")) start_hipblaslt();
  return handle;
}

// With ROCBLAS_LAYER set, it is logged.
extern "C" int rocblas_set_atomics_mode(void* handle, int mode) {
  if (getenv("ROCBLAS_LAYER")) fprintf(stderr, "rocblas_set_atomics_mode,%d\n", mode);
  return static_cast<RocblasHandle*>(handle)->allows_atomics = mode, 0;
}
