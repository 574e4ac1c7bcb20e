"""The cases of opinfo.py that are known to fail, each with its cause.

The list is strict: a case that starts to agree must be taken off.
"""

_BY_CAUSE = {
    "an 8-bit result that overflows is saturated, as by cuBLASLt, and the CPU's kernel lets it be infinite": [
        "torch._scaled_mm/float8_e4m3fn"
    ],
    "PyTorch's own Python code rounds at other steps when the device is cuda": [
        f"nn.functional.linear_cross_entropy.{form}/bfloat16/backward" for form in ("chunked", "chunked_none")
    ],
    "OpInfo draws the same samples whatever dtype it is asked for": [
        f"torch.{op}/float8_{kind}/refused"
        for op in ("_scaled_mm", "_scaled_mm_v2")
        for kind in ("e4m3fnuz", "e5m2", "e5m2fnuz")
    ],
    "a GPU refuses it only with some arguments, and the rules go by the dtype alone": [
        f"{op}/complex32/refused" for op in ("norm", "norm.inf")
    ],
}

KNOWN_FAILURES = {case: cause for cause, cases in _BY_CAUSE.items() for case in cases}
