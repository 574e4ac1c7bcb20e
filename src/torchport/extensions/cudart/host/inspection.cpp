// Running a kernel's instrumented build, and reporting what its inspectors found.
#include "extensions/cudart/host/inspection.h"

#include <cstring>

namespace __tp {
namespace {

constexpr size_t kMaxExactRuns = 64, kClosureAlignment = 64;

// Past a few runs of bytes the rest count as one run with gaps, which races with less.
void list_touches(const std::vector<Region::Run>& runs, bool writes, std::vector<Touch>& touches) {
  for (size_t index = 0; index < runs.size() && index <= kMaxExactRuns; index++) {
    const Region::Run &first = runs[index], &last = index < kMaxExactRuns ? first : runs.back();
    touches.push_back({first.first, size_t(last.first + last.second - first.first), writes, &first != &last});
  }
}

}  // namespace

std::unique_ptr<Inspection> Inspection::of(const Subject& subject) {
  const Launch& launch = subject.launch;
  const InstrumentedBuild* instrumented = InstrumentedBuild::of(*launch.site.unit);
  if (!instrumented) return nullptr;
  if (!instrumented->entry(launch.entry_type)) {
    ask("say once",
        std::string("warning: ") + launch.site.name + " goes unchecked, as its checked form was not found");
    return nullptr;
  }
  std::vector<std::string> variables = instrumented->copy_variables_in();
  auto inspection = std::make_unique<Inspection>(subject, *instrumented);
  inspection->variables_before_ = std::move(variables);
  if (inspection->needs_alignments && InstrumentedBuild::learn_alignments(*launch.site.unit) &&
      inspection->can_be_undone) {
    inspection->undo();
    return of(subject);
  }
  return inspection;
}

Inspection::Inspection(const Subject& subject, const InstrumentedBuild& instrumented, const Trial* trial)
    : subject(subject),
      instrumented(instrumented),
      trial(trial),
      grid(subject.launch, card(subject.device), this),
      closure_memory_((subject.launch.closure_bytes + kClosureAlignment) / sizeof(std::max_align_t) + 1) {
  closure = (char*)((uintptr_t(closure_memory_.data()) + kClosureAlignment - 1) & -kClosureAlignment);
  std::memcpy(closure, subject.launch.closure, subject.launch.closure_bytes);
  instrumented.redirect(closure, subject.launch.closure_bytes);
  for (const Block& block : subject.given) admit(block);
  grid.closure = closure;
  grid.entry = instrumented.entry(subject.launch.entry_type);
  grid.run();
}

void Inspection::undo() {
  for (auto& [data, region] : regions) region.undo();
}

std::string Inspection::line_and_file(const Place& place) const {
  if (std::string found = place.instruction ? instrumented.place_of(place.instruction) : ""; !found.empty())
    return found;
  const Site& site = subject.launch.site;
  return place.file ? std::to_string(place.line) + ":" + place.file
                    : std::to_string(site.line) + ":" + site.file;
}

// The compiler may have made several instructions of one line.
bool Inspection::is_among(const void* instruction, const std::set<const void*>& instructions) const {
  return instructions.count(instruction) ||
         std::any_of(instructions.begin(), instructions.end(),
                     [&](const void* each) { return line_and_file({each}) == line_and_file({instruction}); });
}

bool Inspection::has_errors() const {
  return grid.error ||
         std::any_of(findings.begin(), findings.end(), [](auto& each) { return !each.is_warning; });
}

std::vector<Touch> Inspection::conclude() {
  std::fwrite(output.data(), 1, output.size(), stdout);
  // An atomic on one or two bytes has to swap the word around them.
  for (const Finding& overrun : word_overruns)
    if (!is_among(overrun.place.instruction, seeds)) findings.push_back(overrun);
  judge_races();
  judge_doubts();
  instrumented.copy_variables_out(variables_before_);

  const std::string kernel = subject.launch.site.name;
  std::stable_partition(findings.begin(), findings.end(), [](auto& each) { return !each.is_warning; });
  for (const Finding& finding : findings)
    ask("report",
        std::string(finding.rule) + '\0' + line_and_file(finding.place) + '\0' +
            line_and_file(finding.other) + '\0' + kernel + '\0' + finding.message,
        finding.is_warning);
  if (timeline.has_run_out())
    ask("say once", "warning: " + kernel + " ran too long for all its races to be looked for");

  std::vector<Touch> touches;
  runtime().marks_own_writes();
  for (auto& [data, region] : regions) {
    if (region.space != Space::kGlobal) continue;
    const std::vector<Region::Run> written = region.runs(true);
    list_touches(region.runs(false), false, touches);
    list_touches(written, true, touches);
    for (const Region::Run& run : written) region.mark(run, true);
  }
  for (char* byte : undefined_bytes_) std::prev(regions.upper_bound(byte))->second.mark({byte, 1}, false);
  return touches;
}

}  // namespace __tp
