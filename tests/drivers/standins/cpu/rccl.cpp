// NCCL's API between processes, over the stand-in for HIP. It compiles against RCCL's header or, with
// STANDIN_NCCL, against NCCL's. As with the real ones, work runs in its stream's order, a send blocks its
// stream until it is received, and two ranks cannot share a card. Messages are files in a folder that the id
// names.
#ifdef STANDIN_NCCL
#include <nccl.h>
using Stream = cudaStream_t;
extern "C" int hipLaunchHostFunc(Stream, void (*)(void*), void*);
extern "C" int hipGetDevice(int*);
extern "C" int hipMemGetAddressRange(void**, size_t*, void*);
#else
#include <rccl/rccl.h>
using Stream = hipStream_t;
#endif
#include <immintrin.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

using Bytes = std::string;

struct ncclComm {
  std::string folder;
  int rank, size, device;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> is_aborted = false;
  std::map<std::string, int> sent, received;  // by channel

  std::string next(std::map<std::string, int>& counts, const char* kind, int from, int to) {
    const std::string channel = folder + "/" + kind + std::to_string(from) + "-" + std::to_string(to) + "-";
    return channel + std::to_string(counts[channel]++);
  }
  std::string post(const char* kind, int peer, const Bytes& message) {
    const std::string path = next(sent, kind, rank, peer);
    FILE* file = fopen((path + ".part").c_str(), "w");
    fwrite(message.data(), 1, message.size(), file);
    fclose(file);
    rename((path + ".part").c_str(), path.c_str());
    return path;
  }
  Bytes take(const char* kind, int peer) {
    const std::string path = next(received, kind, peer, rank);
    if (!await(path, true)) return {};
    FILE* file = fopen(path.c_str(), "r");
    Bytes message;
    for (char block[4096]; size_t count = fread(block, 1, sizeof block, file);) message.append(block, count);
    fclose(file);
    unlink(path.c_str());
    return message;
  }
  bool await(const std::string& path, bool exists) {
    while (!is_aborted && (access(path.c_str(), F_OK) == 0) != exists) usleep(300);
    return !is_aborted;
  }
  void fail() {  // the stream goes no further
    error = ncclInvalidUsage;
    while (!is_aborted) usleep(300);
  }
};

