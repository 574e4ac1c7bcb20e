"""--simulate as users meet it. TORCHPORT_TEST_SIMULATED names the architectures: see mk/simulator.mk."""

import json
import os
from pathlib import Path

import pytest
from conformance.launch import IS_LONG

from torchport import settings
from torchport.drivers.hip import toolchain
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.errors import TorchportError

HERE = Path(__file__).parent
SIMULATED = os.environ.get("TORCHPORT_TEST_SIMULATED", "gfx942 gfx1100")
TESTS = {"PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))}
each_architecture = pytest.mark.parametrize("architecture", SIMULATED.split())


@pytest.fixture
def simulating(runner):
    try:
        toolchain.installed("gfx942")
    except TorchportError as error:
        pytest.skip(str(error))
    return runner


def passes(done):
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout.splitlines()[-1])
    return done.stdout


@pytest.mark.slow
@each_architecture
def test_our_kernels_are_right_on_matrix_units(simulating, architecture):
    tests = [HERE.parent / f"kernels/in_process/test_{name}.py" for name in ("gemm", "attention")]
    few = "edges or bytes or tf32 or strided or with_a_window"
    chosen = "-q", "-p", "no:cacheprovider", "-k", "not blocks and not cudnns" if IS_LONG else few
    passes(simulating.run("--simulate", architecture, "-m", "pytest", *chosen, *tests))


@pytest.mark.slow
@each_architecture
def test_the_self_test_passes(simulating, architecture):
    flags = "--simulate", architecture, "--devices", 2, "--report", "report.json"
    shown = passes(simulating.run(*flags, "-m", "torchport.commands.selftest"))
    assert f"(simulated) ({architecture}" in shown and " 0 failed, 0 skipped" in shown
    assert json.loads((simulating.folder / "report.json").read_text())["driver"] == "hip"


@pytest.mark.slow
@each_architecture
def test_the_hardwares_features(simulating, architecture):
    command = "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "features.py"
    passes(simulating.python(*command, env={"TORCHPORT_TEST_SIMULATED": architecture}))


@pytest.mark.slow
def test_random_kernels_agree_with_the_cpu(simulating):
    """The first three seeds need no second size of wave, whose instructions take long to compile."""
    done = simulating.python("-m", "simulator.random_kernels", *SIMULATED.split(), "--seeds", 3, env=TESTS)
    assert passes(done).startswith("0 of ")


@pytest.mark.slow
def test_pytests_option_and_visible_devices(simulating):
    architecture = SIMULATED.split()[0]
    program = f"""
        import os, torch
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"

        def test_cards():
            assert torch.version.hip and torch.cuda.device_count() == 2
            assert torch.cuda.get_device_properties(1).gcnArchName.startswith("{architecture}")
    """
    flags = "--torchport", "--torchport-simulate", architecture, "--torchport-devices", 3
    shown = passes(simulating.python("-m", "pytest", *flags, simulating.write("test_cards.py", program)))
    assert f"hip driver, 3 x {architecture} (simulated)" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--simulate gfx1", "Choose from gfx90a, gfx942"),
        ("--simulate gfx942 --driver host", "Leave out --driver"),
        ("--simulate gfx942 --profile mi300x", "--simulate has its own"),
        ("--simulate gfx942", "torchport setup amd"),
    ],
)
def test_what_cannot_be_simulated_says_why(runner, flags, message):
    done = runner.run(*flags.split(), "-c", "print('ran')", env={"XDG_DATA_HOME": runner.folder})
    assert done.returncode == 2 and message in done.stderr and not done.stdout


def test_a_missing_package_says_what_to_install(runner):
    program = """
        import importlib.metadata, torchport
        found = importlib.metadata.version
        importlib.metadata.version = lambda name: found("no-such-package" if name == "pyelftools" else name)
        torchport.activate(simulate="gfx942")
    """
    assert (
        'pyelftools. Run `pip install ".[amd]"`' in runner.python(runner.write("program.py", program)).stderr
    )


def test_every_choice_has_its_card():
    assert tuple(ARCHITECTURES) == settings.SIMULATED
