"""Libraries of a line or two, under the names of the vendors' own."""

from torchport.toolchain import cxx


def mock_library(path, source="", *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    cxx.run_compiler(
        ["-shared", "-fPIC", "-nostdlib", "-x", "c", "-", "-x", "none", *flags, "-o", path], source
    )
    return path
