// The limits on a launch's grid, block and shared memory.
#include <algorithm>

#include "extensions/cudart/own/device.h"

namespace __tp {
namespace {

std::string text_of(dim3 size) {
  return "(" + std::to_string(size.x) + "," + std::to_string(size.y) + "," + std::to_string(size.z) + ")";
}

bool fits(dim3 size, const int (&limits)[3]) {
  return size.x - 1 < unsigned(limits[0]) && size.y - 1 < unsigned(limits[1]) &&
         size.z - 1 < unsigned(limits[2]);
}

}  // namespace

cudaError_t read_attributes(const cudaLaunchConfig_t& launch, bool* is_cooperative) {
  for (const cudaLaunchAttribute* each = launch.attrs; each < launch.attrs + launch.numAttrs; each++) {
    if (each->id == cudaLaunchAttributeCooperative) *is_cooperative = each->val.cooperative;
    const auto [x, y, z] = each->val.clusterDim;
    if (each->id == cudaLaunchAttributeClusterDimension && x * y * z > 1)
      return refuse_launch(cudaErrorNotSupported, "torchport has no clusters of blocks. Take the sm_80 path");
  }
  return cudaSuccess;
}

Flaw find_flaw(const Card& whole, const void* kernel, dim3 grid, dim3 block, size_t shared_bytes,
               bool cooperative) {
  const cudaDeviceProp& card = whole.properties;
  const auto limits_of = [](const int(&limits)[3]) { return text_of(dim3(limits[0], limits[1], limits[2])); };
  if (!fits(grid, card.maxGridSize))
    return {cudaErrorInvalidConfiguration,
            "has a grid of " + text_of(grid) + ", not from (1,1,1) to " + limits_of(card.maxGridSize)};
  const unsigned threads = block.x * block.y * block.z;
  if (!fits(block, card.maxThreadsDim) || threads > unsigned(card.maxThreadsPerBlock))
    return {cudaErrorInvalidConfiguration, "has blocks of " + text_of(block) + ". A block has from 1 to " +
                                               std::to_string(card.maxThreadsPerBlock) + " threads, within " +
                                               limits_of(card.maxThreadsDim)};
  if (const uint64_t span =
          std::max({uint64_t(grid.x) * block.x, uint64_t(grid.y) * block.y, uint64_t(grid.z) * block.z});
      span > whole.max_threads_along_axis)
    return {cudaErrorInvalidConfiguration, "has " + std::to_string(span) +
                                               " threads along one axis of its grid, and this card takes " +
                                               std::to_string(whole.max_threads_along_axis)};
  if (shared_bytes > card.sharedMemPerBlock && shared_bytes > dynamic_shared_limit(kernel))
    return {cudaErrorInvalidValue,
            "asks for " + std::to_string(shared_bytes) + " bytes of shared memory. Its limit is " +
                std::to_string(dynamic_shared_limit(kernel)) + ", which cudaFuncSetAttribute can raise to " +
                std::to_string(card.sharedMemPerBlockOptin)};
  const uint64_t resident =
      uint64_t(card.multiProcessorCount) *
      std::min<unsigned>(card.maxBlocksPerMultiProcessor, card.maxThreadsPerMultiProcessor / threads);
  if (cooperative && uint64_t(grid.x) * grid.y * grid.z > resident)
    return {cudaErrorCooperativeLaunchTooLarge,
            "has more than the " + std::to_string(resident) + " blocks that fit"};
  return {};
}

}  // namespace __tp
