#include "extensions/cudart/library.h"

#include <cstring>

// Only torchport's driver defines the symbol, and its name is what the loader then tells the user.
asm(".pushsection .data.rel.ro, \"aw\"; .balign 8; .hidden torchport_table; torchport_table: .quad "
    "\"" TP_DRIVER_SYMBOL "\"; .popsection");
extern "C" [[gnu::visibility("hidden")]] const tp::bridge::Table* const* const torchport_table;

namespace __tp {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::string last_detail;
bool pending_is_fault = false;

[[gnu::constructor]] void attach() {
  runtime().attach();
  if (runtime().bytes < sizeof(tp::bridge::Table))
    ask("say once",
        "warning: a newer torchport built this extension, so it may crash. Upgrade torchport, or rebuild "
        "it.");
}

cudaError_t get_last_error(bool clear) {
  cudaError_t error = last_error;
  if (const int pending = runtime().pending_error()) {
    error = cudaError_t(pending), last_detail = runtime().last_message();
    if (clear && !pending_is_fault) runtime().set_pending_error(0, "");
  }
  const cudaError_t vendors = vendor_error(clear);
  if (clear) last_error = cudaSuccess;
  return error ? error : vendors;
}

std::string describe(cudaError_t error, const std::string& why) {
  return cudaGetErrorString(error) + (why.empty() ? "" : ": " + why);
}

}  // namespace

const tp::bridge::Table& runtime() { return **torchport_table; }

std::string ask(const char* question, std::string_view text, int64_t number) {
  char answer[tp::bridge::kAnswerBytes] = "";
  runtime().ask(question, text.data(), text.size(), number, answer);
  return answer;
}

cudaError_t remember(int code) {
  if (code && code != cudaErrorNotReady) last_error = cudaError_t(code), last_detail.clear();
  return cudaError_t(code);
}

cudaError_t refuse_launch(cudaError_t error, const std::string& why) {
  if (runtime().pending_error() && pending_is_fault) return error;
  pending_is_fault = false;
  runtime().set_pending_error(error, describe(error, why).c_str());
  return error;
}

void record_fault(cudaError_t error, const std::string& why) {
  ask("say", why);
  pending_is_fault = true;
  runtime().set_pending_error(error, describe(error, why).c_str());
}

cudaError_t after_waiting(int code) {
  return pending_is_fault && runtime().pending_error() ? get_last_error(false) : remember(code);
}

std::vector<Block> blocks_named_in(const void* arguments, size_t bytes) {
  std::vector<Block> blocks;
  for (size_t offset = 0; offset + sizeof(void*) <= bytes; offset += sizeof(void*)) {
    const char* word;
    std::memcpy(&word, static_cast<const char*>(arguments) + offset, sizeof word);
    if (uintptr_t(word) >> 32 == 0) continue;
    if (const Block block = runtime().find_block(word); block.kind != Block::kNone) blocks.push_back(block);
  }
  return blocks;
}

std::vector<Touch> possible_touches(const std::vector<Block>& blocks) {
  std::vector<Touch> touches;
  for (const Block& block : blocks)
    if (block.kind != Block::kFree) touches.push_back({block.data, block.bytes, false, true});
  return touches;
}

}  // namespace __tp

#pragma GCC visibility push(default)
extern "C" {

cudaError_t cudaGetLastError() { return __tp::get_last_error(true); }
cudaError_t cudaPeekAtLastError() { return __tp::get_last_error(false); }

// For C10_CUDA_CHECK. The error is about to be thrown, so PyTorch need not raise it again.
const char* torchport_explain_error(int error) {
  static thread_local std::string text;
  text = cudaGetErrorString(cudaError_t(error));
  if (__tp::runtime().pending_error() == error) __tp::last_detail = __tp::runtime().last_message();
  if (__tp::last_detail.compare(0, text.size(), text) == 0) text = __tp::last_detail;
  __tp::last_detail.clear();
  __tp::get_last_error(true);
  __tp::runtime().set_pending_error(0, "");
  return text.c_str();
}

long long torchport_stream_id(void* stream) {
  tp::bridge::StreamInfo info{};
  __tp::runtime().describe_stream(__tp::queue_of(cudaStream_t(stream)), &info);
  return info.id;
}
}
#pragma GCC visibility pop
