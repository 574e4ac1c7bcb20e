// A library that was compiled for NVIDIA's runtime may crash, or call exit(), when it finds no such GPU. This
// says so as the process ends. It reads none of PyTorch's headers, and so compiles in a moment.
#include <Python.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <initializer_list>

namespace {

struct Watched {
  const char* file;  // without its folder
  const Watched* next;
};
std::atomic<const Watched*> watched = nullptr;
int terminal = 2;  // stderr as it was before a test runner took it
struct sigaction earlier[NSIG];

const char* file_of(const char* path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }
void tell(const char* text) { (void)!write(terminal, text, strlen(text)); }

const char* watched_caller() {
  void* frames[128];
  for (int i = 0, count = backtrace(frames, 128); i < count; i++) {
    Dl_info place;
    if (!dladdr(frames[i], &place) || !place.dli_fname) continue;
    for (const Watched* library = watched; library; library = library->next)
      if (strcmp(library->file, file_of(place.dli_fname)) == 0) return place.dli_fname;
  }
  return nullptr;
}

// A test runner keeps stderr in a file, which it will now never show.
void repeat_captured_words() {
  struct stat now, before;
  if (fstat(2, &now) || fstat(terminal, &before) || !S_ISREG(now.st_mode) || now.st_ino == before.st_ino)
    return;
  char last[1024] = {};
  const off_t room = sizeof last - 1;
  if (pread(2, last, room, now.st_size > room ? now.st_size - room : 0) > 0) tell(last);
}

// Whether one of the libraries is ending the process.
bool explain(const char* how) {
  const char* library = watched_caller();
  if (!library) return false;
  repeat_captured_words();
  tell("\ntorchport: the program ");
  tell(how);
  tell(" inside ");
  tell(library);
  tell(
      ", which was compiled for NVIDIA GPUs and cannot use this device. Build the package from its source "
      "under `torchport run`, use its CPU build, or run on an NVIDIA GPU.\n");
  for (const char* name : {"PyUnstable_DumpTraceback", "_Py_DumpTraceback"}) {  // safe in a signal's handler
    const auto dump = reinterpret_cast<void (*)(int, PyThreadState*)>(dlsym(RTLD_DEFAULT, name));
    if (PyThreadState* thread = dump ? PyGILState_GetThisThreadState() : nullptr)
      return dump(terminal, thread), true;
  }
  return true;
}

void on_signal(int number, siginfo_t* information, void* context) {
  explain("crashed");
  const struct sigaction& next = earlier[number];
  if (next.sa_flags & SA_SIGINFO) return next.sa_sigaction(number, information, context);
  if (next.sa_handler != SIG_DFL && next.sa_handler != SIG_IGN) return next.sa_handler(number);
  signal(number, SIG_DFL);
  raise(number);
}

void start() {
  watched_caller();  // the first backtrace loads a library
  on_exit(
      [](int status, void*) {
        if (explain("was ended by exit()") && status == 0) _exit(1);  // the rest of it has not run
      },
      nullptr);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) sigaction(number, &action, &earlier[number]);
}

PyObject* watch(PyObject*, PyObject* arguments) {
  const char* path;
  if (!PyArg_ParseTuple(arguments, "yi", &path, &terminal)) return nullptr;
  if (!watched) start();
  watched = new Watched{strdup(file_of(path)), watched};
  Py_RETURN_NONE;
}

}  // namespace

PyMODINIT_FUNC PyInit_torchport_last_words() {
  static PyMethodDef methods[] = {{"watch", watch, METH_VARARGS}, {}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "torchport_last_words", nullptr, -1, methods};
  return PyModule_Create(&definition);
}
