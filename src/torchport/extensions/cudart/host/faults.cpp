// What would kill a CPU process and does not kill a GPU program: a wild or misaligned pointer, and division
// by zero.
#include <signal.h>
#include <ucontext.h>

#include "extensions/cudart/host/grid.h"

namespace __tp {
namespace {

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction earlier_actions[NSIG];

// The length of a `div` or `idiv`, or 0 if this is another instruction.
size_t division_length(const unsigned char* code) {
  const unsigned char* next = code;
  while (*next == 0x66 || *next == 0x64 || *next == 0x67 || (*next & 0xf0) == 0x40) next++;  // prefixes
  if ((*next++ & 0xfe) != 0xf6) return 0;
  const unsigned mode = *next >> 6, operand = *next++ & 7;
  const unsigned base = mode != 3 && operand == 4 ? *next++ & 7 : operand;
  return next - code + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

// Whether this is a vector instruction with an address that could be memory. The CPU gives one signal for
// an address that could not, and for one that is misaligned.
bool has_possible_vector(const unsigned char* code, const greg_t* registers) {
  constexpr int kRegisters[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  while (*code == 0x66 || *code == 0x64 || *code == 0xf2 || *code == 0xf3) code++;  // prefixes
  unsigned extension = 0;  // the fourth bits of the index and the base
  if (*code == 0xc5) {
    code += 3;
  } else if (*code == 0xc4) {
    extension = ~code[1] >> 5, code += 4;
  } else {
    if ((*code & 0xf0) == 0x40) extension = *code++;
    if (*code++ != 0x0f) return false;
    code += *code == 0x38 || *code == 0x3a ? 2 : 1;
  }
  unsigned base = *code & 7;
  uint64_t address = 0;
  if (base == 4) {
    if (const unsigned index = (code[1] >> 3 & 7) | (extension & 2) << 2; index != 4)
      address = uint64_t(registers[kRegisters[index]]) << (code[1] >> 6);
    base = code[1] & 7;
  }
  if (*code >> 6 || base != 5) address += registers[kRegisters[base | (extension & 1) << 3]];
  return (address + (1ull << 47)) >> 48 == 0;
}

void pass_on(int number, siginfo_t* info, void* context) {
  const struct sigaction& earlier = earlier_actions[number];
  if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(number, info, context);
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN) return earlier.sa_handler(number);
  sigaction(number, &earlier, nullptr);
  raise(number);
}

void on_signal(int number, siginfo_t* info, void* context) {
  if (!is_in_kernel() || info->si_code <= 0) return pass_on(number, info, context);
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (number == SIGFPE) {
    if (const size_t length = division_length(reinterpret_cast<unsigned char*>(registers[REG_RIP]))) {
      const bool is_wide = (*reinterpret_cast<unsigned char*>(registers[REG_RIP]) & 0xf8) == 0x48;
      registers[REG_RAX] = registers[REG_RDX] = is_wide ? -1 : UINT32_MAX;  // all ones, as NVIDIA's give
      registers[REG_RIP] += length;
      return;
    }
  }
  const Fiber& scheduler = abandon_after_signal(
      info->si_addr,
      info->si_code == SI_KERNEL &&
          has_possible_vector(reinterpret_cast<unsigned char*>(registers[REG_RIP]), registers));
  registers[REG_RSP] = greg_t(scheduler.stack);
  registers[REG_RBP] = greg_t(scheduler.frame);
  registers[REG_RIP] = greg_t(scheduler.resume);
}

}  // namespace

void catch_faults() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (const int number : kSignals) sigaction(number, &action, &earlier_actions[number]);
  });
}

}  // namespace __tp
