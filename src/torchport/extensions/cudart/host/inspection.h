// `--check` inside a kernel: one run of its instrumented build, and what was found in it.
#pragma once

#include <map>
#include <set>

#include "extensions/cudart/host/grid.h"
#include "extensions/cudart/host/instrumented.h"
#include "extensions/cudart/host/ordering.h"

namespace __tp {

struct Subject {
  const Launch& launch;
  int device;
  const std::vector<Block>& given;
  bool is_replay;
};

// A place in the instrumented build, or else in a file.
struct Place {
  const void* instruction = nullptr;
  const char* file = nullptr;
  int line = 0;
};

struct Finding {
  const char* rule;
  Place place;
  std::string message;  // "{}" stands for `other`
  Place other = {};
  bool is_warning = false;
};

struct Race {
  struct Side {
    const void* instruction;
    Kind kind;
    uint64_t block;
    unsigned thread;
  };
  Side later, earlier;
  bool is_shared, is_same_warp;
  Order order;
  Region::Run bytes;
};

// Global memory that an instruction reads while some thread writes it.
struct Contested {
  static constexpr size_t kMaxPlaces = 4096;
  struct Place {
    Race::Side writer;
    std::string bytes;  // that a trial's other threads read there
  };
  std::map<char*, Place> places;
  bool is_complete() const { return places.size() < kMaxPlaces; }
};

// The reads of undefined values by one instruction. See Note [Trials].
struct Doubt {
  enum Source { kGlobal, kShared, kLane };
  Finding finding;
  Source source;
  bool is_whole = false;  // not only some bytes of a value, such as its padding
  uint64_t count = 0;
};

struct Trial {
  std::set<const void*> suspects;  // these read `pattern` for an undefined byte, and all others 0
  unsigned char pattern = 0;
  const void* racing_read = nullptr;
  const Contested* contested = nullptr;  // by that read
  uint64_t max_steps = 0;
  unsigned char filler(const void* instruction) const { return suspects.count(instruction) ? pattern : 0; }
};

class Inspection {
 public:
  // Runs the kernel. Null if it cannot be checked, which has then been said, and it has not run.
  static std::unique_ptr<Inspection> of(const Subject&);
  std::vector<Touch> conclude();  // reports the findings

  Inspection(const Subject&, const InstrumentedBuild&, const Trial* = nullptr);
  void undo();  // what the kernel wrote
  Region& admit(const Block& block, Space space = Space::kGlobal) {
    return regions.try_emplace(block.data, block, space).first->second;
  }
  std::string line_and_file(const Place&) const;

  const Subject subject;
  const InstrumentedBuild& instrumented;
  const Trial* const trial;
  Grid grid;
  char* closure;

  // The inspectors share these, one at a time.
  Arena arena;
  Timeline timeline;
  std::map<const char*, Region> regions;  // what the kernel was given, or has found a pointer to
  std::map<const char*, size_t> heap;
  std::string output;
  uint64_t steps = 0;
  bool can_be_undone = true;
  bool needs_alignments = false;  // see Note [Alignment]

  std::vector<Finding> findings;
  std::vector<Finding> word_overruns;  // reads past a tensor's end that stay in its last aligned word
  std::map<std::tuple<const void*, const void*, Order>, Race> races;
  std::map<const void*, Contested> contested;
  std::map<const void*, Doubt> doubts;
  std::set<const void*> seeds, guards;  // reads that a compare-and-swap of theirs follows, or another atomic

 private:
  void judge_races();   // in races.cpp
  void judge_doubts();  // in trials.cpp, as is the next
  bool is_discarded(const void* racing_read);
  bool is_among(const void* instruction, const std::set<const void*>&) const;
  bool has_errors() const;

  std::vector<std::max_align_t> closure_memory_;
  std::vector<std::string> variables_before_;
  std::vector<char*> undefined_bytes_;  // that it only copied
};

}  // namespace __tp
