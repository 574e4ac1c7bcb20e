"""Which 8-bit matrices the card multiplies."""

from torchport.dispatch.card.rules import Call, rule
from torchport.profiles import Profile

_ALIGNMENT = 16


def register(profile: Profile) -> None:
    formats = profile.float8
    if formats is None:
        return

    @rule("_scaled_mm _scaled_mm.out _scaled_mm_v2 _scaled_mm_v2.out _scaled_grouped_mm")
    def multiply(call: Call) -> None:
        if not formats:
            raise RuntimeError(
                "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, "
                "or ROCm MI300+"
            )
        left, right = call.self, call.mat2
        names = [str(factor.dtype).removeprefix("torch.") for factor in (left, right)]
        if not all(name.startswith("float8") for name in names):
            return
        if lacking := [name for name in names if name not in formats]:
            raise RuntimeError(
                f"{profile.properties['name']} does not multiply {lacking[0]}. Its 8-bit floats are "
                f"{' and '.join(formats)}."
            )
        if profile.vendor == "NVIDIA" and names == ["float8_e5m2"] * 2:
            raise ValueError("Multiplication of two Float8_e5m2 matrices is not supported")
        if "offs" in call.arguments or left.dim() != 2 or right.dim() != 2:
            return
        if left.size(1) % _ALIGNMENT:
            raise RuntimeError(
                f"Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: {left.shape}."
            )
        if right.size(1) % _ALIGNMENT:
            raise RuntimeError(f"mat2 shape ({right.size(0)}x{right.size(1)}) must be divisible by 16")
        by_columns = left.stride(0) == 1 and left.stride(1) >= left.size(0) > 1
        if left.numel() and right.numel() and (by_columns or right.stride(0) != 1):
            raise RuntimeError(
                "Only multiplication of row-major and column-major matrices is supported by cuBLASLt"
            )
