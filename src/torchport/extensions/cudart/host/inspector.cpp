// Where an access goes, and the rules for that: out-of-bounds, wrong-device and misaligned.
//
// Note [Alignment]
// The hooks tell that a value needs an alignment of 2, 4 or 8, but not whether it needs 16. The compiler's
// own test of alignment tells that too, and makes kernels much slower. So a file is built with it only once
// one of its kernels has touched a wide value at an address that might be wrong. The kernel then runs again.
#include "extensions/cudart/host/inspector.h"

#include <dlfcn.h>

namespace __tp {

__TP_PER_CORE Inspector* inspector = nullptr;

namespace {

constexpr size_t kMargin = 2 << 20;  // that the host driver leaves around device memory
constexpr size_t kFarthestOverrun = size_t{1} << 30;
constexpr size_t kWidestAccess = 16;

Page no_page;

bool within(const void* address, size_t bytes, const void* data, size_t size) {
  const size_t offset = (const char*)address - (const char*)data;
  return offset < size && bytes <= size - offset;
}

bool holds(const Region* region, const Access& access) {
  return region && within(access.address, access.bytes, region->block.data, region->block.bytes);
}

template <class... Variables>
Range range_around(const Variables&... variables) {
  const char* const first = std::min({(const char*)&variables...});
  return {first, size_t(std::max({(const char*)(&variables + 1)...}) - first)};
}

const char* word_at(const char* address) {
  const char* word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

Block block_of(const void* data, size_t bytes) {
  return {Block::kAllocated, -1, (const char*)data, bytes, bytes};
}

std::string describe(const Access& access) {
  return std::string(verb(access.kind)) + " " + std::to_string(access.bytes) + " bytes";
}

// Whether it reads an aligned word, of which only the first bytes are the block's.
bool reads_last_word(const Access& access, const Block& block) {
  return is_read(access.kind) && access.bytes == 4 && uintptr_t(access.address) % 4 == 0 &&
         within(access.address, 1, block.data, block.bytes);
}

}  // namespace

Inspector::Inspector(Inspection& inspection)
    : inspection_(inspection),
      code_(inspection.instrumented.code()),
      max_steps_(inspection.trial ? inspection.trial->max_steps : UINT64_MAX),
      ordering_(inspection.timeline, inspection.grid.threads, inspection.grid.card.properties.warpSize),
      static_shared_(inspection.instrumented.shared_memory()),
      threads_(inspection.grid.threads) {
  own_[2] = range_around(threadIdx, blockIdx, blockDim, gridDim, warpSize, core);
  std::fill_n(recent_pages_, kRecentPages, &no_page);
  if (const auto& variables = inspection.instrumented.shared_variables(); !variables.empty())
    static_shared_bytes_ = variables.back().offset + variables.back().bytes + kSharedGap;
  if (!inspection.subject.is_replay)
    follow_pointers(inspection.closure, inspection.subject.launch.closure_bytes);
  inspector = this;
}

Inspector::~Inspector() {
  settle_write();
  inspector = nullptr;
}

void Inspector::check_value(const char* address, size_t bytes, Kind kind, const void* instruction) {
  check_range({address, bytes, kind, instruction, std::min<size_t>(bytes, 8)});
}

void Inspector::check_range(const Access& range) {
  if (range.bytes % kWidestAccess == 0 && uintptr_t(range.address) % kWidestAccess &&
      (range.bytes > kWidestAccess || range.alignment > 1) && !is_own(range.address) && region_of(range))
    inspection_.needs_alignments = true;
  access(range);
}

void Inspector::access(const Access& access) {
  if (!access.bytes || is_own(access.address)) return;
  if (!is_read(access.kind) || !disguised_.empty()) settle_write();
  if (++inspection_.steps > max_steps_) abandon(cudaErrorLaunchTimeout, "");
  Page* page = recent(access.address);
  Region* region = nullptr;
  if (!page->holds(access.address, access.bytes) && !(region = region_of(access))) return;
  if (uintptr_t(access.address) & (access.alignment - 1))
    check_alignment(access.address, access.alignment, false, access.instruction);
  size_t unwritten = 0;
  for (const char *next = access.address, *end = next + access.bytes; next < end;) {
    if (region) page = recent(next) = &region->page_at(next, inspection_.arena);
    const size_t bytes = std::min<size_t>(end - next, page->data + page->bytes - next);
    page->fit(next, bytes, inspection_.arena);
    if (access.loads && page->written_before) unwritten += count_unwritten(*page, next, bytes, access);
    check(*page, next, bytes, access);
    if (inspection_.trial && inspection_.trial->contested) disguise_contested(*page, access);
    next += bytes;
  }
  if (unwritten) doubt_unwritten(access, page->space, unwritten == access.bytes);
  if (page->space == Space::kShared) step_of(access.instruction) = thread_steps_[thread()]++;
  if (access.loads) follow_pointers(access.address, access.bytes);
}

void Inspector::check_alignment(const char* address, size_t alignment, bool is_member,
                                const void* instruction) {
  alignment = std::min(alignment, kWidestAccess);
  const size_t excess = uintptr_t(address) % alignment;
  if (!excess || is_own(address) || !once(is_member ? "member" : "misaligned", instruction)) return;
  const std::string what = "uses a value that must be aligned to " + std::to_string(alignment) +
                           " bytes, at an address " + std::to_string(excess) + " past such a boundary, in " +
                           name_thread();
  const std::string advice =
      "Test the address first, as a view may start anywhere, or use narrower accesses.";
  inspection_.findings.push_back(
      {"misaligned",
       {instruction},
       what + (is_member ? ". A GPU stops if its compiler joins the members' accesses. " : ". ") + advice,
       {},
       is_member});
  if (!is_member) abandon(cudaErrorMisalignedAddress, "failed: it " + what);
}

// Null for memory that is nobody's allocation, and for an access that has been reported.
Region* Inspector::region_of(const Access& access) {
  for (Region* region : recent_regions_)
    if (holds(region, access)) return region;
  if (within(access.address, access.bytes, inspection_.closure, inspection_.subject.launch.closure_bytes))
    return nullptr;
  Region* region = shared_variable_near(access.address);
  if (region && region->block.kind == Block::kNone) return nullptr;
  if (const Variable* variable = region ? nullptr : inspection_.instrumented.variable_near(access.address))
    region = &inspection_.admit(block_of(variable->data, variable->bytes), Space::kVariable);
  region = region ? within_bounds(*region, access) : global_region_of(access);
  if (region) {
    recent_regions_[1] = std::exchange(recent_regions_[0], region);
  } else if (is_read(access.kind)) {
    last_stray_read_ = {access.address, access.instruction};
  } else {
    if (inspection_.trial) abandon(cudaErrorIllegalAddress, "");
    inspection_.can_be_undone = false;
  }
  return region;
}

Region* Inspector::shared_variable_near(const char* address) {
  Block block = block_of(core.shared, inspection_.subject.launch.shape.shared_bytes);
  if (within(address, 1, static_shared_, static_shared_bytes_)) {
    const auto& variables = inspection_.instrumented.shared_variables();
    auto nearest = std::upper_bound(variables.begin(), variables.end(),
                                    size_t(address - static_shared_) + kSharedGap / 8,
                                    [](size_t offset, auto variable) { return offset < variable.offset; });
    if (nearest != variables.begin()) --nearest;
    block = block_of(static_shared_ + nearest->offset, nearest->bytes);
    if (!block.bytes) block.kind = Block::kNone;  // the compiler's own
  } else if (!within(address, 1, core.shared - kSharedMargin, kMaxSharedBytes + 2 * kSharedMargin)) {
    return nullptr;
  }
  return &shared_.try_emplace(block.data, block, Space::kShared).first->second;
}

Region* Inspector::within_bounds(Region& variable, const Access& access) {
  if (holds(&variable, access)) return &variable;
  const Block& block = variable.block;
  const bool is_last_word = reads_last_word(access, block);
  if (once(is_last_word ? "last word" : "out-of-bounds", access.instruction))
    (is_last_word ? inspection_.word_overruns : inspection_.findings)
        .push_back(
            {"out-of-bounds",
             {access.instruction},
             describe(access) + " at offset " + std::to_string(access.address - block.data) + " of " +
                 (variable.space == Space::kShared ? std::to_string(block.bytes) + " bytes of shared memory"
                                                   : "a __constant__ or __device__ variable of " +
                                                         std::to_string(block.bytes) + " bytes") +
                 ", in " + name_thread() +
                 (block.data == core.shared ? ". Give the launch more, or test the index."
                                            : ". Test the index.")});
  return nullptr;
}

Region* Inspector::global_region_of(const Access& access) {
  const char* const address = access.address;
  const int device = inspection_.subject.device;
  if (auto after = inspection_.regions.upper_bound(address); after != inspection_.regions.begin()) {
    if (Region& region = (--after)->second; holds(&region, access)) {
      const Block& block = region.block;
      if (block.device >= 0 && block.device != device && once("wrong-device", nullptr) &&
          !has_peer_access(device, block.device))
        inspection_.findings.push_back({"wrong-device",
                                        {},
                                        "runs on device " + std::to_string(device) +
                                            " and touches a tensor of device " +
                                            std::to_string(block.device) +
                                            " ({}). Put a c10::cuda::CUDAGuard for the tensor's "
                                            "device before the launch, and take the stream after it.",
                                        {access.instruction}});
      return &region;
    }
  }
  if (static_pages_.count(uintptr_t(address) >> 12)) return nullptr;
  if (auto after = inspection_.heap.upper_bound(address); after != inspection_.heap.begin())
    if (--after; within(address, access.bytes, after->first, after->second)) return nullptr;
  const Block block = runtime().find_block(address);
  if (block.kind != Block::kNone) {
    if (!inspection_.subject.is_replay || block.kind != Block::kFree || address < block.data + 512)
      report_stray(access, "");
    return nullptr;
  }
  if (Dl_info image; dladdr(address, &image)) return static_pages_.insert(uintptr_t(address) >> 12), nullptr;

  const auto is_device_memory = [](const char* near) { return runtime().find_block(near).device >= 0; };
  if (is_device_memory(address - kMargin) || is_device_memory(address + kMargin))
    return report_stray(access, ""), nullptr;

  // Going on might harm the process, and a GPU would have stopped too.
  bool given_cpu_memory = false;
  for (size_t offset = 0; offset + sizeof(void*) <= inspection_.subject.launch.closure_bytes;
       offset += sizeof(void*)) {
    const char* const word = word_at(inspection_.closure + offset);
    given_cpu_memory |= uintptr_t(word) >> 20 && size_t(address - word) < kFarthestOverrun &&
                        runtime().find_block(word).kind == Block::kNone;
  }
  if (given_cpu_memory)
    inspection_.findings.push_back(
        {"wrong-device",
         {},
         "is given a pointer to the CPU's memory, and uses it ({}). Move that tensor to the GPU.",
         {access.instruction}});
  else
    report_stray(access, uintptr_t(address) >> 20 ? "" : " through a null pointer");
  abandon(cudaErrorIllegalAddress, "failed: " + name_thread() + " touched memory that is not the device's");
}

void Inspector::report_stray(const Access& access, const char* what) {
  const Block* nearest = nullptr;
  size_t distance = kFarthestOverrun;
  for (const auto& [data, region] : inspection_.regions) {
    const size_t away = access.address < data ? data - access.address
                                              : access.address + access.bytes - (data + region.block.bytes);
    if (away < distance && region.space == Space::kGlobal) distance = away, nearest = &region.block;
  }
  const bool is_last_word = nearest && reads_last_word(access, *nearest);
  if (!once(is_last_word ? "last word" : "out-of-bounds", access.instruction)) return;
  std::string where = *what ? what : " outside every tensor that it was given";
  if (nearest)
    where = " at offset " + std::to_string(access.address - nearest->data) + " of a tensor of " +
            std::to_string(nearest->bytes) + " bytes";
  (is_last_word ? inspection_.word_overruns : inspection_.findings)
      .push_back(
          {"out-of-bounds",
           {access.instruction},
           describe(access) + where + ", in " + name_thread() + ". Test the index against the size first."});
}

// A kernel may touch what its arguments point to, and what that memory points to in turn.
void Inspector::follow_pointers(const char* address, size_t bytes) {
  for (const char* end = address + bytes; address + sizeof(void*) <= end; address += sizeof(void*)) {
    if (!may_hold_pointer(address, sizeof(void*))) continue;
    const char* const word = word_at(address);
    if (const Block block = runtime().find_block(word); block.kind != Block::kNone) admit(block, word);
  }
}

void Inspector::admit(const Block& block, const char* pointer) {
  inspection_.admit(block);
  // A pointer a little before a tensor may be meant for it, as with indices that start at 1.
  const char* const end = block.data + block.rounded_bytes;
  if (pointer > block.data + block.bytes && end - pointer < 256)
    if (const Block next = runtime().find_block(end); next.kind == Block::kAllocated) inspection_.admit(next);
}

}  // namespace __tp
