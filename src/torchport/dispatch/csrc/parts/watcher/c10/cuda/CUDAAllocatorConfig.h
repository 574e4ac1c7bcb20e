// See CUDAStream.h beside this file.
#pragma once

namespace c10::cuda::CUDACachingAllocator {
enum class Expandable_Segments_Handle_Type : int;
}
