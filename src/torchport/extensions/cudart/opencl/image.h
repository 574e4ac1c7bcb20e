// What a .cu file's object holds for the device. lowering/spirv/image.py writes it.
#pragma once

#include <map>
#include <mutex>

#include "drivers/opencl/spirv_table.h"
#include "extensions/cudart/own/device.h"

namespace __tp {

const tp::opencl::SpirvTable& driver();

struct Kernel {
  struct Parameter {
    size_t bytes;
    bool is_pointer;
  };
  struct Need {
    std::string feature, place;
  };

  bool needs(std::string_view feature) const;

  struct Image* image;
  std::string name;
  unsigned most_threads;  // 0 without __launch_bounds__
  size_t static_shared_bytes;
  bool can_fail, spins;
  std::vector<Parameter> parameters;
  std::vector<Need> all_needs;
  std::string_view module;
  std::map<std::pair<int, bool>, void*> loaded;  // by device, and whether its blocks are flat
};

struct Image {
  explicit Image(const char* data);

  char* variables_on(int device);  // made at first use
  uint32_t first_fault();

  std::string_view initial_values;
  std::map<std::string_view, size_t> offsets;  // of the variables
  std::vector<std::pair<cudaError_t, std::string>> faults;
  std::map<std::string_view, Kernel> kernels;

 private:
  std::mutex mutex_;
  std::map<int, char*> variables_;
  uint32_t first_fault_ = 0;
};

Kernel* find_kernel(const void* handle);  // null if no file has registered it

}  // namespace __tp
