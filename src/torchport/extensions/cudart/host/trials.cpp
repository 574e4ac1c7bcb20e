// Whether a value matters: one that nothing wrote, one from a lane that takes no part in a shuffle, or one
// from global memory that another thread is writing.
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

bool is_convicted(const void* instruction) {
  std::lock_guard lock(record_mutex);
  return record[instruction].count(kConvicted);
}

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

  bool has_shape_of(const Outcome& other) const {
    return error == other.error && output == other.output && runs == other.runs;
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
  explicit Court(Inspection& first) : first_(first), kept_(first), calm_(run({})) {}
  ~Court() {
    kept_.for_each_run(
        [&](char* data, size_t offset, size_t size) { std::memcpy(data, &kept_.bytes[offset], size); });
  }

  Effect effect_of(const std::set<const void*>& suspects) const {
    Effect effect;
    for (const unsigned char pattern : kPatterns) {
      const Outcome tried = run({suspects, pattern});
      if (!tried.has_shape_of(calm_)) return {true};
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

  bool is_swayed_by(const void* read, const Contested& contested) const {
    const Outcome tried = run({{}, 0, read, &contested});
    return !tried.has_shape_of(calm_) || tried.bytes != calm_.bytes;
  }

 private:
  Outcome run(Trial trial) const {
    trial.max_steps = 16 * first_.steps + kSpareSteps;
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

// For the one load that follows.
void Inspector::disguise_contested(Page& page, const Access& read) {
  const auto& places = inspection_.trial->contested->places;
  const auto first = places.lower_bound(page.data), end = places.lower_bound(page.data + page.bytes);
  if (first == end) return;
  page.quick_shift = Page::kNever;
  if (Use(1, 0, read.instruction, read.kind).instruction(code_) != inspection_.trial->racing_read) return;
  page.keep_bytes(inspection_.arena);
  for (auto each = first; each != end; ++each) {
    const auto& [data, place] = *each;
    const bool is_writer = place.writer.thread == thread() && place.writer.block == ordering_.block();
    if (is_writer || size_t(data - read.address) >= read.bytes) continue;
    disguised_.emplace_back(data, std::string(data, place.bytes.size()));
    std::memcpy(data, place.bytes.data(), place.bytes.size());
  }
}

void Inspector::drop_disguise() {
  for (; !disguised_.empty(); disguised_.pop_back())
    std::memcpy(disguised_.back().first, disguised_.back().second.data(), disguised_.back().second.size());
}

// The read is tried with what was there after the kernel, with what was there before it, and with patterns.
bool Inspection::is_discarded(const void* read) {
  Contested& tried = contested[read];
  if (!can_be_undone || grid.error || !tried.is_complete() || is_convicted(read)) return false;
  if (!is_new(read, tried.places.size())) return true;
  const auto take_bytes = [&] {
    for (auto& [data, place] : tried.places) place.bytes.assign(data, place.bytes.size());
  };
  take_bytes();
  const Court court(*this);
  bool matters = court.is_swayed_by(read, tried) || (take_bytes(), court.is_swayed_by(read, tried));
  for (const unsigned char pattern : kPatterns) {
    for (auto& [data, place] : tried.places) place.bytes.assign(place.bytes.size(), pattern);
    matters = matters || court.is_swayed_by(read, tried);
  }
  put_on_record(read, matters ? kConvicted : tried.places.size());
  return !matters;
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
