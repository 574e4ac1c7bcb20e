// What PyTorch's CUDA library would supply: the CUDA part of its stable ABI, its graphs, and cuBLAS.
#include <cstring>
#include <sstream>

#include "extensions/cudart/library.h"

using namespace __tp;

namespace {

// The stable ABI's functions return 0 or 1, so the cause is said here.
int outcome(int code) {
  if (code) ask("say", std::string("CUDA error: ") + runtime().last_message());
  return code != 0;
}

template <class Call>
int on_device(int device, Call call) {
  int previous;
  runtime().get_device(&previous);
  if (device < 0 || device == previous) return call();
  if (const int code = runtime().set_device(device)) return code;
  const int code = call();
  return runtime().set_device(previous), code;
}

// Of a call of cuBLAS: each operand's address and size.
void check_bounds(const char* routine, std::istream& operands) {
  for (size_t address, bytes; operands >> address >> bytes;) {
    const Block block = runtime().find_block((const void*)address);
    const ptrdiff_t excess = address + bytes - size_t(block.data) - block.bytes;
    if (block.kind != Block::kAllocated || excess <= 0) continue;
    const std::string message = "has an operand that reaches " + std::to_string(excess) +
                                " bytes past its allocation of " + std::to_string(block.bytes) +
                                ". Check its sizes, leading dimension and type.";
    ask("report", "out-of-bounds" + std::string(3, '\0') + "cuBLAS's " + routine + '\0' + message);
  }
}

struct Guard {
  int device;  // as they were
  void* stream = nullptr;
  int stream_device = -1;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* torchport_explain_error(int error);
long long torchport_stream_id(void* stream);

int aoti_torch_get_current_cuda_stream(int device, void** stream) {
  return outcome(runtime().current_stream(device, stream));
}
int torch_set_current_cuda_stream(void* stream, int device) {
  return outcome(
      on_device(device, [&] { return runtime().set_current_stream(queue_of(cudaStream_t(stream))); }));
}
int torch_get_cuda_stream_from_pool(bool is_high_priority, int device, void** stream) {
  return outcome(on_device(device, [&] { return runtime().pooled_stream(stream, is_high_priority); }));
}
int torch_cuda_stream_synchronize(void* stream, int device) {
  return outcome(on_device(device, [&] { return cudaStreamSynchronize(cudaStream_t(stream)); }));
}

int aoti_torch_cuda_guard_set_index(Guard*, int device) {
  return device < 0 ? 0 : outcome(cudaSetDevice(device));
}
int aoti_torch_create_cuda_guard(int device, Guard** guard) {
  int previous;
  runtime().get_device(&previous);
  if (aoti_torch_cuda_guard_set_index(nullptr, device)) return 1;
  return *guard = new Guard{previous}, 0;
}
int aoti_torch_delete_cuda_guard(Guard* guard) {
  const Guard was = *guard;
  delete guard;
  return (was.stream_device >= 0 && torch_set_current_cuda_stream(was.stream, was.stream_device)) ||
         outcome(cudaSetDevice(was.device));
}
int aoti_torch_create_cuda_stream_guard(void* stream, int device, Guard** guard) {
  if (aoti_torch_create_cuda_guard(device, guard)) return 1;
  runtime().get_device(&(*guard)->stream_device);
  return aoti_torch_get_current_cuda_stream(device, &(*guard)->stream) ||
         torch_set_current_cuda_stream(stream, device);
}
int aoti_torch_delete_cuda_stream_guard(Guard* guard) { return aoti_torch_delete_cuda_guard(guard); }

int aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t bytes, void** data) {
  void* stream;
  return aoti_torch_get_current_cuda_stream(-1, &stream) || outcome(runtime().allocate(data, bytes, stream));
}
int aoti_torch_cuda_caching_allocator_raw_delete(void* data) { return outcome(runtime().free(data)); }

int torch_c10_cuda_check_msg(int error, const char* file, const char*, unsigned line, bool, char** message) {
  const auto text = [&] {
    return std::string("CUDA error: ") + torchport_explain_error(error) + " (" + file + ":" +
           std::to_string(line) + ")";
  };
  return *message = error ? strdup(text().c_str()) : nullptr, 0;
}
void torch_c10_cuda_free_error_msg(char* message) { std::free(message); }

// For at::cuda::CUDAGraph, whose captures the runtime must know of on every driver.
int torchport_begin_capture(void* stream, int mode) {
  return remember(runtime().begin_capture(stream, mode));
}
int torchport_end_capture(void* stream, void** graph) {
  return remember(runtime().end_capture(stream, graph));
}
int torchport_launch_graph(void* graph, void* stream) {
  return remember(runtime().launch_graph(graph, stream));
}
int torchport_destroy_graph(void* graph) { return remember(runtime().destroy_graph(graph)); }

// See Note [cuBLAS].
int torchport_blas(const char* routine, const int64_t modes[3], const int64_t* arguments, size_t count) {
  constexpr int kNotSupported = 15;
  std::vector<int64_t> asked{torchport_stream_id((void*)modes[0]), modes[1], modes[2]};
  asked.insert(asked.end(), arguments, arguments + count);
  // PyTorch's operators would raise an error that is the extension's to find.
  const int pending = runtime().pending_error();
  const std::string message = pending ? runtime().last_message() : "";
  if (pending) runtime().set_pending_error(0, "");
  const std::string call =
      routine + ('\0' + std::string((char*)asked.data(), asked.size() * sizeof(int64_t)));
  const std::string answer = ask("cuBLAS", call, runtime().is_checking());
  if (pending) runtime().set_pending_error(pending, message.c_str());
  if (const size_t space = answer.find(' '); space != answer.npos) {
    std::istringstream operands(answer.substr(space));
    check_bounds(routine, operands);
  }
  return answer.empty() ? kNotSupported : std::atoi(answer.c_str());
}
}
#pragma GCC visibility pop
