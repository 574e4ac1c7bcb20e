// Graphs, captured or built node by node.
//
// Note [Nodes]
// The runtime keeps a captured graph, and replays it. This library keeps its own list of nodes beside that,
// each of which can give its work to a stream again. A graph that was built or changed by hand is launched
// so, in an order that respects its edges. What PyTorch or cuBLAS added to a capture has a place in the list
// but no work, so such a graph cannot be changed.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "extensions/cudart/own/device.h"

namespace __tp {
namespace {

// A launch with copies of its arguments.
struct KernelCall {
  struct alignas(64) Line {
    char bytes[64];
  };

  static std::optional<KernelCall> of(const cudaKernelNodeParams& given, const char* file, int line) {
    const auto sizes = parameter_sizes(given.func);
    if (!sizes || given.extra || (sizes->size() && !given.kernelParams)) return std::nullopt;
    KernelCall call{given, file, line};
    for (size_t index = 0; index < sizes->size(); index++) {
      const size_t bytes = (*sizes)[index];
      std::memcpy(call.values.emplace_back(bytes / sizeof(Line) + 1).data(), given.kernelParams[index],
                  bytes);
    }
    return call;
  }

  const cudaKernelNodeParams& parameters() {
    addresses.clear();
    for (auto& value : values) addresses.push_back(value.data());
    return shape.kernelParams = addresses.data(), shape;
  }

  cudaError_t launch(cudaStream_t stream) {
    return launch_untyped(shape.func, shape.gridDim, shape.blockDim, parameters().kernelParams,
                          shape.sharedMemBytes, stream, is_cooperative, file, line);
  }

  cudaKernelNodeParams shape;
  const char* file;
  int line;
  bool is_cooperative = false;
  std::vector<std::vector<Line>> values;
  std::vector<void*> addresses;
};

}  // namespace
}  // namespace __tp

struct CUgraphNode_st {
  cudaGraphNodeType type = cudaGraphNodeTypeKernel;
  __tp::Again work;
  std::optional<__tp::KernelCall> call;  // goes before `work`
  bool is_enabled = true;
  cudaGraph_t graph = nullptr;
  std::vector<cudaGraphNode_t> after;
};

struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
  std::shared_ptr<void> captured;  // the runtime's, which also holds the graph's memory
  bool is_changed = false;
};

struct CUgraphExec_st {
  std::vector<CUgraphNode_st> nodes;  // in the order of their launch
  std::map<cudaGraphNode_t, size_t> places;
  std::shared_ptr<void> captured;
  bool is_changed = false;
};

