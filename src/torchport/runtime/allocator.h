// The caching allocator. It rounds, splits and reuses blocks as PyTorch's does, so that memory
// figures and reuse bugs are the same as on hardware.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/flat_hash_map.h>

#include <list>
#include <optional>
#include <set>

#include "runtime/fence.h"
#include "runtime/release.h"
#include "runtime/stream.h"

namespace tp {

using PoolId = c10::MempoolId_t;  // {0, 0} is the pool that everybody shares
using MemoryStats = c10::CachingDeviceAllocator::DeviceStats;

PoolId new_pool_id(bool user_created);

// One allocation from the driver.
struct Segment {
  int device;
  char* data;
  size_t bytes;
  ~Segment();
};
void register_segment(int device, char* data, size_t bytes);  // with the lock held
std::shared_ptr<Segment> segment_at(uintptr_t address);       // with the lock held; null if there is none

// Note [Scratch blocks]
// On a virtual GPU a CPU kernel takes its results from this allocator, and its temporaries too, as
// they cannot be told apart. All start as scratch, which the statistics and the checker ignore;
// those that come back as results are then adopted.
enum class Purpose { kTensor, kScratch };

class CachingAllocator {
 public:
  struct Block;
  struct Pool;
  class Expander;
  using StreamFilter = std::function<bool(const Stream&)>;

  struct SmallestFirst {
    bool operator()(const Block*, const Block*) const;
  };
  struct FreeList {
    Pool* pool;
    bool small;
    std::set<Block*, SmallestFirst> blocks;
  };
  struct Pool {
    PoolId id;
    int users = 0;
    bool lends_when_full = false, splits = true;
    FreeList small{this, true}, large{this, false};
  };
  enum class State { kFree, kScratch, kAllocated, kAwaitingStreams, kUnmapped };
  struct Block {
    char* data;
    size_t bytes;
    Stream* stream;
    FreeList* list;
    Block *previous = nullptr, *next = nullptr;  // within its segment
    State state = State::kFree;
    size_t requested = 0;
    bool discarded = false, is_expandable = false;
    std::vector<Stream*> other_streams;
    bool is_free() const { return state == State::kFree || state == State::kUnmapped; }
    bool is_split() const { return previous || next; }
  };

  // The part `memory` has the one class that derives from each of these two.
  struct Watcher {
    enum Event { kAlloc, kFreeRequested, kFreeCompleted, kSegmentAlloc, kSegmentFree, kMap, kUnmap, kOom };
    virtual void before_allocating() = 0;                          // may call Python: see Note [Locks]
    virtual void on(Event, const Block&, const MemoryStats&) = 0;  // with the lock held
  };
  struct Expansion {  // see Note [Expandable segments]
    virtual bool is_on() = 0;
    virtual Block* take(CachingAllocator&, FreeList&, size_t bytes, Stream&, bool may_map) = 0;
    virtual void unmap_free(CachingAllocator&, Pool&) = 0;
  };
  static Watcher* watcher;
  static Expansion* expansion;

  CachingAllocator(int device, size_t capacity);

  void* allocate(size_t bytes, Stream&, Purpose = Purpose::kTensor);
  void allocate_at(char* data, size_t bytes, size_t requested);  // a block as it once was; now free
  void empty_cache(PoolId only = {});

  // While a route is open, the streams that its filter accepts allocate from its pool.
  void begin_routing(PoolId, const void* owner, StreamFilter);
  void end_routing(PoolId, const void* owner);
  Pool& retain_pool(PoolId);
  void configure_pool(PoolId, bool lends_when_full, bool splits);
  void release_pool(PoolId);
  int pool_users(PoolId);

  MemoryStats stats();
  void reset_peaks();
  void reset_totals();
  std::pair<size_t, size_t> free_and_total();
  double fraction = 1;
  static bool caching;
  // Leaves a gap after every tensor, so that a kernel which overruns one does not land in the next.
  static bool pads_blocks;
  static size_t capacity_override;
  static size_t context_bytes;  // of the capacity, what a real card's context would take
  static int64_t* published;    // if not null, it gets each device's reserved bytes
  // What to add to the error. With no answer there is no error, and the device grows past its size.
  static std::optional<std::string> (*explain_out_of_memory)(int device, size_t wanted);

  // With the lock held: the first block of each segment, by address.
  std::vector<const Block*> segments() const;
  const Block* block_at(const Segment&, const void* address) const;

  // These take any address, and do nothing and answer false unless it starts a live block.
  static bool free(void* data);
  static bool adopt(void* scratch);
  static bool record_stream(void* data, Stream&);

 private:
  struct Route {
    Pool* pool;
    const void* owner;
    StreamFilter accepts;
  };
  struct Waiting {
    Block* block;
    std::list<Fence> fences;  // none yet if it was freed during a capture
  };

  static Block* live_block(void* data);
  Block* obtain(size_t bytes, Stream&, Pool&, Purpose);
  Block* take_cached(FreeList&, size_t bytes, Stream&);
  Block* add_segment(FreeList&, size_t bytes, Stream&);
  void discard_cached();
  void split(Block*, size_t bytes);
  Block* cut(Block*, size_t bytes);  // answers the rest
  void count_as_allocated(Block*);
  void release(Block*);
  void make_free(Block*);
  void list_as_free(Block*);
  void unlist(Block*);
  void count_split_change(const Block*);
  void start_waiting(Waiting&);
  void finish_waiting(bool block_until_done);
  void release_segments(Pool&);
  [[noreturn]] void fail_out_of_memory(size_t bytes, const std::string& explanation);
  bool has_room_for(size_t bytes) const;
  void count_segment(const Block*, int sign, Watcher::Event);
  void note_usage();

  static ska::flat_hash_map<void*, Block*>& live_blocks_;
  const int device_;
  const size_t capacity_;
  size_t overdraft_ = 0;
  // Of the whole run, whatever the program resets. A count only grows: see Note [The ledger].
  struct Peak {
    std::atomic<int64_t>& count;
    int64_t bytes = 0;
    void see(int64_t now) {
      if (now > bytes) count += now - std::exchange(bytes, now);
    }
  } peak_allocated_, peak_reserved_;
  Pool shared_pool_;
  std::map<PoolId, Pool> private_pools_;
  std::vector<Route> routes_;
  std::list<Waiting> waiting_;
  std::map<char*, Block*> first_blocks_;
  // Nearly every allocation splits a block and its free joins it again, so these two are passed on.
  std::unique_ptr<Block> spare_block_;
  std::set<Block*, SmallestFirst>::node_type spare_node_;
  MemoryStats stats_;
  struct {
    int64_t blocks = 0, bytes = 0;
  } split_change_;  // PyTorch's totals count the net change of each allocation or free
};

CachingAllocator& allocator(int device);

}  // namespace tp
