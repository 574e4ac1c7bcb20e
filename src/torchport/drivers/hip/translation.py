"""The native half of the `hip` driver is that of the `cuda` driver, passed through our own hipify."""

import re
from pathlib import Path

from torchport import __version__
from torchport.errors import TorchportError
from torchport.toolchain import cache

__all__ = ["translate"]

ORIGINAL = Path(__file__).parent.with_name("cuda") / "driver.cpp"
_ORIGINALS = ORIGINAL, *map(ORIGINAL.with_name, ("numerics_api.h", "fft.cpp", "solver.cpp", "sparse.cpp"))

# Over hipify's own tables. The names that are not HIP's are defined in differences.h.
_NAMES = {
    "cuda": "hip",
    "CudaDriver": "HipDriver",
    "drivers/cuda/api.h": "drivers/hip/differences.h",
    "drivers/cuda/providers.h": "drivers/hip/providers.h",
    "drivers/cuda/numerics_constants.h": "drivers/hip/numerics_constants.h",
    "drivers/cuda/numerics_api.h": "drivers/hip/numerics_constants.h",  # its translation comes first
    "TP_FUNCTION": "TP_HIP_FUNCTION",
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": "hipDeviceAttributeComputeCapabilityMajor",
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": "hipDeviceAttributeComputeCapabilityMinor",
    "cuDevicePrimaryCtxRetain": "device_as_context",
    "cuCtxSetCurrent": "set_current_device",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuMemAlloc_v2": "allocate_on_device",
    "cuMemHostAlloc": "hipHostMalloc",
    "cuMemcpyAsync": "copy_any_direction",
    "cuEventRecordWithFlags": "record_event",
    "cuStreamWaitEvent": "wait_for_event",
    "CU_EVENT_RECORD_EXTERNAL": "kExternal",
    "CU_EVENT_WAIT_EXTERNAL": "kExternal",
    "cuStreamEndCapture": "end_stream_capture",
    "cuFuncSetAttribute": "set_kernel_attribute",
    "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": "kNoSuchAttribute",
    "cuLaunchKernelEx": "launch_kernel",
    "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": "kNoSuchAttribute",
}
# hipify leaves strings alone.
_TEXTS = {
    '"CUDA error': '"HIP error',
    **{f'"cu{name}"': f'"hip{name}"' for name in ("BLAS", "FFT", "SOLVER", "SPARSE")},
    "nvidia-smi": "rocminfo",
    '"cuInit': '"hipInit',
    '"cuMemAlloc"': '"hipMalloc"',
    '"cuMemHostAlloc"': '"hipHostMalloc"',
    '"cuStreamQuery"': '"hipStreamQuery"',
    '"cuEventQuery"': '"hipEventQuery"',
    '{"gcnArchName", name}': '{"gcnArchName", architecture_of(device)}',
}


def translate() -> str:
    return "".join(map(_translate_file, _ORIGINALS))


def _translate_file(original: Path) -> str:
    # Imported here, as only a cold cache needs them.
    from torchport.source.hipify.translate import Options
    from torchport.source.hipify.translate import translate as hipify
    from torchport.source.syntax.project import Project
    from torchport.source.tables.names import Names

    names = Names(own=_NAMES)
    translation = hipify(Project(names).unit(str(original)), Options())
    if errors := [finding.message for finding in translation.findings if finding.severity == "error"]:
        raise TorchportError(f"cannot translate {original} to HIP: {' '.join(errors)}")
    text = translation.text()
    if original.suffix == ".h":  # hipify takes what a file declares for that file's own
        text = re.sub(r"\bcu\w+", lambda word: names.words.get(word[0], word[0]), text)
    for old, new in _TEXTS.items():
        text = text.replace(old, new)
    return text


def source() -> str:
    key = cache.digest(__version__, *(path.read_bytes() for path in (*_ORIGINALS, Path(__file__))))
    made = cache.entry(f"hip-driver-{key}.cpp", lambda path: path.write_bytes(translate().encode()))
    return cache.read(made).decode()
