#include "runtime/graph.h"

namespace tp {
namespace {

auto& captures = *new std::map<uint64_t, Graph*>;
std::atomic<size_t> capture_count = 0;
uint64_t last_capture_id = 0;

std::string not_permitted(const char* caller) {
  return c10::str("operation not permitted when stream is capturing: ", caller,
                  " needs the CPU to wait for the device. Move it out of the capture");
}

bool is_joined(const Stream& origin, const Stream& side) {
  return origin.capture_point.clock.at(side.slot) >= side.capture_point.clock.at(side.slot);
}

void join_in_driver(const Stream& origin, const Stream& side) {
  const Event end(side.device(), /*timing=*/false);
  driver().record(side.queue, end.handle(), false);
  driver().wait(origin.queue, end.handle(), false);
}

}  // namespace

Graph::~Graph() {
  release_quietly([&] { reset(); });
}

void Graph::begin_capture(PoolId pool, CaptureMode mode) {
  check_not_in_bad_fork();
  Stream& stream = current_stream(current_device());
  TORCH_CHECK(!captured_ && !capture_id_, "This ", platform_name,
              "Graph instance already owns a captured graph. ",
              "To capture a new graph, create a new instance.");
  TORCH_CHECK(!stream.is_default(), platform_name,
              " graphs must be captured on a non-default stream. (However, after ",
              "capture, it's ok to replay them on the default stream.)");
  if (stream.capture)
    fail(Failure::kIllegalState, "this stream is already capturing; captures cannot be nested");
  reset();  // after a capture that failed

  Lock lock;
  if (driver().has_graphs()) driver().begin_capture(stream.queue);
  open(stream);
  mode_ = mode;
  capturing_thread_ = std::this_thread::get_id();
  pool_ = pool == PoolId{} ? new_pool_id(/*user_created=*/false) : pool;
  allocator(device()).begin_routing(*pool_, this,
                                    [this](const Stream& asking) { return asking.capture == this; });
}

void Graph::open(Stream& origin) {
  capture_id_ = ++last_capture_id;
  captures[capture_id_] = this;
  capture_count = captures.size();
  origin_ = &origin;
  join({}, origin);
}

void Graph::close() {
  for (Stream* stream : std::exchange(streams_, {})) {
    stream->capture = nullptr;
    stream->capture_point = {};
  }
  captures.erase(std::exchange(capture_id_, 0));
  capture_count = captures.size();
}

void Graph::stop_capturing() {
  if (driver().has_graphs()) {
    // HIP refuses to end a capture that has unjoined work, and goes on capturing.
    for (Stream* side : streams_)
      if (!is_joined(*origin_, *side)) release_quietly([&] { join_in_driver(*origin_, *side); });
    driver_graph_ = driver().end_capture(origin_->queue);
  }
  close();
  allocator(device()).end_routing(*pool_, this);
}

void Graph::end_capture() {
  {
    Lock lock;
    TORCH_CHECK(capture_id_, "Called capture_end without a preceding capture_begin.");
    TORCH_CHECK(&current_stream(device()) == origin_, "Capture must end on the same stream it began on.");
    const bool wrong_thread =
        mode_ != CaptureMode::kRelaxed && capturing_thread_ != std::this_thread::get_id();
    const bool unjoined =
        !std::ranges::all_of(streams_, [&](auto* side) { return is_joined(*origin_, *side); });
    stop_capturing();
    if (wrong_thread)
      fail(Failure::kCaptureWrongThread,
           "attempt to terminate a thread-local capture sequence from another thread");
    check_still_valid();
    if (unjoined)
      fail(Failure::kCaptureUnjoined,
           "capturing stream has unjoined work. Before the capture ends, make its stream wait for each side "
           "stream");
    invalidated_ = driver().has_graphs() && !driver_graph_;  // by another library's call
    check_still_valid();
    captured_ = true;
  }
  if (nodes_.empty())
    TORCH_WARN("The ", platform_name,
               " Graph is empty. This usually means that the graph was attempted to be ",
               "captured on wrong device or stream.");
}

void Graph::instantiate() {
  TORCH_CHECK(captured_, "capture_end() must have been called before calling instantiate");
  if (driver().has_graphs()) {
    driver().destroy_graph(device(), nullptr, std::exchange(driver_executable_, nullptr));
    driver_executable_ = driver().instantiate(device(), driver_graph_);
  }
  instantiated_ = true;
}

void Graph::adopt(void* executable) {
  TORCH_CHECK(captured_, "capture_end() must have been called before setting an executable");
  if (driver().has_graphs()) driver_executable_ = executable;
  instantiated_ = executable;
}

void Graph::replay() {
  check_not_in_bad_fork();
  TORCH_CHECK(captured_, "Called ", platform_name, "Graph::replay without a preceding successful capture.");
  if (!instantiated_) instantiate();
  Stream& stream = current_stream(device());
  TORCH_CHECK(!stream.capture, "Cannot prepare for replay during capturing stage.");
  device_calls += nodes_.size();
  const trace::Span span;
  for (const auto& [owner, prologue] : prologues_) prologue->run(stream.queue);
  if (driver().has_graphs()) {
    driver().launch_graph(stream.queue, driver_executable_);
  } else {
    // The order of capture respects every dependency.
    for (const Node& node : nodes_) {
      if (node.replay)
        node.replay(stream.queue);
      else if (node.waits)
        driver().wait(stream.queue, node.event->handle(), false);
      else
        driver().record(stream.queue, node.event->handle(), false);
    }
  }
  if (is_watched(stream)) note_replay(stream, span);
}

void Graph::note_replay(Stream& stream, const trace::Span& span) {
  const Site site = current_site();
  {
    Lock lock;
    trace::launch(span, stream, "graph replay", site);
    for (const Node& node : nodes_) {
      if (node.event)
        node.waits ? node.event->note_wait(stream) : node.event->note_record(stream);
      else if (checker)
        checker->on_replay(stream, site, node.op, node.site, node.accesses);
    }
  }
  if (checker) checker->deliver_hazards();
}

void Graph::reset() {
  std::vector<Node> dropped;  // they may own tensors: see Note [Locks]
  Lock lock;
  if (capture_id_) stop_capturing();
  dropped.swap(nodes_);
  prologues_.clear();
  segments_.clear();
  captured_ = instantiated_ = invalidated_ = false;
  if (pool_) allocator(device()).release_pool(*std::exchange(pool_, std::nullopt));
  if (driver_graph_)
    driver().destroy_graph(device(), std::exchange(driver_graph_, nullptr),
                           std::exchange(driver_executable_, nullptr));
}

PoolId Graph::pool() const {
  TORCH_CHECK(captured_, "Called ", platform_name, "Graph::pool() without a preceding successful capture.");
  return *pool_;
}

Graph::Node& Graph::append(Stream& stream, const char* op, Site site) {
  check_still_valid();
  CapturePoint& point = stream.capture_point;
  point.clock.tick(stream.slot);
  std::vector<int> after = std::exchange(point.last_nodes, {int(nodes_.size())});
  return nodes_.emplace_back(Node{op, site, stream.slot, std::move(after)});
}

void Graph::add_node(Stream& stream, const char* op, Site site, const Accesses& accesses,
                     const Replay& replay) {
  Node& node = append(stream, op, site);
  node.replay = replay;
  for (const Access& access : accesses) {
    if (auto segment = segment_at(access.region.begin())) segments_.insert(std::move(segment));
    if (checker) node.accesses.push_back(checker->capture(access));
  }
}

void Graph::add_event_node(Stream& stream, std::shared_ptr<Event> event, bool waits) {
  Node& node = append(stream, waits ? "wait for event" : "record event", {});
  node.event = std::move(event);
  node.waits = waits;
}

Graph::Prologue* Graph::prologue_of(const void* generator) const {
  const auto found = prologues_.find(generator);
  return found == prologues_.end() ? nullptr : found->second.get();
}

Graph::Prologue* Graph::add_prologue(const void* generator, std::unique_ptr<Prologue> prologue) {
  TORCH_CHECK(prologues_.size() < most_generators, platform_name,
              " graph RNG state limit exceeded. Increase num_rng_states when constructing CUDAGraph.");
  return (prologues_[generator] = std::move(prologue)).get();
}

void Graph::join(const CapturePoint& point, Stream& stream) {
  check_still_valid();
  if (stream.is_default())
    invalidate(Failure::kCaptureImplicit,
               "operation would make the legacy stream depend on a capturing blocking stream");
  if (stream.capture && stream.capture != this)
    invalidate(Failure::kCaptureMerge, "operation would result in a merge of separate capture sequences");
  if (!stream.capture.exchange(this)) streams_.push_back(&stream);
  stream.capture_point.clock.merge(point.clock);
  auto& last_nodes = stream.capture_point.last_nodes;
  for (int node : point.last_nodes)
    if (std::ranges::find(last_nodes, node) == last_nodes.end()) last_nodes.push_back(node);
}

void Graph::check_still_valid() const {
  if (invalidated_)
    fail(Failure::kCaptureInvalidated, "operation failed due to a previous error during capture");
}

void Graph::invalidate(Failure failure, const std::string& message) {
  invalidated_ = true;
  fail(failure, message);
}

bool Graph::forbids_waiting_here() const {
  return mode_ == CaptureMode::kGlobal ||
         (mode_ == CaptureMode::kThreadLocal && capturing_thread_ == std::this_thread::get_id());
}

bool any_capture_under_way() { return capture_count > 0; }

uint64_t capture_id(const Stream& stream) {
  Lock lock;
  const Graph* graph = stream.capture;
  return graph ? graph->capture_id() : 0;
}

Graph* find_capture(uint64_t capture_id) {
  const auto found = captures.find(capture_id);
  return found == captures.end() ? nullptr : found->second;
}

void join_capture(uint64_t capture_id, const CapturePoint& point, Stream& stream) {
  Graph* graph = find_capture(capture_id);
  if (!graph) fail_on_captured_event(capture_id);
  graph->join(point, stream);
}

void check_legal_during_captures(const char* caller, Stream* waited_for) {
  if (!any_capture_under_way()) return;
  Lock lock;
  for (const auto& [id, graph] : captures)
    if (graph->forbids_waiting_here() || (waited_for && waited_for->capture == graph))
      graph->invalidate(Failure::kCaptureUnsupported, not_permitted(caller));
}

void check_device_not_capturing(int device) {
  if (!any_capture_under_way()) return;
  Lock lock;
  for (const auto& [id, graph] : captures)
    if (graph->device() == device)
      graph->invalidate(Failure::kCaptureUnsupported, not_permitted("synchronize"));
}

void fail_on_captured_event(uint64_t capture_id) {
  Lock lock;
  if (Graph* graph = find_capture(capture_id))
    graph->invalidate(Failure::kCapturedEvent,
                      "operation not permitted on an event last recorded in a capturing stream");
  fail(Failure::kInvalidValue,
       "invalid argument: this event was last recorded in a capture. Record it again first");
}

}  // namespace tp
