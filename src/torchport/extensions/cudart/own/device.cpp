// The calls that a real GPU's runtime answers by itself.
#include "extensions/cudart/own/device.h"

#include <cstring>
#include <map>
#include <mutex>
#include <set>

namespace __tp {
namespace {

std::mutex state_mutex;
auto& cards = *new std::map<int, Card>;
auto& peers = *new std::set<std::pair<int, int>>;
auto& shared_limits = *new std::map<const void*, size_t>;
size_t limits[] = {1024, 8 << 20, 8 << 20};

Card describe(int device) {
  const auto number = [&](const char* name) { return std::atoll(ask("property", name, device).c_str()); };
  cudaDeviceProp p{};
  std::strncpy(p.name, ask("property", "name", device).c_str(), sizeof p.name - 1);
  p.uuid.bytes[15] = device + 1;
  p.totalGlobalMem = number("total_memory"), p.totalConstMem = 65536;
  p.memPitch = INT32_MAX, p.textureAlignment = 512;
  p.sharedMemPerBlock = number("shared_memory_per_block");
  p.sharedMemPerBlockOptin = number("shared_memory_per_block_optin");
  p.sharedMemPerMultiprocessor = number("shared_memory_per_multiprocessor");
  p.major = number("major"), p.minor = number("minor");
  p.warpSize = number("logical_warp_size");
  p.multiProcessorCount = number("multi_processor_count");
  p.regsPerBlock = p.regsPerMultiprocessor = number("regs_per_multiprocessor");
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = number("max_threads_per_block");
  p.maxThreadsDim[2] = number("max_block_depth");
  p.maxThreadsPerMultiProcessor = number("max_threads_per_multi_processor");
  p.maxBlocksPerMultiProcessor = 32;
  p.maxGridSize[0] = INT32_MAX, p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.clockRate = number("clock_rate"), p.memoryClockRate = number("memory_clock_rate");
  p.memoryBusWidth = number("memory_bus_width"), p.l2CacheSize = number("L2_cache_size");
  p.pciBusID = number("pci_bus_id");
  p.asyncEngineCount = p.canMapHostMemory = p.concurrentKernels = p.unifiedAddressing = 1;
  p.managedMemory = p.cooperativeLaunch = p.memoryPoolsSupported = 1;
  p.concurrentManagedAccess = p.streamPrioritiesSupported = 1;
  return {p, int(number("warp_size")), uint64_t(number("max_threads_along_axis"))};
}

bool exists(int device) {
  int count = 0;
  runtime().device_count(&count);
  return device >= 0 && device < count;
}

}  // namespace

const Card& card(int device) {
  std::unique_lock lock(state_mutex);
  if (const auto known = cards.find(device); known != cards.end()) return known->second;
  lock.unlock();  // the answers come from Python
  const Card described = describe(device);
  lock.lock();
  return cards.emplace(device, described).first->second;
}

int current_device() {
  int device;
  runtime().get_device(&device);
  return device;
}

bool has_peer_access(int device, int peer) {
  std::lock_guard lock(state_mutex);
  return peers.count({device, peer});
}

size_t dynamic_shared_limit(const void* kernel) {
  const size_t usual = card(current_device()).properties.sharedMemPerBlock;
  std::lock_guard lock(state_mutex);
  const auto raised = shared_limits.find(kernel);
  return raised == shared_limits.end() ? usual : std::max(usual, raised->second);
}

cudaError_t close_stream(cudaStream_t) { return cudaSuccess; }  // tensors may still name it
void select_device(int) {}
cudaError_t vendor_error(bool) { return cudaSuccess; }

}  // namespace __tp

using namespace __tp;

const char* cudaGetErrorString(cudaError_t error) {
#define TP_TEXT(name, code, text) \
  if (error == name) return text;
  __TP_ERRORS(TP_TEXT)
  return "unrecognized error code";
}
const char* cudaGetErrorName(cudaError_t error) {
#define TP_NAME(name, code, text) \
  if (error == name) return #name;
  __TP_ERRORS(TP_NAME)
  return "unrecognized error code";
}
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return remember(cudaErrorInvalidDevice);
  return *properties = card(device).properties, cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (!exists(device)) return remember(cudaErrorInvalidDevice);
  const cudaDeviceProp& p = card(device).properties;
