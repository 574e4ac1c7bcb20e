// A .cu file compiled again, so that every access of its kernels calls hooks.cpp first.
#pragma once

#include <torchport/launch.h>

#include <map>
#include <string>
#include <vector>

namespace __tp {

// extensions/lowering/instrumented.py writes this table into the build.
struct InstrumentedTable {
  struct Function {
    const char* name;
    void (*address)();
  };
  struct Shared {
    size_t offset, bytes;  // in the build's thread-local storage. The compiler's own have no bytes
  };
  const Function *functions, *functions_end;
  const Shared *shared, *shared_end;
  const Variable *variables, *variables_end;
};
// Before and after each shared variable, and each __device__ or __constant__ one.
constexpr size_t kSharedGap = 4096, kVariableGap = 16384;

class InstrumentedBuild {
 public:
  static const InstrumentedBuild* of(const Unit&);  // null if it cannot be made, which has then been said
  static bool learn_alignments(const Unit&);  // whether `of` now gives another build. See Note [Alignment]

  void (*function(const std::string& name) const)();
  void (*entry(const char* type) const)();
  // A launch may hold a pointer to its kernel, which must become this build's.
  void redirect(void* closure, size_t bytes) const;

  // This build has __device__ variables of its own.
  std::vector<std::string> copy_variables_in() const;
  void copy_variables_out(const std::vector<std::string>& before) const;
  const Variable* variable_near(const char* address) const;

  const char* code() const { return code_; }
  char* shared_memory() const;  // this thread's
  const std::vector<InstrumentedTable::Shared>& shared_variables() const { return shared_; }
  std::string place_of(const void* instruction) const;  // "line:file", or empty

 private:
  static const InstrumentedBuild* load(const Unit&, bool with_alignments);
  InstrumentedBuild(const Unit&, std::string path, void* library);

  const Unit& unit_;
  std::string path_;
  uintptr_t base_;
  const char* code_;
  size_t storage_id_;
  std::map<std::string, void (*)()> functions_;
  std::vector<InstrumentedTable::Shared> shared_;      // by offset
  std::vector<std::pair<Variable, void*>> variables_;  // its own, and the original's data
  std::map<const char*, Variable> by_address_;
};

}  // namespace __tp
