"""What the predefined macros of NVIDIA's and AMD's toolchains say in `#if`."""

import re

from torchport.source.syntax.expressions import Node

ARCH_MACRO = "__CUDA_ARCH__"
ARCH_MACROS = re.compile(r"\b__CUDA_ARCH_(?:_|LIST__|SPECIFIC__|FAMILY_SPECIFIC__|FEAT_\w+)\b")
# The toolkit that a guard is taken to ask for: CUDA 12.0.
TOOLKIT_VERSION = {
    "CUDA_VERSION": 12000,
    "CUDART_VERSION": 12000,
    "__CUDART_API_VERSION": 12000,
    "__CUDACC_VER_MAJOR__": 12,
    "__CUDACC_VER_MINOR__": 0,
    "__CUDACC_VER_BUILD__": 0,
}
VERSION_MACROS = frozenset(TOOLKIT_VERSION) | {
    *("CUB_VERSION", "CUDNN_VERSION", "CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"),
    *(
        f"{library}_{part}"
        for library in ("CUBLAS", "CUFFT", "CURAND", "CUSOLVER", "CUSPARSE")
        for part in ("VERSION", "VER_MAJOR", "VER_MINOR", "VER_PATCH")
    ),
}
_UNDEFINED_ON_AMD = VERSION_MACROS | {
    *("__CUDACC__", "__NVCC__", "__CUDA__", "__HIP_PLATFORM_NVIDIA__", "__HIP_PLATFORM_NVCC__")
}
_AMD_WORD = re.compile(r"(?<![^\W_])(?:HIP|HIPCC|HIPBLAS|ROCM|AMD|AMDGCN|AMDGPU|gfx\d[^\W_]*)(?![^\W_])")
_SET_BY_HIP = {
    *("__HIP_PLATFORM_AMD__", "__HIP_PLATFORM_HCC__", "__HIPCC__", "__HIP__", "__HIP_DEVICE_COMPILE__"),
    *("__AMDGCN__", "__AMDGPU__"),
}
_HIP_VERSIONS = {"HIP_VERSION", "HIP_VERSION_MAJOR", "ROCM_VERSION", "TORCH_HIP_VERSION"}
# A build's own switch for AMD, such as USE_ROCM.
_AMD_SWITCH = re.compile(
    r"(?!\w*(NO|NOT|DISABLE)_)(\w*_)?(USE|USING|WITH|ENABLE|HAVE|HAS|IS)_(ROCM|HIP|HIPBLAS|AMD)_*"
)


def names_amd(condition: str) -> bool:
    return _AMD_WORD.search(condition) is not None


def presumed_on_amd(node: Node) -> int | None:
    """A macro's value in the usual AMD build."""
    name = node.text
    if name in _UNDEFINED_ON_AMD or ARCH_MACROS.fullmatch(name):
        return 0
    if name in _SET_BY_HIP or _AMD_SWITCH.fullmatch(name):
        return 1
    return 1 if node.kind == "defined" and name in _HIP_VERSIONS else None


def presumed_through_torchport(node: Node) -> int | None:
    """In torchport's own build for AMD, where sources take their CUDA path."""
    return 0 if _AMD_SWITCH.fullmatch(node.text) else presumed_on_amd(node)


def certain_on_amd(node: Node) -> int | None:
    """A macro's value in every AMD build, whichever compiler reads the file."""
    return {"__HIP_PLATFORM_AMD__": 1, "__HIP_PLATFORM_NVIDIA__": 0, "false": 0, "true": 1}.get(node.text)


def on_nvidia(node: Node) -> int | None:
    name = node.text
    return 0 if name in _SET_BY_HIP or name in _HIP_VERSIONS or _AMD_SWITCH.fullmatch(name) else None
