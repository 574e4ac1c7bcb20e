// Running extensions' kernels: the driver's side of spirv_table.h.
#pragma once

#include <future>
#include <set>

#include "drivers/opencl/memory.h"
#include "drivers/opencl/queues.h"
#include "drivers/opencl/spirv_table.h"

namespace tp::opencl {

class Spirv {
 public:
  // The Python half names a place for the table's address.
  Spirv(QueueOwner& driver, const Session& session, Memory& memory, const Options& options)
      : driver_(driver), session_(session), memory_(memory) {
    static Spirv* self;
    static const SpirvTable table = {
        sizeof table,
        [](auto... given) { return self->create_queue(given...); },
        [](int device, void* queue) { self->driver_.synchronize({device, queue}); },
        [](auto... given) { return self->allocate(given...); },
        [](auto... given) { self->copy(given...); },
        [](auto... given) { self->fill(given...); },
        [](auto... given) { return self->create_kernel(given...); },
        [](auto... given) { return self->resident_groups(given...); },
        [](auto... given) { self->launch(given...); },
        [] { return self->fault_word(); },
        [](auto... given) { return self->add_fault(given...); },
    };
    self = this;
    *(const SpirvTable**)std::stoull(options.at("spirv table")) = &table;
  }

  // After each wait.
  void raise_fault() {
    uint32_t* const word = fault_word_;
    if (!word || !*word) return;
    std::lock_guard lock(mutex_);
    if (const uint32_t number = std::exchange(*word, 0))
      throw_device_error(faults_.at(number - 1).first, faults_.at(number - 1).second);
  }

 private:
  void* create_queue(int device, int priority, bool follows_default) {
    void* queue = driver_.create_queue(device, priority);
    std::lock_guard lock(mutex_);
    if (follows_default) following_.insert(queue);
    return queue;
  }

  // CUDA's blocking streams take turns with the default one.
  template <class Work>
  void in_turn(int device, void* handle, Work work) {
    CommandQueue &queue = driver_.queue_of({device, handle}),
                 &usual = driver_.queue_of({queue.device, nullptr});
    const bool follows = (std::lock_guard(mutex_), following_.contains(handle));
    if (follows) queue.hold_for(*usual.mark());
    work(queue);
    queue.count_command();
    if (follows) usual.hold_for(*queue.mark());
  }

  void* allocate(int device, const void* contents, size_t bytes) {
    void* data = driver_.allocate(device, bytes);
    if (!data) check("an allocation", CL_MEM_OBJECT_ALLOCATION_FAILURE);
    memory_.copy(driver_.queue_of({device, nullptr}).handle, /*blocks=*/true, data, contents, bytes, nullptr);
    return data;
  }

  void copy(int device, void* handle, void* to, const void* from, size_t bytes) {
    in_turn(device, handle, [&](CommandQueue&) { driver_.copy({device, handle}, to, from, bytes); });
  }

  void fill(int device, void* handle, void* to, char value, size_t bytes) {
    in_turn(device, handle, [&](CommandQueue& queue) {
      check("a fill",
            EXTENSION(clEnqueueMemFillINTEL)(queue.handle, to, &value, 1, bytes, 0, nullptr, nullptr));
    });
  }

  void* create_kernel(void* program, const char* name, bool is_concurrent) {
    void* kernel = CREATE(clCreateKernel, program, name);
    const uint32_t yes = 1;  // pointers may lie in structs and in memory
    for (const int what :
         {CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL, CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL,
          CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL})
      CALL(clSetKernelExecInfo, kernel, what, sizeof yes, &yes);
    if (is_concurrent && session_.is_gpu)
      CALL(clSetKernelExecInfo, kernel, kDispatchType, sizeof kConcurrent, &kConcurrent);
    return kernel;
  }

  size_t resident_groups(int device, void* kernel, const size_t* group) {
    if (!session_.is_gpu) return SIZE_MAX;
    using Count =
        int(void* queue, void* kernel, unsigned, const size_t* offset, const size_t* group, size_t*);
    const auto count = (Count*)session_.extension("clGetKernelMaxConcurrentWorkGroupCountINTEL");
    const size_t offset[3] = {};
    size_t groups;
    check("counting the blocks that fit",
          count(driver_.queue_of({device, nullptr}).handle, kernel, 3, offset, group, &groups));
    return groups;
  }

  void launch(int device, void* handle, const SpirvLaunch* call) {
    in_turn(device, handle, [&](CommandQueue& queue) {
      std::lock_guard lock(launch_mutex_);  // arguments are state of the kernel
      for (size_t index = 0; index < call->count; index++) {
        const auto& [kind, data, bytes] = call->arguments[index];
        if (kind == SpirvArgument::kPointer)
          check("setting a kernel's pointer",
                EXTENSION(clSetKernelArgMemPointerINTEL)(call->kernel, index, *(void* const*)data));
        else
          CALL(clSetKernelArg, call->kernel, index, bytes, data);
      }
      if (call->waits && !session_.is_gpu) return run_at_once(queue, *call);
      CALL(clEnqueueNDRangeKernel, queue.handle, call->kernel, 3, nullptr, call->items, call->group, 0,
           nullptr, nullptr);
    });
  }

  // A CPU runs no more groups at a time than it has cores, so here each gets a thread and a launch of its
  // own.
  void run_at_once(CommandQueue& queue, const SpirvLaunch& call) {
    queue.finish();
    std::vector<void*>& queues = inline_queues_[queue.device];
    std::vector<std::future<void>> running;
    for (size_t z = 0; z < call.items[2]; z += call.group[2])
      for (size_t y = 0; y < call.items[1]; y += call.group[1])
        for (size_t x = 0; x < call.items[0]; x += call.group[0]) {
          if (running.size() == queues.size()) {
            const uint64_t properties[] = {CL_QUEUE_PROPERTIES, kOnCallingThread, 0};
            queues.push_back(CREATE(clCreateCommandQueueWithProperties, session_.context,
                                    session_.devices[queue.device], properties));
          }
          running.push_back(std::async(std::launch::async, [=, this, &call, own = queues[running.size()]] {
            const size_t offset[] = {x, y, z};
            CALL(clEnqueueNDRangeKernel, own, call.kernel, 3, offset, call.group, call.group, 0, nullptr,
                 nullptr);
            CALL(clFinish, own);
          }));
        }
    for (auto& each : running) each.get();
  }

  uint32_t* fault_word() {
    std::lock_guard lock(mutex_);
    if (fault_word_) return fault_word_;
    void* word = driver_.allocate_pinned(sizeof(uint32_t));
    if (!word) check("an allocation", CL_OUT_OF_HOST_MEMORY);
    return fault_word_ = new (word) uint32_t(0);
  }

  uint32_t add_fault(int code, const char* message) {
    std::lock_guard lock(mutex_);
    faults_.emplace_back(code, message);
    return faults_.size();
  }

  static constexpr uint32_t kDispatchType = 0x4257, kConcurrent = 1;  // of cl_intel_concurrent_dispatch
  static constexpr uint64_t kOnCallingThread = 1ull << 31;            // of cl_intel_exec_by_local_thread

  QueueOwner& driver_;
  const Session& session_;
  Memory& memory_;
  std::mutex mutex_, launch_mutex_;
  std::set<void*> following_;
  std::map<int, std::vector<void*>> inline_queues_;  // by device
  std::atomic<uint32_t*> fault_word_ = nullptr;
  std::vector<std::pair<int, std::string>> faults_;
};

}  // namespace tp::opencl
