"""C++ includes flow one way, as import-linter holds Python's imports to: see pyproject.toml."""

import graphlib
import re
from pathlib import Path

import torchport

ROOT = Path(torchport.__file__).parent
# What each folder may include, beside its own files.
MAY_INCLUDE = {
    "dispatch/": ("runtime/", "drivers/driver.h", "drivers/library.h"),
    "extensions/": ("runtime/bridge.h", "drivers/opencl/spirv_table.h"),
    "kernels/": (),
    "runtime/": ("drivers/driver.h",),
    "drivers/": (),
}
TORCH = re.compile(r"#include <(?:ATen|torch/(?!headeronly)|pybind11)")


def sources():
    paths = (path for path in ROOT.rglob("*") if path.suffix in (".cpp", ".h", ".cuh", ".inc"))
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def includes():
    texts = sources()
    return {
        name: [each for each in re.findall(r'#include "(.*?)"', text) if each in texts]
        for name, text in texts.items()
    }


def test_includes_flow_one_way():
    edges = [(name, other) for name, others in includes().items() for other in others]
    folders = {name: name.partition("/")[0] + "/" for name in sources()}
    assert len(edges) > 100 and set(folders.values()) == MAY_INCLUDE.keys()
    allowed = {name: (folder, *MAY_INCLUDE[folder]) for name, folder in folders.items()}
    assert [(name, other) for name, other in edges if not other.startswith(allowed[name])] == []


def test_includes_have_no_cycle():
    assert len(list(graphlib.TopologicalSorter(includes()).static_order())) == len(sources())


def test_only_dispatch_touches_aten():
    """Beside it are the headers that extensions compile against, and the virtual GPU's BLAS."""
    users = {name for name, text in sources().items() if TORCH.search(text)}
    others = {name for name in users if not name.startswith(("dispatch/csrc/", "extensions/include/"))}
    assert users and others == {"drivers/host/blas.inc"}
