"""Intel's DPAS. The layouts are those of the extension cl_intel_subgroup_matrix_multiply_accumulate."""

from torchport.drivers.fragments import Fragments

EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"
FLAGS = ("-cl-intel-256-GRF-per-thread",)  # with half as many registers, the sums would spill
_ROWS = 8


def _dpas(lanes: int, name: str, in_word: int) -> Fragments:
    """A lane holds a stretch of each row of the left factor, and one column of the right one and the sums."""
    depth, sum_type = 8 * in_word, "int" if name == "i8" else "float"
    run, words = depth // lanes, 64 // lanes

    def vector(kind: str, array: str, count: int) -> str:
        return f"({kind}{count})({', '.join(f'{array}[{i}]' for i in range(count))})"

    left = f"as_{'short' if lanes == 16 else 'int'}8({vector('uint', 'left', words)})"
    code = f"""const {sum_type}8 added = intel_sub_group_{name}_{name}_matrix_mad_k{depth}(
{left}, as_int8({vector("uint", "right", 8)}), {vector(sum_type, "sums", _ROWS)});
{" ".join(f"sums[{i}] = added.s{i};" for i in range(_ROWS))}"""
    layouts = (f"item / {run}", f"lane * {run} + item % {run}"), ("lane", "item"), ("item", "lane")
    return Fragments(lanes, _ROWS, lanes, depth, *layouts, (run, depth), code, sum_type)


# By the device's smallest sub-group, which the instruction needs: 8 on Arc's A-series, and else 16.
DPAS = {
    lanes: {
        "Half": _dpas(lanes, "f16", 2),
        "BFloat16": _dpas(lanes, "bf16", 2),
        "Char": _dpas(lanes, "i8", 4),
    }
    for lanes in (8, 16)
}
