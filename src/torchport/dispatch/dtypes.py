"""Where a GPU's operators take other dtypes than the CPU's do. `opinfo.py --refusals` tests it."""

import torch

from torchport.dispatch import releases
from torchport.dispatch.shim import Native

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_16_BITS = (torch.half, torch.bfloat16)

# Each name stands for its overloads and its in-place form too.
_REFUSED = {
    """mm addmm bmm baddbmm addbmm mv addmv dot vdot convolution _convolution avg_pool2d avg_pool3d
    max_pool2d_with_indices max_pool3d_with_indices upsample_bilinear2d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa""": _INTEGERS,
    "native_dropout_backward": (*_INTEGERS, torch.bool, torch.cfloat, torch.cdouble),
    "igamma igammac angle histc": _16_BITS,
}
_ADDED = {
    """acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh exp log logaddexp sqrt rsqrt sigmoid angle
    div pow lerp reciprocal sum prod trace convolution _convolution convolution_backward""": (torch.chalf,),
    "round polygamma rrelu_with_noise torchvision::nms": (torch.half,),
    "abs trace": (torch.bool,),
    "trace": _16_BITS,
    "histc": _INTEGERS,
}
if releases.since(2, 15):
    _ADDED["scatter"] = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz


def install(native: Native) -> None:
    for table, refuses in ((_REFUSED, True), (_ADDED, False)):
        for names, dtypes in table.items():
            for name in names.split():
                for form in (name, f"{name}_"):
                    op = form if "::" in form else f"aten::{form}"
                    native.set_dtypes(op, dtypes if refuses else (), () if refuses else dtypes)


def refused_by(op: str) -> list[str]:
    """By their names in c10."""
    refused = [dtype for names, dtypes in _REFUSED.items() if op[6:] in names.split() for dtype in dtypes]
    return [torch.storage._dtype_to_storage_type_map()[dtype].removesuffix("Storage") for dtype in refused]
