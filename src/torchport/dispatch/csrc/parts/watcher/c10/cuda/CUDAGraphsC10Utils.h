// See CUDAStream.h beside this file.
