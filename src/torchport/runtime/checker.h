// `--check`: finds accesses that nothing orders, by vector clocks, so timing plays no part.
#pragma once

#include "runtime/region.h"
#include "runtime/site.h"
#include "runtime/stream.h"

namespace tp {

struct Access {
  Region region;
  bool writes;
  bool indexed = false;  // it touches only some of the region, chosen by the values of a tensor
};
using Accesses = c10::SmallVector<Access, 4>;

// checker.cpp has the one class that derives from this, in a part: see Note [Parts].
class Checker {
 public:
  static constexpr int kHostSlot = -1;

  struct Party {
    const char* op;
    Site site;
    int slot;
    bool writes;
  };

  // What was seen. The face words it as a finding.
  struct Hazard {
    const char* kind;
    Party later, earlier;
    int home_slot = kHostSlot;  // for reused memory, the stream whose pool it belongs to
  };
  virtual void deliver_hazards() = 0;  // calls Python: see Note [Locks]

  virtual void on_host_saw(const Clock& finished) = 0;
  virtual void on_host_access(const char* op, const Access&) = 0;
  virtual bool is_in_flight(const void* pinned) = 0;  // does unfinished work touch the block at this address?
  virtual void on_asynchronous_copy() = 0;            // to or from pinned memory

  virtual void on_stream_switch() = 0;
  virtual void on_peer_copy() = 0;
  virtual void on_mixed_devices(const char* op, int device, int other) = 0;
  virtual void on_stray_launch(const char* kind, const char* op, Site, const Stream& chosen,
                               const Stream& current) = 0;

  // See Note [Unwritten bytes], and the last entries of the bridge's table.
  virtual void on_empty(const void* data, size_t bytes) = 0;
  virtual unsigned char* written_bytes(const void* data) = 0;
  virtual void on_own_marks() = 0;

  // The rest are called with the lock held.
  virtual void on_launch(Stream&, const char* op, Site, const Accesses&) = 0;

  virtual void on_allocate(const void* data, size_t bytes, int home_slot, bool in_private_pool) = 0;
  virtual void on_free(const void* data, c10::ArrayRef<Stream*> recorded_streams) = 0;
  virtual void on_release(const void* data, size_t bytes) = 0;

  struct CapturedAccess {
    Access access;
    uint64_t allocation;  // 0 if the memory is not from our allocators
    bool in_private_pool;
  };
  virtual CapturedAccess capture(const Access&) = 0;
  virtual void on_replay(Stream&, Site replay_site, const char* op, Site capture_site,
                         c10::ArrayRef<CapturedAccess>) = 0;
};

extern Checker* checker;  // null without `--check`; set before any work

}  // namespace tp
