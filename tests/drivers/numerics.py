"""Holds drivers/cuda/numerics_api.h, or its translation, to a vendor's headers."""

import re

from drivers.declarations import SAME_SHAPE

BY_DTYPE = "#define TP_BY_DTYPE(family, Signature, s, d, c, z) std::type_identity_t<Signature> s, d, c, z"


def comparison(api, constants):
    """Source that follows the vendor's headers, and compiles only if each call and constant is as theirs."""
    declared = api[api.index("\nint ") : api.index("}  // namespace")]
    declared += "".join(re.findall(r"^int .*?;", constants, re.MULTILINE | re.DOTALL))
    (handle,) = re.findall(r"using \w+Handle = .*", constants)
    functions = set(re.findall(r"\b(?:cu|hip)(?:fft|solver|sparse|blas)(?!Handle)\w+", declared))
    values = re.findall(r"^  (\w+) = (\S+),", constants, re.MULTILINE)
    assert len(functions) > 100 and len(values) > 15
    ours = re.sub(rf"\b({'|'.join(functions)})\b", r"ours_\1", declared)
    checks = [f"static_assert(same_shape(ours::ours_{name}, ::{name}));" for name in functions]
    checks += [f"static_assert({name} == {value});" for name, value in values]
    return "\n".join([SAME_SHAPE, BY_DTYPE, f"namespace ours {{ {handle}\n{ours} }}", *checks])
