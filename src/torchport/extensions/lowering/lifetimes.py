"""Functions that return a view of one of their own variables.

That is undefined in C++. But nvcc inlines the function and keeps the variable in registers, so it works
there, and kernels that use CuTe count on it. g++ would drop the stores to the variable.
"""

import re

from torchport.extensions.lowering.text import Preprocessed

# g++ must not give the variable's place to another.
FLAGS_FOR_GCC = ("-fstack-reuse=none",)

_ADDRESS = re.compile(r"[({,]\s*+(&\s*+(\w++))(?=\s*+[)},])")
_READS_AT_ONCE = re.compile(r"\s*+\*|[^;]*\b(?:reinterpret_cast|memcpy)\b")


def rewrite(source: Preprocessed) -> bool:
    """Whether there is any."""
    code, found = source.document.statements, False
    for word in source.document.find({"return"}):
        end = code.find(";", word.end)
        for address in _ADDRESS.finditer(code, word.end, end):
            function = source.scopes.function_at(word.start)
            declaration = re.compile(rf"[\w>]\s+{address[2]}\s*[=;{{]")
            if (
                function
                and function.is_device
                and declaration.search(code, function.body.start, word.start)
                and not _READS_AT_ONCE.match(code, word.end, end)
            ):
                source.insert(address.start(1), "__tp::outliving(")
                source.insert(address.end(1), ")")
                found = True
    return found
