// The rule uninitialized, and shuffles from lanes that take no part.
//
// Note [Trials]
// Sound kernels often read an undefined value and then discard it. So such a read is only a doubt, and is
// put to trial: the kernel's writes are undone, and it runs again with other bytes in place of the undefined
// ones. It is a finding if what the kernel writes then changes. The first run's results are the ones kept.
#include "extensions/cudart/host/inspector.h"

namespace __tp {
namespace {

// In every floating type: a small number, NaN, and huge numbers of both signs.
constexpr unsigned char kPatterns[] = {0x3c, 0xff, 0x7b, 0xfb};
constexpr size_t kMaxTrialsOfARead = 16, kMaxLinesTried = 16;
constexpr uint64_t kSpareSteps = 1 << 20;

// For each read, how often it met undefined values in the launches that were tried. kConvicted ends that.
constexpr uint64_t kConvicted = 0;
std::mutex record_mutex;
auto& record = *new std::map<const void*, std::multiset<uint64_t>>;

bool is_new(const void* instruction, uint64_t count) {
  std::lock_guard lock(record_mutex);
  const std::multiset<uint64_t>& tried = record[instruction];
  return !tried.count(kConvicted) && !tried.count(count) && tried.size() < kMaxTrialsOfARead;
}

void put_on_record(const void* instruction, uint64_t count) {
  std::lock_guard lock(record_mutex);
  record[instruction].insert(count);
}

// What a run wrote, taken back out of memory.
struct Outcome {
  explicit Outcome(Inspection& run) : error(run.grid.error), output(run.output) {
    for (auto& [data, region] : run.regions)
      for (const Region::Run& each : region.runs(true))
        runs.push_back(each), bytes.append(each.first, each.second);
    run.undo();
  }

  template <class Visit>
  void for_each_run(Visit visit) const {
    size_t offset = 0;
    for (const auto& [data, size] : runs) visit(data, offset, size), offset += size;
  }

  cudaError_t error;
  std::string output;
  std::vector<Region::Run> runs;
  std::string bytes;
};

struct Effect {
  bool is_computed = false;
  std::vector<char*> copies;  // else, where the undefined bytes went as they were
  bool is_felt() const { return is_computed || !copies.empty(); }
};

class Court {
 public:
  explicit Court(Inspection& first) : first_(first), kept_(first), calm_(run({}, 0)) {}
  ~Court() {
    kept_.for_each_run(
        [&](char* data, size_t offset, size_t size) { std::memcpy(data, &kept_.bytes[offset], size); });
  }

  Effect effect_of(const std::set<const void*>& suspects) const {
    Effect effect;
    for (const unsigned char pattern : kPatterns) {
      const Outcome tried = run(suspects, pattern);
      if (tried.error != calm_.error || tried.runs != calm_.runs || tried.output != calm_.output)
        return {true};
      tried.for_each_run([&](char* data, size_t offset, size_t size) {
        for (size_t index = offset; index < offset + size; index++) {
          if (tried.bytes[index] == calm_.bytes[index]) continue;
          effect.is_computed |= tried.bytes[index] != char(pattern) || calm_.bytes[index];
          if (pattern == kPatterns[0]) effect.copies.push_back(data + (index - offset));
        }
      });
      if (effect.is_computed) return {true};
    }
    return effect;
  }

 private:
  Outcome run(const std::set<const void*>& suspects, unsigned char pattern) const {
    const Trial trial{suspects, pattern, 16 * first_.steps + kSpareSteps};
    Inspection inspection(first_.subject, first_.instrumented, &trial);
    return Outcome(inspection);
  }

  Inspection& first_;
  const Outcome kept_, calm_;
};

}  // namespace

size_t Inspector::count_unwritten(Page& page, const char* first, size_t bytes, const Access& access) {
  size_t count = 0;
  const size_t start = first - page.data, cell_bytes = 1 << page.shift;
  for (size_t cell = start; cell < start + bytes; cell += cell_bytes) {
    if (page.is_written(page.cell_of(page.data + cell))) continue;
    for (size_t offset = cell; offset < cell + cell_bytes; offset++) {
      if (page.written_before[offset]) continue;
      count++;
      if (!inspection_.trial) continue;
      page.keep_bytes(inspection_.arena);
      page.data[offset] = inspection_.trial->filler(access.instruction);
    }
  }
  return count;
}

void Inspector::doubt_unwritten(const Access& access, Space space, bool is_whole) {
  if (inspection_.trial) return;
  Doubt& doubt = inspection_.doubts[access.instruction];
  doubt.is_whole |= is_whole;
  if (doubt.count++) return;
  const bool is_shared = space == Space::kShared;
  doubt.source = is_shared ? Doubt::kShared : Doubt::kGlobal;
  doubt.finding = {
      "uninitialized",
      {access.instruction},
      std::string(verb(access.kind)) +
          (is_shared ? " shared memory that no thread of its block has written, in "
                     : " global memory that nothing has written, in ") +
          name_thread() + ", and its results depend on that. " +
          (is_shared
               ? "A block starts with whatever an earlier one left. Write all of it first, or read less."
               : "Make the tensor with zeros() and not with empty(), or read less."),
      {},
      !is_shared};
}

void Inspection::judge_doubts() {
  std::set<const void*> suspects;
  for (const auto& [instruction, doubt] : doubts)
    if (is_new(instruction, doubt.count)) suspects.insert(instruction);
  if (suspects.empty() || has_errors()) return;
  if (!can_be_undone) {
    ask("say once",
        std::string("warning: ") + subject.launch.site.name +
            " reads undefined values, and as it allocates memory it is not known whether they matter");
    return;
  }
  const Court court(*this);
  const Effect effect = court.effect_of(suspects);
  std::map<std::string, std::set<const void*>> lines;
  for (const void* suspect : suspects) {
    if (effect.is_felt()) lines[line_and_file({suspect})].insert(suspect);
    put_on_record(suspect, effect.is_felt() ? UINT64_MAX : doubts[suspect].count);
  }
  size_t tried = 0;
  for (const auto& [line, reads] : lines) {
    if (tried++ == kMaxLinesTried) break;
    const Effect own = lines.size() == 1 ? effect : court.effect_of(reads);
    const Doubt& doubt = doubts[*reads.begin()];
    // A copy of a tensor's bytes is no fault, and nor is a copy of padding.
    const bool may_copy =
        doubt.source == Doubt::kGlobal || (doubt.source == Doubt::kShared && !doubt.is_whole);
    if (own.is_computed || (own.is_felt() && !may_copy)) {
      findings.push_back(doubt.finding);
      for (const void* read : reads) put_on_record(read, kConvicted);
    } else if (doubt.source == Doubt::kGlobal) {
      undefined_bytes_.insert(undefined_bytes_.end(), own.copies.begin(), own.copies.end());
    }
  }
}

}  // namespace __tp
