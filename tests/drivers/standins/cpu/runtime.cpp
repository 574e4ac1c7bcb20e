// libamdhip64 on the CPU: the simulator's runtime, but a module is a shared library, which the stand-in for
// hipRTC has made. STANDIN_DEVICES, STANDIN_ARCHITECTURE and STANDIN_SECOND_ARCHITECTURE describe the cards.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include "drivers/hip/simulator/runtime/devices.cpp"
#include "drivers/hip/simulator/runtime/graphs.cpp"
#include "drivers/hip/simulator/runtime/memory.cpp"
#include "drivers/hip/simulator/runtime/streams.cpp"
#include "wavefronts.h"

static std::string setting(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

const Cards& tp::simulator::cards() {
  static thread_local Cards& cards = *new Cards;  // read at each call, as tests change the variables
  const std::string architecture = setting("STANDIN_ARCHITECTURE", "gfx942:sramecc+:xnack-");
  const bool is_cdna = architecture.starts_with("gfx9");
  return cards = {.count = std::stoi(setting("STANDIN_DEVICES", "1")),
                  .name = "HIP stand-in on the CPU",
                  .architecture = architecture,
                  .major = is_cdna ? 9 : 11,
                  .lanes = is_cdna ? 64 : 32,
                  .multiprocessors = 4,
                  .lds_bytes = 65536,
                  .memory_bytes = size_t{8} << 30,
                  .other_architectures = {{1, setting("STANDIN_SECOND_ARCHITECTURE", architecture.c_str())}}};
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  REQUIRE(!memcmp(image, ELFMAG, SELFMAG), hipErrorInvalidImage);
  const auto& header = *static_cast<const Elf64_Ehdr*>(image);
  const ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
  std::string path = setting("TMPDIR", "/tmp") + "/hip-module-XXXXXX";
  const int file = mkstemp(path.data());
  *module =
      write(file, image, bytes) == bytes ? static_cast<hipModule_t>(dlopen(path.c_str(), RTLD_NOW)) : nullptr;
  close(file);
  unlink(path.c_str());
  REQUIRE(*module, hipErrorInvalidImage);
  return hipSuccess;
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  *function = static_cast<hipFunction_t>(dlsym(module, (name + std::string("_entry")).c_str()));
  REQUIRE(*function, hipErrorNotFound);
  return hipSuccess;
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                                 unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void** arguments, void** extra) {
  REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !extra, hipErrorNotSupported);
  REQUIRE(blocks && threads && threads <= kMaxThreads, hipErrorInvalidValue);
  REQUIRE(uint64_t{blocks} * threads <= UINT32_MAX, hipErrorInvalidConfiguration);
  const auto* entry = reinterpret_cast<const standin::Entry*>(function);
  std::vector<std::vector<char>> values;
  for (const size_t* bytes = entry->argument_bytes; *bytes; bytes++, arguments++)
    values.emplace_back(static_cast<char*>(*arguments), static_cast<char*>(*arguments) + *bytes);
  return enqueue(stream, [=, lanes = cards().lanes]() mutable {
    std::vector<void*> addresses;
    for (auto& value : values) addresses.push_back(value.data());
    standin::Scheduler::run_grid(*entry, addresses.data(), blocks, threads, lanes);
  });
}

#include "fat_binaries.h"