namespace __tp {
namespace {

using Node = CUgraphNode_st;

std::mutex captures_mutex;
auto& captures = *new std::map<uint64_t, std::map<size_t, Node>>;  // by their ids, and the nodes' places
std::atomic<size_t> capture_count;

uint64_t capture_on(cudaStream_t stream) {
  tp::bridge::StreamInfo info{};
  runtime().describe_stream(queue_of(stream), &info);
  return info.capture;
}

cudaError_t refuse(cudaError_t error, const std::string& why) {
  return ask("say once", "warning: " + why), remember(error);
}

bool can_run(const Node& node) { return node.work || node.call; }
bool can_run(const std::unique_ptr<Node>& node) { return can_run(*node); }

template <class Graph>
cudaError_t begin_change(Graph* graph) {
  if (!graph) return remember(cudaErrorInvalidValue);
  const auto is_ours = [](const auto& node) { return can_run(node); };
  if (!graph->is_changed && !std::all_of(graph->nodes.begin(), graph->nodes.end(), is_ours))
    return refuse(cudaErrorNotSupported,
                  "torchport cannot change a graph that captured PyTorch's operators or cuBLAS. Capture it "
                  "again, and call cudaGraphExecUpdate.");
  return graph->is_changed = true, cudaSuccess;
}

cudaError_t refuse_kernel() {
  return refuse(
      cudaErrorInvalidDeviceFunction,
      "a graph's kernel node has lost the types of its parameters. Name the kernel with all of its "
      "template arguments, in a .cu file that mentions cudaKernelNodeParams, and use kernelParams.");
}

cudaError_t add(cudaGraphNode_t* added, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                Node node) {
  const auto is_inside = [&](cudaGraphNode_t each) { return each && each->graph == graph; };
  if (!added || (count && !after) || !std::all_of(after, after + count, is_inside))
    return remember(cudaErrorInvalidValue);
  if (const cudaError_t error = begin_change(graph)) return error;
  node.graph = graph, node.after.assign(after, after + count);
  return *added = graph->nodes.emplace_back(new Node(std::move(node))).get(), cudaSuccess;
}

// Nothing if its edges form a cycle.
std::optional<CUgraphExec_st> instantiate(const CUgraph_st& graph) {
  CUgraphExec_st made{{}, {}, graph.captured, graph.is_changed};
  std::map<cudaGraphNode_t, size_t> awaited;
  std::multimap<cudaGraphNode_t, cudaGraphNode_t> followers;
  std::vector<cudaGraphNode_t> ready;
  for (const auto& node : graph.nodes) {
    if (!(awaited[node.get()] = node->after.size())) ready.push_back(node.get());
    for (cudaGraphNode_t earlier : node->after) followers.emplace(earlier, node.get());
  }
  for (size_t place = 0; place < ready.size(); place++) {
    made.places[ready[place]] = place, made.nodes.push_back(*ready[place]);
    for (auto [edge, end] = followers.equal_range(ready[place]); edge != end; ++edge)
      if (!--awaited[edge->second]) ready.push_back(edge->second);
  }
  return ready.size() == graph.nodes.size() ? std::optional(std::move(made)) : std::nullopt;
}

cudaError_t launch(CUgraphExec_st& graph, cudaStream_t stream) {
  if (graph.captured && !graph.is_changed)
    return remember(runtime().launch_graph(graph.captured.get(), queue_of(stream)));
  for (Node& node : graph.nodes)
    if (const int code = !node.is_enabled ? 0 : node.call ? node.call->launch(stream) : node.work(stream))
      return remember(code);
  return cudaSuccess;
}

Node copying(const cudaMemcpy3DParms& copy) {
  return {cudaGraphNodeTypeMemcpy, [=](cudaStream_t stream) {
            const auto plane = [](cudaPitchedPtr rows, cudaPos at, size_t z) {
              return (char*)rows.ptr + ((at.z + z) * rows.ysize + at.y) * rows.pitch + at.x;
            };
            const auto [width, height, depth] = copy.extent;
            const auto pitch = [&copy](cudaPitchedPtr rows) {
              return copy.extent.height > 1 ? rows.pitch : copy.extent.width;
            };
            cudaError_t error = cudaSuccess;
            for (size_t z = 0; z < depth && !error; z++)
              error = cudaMemcpy2DAsync(plane(copy.dstPtr, copy.dstPos, z), pitch(copy.dstPtr),
                                        plane(copy.srcPtr, copy.srcPos, z), pitch(copy.srcPtr), width, height,
                                        copy.kind, stream);
            return error;
          }};
}

Node copying(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return {cudaGraphNodeTypeMemcpy,
          [=](cudaStream_t stream) { return cudaMemcpyAsync(to, from, bytes, kind, stream); }};
}

std::optional<Node> filling(const cudaMemsetParams& fill) {
  const size_t size = fill.elementSize, width = fill.width * size,
               pitch = fill.height > 1 ? fill.pitch : width;
  if (size != 1 && size != 2 && size != 4) return std::nullopt;
  std::string row(width, '\0');
  for (size_t at = 0; at < width; at += size) std::memcpy(&row[at], &fill.value, size);
  if (row.find_first_not_of(char(fill.value)) == row.npos)
    return Node{cudaGraphNodeTypeMemset, [=](cudaStream_t stream) {
                  return cudaMemset2DAsync(fill.dst, pitch, fill.value, width, fill.height, stream);
                }};
  return Node{cudaGraphNodeTypeMemset, [=, kept = std::make_shared<std::string>(row)](cudaStream_t stream) {
                cudaError_t error = cudaSuccess;
                for (size_t y = 0; y < fill.height && !error; y++)
                  error = cudaMemcpyAsync((char*)fill.dst + y * pitch, kept->data(), width,
                                          cudaMemcpyHostToDevice, stream);
                return error;
              }};
}

std::optional<Node> launching(const cudaKernelNodeParams* given, const char* file, int line) {
  auto call = given ? KernelCall::of(*given, file, line) : std::nullopt;
  return call ? std::optional(Node{cudaGraphNodeTypeKernel, nullptr, std::move(call)}) : std::nullopt;
}

Node calling(const cudaHostNodeParams& host) {
  return {cudaGraphNodeTypeHost,
          [=](cudaStream_t stream) { return cudaLaunchHostFunc(stream, host.fn, host.userData); }};
}

// A node of a graph, or its copy in an executable one.
template <class Graph>
cudaError_t change(Graph* graph, Node* node, std::optional<Node> changed) {
  if (!node || !changed || node->type != changed->type) return remember(cudaErrorInvalidValue);
  if (const cudaError_t error = begin_change(graph)) return error;
  if (node->call && changed->call) changed->call->is_cooperative = node->call->is_cooperative;
  node->work = std::move(changed->work), node->call = std::move(changed->call);
  return cudaSuccess;
}

Node* find(cudaGraphExec_t graph, cudaGraphNode_t node) {
  return graph && graph->places.count(node) ? &graph->nodes[graph->places[node]] : nullptr;
}

cudaError_t list(const std::vector<cudaGraphNode_t>& found, cudaGraphNode_t* nodes, size_t* count) {
  if (!count) return remember(cudaErrorInvalidValue);
  for (size_t index = 0; nodes && index < *count; index++)
    nodes[index] = index < found.size() ? found[index] : nullptr;
  return *count = nodes ? std::min(*count, found.size()) : found.size(), cudaSuccess;
}

}  // namespace

bool is_recorded(cudaStream_t stream) {
  if (!capture_count) return false;
  const uint64_t capture = capture_on(stream);
  std::lock_guard lock(captures_mutex);
  return captures.count(capture);
}

void record(const tp::bridge::Work& work, cudaStream_t stream, Again again) {
  const std::string_view name = work.name;
  const auto type = work.is_kernel     ? cudaGraphNodeTypeKernel
                    : name == "a copy" ? cudaGraphNodeTypeMemcpy
                    : name == "a fill" ? cudaGraphNodeTypeMemset
                                       : cudaGraphNodeTypeHost;
  const uint64_t capture = capture_on(stream), place = runtime().captured_nodes(queue_of(stream));
  std::lock_guard lock(captures_mutex);
  captures[capture][place] = {type, std::move(again)};
}

void record_call(cudaStream_t stream, const cudaKernelNodeParams& given, bool is_cooperative,
                 const char* file, int line) {
  const uint64_t capture = capture_on(stream);
  auto call = KernelCall::of(given, file, line);
  if (call) call->is_cooperative = is_cooperative;
  std::lock_guard lock(captures_mutex);
  if (auto& nodes = captures[capture]; !nodes.empty()) nodes.rbegin()->second.call = std::move(call);
}

}  // namespace __tp