namespace {

struct Call {
  std::function<void(std::vector<std::string>& posted)> post;
  std::function<void()> take;
};
struct Group {
  ncclComm_t comm = nullptr;
  Stream stream = nullptr;
  std::vector<Call> calls;
};
thread_local Group group;
thread_local int depth = 0;

size_t size_of(ncclDataType_t type) {
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type <= ncclUint8 ? 1 : type == ncclInt32 || type == ncclFloat32 ? 4 : 8;
}

bool is_on_device(const void* data, size_t bytes) {
  void* start;
  size_t room;
  if (!bytes) return true;
  if (hipMemGetAddressRange(&start, &room, const_cast<void*>(data))) return false;
  return static_cast<const char*>(data) + bytes <= static_cast<char*>(start) + room;
}

ncclResult_t add(ncclComm_t comm, Stream stream, Call call) {
  if (!comm || comm->is_aborted) return ncclInvalidArgument;
  if (group.comm && (group.comm != comm || group.stream != stream)) return ncclInvalidUsage;
  ncclGroupStart();
  group.comm = comm, group.stream = stream;
  group.calls.push_back(std::move(call));
  return ncclGroupEnd();
}

struct Half {
  uint16_t bits;
  [[gnu::target("f16c")]] Half(float value) : bits(_cvtss_sh(value, 0)) {}
  [[gnu::target("f16c")]] operator float() const { return _cvtsh_ss(bits); }
};
struct BFloat16 {
  uint16_t bits;
  BFloat16(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    bits = (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class Stored, class Value = Stored>
void reduce_as(void* to, const std::vector<Bytes>& all, size_t first, size_t count, ncclRedOp_t op) {
  for (size_t i = 0; i < count; i++) {
    const auto of = [&](const Bytes& bytes) -> Value {
      return reinterpret_cast<const Stored*>(bytes.data())[first + i];
    };
    Value a = of(all[0]);
    for (size_t rank = 1; rank < all.size(); rank++) {
      const Value b = of(all[rank]);
      a = op == ncclProd ? a * b : op == ncclMax ? std::max(a, b) : op == ncclMin ? std::min(a, b) : a + b;
    }
    static_cast<Stored*>(to)[i] = Value(op == ncclAvg ? a / Value(all.size()) : a);
  }
}

void reduce(void* to, const std::vector<Bytes>& all, size_t first, size_t count, ncclDataType_t type,
            ncclRedOp_t op) {
  const std::map<ncclDataType_t, decltype(&reduce_as<float>)> ways = {
      {ncclInt8, reduce_as<int8_t>},         {ncclUint8, reduce_as<uint8_t>},
      {ncclInt32, reduce_as<int32_t>},       {ncclInt64, reduce_as<int64_t>},
      {ncclFloat16, reduce_as<Half, float>}, {ncclFloat32, reduce_as<float>},
      {ncclFloat64, reduce_as<double>},      {ncclBfloat16, reduce_as<BFloat16, float>}};
  ways.at(type)(to, all, first, count, op);
}

// Every rank gets every input. They must all have made the same call.
ncclResult_t collective(std::vector<size_t> call, const void* input, size_t bytes, void* output,
                        size_t output_bytes, ncclComm_t comm, Stream stream,
                        std::function<void(const std::vector<Bytes>&)> finish) {
  if (!is_on_device(input, bytes) || !is_on_device(output, output_bytes)) return ncclInvalidArgument;
  const Bytes heading(reinterpret_cast<char*>(call.data()), call.size() * sizeof(size_t));
  const auto post = [=](auto&) {
    for (int peer = 0; peer < comm->size; peer++)
      comm->post("c", peer, heading + Bytes(static_cast<const char*>(input), bytes));
  };
  return add(comm, stream, {post, [=] {
                              std::vector<Bytes> all;
                              for (int peer = 0; peer < comm->size; peer++) {
                                const Bytes message = comm->take("c", peer);
                                if (!message.starts_with(heading)) return comm->fail();
                                all.push_back(message.substr(heading.size()));
                              }
                              finish(all);
                            }});
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "refused by the stand-in";
}
const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  snprintf(id->internal, sizeof id->internal, "%s/rccl-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}
ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  if (rank < 0 || rank >= size || access(id.internal, F_OK)) return ncclInvalidArgument;
  ncclComm_t comm = *made = new ncclComm{id.internal, rank, size};
  (void)hipGetDevice(&comm->device);
  const Bytes card = std::to_string(comm->device);
  int sharers = 0;
  for (int peer = 0; peer < size; peer++) comm->post("c", peer, card);
  for (int peer = 0; peer < size; peer++) sharers += comm->take("c", peer) == card;
  return sharers == 1 ? ncclSuccess : ncclInvalidUsage;
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return *error = comm->error, ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return comm->is_aborted.exchange(true) ? ncclInvalidArgument : ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return ncclCommAbort(comm);
}

ncclResult_t ncclGroupStart() { return depth++, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
  if (!depth) return ncclInvalidUsage;
  if (--depth || !group.comm) return ncclSuccess;
  Group* kept = new Group(std::exchange(group, {}));  // a graph may run it at any time
  const auto run = [](void* given) {
    const Group& whole = *static_cast<Group*>(given);
    std::vector<std::string> posted;
    for (const Call& call : whole.calls) call.post(posted);
    for (const Call& call : whole.calls) call.take();
    for (const std::string& path : posted) whole.comm->await(path, false);
  };
  return hipLaunchHostFunc(kept->stream, run, kept) ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, Stream stream) {
  const size_t bytes = count * size_of(type);
  return collective({1, count, type, op}, from, bytes, to, bytes, comm, stream,
                    [=](auto& all) { reduce(to, all, 0, count, type, op); });
}
ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, Stream stream) {
  const size_t kept = comm->rank == root ? count : 0;
  return collective({2, count, type, op, size_t(root)}, from, count * size_of(type), to, kept * size_of(type),
                    comm, stream, [=](auto& all) { reduce(to, all, 0, kept, type, op); });
}
ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, Stream stream) {
  const size_t bytes = count * size_of(type);
  return collective({3, count, type, op}, from, bytes * comm->size, to, bytes, comm, stream,
                    [=](auto& all) { reduce(to, all, count * comm->rank, count, type, op); });
}
ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, Stream stream) {
  const size_t bytes = count * size_of(type);
  return collective({4, count, type, size_t(root)}, from, comm->rank == root ? bytes : 0, to, bytes, comm,
                    stream, [=](auto& all) { all[root].copy(static_cast<char*>(to), bytes); });
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           Stream stream) {
  const size_t bytes = count * size_of(type);
  return collective({5, count, type}, from, bytes, to, bytes * comm->size, comm, stream, [=](auto& all) {
    for (int peer = 0; peer < comm->size; peer++)
      all[peer].copy(static_cast<char*>(to) + peer * bytes, bytes);
  });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      Stream stream) {
  const size_t bytes = count * size_of(type);
  if (!is_on_device(from, bytes) || peer < 0 || peer >= comm->size) return ncclInvalidArgument;
  const auto post = [=](auto& posted) {
    posted.push_back(comm->post("p", peer, Bytes(static_cast<const char*>(from), bytes)));
  };
  return add(comm, stream, {post, [] {}});
}
ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, Stream stream) {
  const size_t bytes = count * size_of(type);
  if (!is_on_device(to, bytes) || peer < 0 || peer >= comm->size) return ncclInvalidArgument;
  return add(comm, stream,
             {[](auto&) {},
              [=] {
                const Bytes message = comm->take("p", peer);
                if (message.size() != bytes) return comm->fail();
                message.copy(static_cast<char*>(to), bytes);
              }});
}
