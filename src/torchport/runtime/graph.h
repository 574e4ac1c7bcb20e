// Capturing launches into a graph, the rules that hold meanwhile, and replay.
#pragma once

#include <thread>

#include "runtime/allocator.h"
#include "runtime/launch.h"

namespace tp {

// Which threads may not wait for the device while a capture is under way.
enum class CaptureMode { kGlobal, kThreadLocal, kRelaxed };

class Graph {
 public:
  struct Node {
    const char* op;
    Site site;
    int slot;
    std::vector<int> after;  // indices of earlier nodes
    Replay replay;
    std::shared_ptr<Event> event;  // of an external record or wait, which has no `replay`
    bool waits = false;
    std::vector<Checker::CapturedAccess> accesses;
  };

  // What each replay does first, such as handing a generator's state to the graph's kernels.
  struct Prologue {
    virtual ~Prologue() = default;
    virtual void run(Queue) = 0;
  };

  Graph() = default;
  ~Graph();
  Graph(const Graph&) = delete;

  void begin_capture(PoolId pool, CaptureMode mode);  // on the current stream; {0, 0} for a new pool
  void end_capture();
  void instantiate();
  void adopt(void* executable);  // in the place of its own, which becomes the caller's; null for none
  void replay();
  void reset();

  bool is_captured() const { return captured_; }
  bool is_instantiated() const { return instantiated_; }
  PoolId pool() const;
  void* driver_graph() const { return driver_graph_; }
  void* driver_executable() const { return driver_executable_; }
  const std::vector<Node>& nodes() const { return nodes_; }

  std::set<const void*> registered_generators;  // by their states
  size_t most_generators = SIZE_MAX;

  // During the capture, with the lock held:
  uint64_t capture_id() const { return capture_id_; }
  void add_node(Stream&, const char* op, Site, const Accesses&, const Replay&);
  void add_event_node(Stream&, std::shared_ptr<Event>, bool waits);
  Prologue* prologue_of(const void* generator) const;  // null if it has none
  Prologue* add_prologue(const void* generator, std::unique_ptr<Prologue>);
  void join(const CapturePoint&, Stream&);
  void check_still_valid() const;
  [[noreturn]] void invalidate(Failure, const std::string& message);
  bool forbids_waiting_here() const;
  int device() const { return origin_->device(); }

 protected:
  // With the lock held. A capture of another runtime's needs no more: see Note [Watching PyTorch's runtime].
  void open(Stream& origin);
  void close();

 private:
  Node& append(Stream&, const char* op, Site);
  void stop_capturing();
  void note_replay(Stream&, const trace::Span&);

  bool captured_ = false, instantiated_ = false, invalidated_ = false;
  uint64_t capture_id_ = 0;  // 0 unless capturing
  CaptureMode mode_ = CaptureMode::kGlobal;
  std::thread::id capturing_thread_;
  Stream* origin_ = nullptr;
  std::vector<Stream*> streams_;
  std::optional<PoolId> pool_;
  std::vector<Node> nodes_;
  std::map<const void*, std::unique_ptr<Prologue>> prologues_;
  // A replay over freed memory is the user's bug, but it must not touch unmapped pages.
  std::set<std::shared_ptr<Segment>> segments_;
  void *driver_graph_ = nullptr, *driver_executable_ = nullptr;
};

bool any_capture_under_way();
uint64_t capture_id(const Stream&);        // 0 unless it is capturing
Graph* find_capture(uint64_t capture_id);  // with the lock held
void join_capture(uint64_t capture_id, const CapturePoint&, Stream&);

// Each throws, and spoils the capture, where hardware would.
void check_legal_during_captures(const char* caller, Stream* waited_for);
void check_device_not_capturing(int device);
[[noreturn]] void fail_on_captured_event(uint64_t capture_id);

}  // namespace tp
