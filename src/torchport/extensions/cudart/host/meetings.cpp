// Where threads meet, and the rules for that: divergent-barrier and shuffle-mask.
#include "extensions/cudart/host/inspector.h"

namespace __tp {
namespace {

constexpr uint64_t kPollsPerTurn = 4096;

}  // namespace

void Inspector::begin_block(uint64_t block) {
  settle_write();
  ordering_.begin_block(block);
  for (auto& [data, variable] : shared_) variable.clear();
  std::fill_n(has_returned_, threads_.size(), false);
  std::fill_n(thread_steps_, threads_.size(), 0);
  if (std::exchange(has_copied_, false))
    for (Thread& each : threads_) each.copies.clear();
}

// A block that polls may be waiting for another core's.
void Inspector::pass_turn(bool is_idle) {
  if (!is_idle && ++polls_ % kPollsPerTurn) return;
  settle_write();
  if (inspection_.grid.pass_turn(is_idle)) ordering_.resume();
}

// A thread that left by `return` is excused, as GPUs excuse it and much code counts on that.
void Inspector::pass_barrier() {
  ordering_.pass_barrier();
  std::fill_n(thread_steps_, threads_.size(), 0);
  const auto first =
      std::find_if(threads_.begin(), threads_.end(), [](auto& each) { return each.barrier.file; });
  if (first == threads_.end()) return;
  const Place place = first->barrier;
  const auto is_there = [&](const Thread& each) {
    return each.barrier.line == place.line &&
           (each.barrier.file == place.file || !std::strcmp(each.barrier.file, place.file));
  };
  const auto stray = std::find_if(threads_.begin(), threads_.end(), [&](auto& each) {
    return each.barrier.file ? !is_there(each) : !has_returned_[&each - threads_.data()];
  });
  if (stray != threads_.end() && once("divergent-barrier", place.file + place.line))
    inspection_.findings.push_back(
        {"divergent-barrier", place,
         "reaches this barrier with " +
             std::to_string(std::count_if(threads_.begin(), threads_.end(), is_there)) + " of a block's " +
             std::to_string(threads_.size()) + " threads, while thread " +
             std::to_string(stray - threads_.begin()) +
             (stray->barrier.file ? " waits at another ({})" : " passes it by") +
             ". Move the barrier out of the condition.",
         stray->barrier});
  for (Thread& each : threads_) each.barrier = {};
}

// `gone` are the lanes that have ended or never were, which every barrier excuses.
void Inspector::meet_in_wave(unsigned index, Lanes group, Lanes gone) {
  Lockstep& wave = waves_[index];
  wave.synced = wave.syncing & group, wave.syncing &= ~group;
  const unsigned lanes = inspection_.grid.card.wave_lanes;
  const Lanes all = ~0ull >> (64 - warpSize);
  for (unsigned first = 0; first < lanes; first += warpSize)
    if (const Lanes met = group >> first & all)
      ordering_.meet((index * lanes + first) / warpSize, met | (gone >> first & all),
                     met == (wave.synced >> first & all));
}

uint64_t Inspector::read_lane(unsigned source, const void* instruction) {
  const Wave& lanes = *core.fiber->wave;
  if ((lanes.released & ~waves_[wave()].synced) >> source & 1) return lanes.published[source];
  if (inspection_.trial) return inspection_.trial->filler(instruction) * 0x0101010101010101;
  Doubt& doubt = inspection_.doubts[instruction];
  if (!doubt.count++) {
    const char* const why =
        thread() - core.fiber->lane + source >= threads_.size() ? "that the block does not have"
        : lanes.exited >> source & 1                            ? "that has ended"
                                     : "that is not in its mask or does not make the call";
    doubt.source = Doubt::kLane;
    doubt.finding = {
        "shuffle-mask",
        {instruction},
        "shuffles from lane " + std::to_string(source % warpSize) + ", one " + why + ", in " + name_thread() +
            ". CUDA leaves that value undefined, and the kernel's results depend on it. Keep every lane "
            "in the shuffle with a neutral value, or discard what comes from the others.",
        {},
        true};
  }
  return 0;
}

void Inspector::report_outside_mask(const void* instruction) {
  if (once("shuffle-mask", instruction))
    inspection_.findings.push_back({"shuffle-mask",
                                    {instruction},
                                    "calls a warp function in " + name_thread() +
                                        " with a mask that leaves out that thread's own lane, " +
                                        std::to_string(thread() % warpSize) +
                                        ". Only the lanes in the mask may make the call."});
}

void Inspector::report_deadlock(const Fiber& fiber, const std::string& why) {
  inspection_.findings.push_back({"shuffle-mask", {fiber.resume}, why + "."});
}

}  // namespace __tp
