#include "extensions/cudart/host/instrumented.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include "extensions/cudart/library.h"

extern "C" void* __tls_get_addr(const size_t (*module_and_offset)[2]);

namespace __tp {
namespace {

std::mutex builds_mutex;
auto& builds = *new std::map<const Unit*, const InstrumentedBuild*>;
auto& units_with_alignments = *new std::set<const Unit*>;

}  // namespace

const InstrumentedBuild* InstrumentedBuild::of(const Unit& unit) {
  std::unique_lock lock(builds_mutex);
  if (const auto known = builds.find(&unit); known != builds.end()) return known->second;
  lock.unlock();  // the answer comes from Python
  const InstrumentedBuild* const build = load(unit, false);
  lock.lock();
  return builds.emplace(&unit, build).first->second;
}

bool InstrumentedBuild::learn_alignments(const Unit& unit) {
  std::unique_lock lock(builds_mutex);
  if (!units_with_alignments.insert(&unit).second) return false;
  lock.unlock();
  const InstrumentedBuild* const build = load(unit, true);
  lock.lock();
  return build && std::exchange(builds[&unit], build)->path_ != build->path_;
}

const InstrumentedBuild* InstrumentedBuild::load(const Unit& unit, bool with_alignments) {
  Dl_info ours;  // the build takes its hooks from this library
  dladdr(reinterpret_cast<void*>(&InstrumentedBuild::of), &ours);
  // The question and the table's symbol are released, and keep their names.
  const std::string path =
      ask("checked twin", std::string(ours.dli_fname) + '\0' + std::string(unit.source, unit.source_end),
          with_alignments);
  void* const library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library && !path.empty())
    ask("say", std::string("warning: a file's kernels go unchecked: ") + dlerror());
  return library ? new InstrumentedBuild(unit, path, library) : nullptr;
}

InstrumentedBuild::InstrumentedBuild(const Unit& unit, std::string path, void* library)
    : unit_(unit), path_(std::move(path)) {
  link_map* map;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  base_ = map->l_addr;
  dlinfo(library, RTLD_DI_TLS_MODID, &storage_id_);
  const auto& table = *static_cast<const InstrumentedTable*>(dlsym(library, "torchport_twin"));
  Dl_info image;
  dladdr(&table, &image);
  code_ = static_cast<const char*>(image.dli_fbase);
  for (auto* each = table.functions; each < table.functions_end; each++)
    functions_[each->name] = each->address;
  shared_.assign(table.shared, table.shared_end);
  std::sort(shared_.begin(), shared_.end(), [](auto a, auto b) { return a.offset < b.offset; });
  for (const Variable* ours = table.variables; ours < table.variables_end; ours++) {
    by_address_.emplace(static_cast<const char*>(ours->data), *ours);
    for (const Variable* original = unit.variables; original < unit.variables_end; original++)
      if (original->unit == &unit && !ours->is_const && !std::strcmp(original->name, ours->name))
        variables_.emplace_back(*ours, original->data);
  }
}

const Variable* InstrumentedBuild::variable_near(const char* address) const {
  auto nearest = by_address_.upper_bound(address + kVariableGap);
  if (nearest == by_address_.begin()) return nullptr;
  const Variable& variable = (--nearest)->second;
  return address < nearest->first + variable.bytes + kVariableGap ? &variable : nullptr;
}

void (*InstrumentedBuild::function(const std::string& name) const)() {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second;
}

// The name of Entry<...>::run, from that of its class, which is nested in a namespace: N...E.
void (*InstrumentedBuild::entry(const char* type) const)() {
  return function("_Z" + std::string(type, std::strlen(type) - 1) + "3runEv");
}

void InstrumentedBuild::redirect(void* closure, size_t bytes) const {
  Dl_info original, found;
  dladdr(&unit_, &original);
  for (auto* word = static_cast<char**>(closure); word < static_cast<char**>(closure) + bytes / sizeof *word;
       word++) {
    if (size_t(*word - (char*)original.dli_fbase) >> 32 || !dladdr(*word, &found) ||
        found.dli_fbase != original.dli_fbase)
      continue;
    const std::string name = found.dli_saddr == *word
                                 ? found.dli_sname
                                 : ask("function at", found.dli_fname, *word - (char*)found.dli_fbase);
    if (const auto ours = function(name)) *word = reinterpret_cast<char*>(ours);
  }
}

std::vector<std::string> InstrumentedBuild::copy_variables_in() const {
  std::vector<std::string> before;
  for (const auto& [ours, original] : variables_) {
    std::memcpy(ours.data, original, ours.bytes);
    before.emplace_back(static_cast<char*>(original), ours.bytes);
  }
  return before;
}

// The kernel may also have reached the original through a pointer, so only changes are copied.
void InstrumentedBuild::copy_variables_out(const std::vector<std::string>& before) const {
  for (size_t index = 0; index < before.size(); index++)
    if (const auto& [ours, original] = variables_[index];
        std::memcmp(ours.data, before[index].data(), ours.bytes))
      std::memcpy(original, ours.data, ours.bytes);
}

char* InstrumentedBuild::shared_memory() const {
  const size_t start[2] = {storage_id_, 0};
  return storage_id_ ? static_cast<char*>(__tls_get_addr(&start)) : nullptr;
}

std::string InstrumentedBuild::place_of(const void* instruction) const {
  return ask("line at", path_, uintptr_t(instruction) - base_ - 1);
}

}  // namespace __tp
