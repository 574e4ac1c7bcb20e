// The part of OpenCL 2.0 and of Intel's unified shared memory that we call. Handles are `void*`.
// tests/drivers/test_headers.py compares these declarations with the Khronos headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tp::opencl {

enum : int {
  CL_SUCCESS = 0,
  CL_COMPLETE = 0,
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_RESOURCES = -5,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = -14,
  CL_INVALID_BINARY = -42,
  CL_INVALID_WORK_GROUP_SIZE = -54,
  CL_INVALID_BUFFER_SIZE = -61,
  CL_MEM_READ_WRITE = 1,
  CL_QUEUE_PROFILING_ENABLE = 2,
  CL_QUEUE_PRIORITY_HIGH_KHR = 1,
  CL_QUEUE_PROPERTIES = 0x1093,
  CL_QUEUE_PRIORITY_KHR = 0x1096,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
  CL_PROFILING_COMMAND_END = 0x1283,
  CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL = 0x4200,
  CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL = 0x4201,
  CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL = 0x4202,
};

void* clGetExtensionFunctionAddressForPlatform(void* platform, const char* name);
void* clCreateCommandQueueWithProperties(void* context, void* device, const uint64_t* properties,
                                         int* status);
void* clSVMAlloc(void* context, uint64_t flags, size_t bytes, unsigned alignment);
void clSVMFree(void* context, void* data);
int clEnqueueSVMMemcpy(void* queue, unsigned blocks, void* to, const void* from, size_t bytes, unsigned waits,
                       void* const* wait_list, void** event);
int clEnqueueMarkerWithWaitList(void* queue, unsigned waits, void* const* wait_list, void** event);
int clEnqueueBarrierWithWaitList(void* queue, unsigned waits, void* const* wait_list, void** event);
int clFlush(void* queue);
int clFinish(void* queue);
void* clCreateUserEvent(void* context, int* status);
int clSetUserEventStatus(void* event, int status);
int clWaitForEvents(unsigned count, void* const* events);
int clGetEventInfo(void* event, unsigned what, size_t room, void* value, size_t* size);
int clGetEventProfilingInfo(void* event, unsigned what, size_t room, void* value, size_t* size);
int clReleaseEvent(void* event);
void* clCreateProgramWithBinary(void* context, unsigned count, void* const* devices, const size_t* lengths,
                                const char** binaries, int* statuses, int* status);
int clBuildProgram(void* program, unsigned count, void* const* devices, const char* options, void* notify,
                   void* data);
void* clCreateKernel(void* program, const char* name, int* status);
int clSetKernelArg(void* kernel, unsigned index, size_t bytes, const void* value);
int clSetKernelExecInfo(void* kernel, unsigned what, size_t bytes, const void* value);
int clSetKernelArgSVMPointer(void* kernel, unsigned index, const void* pointer);
int clEnqueueNDRangeKernel(void* queue, void* kernel, unsigned dimensions, const size_t* offset,
                           const size_t* global, const size_t* local, unsigned waits, void* const* wait_list,
                           void** event);

void* clDeviceMemAllocINTEL(void* context, void* device, const uint64_t* properties, size_t bytes,
                            unsigned alignment, int* status);
void* clSharedMemAllocINTEL(void* context, void* device, const uint64_t* properties, size_t bytes,
                            unsigned alignment, int* status);
void* clHostMemAllocINTEL(void* context, const uint64_t* properties, size_t bytes, unsigned alignment,
                          int* status);
int clMemBlockingFreeINTEL(void* context, void* data);
int clSetKernelArgMemPointerINTEL(void* kernel, unsigned index, const void* pointer);
int clEnqueueMemFillINTEL(void* queue, void* to, const void* pattern, size_t pattern_bytes, size_t bytes,
                          unsigned waits, void* const* wait_list, void** event);
int clEnqueueMemcpyINTEL(void* queue, unsigned blocks, void* to, const void* from, size_t bytes,
                         unsigned waits, void* const* wait_list, void** event);

}  // namespace tp::opencl
