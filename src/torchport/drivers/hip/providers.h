// Each adds the providers of one library, if it is installed.
#pragma once

#include "drivers/driver.h"

namespace tp::hip {

void add_hipblas(Providers&, Driver&, const Options&);
void add_miopen(Providers&, Driver&, const Options&);
// Translated from the `cuda` driver's: see translation.py.
void add_fft(Providers&, Driver&, const Options&);
void add_solvers(Providers&, Driver&, const Options&);
void add_sparse(Providers&, Driver&, const Options&);

}  // namespace tp::hip
