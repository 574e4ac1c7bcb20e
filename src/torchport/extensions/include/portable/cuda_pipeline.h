// The pipeline primitives. A copy is done at once, so only --check has anything to wait for.
#pragma once

#include <cuda_runtime.h>
#include <torchport/logical_warp.h>

__TP_WARP void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  __builtin_memcpy(to, from, bytes - zeros);
  __builtin_memset((char*)to + bytes - zeros, 0, zeros);
  __TP_NOTE(note_copy(to, zeros < bytes ? from : to, bytes, bytes));
}
__TP_WARP void __pipeline_commit() { __TP_NOTE(note_commit()); }
__TP_WARP void __pipeline_wait_prior(size_t batches_left) { __TP_NOTE(note_wait(batches_left)); }
