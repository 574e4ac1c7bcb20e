// What inline PTX becomes calls of. See Note [PTX as C++], and source/ptx/table.py for the instructions.
#pragma once

#include <torchport/ptx/barriers.h>
#include <torchport/ptx/comparison.h>
#include <torchport/ptx/conversion.h>
#include <torchport/ptx/integer.h>
#include <torchport/ptx/matrix.h>
#include <torchport/ptx/memory.h>
#include <torchport/ptx/real.h>
#include <torchport/ptx/video.h>
#include <torchport/ptx/warp.h>

// CUDA's functions for the addresses that PTX takes.
__TP_PTX size_t __cvta_generic_to_shared(const void* pointer) { return __ptx::shared_address(pointer); }
__TP_PTX void* __cvta_shared_to_generic(size_t address) { return __ptx::shared_pointer(address); }
__TP_PTX unsigned __isShared(const void* pointer) { return __ptx::is_shared(pointer); }
__TP_PTX unsigned __isLocal(const void* pointer) { return __ptx::is_local(pointer); }
__TP_PTX unsigned __isGlobal(const void* pointer) { return !__isShared(pointer) && !__isLocal(pointer); }
#define __TP_SAME_ADDRESS(space)                                                             \
  __TP_PTX size_t __cvta_generic_to_##space(const void* pointer) { return size_t(pointer); } \
  __TP_PTX void* __cvta_##space##_to_generic(size_t address) { return (void*)address; }
__TP_SAME_ADDRESS(global)
__TP_SAME_ADDRESS(constant)
__TP_SAME_ADDRESS(local)
extern "C" __TP_PTX unsigned __nvvm_get_smem_pointer(void* pointer) { return __ptx::shared_address(pointer); }
