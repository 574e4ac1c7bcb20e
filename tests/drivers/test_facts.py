"""Drivers own their facts: other code asks for a capability, and never compares a name."""

import ast
import re
from pathlib import Path

import pytest

import torchport
from torchport import drivers
from torchport.drivers import platforms
from torchport.extensions import targets
from torchport.settings import DRIVERS, Settings

ROOT = Path(torchport.__file__).parent
NAMES = {*drivers.AVAILABLE, *platforms.BY_NAME, *targets.BY_NAME}
SUBJECT = re.compile(r"driver|platform|target|toolkit", re.IGNORECASE)
# Choosing a driver, and validating the choice.
MAY_COMPARE = {("settings.py", "Settings"), ("session/activation.py", "choose_driver")}


def is_name(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(is_name, node.elts))
    if isinstance(node, ast.Constant):
        return node.value in NAMES
    return (
        isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node).split(".")[-1] in platforms.BY_NAME
    )


def compares_a_name(node):
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
    elif isinstance(node, ast.Match):
        sides = [node.subject, *(each.value for each in ast.walk(node) if isinstance(each, ast.MatchValue))]
    else:
        return False
    return any(map(is_name, sides)) and any(
        SUBJECT.search(ast.unparse(each)) for each in sides if not is_name(each)
    )


def test_no_name_is_compared_outside_the_drivers():
    found = {
        (name, getattr(top, "name", ""))
        for path in ROOT.rglob("*.py")
        if not (name := str(path.relative_to(ROOT))).startswith("drivers/")
        for top in ast.parse(path.read_text()).body
        if any(map(compares_a_name, ast.walk(top)))
    }
    assert found - MAY_COMPARE == set()


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ('driver.name != "cuda"', True),
        ('self._driver.name in ("host", "hip")', True),
        ('"HIP" == driver.platform.name', True),
        ("driver.platform is platforms.HIP", True),
        ('toolkit.target.name == "amd"', True),
        ('match settings.driver:\n case "opencl": pass', True),
        ('settings.face == "cuda"', False),
        ('settings.driver == "native"', False),
    ],
)
def test_what_counts_as_comparing_a_name(code, is_refused):
    assert any(map(compares_a_name, ast.walk(ast.parse(code)))) == is_refused


def test_capabilities_are_known_without_the_hardware():
    def having(fact):
        return {name for name in drivers.AVAILABLE if getattr(drivers.capabilities(Settings(name)), fact)}

    assert having("runs_kernels") == {"cuda", "hip", "opencl"}
    assert drivers.capabilities(Settings("host", discrete=True)).runs_kernels
    assert having("lender") == {"borrow"} and having("shares_memory") == {"host"}
    assert having("runs_triton") == {"cuda", "hip"}
    for fact in ("runs_nvidia_binaries", "seen_by_nvidia_tools"):
        assert having(fact) == {"cuda"}
    assert having("can_overlay") == {"cuda", "hip"} and having("runs_amd_binaries") == {"hip"}
    assert [name for name in DRIVERS if drivers.is_virtual(Settings(name))] == ["host"]
