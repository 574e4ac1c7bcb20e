// How a driver offers the routines of its vendor's libraries. All are optional: without them our own
// kernels run.
#pragma once

#include <c10/util/ArrayRef.h>

#include <functional>
#include <memory>

#include "drivers/libraries.h"

namespace tp {

// An in-order queue of work. A null handle is the device's default queue.
struct Queue {
  int device;
  void* handle;
};

// One problem, prepared once and then run many times, from any thread and in captures.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual size_t workspace_bytes() = 0;
  virtual void run(Queue, c10::ArrayRef<void*> pointers, void* workspace) = 0;
  // For Note [Templates]: a copy that can be given other sizes, whose places it adds to `numbers`.
  virtual std::unique_ptr<Routine> resizable_copy(std::vector<int64_t*>& /*numbers*/) { return nullptr; }
};

// One library's answer to one kind of problem. The functions below make them.
struct Provider {
  const char* name;  // the library's, for the report
  const char* kind;  // the name of the problem's struct
  std::function<std::unique_ptr<Routine>(int device, const void* problem)> prepare;
  std::function<void(int device)> before_capture;  // the library's, if any: see Note [Handles and captures]
};
using Providers = std::vector<Provider>;

template <class Problem>
constexpr const char* kind_of = names_of(static_cast<Problem*>(nullptr)).type;

template <class Library>
std::function<void(int)> before_capture_of(std::shared_ptr<Library> library) {
  if constexpr (requires { library->before_capture(0); })
    return [=](int device) { library->before_capture(device); };
  return {};
}

// `prepare` answers null for a problem that the library does not take. The next provider is then asked.
// If it throws OutOfMemoryError, the allocator gives up the memory that it keeps and it is asked once more.
template <class Library, class Problem>
Provider provider(const char* name, std::shared_ptr<Library> library,
                  std::unique_ptr<Routine> (Library::*prepare)(int device, const Problem&)) {
  return {name, kind_of<Problem>,
          [=](int device, const void* problem) {
            return (*library.*prepare)(device, *static_cast<const Problem*>(problem));
          },
          before_capture_of(library)};
}

// For a library that prepares nothing and keeps its own workspace, as a BLAS does. It has
// `takes(problem)` and `run(queue, problem, pointers)`. Every provider of Gemm is one, and whether it
// takes a gemm does not depend on the sizes.
template <class Problem, class Library>
Provider direct_provider(const char* name, std::shared_ptr<Library> library) {
  struct Direct final : Routine {
    Direct(Library& library, const Problem& problem) : library(library), problem(problem) {}
    size_t workspace_bytes() override { return 0; }
    void run(Queue queue, c10::ArrayRef<void*> pointers, void*) override {
      library.run(queue, problem, pointers);
    }
    std::unique_ptr<Routine> resizable_copy(std::vector<int64_t*>& numbers) override {
      auto copy = std::make_unique<Direct>(*this);
      if constexpr (std::is_same_v<Problem, Gemm>) {
        Gemm& p = copy->problem;
        numbers.insert(numbers.end(), {&p.batches, &p.m, &p.n, &p.k});
        for (Matrix* matrix : {&p.a, &p.b, &p.c})
          numbers.insert(numbers.end(), {&matrix->leading, &matrix->batch_stride});
      }
      return copy;
    }

    Library& library;
    Problem problem;
  };
  return {
      name, kind_of<Problem>,
      [=](int, const void* given) {
        const Problem& problem = *static_cast<const Problem*>(given);
        return std::unique_ptr<Routine>(library->takes(problem) ? new Direct(*library, problem) : nullptr);
      },
      before_capture_of(library)};
}

}  // namespace tp