#define TP_ATTRIBUTE(name, member) \
  case cudaDevAttr##name:          \
    return *value = p.member, cudaSuccess
  switch (attribute) {
    TP_ATTRIBUTE(MaxThreadsPerBlock, maxThreadsPerBlock);
    TP_ATTRIBUTE(MaxBlockDimX, maxThreadsDim[0]);
    TP_ATTRIBUTE(MaxBlockDimY, maxThreadsDim[1]);
    TP_ATTRIBUTE(MaxBlockDimZ, maxThreadsDim[2]);
    TP_ATTRIBUTE(MaxGridDimX, maxGridSize[0]);
    TP_ATTRIBUTE(MaxGridDimY, maxGridSize[1]);
    TP_ATTRIBUTE(MaxGridDimZ, maxGridSize[2]);
    TP_ATTRIBUTE(MaxSharedMemoryPerBlock, sharedMemPerBlock);
    TP_ATTRIBUTE(TotalConstantMemory, totalConstMem);
    TP_ATTRIBUTE(WarpSize, warpSize);
    TP_ATTRIBUTE(MaxRegistersPerBlock, regsPerBlock);
    TP_ATTRIBUTE(ClockRate, clockRate);
    TP_ATTRIBUTE(MultiProcessorCount, multiProcessorCount);
    TP_ATTRIBUTE(Integrated, integrated);
    TP_ATTRIBUTE(CanMapHostMemory, canMapHostMemory);
    TP_ATTRIBUTE(ConcurrentKernels, concurrentKernels);
    TP_ATTRIBUTE(PciBusId, pciBusID);
    TP_ATTRIBUTE(PciDeviceId, pciDeviceID);
    TP_ATTRIBUTE(MemoryClockRate, memoryClockRate);
    TP_ATTRIBUTE(GlobalMemoryBusWidth, memoryBusWidth);
    TP_ATTRIBUTE(L2CacheSize, l2CacheSize);
    TP_ATTRIBUTE(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor);
    TP_ATTRIBUTE(UnifiedAddressing, unifiedAddressing);
    TP_ATTRIBUTE(ComputeCapabilityMajor, major);
    TP_ATTRIBUTE(ComputeCapabilityMinor, minor);
    TP_ATTRIBUTE(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor);
    TP_ATTRIBUTE(MaxRegistersPerMultiprocessor, regsPerMultiprocessor);
    TP_ATTRIBUTE(ManagedMemory, managedMemory);
    TP_ATTRIBUTE(CooperativeLaunch, cooperativeLaunch);
    TP_ATTRIBUTE(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin);
    TP_ATTRIBUTE(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor);
    TP_ATTRIBUTE(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock);
    TP_ATTRIBUTE(MemoryPoolsSupported, memoryPoolsSupported);
    TP_ATTRIBUTE(ConcurrentManagedAccess, concurrentManagedAccess);
    TP_ATTRIBUTE(PageableMemoryAccess, pageableMemoryAccess);
    TP_ATTRIBUTE(ComputeMode, computeMode);
    TP_ATTRIBUTE(KernelExecTimeout, kernelExecTimeoutEnabled);
    TP_ATTRIBUTE(EccEnabled, ECCEnabled);
    TP_ATTRIBUTE(AsyncEngineCount, asyncEngineCount);
    TP_ATTRIBUTE(PciDomainId, pciDomainID);
    TP_ATTRIBUTE(IsMultiGpuBoard, isMultiGpuBoard);
    TP_ATTRIBUTE(MaxPitch, memPitch);
    TP_ATTRIBUTE(TextureAlignment, textureAlignment);
    TP_ATTRIBUTE(ClusterLaunch, clusterLaunch);
    TP_ATTRIBUTE(MaxPersistingL2CacheSize, persistingL2CacheMaxSize);
    TP_ATTRIBUTE(MaxAccessPolicyWindowSize, accessPolicyMaxWindowSize);
    TP_ATTRIBUTE(StreamPrioritiesSupported, streamPrioritiesSupported);
  }
  return remember(cudaErrorInvalidValue);
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer && can_reach_peers();
  return remember(exists(device) && exists(peer) ? cudaSuccess : cudaErrorInvalidDevice);
}
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  if (!exists(peer) || peer == current_device() || !can_reach_peers())
    return remember(cudaErrorInvalidDevice);
  std::lock_guard lock(state_mutex);
  return remember(peers.emplace(current_device(), peer).second ? cudaSuccess
                                                               : cudaErrorPeerAccessAlreadyEnabled);
}
cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  std::lock_guard lock(state_mutex);
  return remember(peers.erase({current_device(), peer}) ? cudaSuccess : cudaErrorPeerAccessNotEnabled);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -3;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) { return *value = limits[limit], cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) { return limits[limit] = value, cudaSuccess; }

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > card(current_device()).properties.sharedMemPerBlockOptin)
    return remember(cudaErrorInvalidValue);
  std::lock_guard lock(state_mutex);
  shared_limits[kernel] = value;
  shared_limits[nullptr] = std::max<size_t>(shared_limits[nullptr], value);
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  const cudaDeviceProp& p = card(current_device()).properties;
  const int version = 10 * p.major + p.minor;
  *attributes = {p.maxThreadsPerBlock, int(dynamic_shared_limit(kernel)), version, version};
  return cudaSuccess;
}
// One block is a safe answer, and every resident block of a cooperative launch costs a thread here.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                          size_t shared_bytes) {
  *blocks = threads <= card(current_device()).properties.maxThreadsPerBlock &&
            shared_bytes <= dynamic_shared_limit(kernel);
  return cudaSuccess;
}
