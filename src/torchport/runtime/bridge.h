// How compiled extensions reach the runtime.
//
// Note [The bridge]
// An extension outlives the release that built it. So this is plain data and function pointers:
// members are only ever appended, and questions only ever added.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tp::bridge {

struct Touch {
  const void* data;
  size_t bytes;
  bool writes;
  bool partly;  // only some of these bytes, and which is unknown
};

struct Work {
  const char* name;  // this and `file` must live for ever
  const char* file;  // null for the line of Python that is running
  int line;
  bool is_kernel;
  void* state;
  void (*run)(void* state, void* queue);
  size_t (*footprint)(void* state, const Touch** touches);  // of the last run, or else as far as is known
  void (*release)(void* state);
};

struct Block {
  enum Kind : int { kNone, kAllocated, kFree, kPinned };
  Kind kind;
  int device;
  const char* data;
  size_t bytes, rounded_bytes;
};

struct StreamInfo {
  int device, priority;
  int64_t id;
  uint64_t capture;  // 0 unless it is capturing
};

constexpr size_t kAnswerBytes = 8192;
constexpr unsigned char kWritten = 0xff;

// A function that returns `int` returns 0, or a code as in tp::Failure with `last_message` set.
// A stream is its queue's handle, and null is the current device's default stream.
struct Table {
  size_t bytes;  // of this table
  // Answered by extensions/questions.py, with text that ends in a NUL.
  void (*ask)(const char* question, const char* text, size_t text_bytes, int64_t number, char* answer);
  const char* (*last_message)();
  void (*attach)();  // as an extension is loaded
  bool (*is_checking)();
  int (*cpu_threads)();

  // PyTorch raises this at its next use of the device, unless it is withdrawn with a code of 0.
  void (*set_pending_error)(int code, const char* message);
  int (*pending_error)();

  int (*device_count)(int* count);
  int (*get_device)(int* device);
  int (*set_device)(int device);
  int (*synchronize_device)();

  int (*allocate)(void** data, size_t bytes, void* stream);
  int (*free)(void* data);
  int (*allocate_pinned)(void** data, size_t bytes);
  int (*free_pinned)(void* data);
  int (*register_pinned)(void* data, size_t bytes);  // no bytes to undo it
  int (*memory_info)(size_t* free, size_t* total);
  Block (*find_block)(const void* address);

  int (*create_stream)(void** stream, int priority, bool follows_default);
  int (*describe_stream)(void* stream, StreamInfo*);
  int (*query_stream)(void* stream);
  int (*synchronize_stream)(void* stream);
  int (*submit)(void* stream, const Work*);  // it owns the work's state from then on

  int (*create_event)(void** event, bool timing);
  int (*destroy_event)(void* event);
  int (*record_event)(void* event, void* stream);
  int (*wait_for_event)(void* event, void* stream);
  int (*query_event)(void* event);
  int (*synchronize_event)(void* event);
  int (*milliseconds_between)(float* milliseconds, void* start, void* end);

  int (*begin_capture)(void* stream, int mode);
  int (*end_capture)(void* stream, void** graph);
  int (*share_graph)(void* graph, void** another);
  int (*launch_graph)(void* graph, void* stream);
  int (*count_nodes)(void* graph, size_t* count);
  int (*destroy_graph)(void* graph);

  // See Note [Unwritten bytes]. Each does nothing, or answers null, where no record is kept.
  // A byte for each byte of the block that starts at `data`: 0 until something writes it, and then kWritten.
  // Null if all of it counts as written. It lasts until the block is freed, and any thread may use it.
  unsigned char* (*written_bytes)(const void* data);
  // Called by a Work's `run`, on its thread: it stores kWritten itself, so its footprint is not to be marked.
  void (*marks_own_writes)();
  void (*mark_unwritten)(const void* data, size_t bytes);  // a whole block, fresh from `allocate`

  int (*current_stream)(int device, void** stream);  // -1 for the current device
  int (*set_current_stream)(void* stream);
  int (*pooled_stream)(void** stream, bool is_high_priority);
  size_t (*captured_nodes)(void* stream);  // so far, in the capture that it takes part in
};

}  // namespace tp::bridge
