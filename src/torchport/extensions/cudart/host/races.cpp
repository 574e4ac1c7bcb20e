// The rules shared-race and global-race. Two accesses race if one writes, they are not both atomic, and
// nothing of Note [Order] lies between them.
#include "extensions/cudart/host/inspector.h"

namespace __tp {
namespace {

constexpr size_t kMaxRacesKept = 4096, kMaxRacesReported = 32;

__TP_INLINE bool are_atomic(Use a, Use b) {
  return is_atomic(a.kind()) && is_atomic(b.kind()) && a.kind() != Kind::kBlockAtomic &&
         b.kind() != Kind::kBlockAtomic;
}

bool is_overwrite(const Race& race) { return !is_read(race.later.kind) && !is_read(race.earlier.kind); }
bool has_side(const Race& race, Kind kind) { return race.later.kind == kind || race.earlier.kind == kind; }
const void* read_of(const Race& race) {
  return (is_read(race.later.kind) ? race.later : race.earlier).instruction;
}

// A GPU makes a plain access of one word atomically, so it serves as an atomic one unless it is optimised
// away.
bool is_half_atomic(const Race& race) {
  return is_atomic(race.later.kind) != is_atomic(race.earlier.kind) && !is_overwrite(race);
}

std::string advice_for(const Race& race) {
  if (race.order == Order::kInPractice)
    return "with only a shuffle, a vote, a fence or `volatile` between them. That works while a warp's lanes "
           "move in step, which CUDA does not promise. Put __syncwarp() there.";
  if (race.later.block == race.earlier.block)
    return std::string("with no barrier between them. Put __syncthreads() there") +
           (race.is_same_warp ? ", or __syncwarp() if only one warp takes part." : ".");
  if (has_side(race, Kind::kBlockAtomic))
    return "with an atomic that holds only within a block. Drop its suffix _block.";
  return "and blocks run in no fixed order. Make both atomic, or move one to another launch. A flag orders "
         "them only if __threadfence() comes before it is set.";
}

Finding describe(const Race& race, bool is_warning) {
  const auto name = [&](const Race::Side& side) {
    return "thread " + std::to_string(side.thread) +
           (race.is_shared ? "" : " of block " + std::to_string(side.block));
  };
  std::string message = std::string(verb(race.later.kind)) + (race.is_shared ? " shared" : " global") +
                        " memory in " + name(race.later) + " that " + name(race.earlier);
  if (race.earlier.kind == Kind::kCopy)
    message += " is still copying to ({}). Wait for that copy first.";
  else if (is_warning && race.order == Order::kNone && is_overwrite(race))
    message +=
        " writes ({}), with another value and in no fixed order. That is sound only if either value will "
        "do, as in a scatter. If not, give each thread a place of its own.";
  else if (is_warning && race.order == Order::kNone)
    message += std::string(" ") + verb(race.earlier.kind) +
               " ({}), in no fixed order, and only one of them is atomic. "
               "That works while either value will do, but CUDA does not promise it. Make the other atomic "
               "or volatile.";
  else
    message += std::string(" ") + verb(race.earlier.kind) + " ({}), " + advice_for(race);
  return {race.is_shared ? "shared-race" : "global-race",
          {race.later.instruction},
          message,
          {race.earlier.instruction},
          is_warning};
}

}  // namespace

void Inspector::check(Page& page, const char* first, size_t bytes, const Access& access) {
  const unsigned me = thread(), begin = page.cell_of(first), end = begin + (bytes >> page.shift);
  const bool is_shared = page.space == Space::kShared;
  Kind kind = access.kind;
  // After a fence, a store sets a flag or frees a lock. Without one, `volatile` shared memory is just data.
  if (kind == Kind::kVolatileWrite)
    kind = !is_shared || ordering_.has_fenced(me) ? Kind::kAtomic : Kind::kWrite;
  if (kind == Kind::kWrite && page.slots[kUpdateSlot][begin] && ordering_.has_fenced(me))
    kind = Kind::kAtomic;
  const Use now(ordering_.now(), me, access.instruction, kind);
  uint32_t seen = 0;
  for (unsigned cell = begin; cell < end; cell++) {
    const bool may_be_idle = kind == Kind::kWrite && (!is_shared || page.is_written(cell));
    for (const Slot slot : {kWriteSlot, kUpdateSlot, kOtherUpdateSlot}) {
      if (const Use write = page.slots[slot][cell]) {
        if (!are_atomic(write, now) &&
            (write.kind() == Kind::kCopy || !ordering_.plainly_precedes(write, me)))
          compare(write, now, access, page, cell, may_be_idle);
        if (write.thread() != me || !ordering_.is_in_block(write)) seen = std::max(seen, write.time());
      }
    }
    for (const Slot slot : {kReadSlot, kOtherReadSlot})
      if (const Use read = page.slots[slot][cell];
          !is_read(kind) && !ordering_.plainly_precedes(read, me) && !are_atomic(read, now))
        compare(read, now, access, page, cell, may_be_idle);
    Slot slot = kind == Kind::kWrite ? kWriteSlot : is_read(kind) ? kReadSlot : kUpdateSlot;
    if (slot != kWriteSlot && ordering_.of(page.slots[slot][cell], me) != Order::kPromised)
      slot = Slot(slot + 1);
    page.record(slot, cell, now, inspection_.arena);
  }
  if (seen && access.loads && is_atomic(kind)) ordering_.acquire(me, seen);
}

void Inspector::compare(Use earlier, Use now, const Access& access, const Page& page, unsigned cell,
                        bool may_be_idle) {
  if (is_atomic(earlier.kind()) && is_atomic(now.kind()) && ordering_.is_in_block(earlier)) return;
  const bool is_copying = earlier.kind() == Kind::kCopy, is_shared = page.space == Space::kShared;
  // Whoever draws the last ticket may reset the counter.
  if (!is_shared && now.kind() == Kind::kWrite && is_atomic(earlier.kind()) &&
      earlier.time() <= ordering_.acquired(now.thread()))
    return;
  const Order order = is_copying ? Order::kNone : ordering_.of(earlier, now.thread());
  // A load from global memory whose value is shuffled is over by then.
  if (order == Order::kPromised || (order == Order::kInPractice && !is_shared && is_read(earlier.kind())))
    return;
  Race race{
      {now.instruction(code_), now.kind(), ordering_.block(), now.thread()},
      {earlier.instruction(code_), earlier.kind(), inspection_.timeline.block_at(earlier.time()),
       earlier.thread()},
      is_shared,
      ordering_.is_same_warp(earlier.thread(), now.thread()),
      order,
      {page.data - uintptr_t(page.data) % Page::kBytes + (cell << page.shift), size_t{1} << page.shift}};
  if (is_shared && !is_copying && thread_steps_[now.thread()] < step_of(race.earlier.instruction) &&
      race.later.instruction != race.earlier.instruction)
    std::swap(race.later, race.earlier);
  if (!may_be_idle) return report(race);
  if (!doubtful_address_)
    doubtful_address_ = access.address, doubtful_bytes_.assign(access.address, access.bytes);
  if (doubtful_races_.size() < kMaxRacesReported) doubtful_races_.push_back(race);
}

// Many threads may store the value that is there already.
void Inspector::settle_write() {
  drop_disguise();
  if (!doubtful_address_) return;
  if (std::memcmp(std::exchange(doubtful_address_, nullptr), doubtful_bytes_.data(), doubtful_bytes_.size()))
    for (const Race& race : doubtful_races_) report(race);
  doubtful_races_.clear();
}

void Inspector::report(const Race& race) {
  if (inspection_.races.size() < kMaxRacesKept)
    inspection_.races.try_emplace({race.later.instruction, race.earlier.instruction, race.order}, race);
  if (race.is_shared || is_overwrite(race)) return;
  if (Contested& contested = inspection_.contested[read_of(race)]; contested.is_complete())
    contested.places.emplace(race.bytes.first,
                             Contested::Place{is_read(race.later.kind) ? race.earlier : race.later,
                                              std::string(race.bytes.second, 0)});
}

// Adds the instructions by which this thread has just read what it now updates.
void Inspector::note_lead_up(const Access& update, std::set<const void*>& reads) {
  const Page& page = *recent(update.address);
  if (!page.holds(update.address, 1)) return;
  for (const Slot slot : {kReadSlot, kOtherReadSlot})
    if (const Use read = page.slots[slot][page.cell_of(update.address)];
        read && read.thread() == thread() && ordering_.is_in_block(read))
      reads.insert(read.instruction(code_));
}

void Inspector::update(Access&& atomic) {
  if (is_own(atomic.address)) return;
  if (std::exchange(threads_[thread()].has_block_scope, false) && !is_read(atomic.kind))
    atomic.kind = Kind::kBlockAtomic;
  pass_turn(false);
  if (!is_read(atomic.kind)) note_lead_up(atomic, inspection_.guards);
  access(atomic);
}

// It writes only the bytes that it changes, as the others may be the neighbours of a narrow value.
void Inspector::swap(const Access& word, uint64_t expected, uint64_t value) {
  pass_turn(false);
  note_lead_up(word, inspection_.seeds);
  if (last_stray_read_.first == word.address) inspection_.seeds.insert(last_stray_read_.second);
  inspection_.seeds.insert(Use(1, 0, word.instruction, word.kind).instruction(code_));
  access(word);
  uint64_t old = 0;
  std::memcpy(&old, word.address, word.bytes);
  const bool has_block_scope = std::exchange(threads_[thread()].has_block_scope, false);
  if (old != expected || old == value) return;
  const unsigned first = __builtin_ctzll(old ^ value) / 8, end = 8 - __builtin_clzll(old ^ value) / 8;
  access({word.address + first, end - first, has_block_scope ? Kind::kBlockAtomic : Kind::kAtomic,
          word.instruction});
}

void Inspector::fence(bool across_blocks) {
  pass_turn(false);
  ordering_.fence(thread(), across_blocks);
}

template <class Change>
void Inspector::change_shared_writes(const char* address, size_t bytes, Change change) {
  Region* const region = shared_variable_near(address);
  if (!region || address < region->block.data || address + bytes > region->block.data + region->block.bytes)
    return;
  for (const char* end = address + bytes; address < end;) {
    const Page& page = region->page_at(address, inspection_.arena);
    if (Use& write = page.slots[kWriteSlot][page.cell_of(address)]; write && write.thread() == thread())
      change(write);
    address += 1 << page.shift;
  }
}

// The bytes have been copied by now. They count as written when the thread waits for them.
void Inspector::begin_copy(const char* to, const char* from, size_t bytes, size_t alignment,
                           const void* instruction) {
  for (const char* address : {to, from}) check_alignment(address, alignment, false, instruction);
  change_shared_writes(to, bytes,
                       [&](Use& write) { write = Use(write.time(), thread(), instruction, Kind::kCopy); });
  Thread& me = threads_[thread()];
  me.copies.push_back({to, bytes, me.batches});
  has_copied_ = true;
}

void Inspector::await_copies(size_t batches_left) {
  Thread& me = threads_[thread()];
  auto copy = me.copies.begin();
  for (; copy != me.copies.end() && me.batches - copy->batch > batches_left; ++copy)
    change_shared_writes(copy->address, copy->bytes, [&](Use& write) {
      if (write.kind() == Kind::kCopy)
        write = Use(ordering_.now(), thread(), write.instruction(code_), Kind::kWrite);
    });
  me.copies.erase(me.copies.begin(), copy);
}

void Inspection::judge_races() {
  std::vector<Race> left;
  for (const auto& [key, race] : races)
    if (is_overwrite(race) || !seeds.count(read_of(race))) left.push_back(race);
  const auto rank = [](const Race& race) {
    return std::tuple(race.order != Order::kNone, is_half_atomic(race), !race.is_shared, is_overwrite(race));
  };
  std::stable_sort(left.begin(), left.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  left.resize(std::min(left.size(), kMaxRacesReported));
  std::vector<Race> overwrites;
  for (Race& race : left) {
    // A loop of compare-and-swap may start from any guess.
    if (!is_overwrite(race) && is_among(read_of(race), seeds)) continue;
    if (!is_overwrite(race) && !race.is_shared && is_discarded(read_of(race))) continue;
    if (!race.is_shared && std::stoi(line_and_file({race.later.instruction})) <
                               std::stoi(line_and_file({race.earlier.instruction})))
      std::swap(race.later, race.earlier);
    const bool works = is_half_atomic(race) &&
                       ((!race.is_shared && !has_side(race, Kind::kSum)) || is_among(read_of(race), guards));
    if (!race.is_shared && is_overwrite(race) && !is_atomic(race.later.kind) && !is_atomic(race.earlier.kind))
      overwrites.push_back(race);
    else
      findings.push_back(describe(race, works || race.order == Order::kInPractice));
  }
  // After another error, threads that were to store one value may store several.
  if (has_errors()) return;
  for (const Race& race : overwrites) findings.push_back(describe(race, true));
}

}  // namespace __tp
