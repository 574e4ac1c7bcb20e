// The blocks of PyTorch's two caching allocators, as the checker's allocations.
#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>  // a ROCm build has the same class
#include <c10/util/env.h>

#include "dispatch/csrc/parts/watcher/watcher.h"
#include "runtime/graph.h"
#include "runtime/pinned.h"

namespace tp::watcher {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;
using c10::cuda::CUDACachingAllocator::TraceEntry;

auto& recorded_streams = *new std::unordered_map<const void*, c10::SmallVector<Stream*, 2>>;  // by block

void note_recorded_stream(const void* block, Stream& stream) {
  auto& streams = recorded_streams[block];
  if (std::ranges::find(streams, &stream) == streams.end()) streams.push_back(&stream);
}

// The allocator holds its own lock, so this may not call Python.
void note_allocator_action(const TraceEntry& entry) {
  void* data = as_pointer(entry.addr_);
  Lock lock;
  switch (entry.action_) {
    case TraceEntry::ALLOC: {
      const Stream& home = follower_of(entry.device_, entry.stream_);
      recorded_streams.erase(data);
      checker->on_allocate(data, entry.size_, home.slot, entry.mempool_ != PoolId{});
      return after_allocation({data, entry.size_}, home);
    }
    case TraceEntry::FREE_REQUESTED: {
      before_free({data, entry.size_});
      auto recorded = recorded_streams.extract(data);
      c10::SmallVector<Stream*, 2> others;
      if (recorded) others = std::move(recorded.mapped());
      const Stream* home = &follower_of(entry.device_, entry.stream_);
      others.erase(std::remove(others.begin(), others.end(), home), others.end());
      return checker->on_free(data, others);
    }
    case TraceEntry::SEGMENT_FREE:
    case TraceEntry::SEGMENT_UNMAP:
      return checker->on_release(data, entry.size_);
    default:
      return;
  }
}

void watch_blocks() {
  auto* allocator = dynamic_cast<CUDAAllocator*>(c10::GetAllocator(device_type));
  const auto is_set = [](const char* variable) { return c10::utils::check_env(variable) == true; };
  TORCH_CHECK(allocator && allocator->name() == "native" && allocator->isEnabled() &&
                  !is_set("PYTORCH_NO_CUDA_MEMORY_CACHING") && !is_set("PYTORCH_NO_HIP_MEMORY_CACHING"),
              "torchport: `--check` under `overlay` needs PyTorch's own caching allocator, and this program "
              "has chosen another or switched caching off. Leave the allocator as it is, or drop --check.");
  allocator->attachAllocatorTraceTracker(note_allocator_action);

  // Autograd and the collectives call this too, through no operator.
  using c10::cuda::CUDAStream;
  static void (*record_stream)(CUDAAllocator*, const c10::DataPtr&, CUDAStream);
  void (CUDAAllocator::*method)(const c10::DataPtr&, CUDAStream) = &CUDAAllocator::recordStream;
  record_stream = intercept(
      allocator, method, +[](CUDAAllocator* self, const c10::DataPtr& block, CUDAStream user) {
        record_stream(self, block, user);
        Stream& stream = follower_of(user.stream);
        Lock lock;
        note_recorded_stream(block.get(), stream);
      });
}

struct PinnedBlock {
  void* data;
  c10::DeleterFnPtr free;
};
auto& pinned_blocks = *new std::unordered_map<void*, PinnedBlock>;  // by the context of their DataPtr

void free_pinned(void* context) {
  PinnedBlock block;
  {
    Lock lock;
    block = pinned_blocks.extract(context).mapped();
    pinned::unregister_range(block.data);
  }
  block.free(context);
}

// It needs no driver, as a program may pin memory before it uses the device.
void watch_pinned_memory() {
  static c10::DataPtr (*allocate)(c10::Allocator*, size_t);
  c10::Allocator* allocator = at::getHostAllocator(device_type);
  allocate = intercept(
      allocator, &c10::Allocator::allocate, +[](c10::Allocator* self, size_t bytes) {
        c10::DataPtr block = allocate(self, bytes);
        if (!block || !block.get_context()) return block;
        Lock lock;
        pinned_blocks[block.get_context()] = {block.get(), block.get_deleter()};
        (void)block.compare_exchange_deleter(block.get_deleter(), free_pinned);
        pinned::register_range(block.get(), bytes);
        if (any_capture_under_way())  // PyTorch keeps such a block for the graph
          checker->on_allocate(block.get(), bytes, Checker::kHostSlot, /*in_private_pool=*/true);
        return block;
      });
}

}  // namespace tp::watcher
