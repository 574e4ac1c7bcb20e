// Each adds the providers of one library, if it is installed.
#pragma once

#include "drivers/driver.h"

namespace tp::cuda {

void add_cublas(Providers&, Driver&, const Options&);
void add_cudnn(Providers&, Driver&, const Options&);
void add_recurrent(Providers&, Driver&, const Options&);
void add_fft(Providers&, Driver&, const Options&);
void add_solvers(Providers&, Driver&, const Options&);
void add_sparse(Providers&, Driver&, const Options&);
void add_batched_eigh(Providers&, Driver&, const Options&);

}  // namespace tp::cuda
