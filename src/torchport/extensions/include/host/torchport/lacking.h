// What stands for the libraries that the virtual GPU lacks. Many files include them and use nothing,
// so only a use stops the build.
#pragma once

#include <cuda_runtime_api.h>

typedef struct cusparseContext* cusparseHandle_t;
