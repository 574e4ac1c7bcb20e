// HIP's errors and devices.
#include <utility>

#include "drivers/hip/simulator/runtime/state.h"

using namespace tp::simulator;

namespace {

const std::map<hipError_t, std::pair<const char*, const char*>>& known_errors() {
#define ERROR(name, text) \
  {                       \
    name, { #name, text } \
  }
  static const auto& errors = *new std::map<hipError_t, std::pair<const char*, const char*>>{
      ERROR(hipSuccess, "no error"),
      ERROR(hipErrorInvalidValue, "invalid argument"),
      ERROR(hipErrorOutOfMemory, "out of memory"),
      ERROR(hipErrorInvalidConfiguration, "invalid configuration argument"),
      ERROR(hipErrorInvalidSymbol, "invalid device symbol"),
      ERROR(hipErrorInvalidDeviceFunction, "invalid device function"),
      ERROR(hipErrorNoDevice, "no ROCm-capable device is detected"),
      ERROR(hipErrorInvalidDevice, "invalid device ordinal"),
      ERROR(hipErrorInvalidImage, "device kernel image is invalid"),
      ERROR(hipErrorNoBinaryForGpu, "no kernel image is available for execution on the device"),
      ERROR(hipErrorInvalidHandle, "invalid resource handle"),
      ERROR(hipErrorIllegalState, "the operation cannot be performed in the present state"),
      ERROR(hipErrorNotFound, "named symbol not found"),
      ERROR(hipErrorNotReady, "device not ready"),
      ERROR(hipErrorIllegalAddress, "an illegal memory access was encountered"),
      ERROR(hipErrorAssert, "device-side assert triggered"),
      ERROR(hipErrorLaunchFailure, "unspecified launch failure"),
      ERROR(hipErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
      ERROR(hipErrorNotSupported, "operation not supported"),
      ERROR(hipErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
      ERROR(hipErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
      ERROR(hipErrorStreamCaptureUnmatched, "the capture was not initiated in this stream"),
      ERROR(hipErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
      ERROR(hipErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream"),
      ERROR(hipErrorStreamCaptureImplicit, "operation would make the legacy stream depend on a capture"),
      ERROR(hipErrorCapturedEvent,
            "operation not permitted on an event last recorded in a capturing stream")};
#undef ERROR
  return errors;
}

bool is_device(int ordinal) { return ordinal >= 0 && ordinal < cards().count; }

}  // namespace

const char* hipGetErrorName(hipError_t error) {
  return known_errors().contains(error) ? known_errors().at(error).first : "hipErrorUnknown";
}
const char* hipGetErrorString(hipError_t error) {
  LOCKED;
  if (state.explanations.contains(error)) return state.explanations.at(error)->c_str();
  return known_errors().contains(error) ? known_errors().at(error).second : "unknown error";
}
hipError_t hipDrvGetErrorString(hipError_t error, const char** text) {
  return *text = hipGetErrorString(error), hipSuccess;
}
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }

hipError_t hipInit(unsigned flags) {
  REQUIRE(flags == 0, hipErrorInvalidValue);
  return cards().count ? hipSuccess : hipErrorNoDevice;
}
hipError_t hipDriverGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { return hipDriverGetVersion(version); }
hipError_t hipGetDeviceCount(int* count) { return (*count = cards().count) ? hipSuccess : hipErrorNoDevice; }
hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) {
  REQUIRE(is_device(ordinal), hipErrorInvalidDevice);
  return *device = ordinal, hipSuccess;
}
hipError_t hipSetDevice(int device) { return hipDeviceGet(&current_device, device); }
hipError_t hipGetDevice(int* device) { return *device = current_device, hipSuccess; }
hipError_t hipDeviceSynchronize() { return finish_streams(current_device), fault_so_far(); }
hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
  REQUIRE(is_device(device) && is_device(peer), hipErrorInvalidDevice);
  return *can = device != peer, hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  REQUIRE(is_device(device), hipErrorInvalidDevice);
  const Cards& card = cards();
  hipDeviceProp_t& all = *properties = {};
  snprintf(all.name, sizeof all.name, "%s", card.name.c_str());
  const auto other = card.other_architectures.find(device);
  snprintf(all.gcnArchName, sizeof all.gcnArchName, "%s",
           (other == card.other_architectures.end() ? card.architecture : other->second).c_str());
  all.uuid = {char(device + 1)};
  all.pciBusID = device;
  all.major = card.major, all.minor = card.minor;
  all.warpSize = card.lanes;
  all.multiProcessorCount = card.multiprocessors;
  all.totalGlobalMem = card.memory_bytes;
  all.totalConstMem = all.memPitch = INT32_MAX;
  all.sharedMemPerBlock = all.sharedMemPerMultiprocessor = card.lds_bytes;
  all.maxSharedMemoryPerMultiProcessor = card.lds_bytes;
  all.regsPerBlock = all.regsPerMultiprocessor = 65536;
  all.maxThreadsPerBlock = kMaxThreads;
  all.maxThreadsPerMultiProcessor = 2048;
  all.maxBlocksPerMultiProcessor = 2;
  std::fill_n(all.maxThreadsDim, 3, kMaxThreads);
  all.maxGridSize[0] = INT32_MAX, all.maxGridSize[1] = all.maxGridSize[2] = 65536;
  all.l2CacheSize = 4 << 20;
  all.clockRate = 2100000, all.memoryClockRate = 1300000, all.memoryBusWidth = 8192;
  all.concurrentKernels = all.canMapHostMemory = all.unifiedAddressing = all.cooperativeLaunch = 1;
  return hipSuccess;
}
hipError_t hipDeviceGetName(char* name, int length, hipDevice_t) {
  return snprintf(name, length, "%s", cards().name.c_str()), hipSuccess;
}
hipError_t hipDeviceGetUuid(hipUUID* uuid, hipDevice_t device) {
  hipDeviceProp_t all;
  TRY(hipGetDeviceProperties(&all, device));
  return *uuid = all.uuid, hipSuccess;
}
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t) { return *bytes = cards().memory_bytes, hipSuccess; }

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  hipDeviceProp_t all;
  TRY(hipGetDeviceProperties(&all, device));
  switch (attribute) {
#define ANSWER(name, answer)     \
  case hipDeviceAttribute##name: \
    return *value = answer, hipSuccess
    ANSWER(ComputeCapabilityMajor, all.major);
    ANSWER(ComputeCapabilityMinor, all.minor);
    ANSWER(WarpSize, all.warpSize);
    ANSWER(MultiprocessorCount, all.multiProcessorCount);
    ANSWER(MaxThreadsPerBlock, all.maxThreadsPerBlock);
    ANSWER(MaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor);
    ANSWER(MaxBlocksPerMultiProcessor, all.maxBlocksPerMultiProcessor);
    ANSWER(MaxBlockDimX, all.maxThreadsDim[0]);
    ANSWER(MaxBlockDimY, all.maxThreadsDim[1]);
    ANSWER(MaxBlockDimZ, all.maxThreadsDim[2]);
    ANSWER(MaxGridDimX, all.maxGridSize[0]);
    ANSWER(MaxGridDimY, all.maxGridSize[1]);
    ANSWER(MaxGridDimZ, all.maxGridSize[2]);
    ANSWER(MaxRegistersPerBlock, all.regsPerBlock);
    ANSWER(MaxRegistersPerMultiprocessor, all.regsPerMultiprocessor);
    ANSWER(MaxSharedMemoryPerBlock, all.sharedMemPerBlock);
    ANSWER(MaxSharedMemoryPerMultiprocessor, all.maxSharedMemoryPerMultiProcessor);
    ANSWER(SharedMemPerMultiprocessor, all.sharedMemPerMultiprocessor);
    ANSWER(SharedMemPerBlockOptin, all.sharedMemPerBlockOptin);
    ANSWER(TotalConstantMemory, all.totalConstMem);
    ANSWER(L2CacheSize, all.l2CacheSize);
    ANSWER(ClockRate, all.clockRate);
    ANSWER(WallClockRate, 100000);
    ANSWER(MemoryClockRate, all.memoryClockRate);
    ANSWER(MemoryBusWidth, all.memoryBusWidth);
    ANSWER(ComputeMode, all.computeMode);
    ANSWER(ConcurrentKernels, all.concurrentKernels);
    ANSWER(CooperativeLaunch, all.cooperativeLaunch);
    ANSWER(CanMapHostMemory, all.canMapHostMemory);
    ANSWER(UnifiedAddressing, all.unifiedAddressing);
    ANSWER(ManagedMemory, all.managedMemory);
    ANSWER(MemoryPoolsSupported, all.memoryPoolsSupported);
    ANSWER(Integrated, all.integrated);
    ANSWER(IsMultiGpuBoard, all.isMultiGpuBoard);
    ANSWER(PciBusId, all.pciBusID);
    ANSWER(PciDeviceId, all.pciDeviceID);
    ANSWER(PciDomainID, all.pciDomainID);
#undef ANSWER
    default:
      return last_error = hipErrorInvalidValue;
  }
}
