"""Asking NVIDIA's assembler for what OpenCL C cannot say.

Note [Editing the PTX]
On NVIDIA's cards a program's binary is PTX text, which is assembled again when it is loaded. The compiler
writes the target sm_90, where Hopper's matrix instructions need sm_90a, and it ignores launch bounds. So
those instructions are compiled as comments, and the text is edited afterwards.
"""

import re

from torchport.drivers.fragments import defined

_HIDDEN = b"//sm_90a "
WARPGROUP_BYTES = 224 << 10  # of local memory: sm_90a lifts the limit that the device reports

_TRIAL = """
__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void trial(__global unsigned* x) {{
  __local unsigned stages[{words}];
  stages[x[0]] = x[1];
  __asm__ volatile("{instruction};" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  x[2] = stages[x[3]];
}}
"""
WARP_TRIAL = _TRIAL.format(words=8192, instruction="cp.async.commit_group")
WARPGROUP_TRIAL = _TRIAL.format(words=WARPGROUP_BYTES // 4, instruction="//sm_90a wgmma.fence.sync.aligned")


def edited(binary: bytes, source: str) -> bytes | None:
    """For a kernel on tensor cores. None if the binary is not the PTX that we know."""
    groups = int(defined("TP_GROUPS_AT_ONCE", source) or 1)  # as matrix_units.inc asks of NVRTC
    binary, count = re.subn(rb"(?m)^\.reqntid .*", rb"\g<0>\n.minnctapersm %d" % groups, binary)
    if _HIDDEN in binary:
        binary = re.sub(rb"(?m)^\.target sm_90\b", b".target sm_90a", binary).replace(_HIDDEN, b"")
    elif WARPGROUP_TRIAL in source:  # a compiler that drops comments would drop the products too
        return None
    return binary if count else None
