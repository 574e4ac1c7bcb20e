#include "drivers/cuda/providers.h"

tp::Providers tp::open_libraries(Driver& driver, const Options& options) {
  Providers providers;
  cuda::add_cublas(providers, driver, options);
  cuda::add_cudnn(providers, driver, options);
  cuda::add_recurrent(providers, driver, options);
  cuda::add_fft(providers, driver, options);
  cuda::add_batched_eigh(providers, driver, options);
  cuda::add_solvers(providers, driver, options);
  cuda::add_sparse(providers, driver, options);
  return providers;
}
