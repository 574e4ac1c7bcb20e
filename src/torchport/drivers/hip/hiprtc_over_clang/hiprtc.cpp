// hipRTC's calls over the clang in HOME, for an architecture that is newer than the hipRTC there.
// It compiles as hipRTC does: device code alone, after the one header that hipRTC has built in.
#include <dlfcn.h>
#include <fcntl.h>
#include <hip/hiprtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <vector>

struct _hiprtcProgram {
  std::string source, log, code;
};

namespace {

struct Workplace {
  std::string path = std::filesystem::temp_directory_path() / "hiprtc-XXXXXX";
  Workplace() {
    if (!mkdtemp(path.data())) throw std::runtime_error(path + ": " + strerror(errno));
  }
  ~Workplace() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
};

std::string read(const std::string& path) {
  std::stringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

void write(const std::string& path, std::string_view content) {
  if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
    throw std::runtime_error(path + ": " + strerror(errno));
}

std::string_view built_in_header() {
  void* const library = dlopen(HOME "/llvm/lib/libhiprtc-builtins.so", RTLD_LAZY);
  if (!library) throw std::runtime_error(dlerror());
  return {static_cast<const char*>(dlsym(library, "__hipRTC_header")),
          *static_cast<const unsigned*>(dlsym(library, "__hipRTC_header_size"))};
}

void run(std::vector<const char*> command, const std::string& log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  command.push_back(nullptr);
  pid_t child;
  const int error = posix_spawn(&child, command[0], &actions, nullptr, (char**)command.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) throw std::runtime_error(std::string(command[0]) + ": " + strerror(error));
  // Its status is lost to a program that ignores SIGCHLD. But clang leaves no output when it fails.
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

const char* hiprtcGetErrorString(hiprtcResult result) {
  return result == HIPRTC_SUCCESS             ? "HIPRTC_SUCCESS"
         : result == HIPRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION"
                                              : "HIPRTC_ERROR_INVALID_INPUT";
}

hiprtcResult hiprtcVersion(int* major, int* minor) { return *major = 9, *minor = 0, HIPRTC_SUCCESS; }

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char*, int headers,
                                 const char**, const char**) {
  if (headers) return HIPRTC_ERROR_INVALID_INPUT;
  return *program = new _hiprtcProgram{source}, HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { return delete *program, HIPRTC_SUCCESS; }

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) try {
  const Workplace work;
  const std::string header = work.path + "/hiprtc_runtime.h", source = work.path + "/program.hip",
                    code = work.path + "/program.co", log = work.path + "/log";
  write(header, built_in_header());
  write(source, program->source);
  std::vector<const char*> command = {HOME "/llvm/bin/clang++", "--rocm-path=" HOME, "-O3", "-w"};
  command.insert(command.end(), {"--offload-device-only", "--no-gpu-bundle-output", "-fuse-cuid=none"});
  command.insert(command.end(), {"-nogpuinc", "-D__HIPCC_RTC__", "-include", header.c_str()});
  command.insert(command.end(), options, options + count);
  command.insert(command.end(), {"-c", source.c_str(), "-o", code.c_str()});
  run(command, log);
  program->log = read(log);
  program->code = read(code);
  return program->code.empty() ? HIPRTC_ERROR_COMPILATION : HIPRTC_SUCCESS;
} catch (const std::exception& error) {
  program->log = error.what();
  return HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* bytes) {
  return *bytes = program->log.size(), HIPRTC_SUCCESS;
}
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) {
  return program->log.copy(log, program->log.size()), HIPRTC_SUCCESS;
}
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* bytes) {
  return *bytes = program->code.size(), HIPRTC_SUCCESS;
}
hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
  return program->code.copy(code, program->code.size()), HIPRTC_SUCCESS;
}
