#include "drivers/hip/providers.h"

tp::Providers tp::open_libraries(Driver& driver, const Options& options) {
  Providers providers;
  hip::add_hipblas(providers, driver, options);
  hip::add_miopen(providers, driver, options);
  hip::add_fft(providers, driver, options);
  hip::add_solvers(providers, driver, options);
  hip::add_sparse(providers, driver, options);
  return providers;
}
