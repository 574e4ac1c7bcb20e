// The handles of one library. A handle owns device memory, and work on two queues may overlap, so each
// queue has its own.
//
// Note [Handles and captures]
// Making a handle of rocBLAS, or of a library that is built on it, may call hipMemset. HIP refuses that
// while any stream captures, and hipBLASLt then ends the process. So such a driver lets its providers make
// spare handles before a capture begins. Streams cannot share one instead: hipBLASLt keeps flags in it.
#pragma once

#include "drivers/driver.h"

namespace tp {

// Callers hold their library's lock, and have made the device current.
class Handles {
 public:
  Handles(Driver& driver, const char* title, std::function<void*()> create,
          std::function<void(void* handle, Queue)> bind)
      : driver_(driver), title_(title), create_(std::move(create)), bind_(std::move(bind)) {}

  void* of(Queue queue) {
    void*& handle = by_queue_[{queue.device, queue.handle}];
    if (handle) return handle;
    std::vector<void*>& spares = spares_[queue.device];
    if (spares.empty()) {
      TORCH_CHECK(driver_.may_create_handles(), "torchport: ", title_,
                  " cannot start on this stream while a graph is being captured. Run the same work on the "
                  "same streams once before the capture.");
      spares.push_back(create_());
    }
    bind_(spares.back(), queue);
    handle = spares.back();
    spares.pop_back();
    return handle;
  }

  void stock(int device) {
    for (std::vector<void*>& spares = spares_[device]; spares.size() < kSpares;) spares.push_back(create_());
  }

 private:
  static constexpr size_t kSpares = 4;

  Driver& driver_;
  const char* const title_;
  const std::function<void*()> create_;
  const std::function<void(void*, Queue)> bind_;
  std::map<std::pair<int, void*>, void*> by_queue_;
  std::map<int, std::vector<void*>> spares_;
};

}  // namespace tp