using namespace __tp;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (const int code = runtime().begin_capture(queue_of(stream), mode)) return remember(code);
  const uint64_t capture = capture_on(stream);
  std::lock_guard lock(captures_mutex);
  return captures[capture], capture_count = captures.size(), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const uint64_t capture = capture_on(stream);
  std::unique_lock lock(captures_mutex);
  std::map<size_t, Node> ours = std::move(captures[capture]);
  captures.erase(capture), capture_count = captures.size();
  lock.unlock();
  void* captured;
  size_t count;
  *graph = nullptr;
  if (const int code = runtime().end_capture(queue_of(stream), &captured)) return remember(code);
  runtime().count_nodes(captured, &count);
  *graph = new CUgraph_st{{}, {captured, runtime().destroy_graph}};
  for (auto& nodes = (*graph)->nodes; nodes.size() < count;) {
    Node node = std::move(ours[nodes.size()]);
    node.graph = *graph;
    if (!nodes.empty()) node.after = {nodes.back().get()};
    nodes.emplace_back(new Node(std::move(node)));
  }
  return cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return flags ? remember(cudaErrorInvalidValue) : (*graph = new CUgraph_st, cudaSuccess);
}
cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  if (!graph) return remember(cudaErrorInvalidValue);
  *clone = new CUgraph_st{{}, graph->captured, graph->is_changed};
  std::map<cudaGraphNode_t, cudaGraphNode_t> copies;
  for (const auto& node : graph->nodes)
    (copies[node.get()] = (*clone)->nodes.emplace_back(new Node(*node)).get())->graph = *clone;
  for (const auto& node : (*clone)->nodes)
    for (cudaGraphNode_t& earlier : node->after) earlier = copies[earlier];
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return graph ? (delete graph, cudaSuccess) : remember(cudaErrorInvalidValue);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  auto made = graph ? instantiate(*graph) : std::nullopt;
  if (!made) return remember(cudaErrorInvalidValue);
  return *executable = new CUgraphExec_st(std::move(*made)), cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* outcome) {
  auto made = executable && graph ? instantiate(*graph) : std::nullopt;
  if (!made || !outcome) return remember(cudaErrorInvalidValue);
  const auto is_alike = [](const Node& a, const Node& b) { return a.type == b.type; };
  const auto& nodes = executable->nodes;
  *outcome = {made->nodes.size() != nodes.size() ? cudaGraphExecUpdateErrorTopologyChanged
              : std::equal(nodes.begin(), nodes.end(), made->nodes.begin(), is_alike)
                  ? cudaGraphExecUpdateSuccess
                  : cudaGraphExecUpdateErrorNodeTypeChanged};
  if (outcome->result) return remember(cudaErrorGraphExecUpdateFailure);
  made->places = std::move(executable->places);  // its nodes keep the names that they had
  return *executable = std::move(*made), cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return executable ? launch(*executable, stream) : remember(cudaErrorInvalidValue);
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return executable ? (delete executable, cudaSuccess) : remember(cudaErrorInvalidValue);
}

