// printf and assert in kernels. ROCm's device library sends their words through a queue in the host's memory.
#include <bit>

#include "drivers/hip/simulator/runtime/kernel.h"

namespace tp::simulator {
namespace {

constexpr u32 kPackets = 256, kPrintf = 2;

// As the device library reads it. A stack holds a packet's number, under a tag that keeps it from zero.
struct Queue {
  struct Header {
    u64 next, lanes;
    u32 service, is_ready;
  };
  using Payload = u64[64][8];

  Header* headers = header_array;
  Payload* payloads = payload_array;
  void* doorbell = signal;
  u64 free_stack, ready_stack = 0, index_mask = kPackets - 1;
  u64 signal[8] = {};
  Header header_array[kPackets];
  Payload payload_array[kPackets];
};
std::atomic<Queue*> queue;

std::string formatted(const char* format, auto... values) {
  std::string result(snprintf(nullptr, 0, format, values...), '\0');
  return snprintf(result.data(), result.size() + 1, format, values...), result;
}

// The first word chooses the stream. The format and then the arguments follow, each padded to whole words.
int print(std::vector<u64> words) {
  const size_t end = words.size();
  size_t next = 1;
  words.push_back(0);
  const auto number = [&] { return next < end ? words[next++] : 0; };
  const auto string = [&] {
    const std::string found = reinterpret_cast<const char*>(&words[std::min(next, end)]);
    return next += found.size() / 8 + 1, found;
  };
  const std::string format = string();
  std::string output;
  for (size_t at = 0; at < format.size(); at++) {
    if (format[at] != '%') {
      output += format[at];
      continue;
    }
    std::string rule = "%";
    bool is_long = false;
    for (at++; at < format.size() && strchr("-+ #0123456789.*hlLzjt", format[at]); at++) {
      is_long |= bool(strchr("lLzjt", format[at]));
      if (!strchr("lLzjt", format[at]))
        rule += format[at] == '*' ? std::to_string(int(number())) : format.substr(at, 1);
    }
    const char kind = at < format.size() ? format[at] : '%';
    if (kind == 's')
      output += formatted((rule + kind).c_str(), string().c_str());
    else if (strchr("aAeEfFgG", kind))
      output += formatted((rule + kind).c_str(), std::bit_cast<double>(number()));
    else if (strchr("diouxXcp", kind))
      output += formatted((rule + (is_long ? "ll" : "") + kind).c_str(), number());
    else
      output += kind;
  }
  FILE* stream = words[0] & 1 ? stderr : stdout;
  return fwrite(output.data(), 1, output.size(), stream), fflush(stream), output.size();
}

// A message comes in pieces. The first word of each has flags for the first and the last piece, the count of
// the words that follow, and the number that we gave the message.
void receive(u64 (&words)[8]) {
  static auto& messages = *new std::map<u64, std::vector<u64>>;
  static u64 last_number = 0;
  if (words[0] & 1) words[0] = ++last_number << 8 | (words[0] & 0xfe);
  const u64 number = words[0] >> 8;
  messages[number].insert(messages[number].end(), words + 1, words + 1 + (words[0] >> 5 & 7));
  if (words[0] & 2) words[0] = print(std::move(messages.extract(number).mapped()));
}

}  // namespace

void* hostcall_queue() {
  LOCKED;
  if (queue) return queue;
  Queue* made = new Queue;
  for (u32 index = 0; index < kPackets; index++)
    made->headers[index] = {.next = index ? kPackets + index - 1 : 0};
  made->free_stack = 2 * kPackets - 1;
  hipHostRegister(made, sizeof *made, 0);
  return queue = made;
}

bool serve_hostcalls() {
  static std::mutex mutex;
  Queue* const shared = queue;
  if (!shared) return false;
  std::lock_guard lock(mutex);
  const u64 top = __atomic_exchange_n(&shared->ready_stack, 0, __ATOMIC_ACQUIRE);
  for (u64 tagged = top; tagged;) {
    Queue::Header& header = shared->headers[tagged % kPackets];
    Queue::Payload& payload = shared->payloads[tagged % kPackets];
    tagged = header.next;
    if (header.service != kPrintf)
      state.fault =
          explained(hipErrorNotSupported, "not simulated: a kernel called the host, and not to print");
    for (int lane = 0; lane < 64 && !state.fault; lane++)
      if (header.lanes >> lane & 1) receive(payload[lane]);
    __atomic_store_n(&header.is_ready, 0, __ATOMIC_RELEASE);
  }
  return top;
}

}  // namespace tp::simulator
