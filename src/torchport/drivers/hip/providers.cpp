#include "drivers/hip/providers.h"

#include <mutex>
#include <set>

namespace tp::hip {
namespace {

// On a card for which rocBLAS has no kernels it ends the process, also when another library calls it.
// Options has its architecture under "unserved N", where N is the device.
void keep_to_served_cards(Provider& provider, const Options& options) {
  provider.prepare = [=, prepare = provider.prepare](int device, const void* problem) {
    const auto unserved = options.find(c10::str("unserved ", device));
    if (unserved == options.end()) return prepare(device, problem);
    TORCH_WARN_ONCE("rocBLAS has no kernels for ", unserved->second,
                    ", so slower ones run that card's matmuls, "
                    "convolutions and solvers. Update ROCm, or install its package for that architecture.");
    return std::unique_ptr<Routine>();
  };
  provider.before_capture = [=, stock = provider.before_capture](int device) {
    if (!options.contains(c10::str("unserved ", device))) stock(device);
  };
}

// A large library is not loaded before a capture unless the program has used it. It then has no handle,
// and can get none: see Note [Handles and captures].
void start_outside_captures(Provider& provider, Driver& driver) {
  struct Started {
    std::mutex mutex;
    std::set<int> devices;
    bool on(int device) {
      std::lock_guard lock(mutex);
      return devices.contains(device);
    }
  };
  const auto started = std::make_shared<Started>();
  provider.prepare = [=, &driver, name = provider.name, prepare = provider.prepare](int device,
                                                                                    const void* problem) {
    if (!started->on(device) && !driver.may_create_handles()) {
      TORCH_WARN(name,
                 " cannot start while a graph is being captured, so a slower route serves this shape "
                 "from now on. Run the step once before the capture.");
      return std::unique_ptr<Routine>();
    }
    auto routine = prepare(device, problem);
    std::lock_guard lock(started->mutex);
    if (routine) started->devices.insert(device);
    return routine;
  };
  provider.before_capture = [=, stock = provider.before_capture](int device) {
    if (started->on(device)) stock(device);
  };
}

}  // namespace
}  // namespace tp::hip

tp::Providers tp::open_libraries(Driver& driver, const Options& options) {
  Providers providers;
  hip::add_miopen(providers, driver, options);
  hip::add_solvers(providers, driver, options);
  hip::add_sparse(providers, driver, options);
  for (Provider& provider : providers) hip::start_outside_captures(provider, driver);
  hip::add_hipblas(providers, driver, options);
  for (Provider& provider : providers) hip::keep_to_served_cards(provider, options);
  hip::add_fft(providers, driver, options);  // it has no handles, and compiles its kernels for any card
  return providers;
}