#define TP_ADDED added, graph, after, count
cudaError_t cudaGraphAddKernelNode(__TP_NEW_NODE, const cudaKernelNodeParams* given, const char* file,
                                   int line) {
  auto node = launching(given, file, line);
  return node ? add(TP_ADDED, std::move(*node)) : refuse_kernel();
}
cudaError_t cudaGraphAddMemcpyNode(__TP_NEW_NODE, const cudaMemcpy3DParms* copy) {
  return add(TP_ADDED, copying(*copy));
}
cudaError_t cudaGraphAddMemcpyNode1D(__TP_NEW_NODE, void* to, const void* from, size_t bytes,
                                     cudaMemcpyKind kind) {
  return add(TP_ADDED, copying(to, from, bytes, kind));
}
cudaError_t cudaGraphAddMemsetNode(__TP_NEW_NODE, const cudaMemsetParams* fill) {
  auto node = filling(*fill);
  return node ? add(TP_ADDED, std::move(*node)) : remember(cudaErrorInvalidValue);
}
cudaError_t cudaGraphAddHostNode(__TP_NEW_NODE, const cudaHostNodeParams* host) {
  return add(TP_ADDED, calling(*host));
}
cudaError_t cudaGraphAddEmptyNode(__TP_NEW_NODE) {
  return add(TP_ADDED, {cudaGraphNodeTypeEmpty, [](cudaStream_t) { return 0; }});
}
cudaError_t cudaGraphAddChildGraphNode(__TP_NEW_NODE, cudaGraph_t child) {
  auto made = child ? instantiate(*child) : std::nullopt;
  if (!made) return remember(cudaErrorInvalidValue);
  return add(TP_ADDED, {cudaGraphNodeTypeGraph,
                        [made = *made](cudaStream_t stream) mutable { return launch(made, stream); }});
}
cudaError_t cudaGraphAddEventRecordNode(__TP_NEW_NODE, cudaEvent_t event) {
  return add(TP_ADDED, {cudaGraphNodeTypeEventRecord,
                        [=](cudaStream_t stream) { return cudaEventRecord(event, stream); }});
}
cudaError_t cudaGraphAddEventWaitNode(__TP_NEW_NODE, cudaEvent_t event) {
  return add(TP_ADDED, {cudaGraphNodeTypeWaitEvent,
                        [=](cudaStream_t stream) { return cudaStreamWaitEvent(stream, event); }});
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to, const cudaGraphEdgeData*, size_t count) {
  if (const cudaError_t error = begin_change(graph)) return error;
  for (size_t edge = 0; edge < count; edge++) {
    if (!from[edge] || !to[edge] || from[edge]->graph != graph || to[edge]->graph != graph)
      return remember(cudaErrorInvalidValue);
    auto& after = to[edge]->after;
    if (std::count(after.begin(), after.end(), from[edge])) return remember(cudaErrorInvalidValue);
    after.push_back(from[edge]);
  }
  return cudaSuccess;
}
cudaError_t cudaGraphDestroyNode(cudaGraphNode_t node) {
  if (const cudaError_t error = begin_change(node ? node->graph : nullptr)) return error;
  auto& nodes = node->graph->nodes;
  for (const auto& other : nodes)
    other->after.erase(std::remove(other->after.begin(), other->after.end(), node), other->after.end());
  nodes.erase(std::find_if(nodes.begin(), nodes.end(), [&](auto& each) { return each.get() == node; }));
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (!graph) return remember(cudaErrorInvalidValue);
  std::vector<cudaGraphNode_t> all;
  for (const auto& node : graph->nodes) all.push_back(node.get());
  return list(all, nodes, count);
}
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return node ? (*type = node->type, cudaSuccess) : remember(cudaErrorInvalidValue);
}
cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams* parameters) {
  if (!node || node->type != cudaGraphNodeTypeKernel) return remember(cudaErrorInvalidValue);
  if (!node->work && !node->call)
    return remember(cudaErrorInvalidDeviceFunction);  // as for a library's kernel
  return node->call ? (*parameters = node->call->parameters(), cudaSuccess) : refuse_kernel();
}
cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node, const cudaKernelNodeParams* given,
                                         const char* file, int line) {
  auto changed = launching(given, file, line);
  return changed ? change(node ? node->graph : nullptr, node, std::move(changed)) : refuse_kernel();
}
cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* given, const char* file, int line) {
  auto changed = launching(given, file, line);
  return changed ? change(graph, find(graph, node), std::move(changed)) : refuse_kernel();
}
cudaError_t cudaGraphExecMemcpyNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                             const cudaMemcpy3DParms* copy) {
  return change(graph, find(graph, node), copying(*copy));
}
cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t graph, cudaGraphNode_t node, void* to,
                                               const void* from, size_t bytes, cudaMemcpyKind kind) {
  return change(graph, find(graph, node), copying(to, from, bytes, kind));
}
cudaError_t cudaGraphExecMemsetNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                             const cudaMemsetParams* fill) {
  return change(graph, find(graph, node), filling(*fill));
}
cudaError_t cudaGraphExecHostNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                           const cudaHostNodeParams* host) {
  return change(graph, find(graph, node), calling(*host));
}
cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t graph, cudaGraphNode_t node, unsigned is_enabled) {
  Node* const found = find(graph, node);
  if (!found || found->type > cudaGraphNodeTypeMemset) return remember(cudaErrorInvalidValue);
  if (const cudaError_t error = begin_change(graph)) return error;
  return found->is_enabled = is_enabled, cudaSuccess;
}
cudaError_t cudaGraphNodeGetEnabled(cudaGraphExec_t graph, cudaGraphNode_t node, unsigned* is_enabled) {
  const Node* const found = find(graph, node);
  return found ? (*is_enabled = found->is_enabled, cudaSuccess) : remember(cudaErrorInvalidValue);
}
