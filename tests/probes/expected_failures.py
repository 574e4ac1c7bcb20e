"""The probes that each driver is known to answer differently from a real GPU, with the cause.

The lists are strict: a probe that starts to answer rightly must be taken off.
"""

import torch

EVERY_DRIVER = {
    "threads.backward_runs_in_another_thread": "backward runs on the calling thread by design",
}
if torch.__version__ >= (2, 14):
    EVERY_DRIVER["graphs.unregistered_generator"] = "none needs registering since 2.14; the record is 2.11's"

AS_A_ROCM_BUILD = {
    "probes.out_of_memory_can_be_caught": "the message begins with HIP",
    "tensors.array_interfaces": "DLPack names the device as ROCm's",
}

ON_THE_MOCK_OF_XPU = {}

EXPECTED_FAILURES = {
    "host": EVERY_DRIVER,
    "cuda": EVERY_DRIVER,
    "hip": EVERY_DRIVER | AS_A_ROCM_BUILD,
    "opencl": EVERY_DRIVER,
    "borrow": EVERY_DRIVER | ON_THE_MOCK_OF_XPU,
}
