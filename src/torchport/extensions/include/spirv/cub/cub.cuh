// CUB on OpenCL: its block and warp classes. It has no device-wide algorithms.
#pragma once

#include <torchport/cub_neighbours.h>
