// What stands for the libraries that the virtual GPU lacks. Many files include them and use nothing,
// so only a use stops the build.
#pragma once

#include <cuda_runtime_api.h>

typedef struct cublasContext* cublasHandle_t;
typedef struct cusparseContext* cusparseHandle_t;
typedef enum { CUBLAS_STATUS_SUCCESS } cublasStatus_t;
