// What the driver does for an extension's library. Built extensions hold on to it, as to the bridge's table,
// so members are only ever appended. Its functions throw a std::exception if they fail.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tp::opencl {

struct SpirvArgument {
  enum Kind : int { kValue, kPointer, kLocalMemory };
  Kind kind;
  const void* data;  // of the value or the pointer
  size_t bytes;
};

struct SpirvLaunch {
  void* kernel;
  const SpirvArgument* arguments;
  size_t count;
  size_t items[3], group[3];
  bool waits;  // its groups may wait for one another, and are few enough to run at once
};

// A null queue is the device's default one.
struct SpirvTable {
  size_t bytes;  // of this table
  void* (*create_queue)(int device, int priority, bool follows_default);
  void (*finish)(int device, void* queue);
  void* (*allocate)(int device, const void* contents, size_t bytes);  // for ever
  void (*copy)(int device, void* queue, void* to, const void* from, size_t bytes);
  void (*fill)(int device, void* queue, void* to, char value, size_t bytes);
  void* (*create_kernel)(void* program, const char* name, bool is_concurrent);
  size_t (*resident_groups)(int device, void* kernel, const size_t* group);  // of a concurrent one
  void (*launch)(int device, void* queue, const SpirvLaunch*);
  // A kernel that fails stores a fault's number in this word, and the next wait raises it.
  uint32_t* (*fault_word)();
  uint32_t (*add_fault)(int code, const char* message);
};

}  // namespace tp::opencl
