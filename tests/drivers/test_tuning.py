"""Each driver tunes by architecture, and the kernels are right with every tuning."""

from ctypes import c_void_p
from types import SimpleNamespace

import pytest

from torchport import drivers
from torchport.drivers.cuda import CudaDriver
from torchport.drivers.hip import HipDriver
from torchport.drivers.host.tuning import TUNINGS
from torchport.drivers.opencl import OpenClDriver, devices
from torchport.drivers.tuning import Tuning, look_up
from torchport.settings import Settings

DISTINCT = list({repr(row): row for row in TUNINGS.values() if row != Tuning()})
# A card for each tuning. It has few compute units, so that small reductions are split as far as it says.
AMDS_LIBRARIES = {"solver_library_rows": 0, "solver_library_batches": True, "groups_in_tiles": False}
OF_INTEL = {"registers_per_group": 0, "has_plain_tiles": False, "unit_registers": 176}
ON_EVERY_TUNING = f"""
    import torch
    from torchport.drivers.host import HostDriver
    from torchport.drivers.tuning import Tuning

    tunings, describe = [{", ".join(DISTINCT)}], HostDriver.describe
    HostDriver.describe = lambda *arguments: describe(*arguments) | {{"multi_processor_count": 3}}
    HostDriver.tuning = lambda self, card: tunings[card["pci_bus_id"]]
    x = torch.arange(601 * 403, dtype=torch.float32).remainder(7).view(601, 403)
    calls = [
        lambda x: x.view(-1)[1:] + x.view(-1)[1:],
        lambda x: x.half() * x[:, :1].half(),
        lambda x: x.sum(),
        lambda x: x.sum(0),
    ]
    for device in range(len(tunings)):
        for call in calls:
            assert torch.equal(call(x.cuda(device)).cpu(), call(x))
"""


def test_the_kernels_are_right_with_every_tuning(runner):
    flags = "--discrete", "--profile", "mi300x", "--devices", len(DISTINCT)
    status, report = runner.report(ON_EVERY_TUNING, *flags)
    assert status == 0 and not report["ops"]["fallback"]


def opencl_tuning(kind, vendor, **numbers):
    numbers |= {"TYPE": kind, "VENDOR_ID": vendor}
    answers = {
        getattr(devices, f"CL_DEVICE_{name}"): value.to_bytes(4, "little") for name, value in numbers.items()
    }
    opencl = SimpleNamespace(info=lambda call, handle, what: answers.get(what, b""))
    driver = SimpleNamespace(_devices=[devices.Device(opencl, c_void_p(1), c_void_p(2))])
    return OpenClDriver.tuning(driver, {"opencl_index": 0})


@pytest.mark.parametrize(
    ("major", "minor", "groups"),
    [(7, 5, 4), (8, 0, 8), (8, 6, 6), (8, 9, 6), (9, 0, 8), (12, 0, 6), (99, 0, 8)],
)
def test_nvidias_cards_under_both_drivers(major, minor, groups):
    capability = {"COMPUTE_CAPABILITY_MAJOR_NV": major, "COMPUTE_CAPABILITY_MINOR_NV": minor}
    served = SimpleNamespace(_check_served=lambda card: None)
    assert CudaDriver.tuning(served, {"major": major, "minor": minor}) == Tuning(groups_per_unit=groups)
    assert opencl_tuning(devices.CL_DEVICE_TYPE_GPU, devices.NVIDIA, **capability) == Tuning(
        groups_per_unit=groups
    )


@pytest.mark.parametrize(("engines", "groups", "registers"), [(8, 4, 56), (16, 8, 24)])
def test_intels_cards(engines, groups, registers):
    shape = {"NUM_SLICES_INTEL": 4, "NUM_SUB_SLICES_PER_SLICE_INTEL": 16, "MAX_COMPUTE_UNITS": 64 * engines}
    assert opencl_tuning(devices.CL_DEVICE_TYPE_GPU, devices.INTEL, **shape) == Tuning(
        groups_per_unit=groups, plain_registers=registers, **OF_INTEL
    )
    assert opencl_tuning(devices.CL_DEVICE_TYPE_CPU, devices.INTEL, **shape) == Tuning(
        has_plain_tiles=False, trial_seconds=0
    )


@pytest.mark.parametrize(
    ("architecture", "threads", "registers"), [("gfx942:sramecc+:xnack-", 256, 210), ("gfx1100", 128, 152)]
)
def test_amds_cards(architecture, threads, registers):
    assert HipDriver.tuning(None, {"gcnArchName": architecture}) == Tuning(
        vector_threads=threads, unit_registers=registers, **AMDS_LIBRARIES
    )


@pytest.mark.parametrize(
    ("profile", "differences"),
    [
        ("h100", {}),
        ("mi300x", {"vector_threads": 256, **AMDS_LIBRARIES}),
        ("rx7900xtx", {"unit_registers": 152, **AMDS_LIBRARIES}),
        ("pvc", {"groups_per_unit": 4, "plain_registers": 56, **OF_INTEL}),
    ],
)
def test_a_profile_is_tuned_as_its_card(profile, differences):
    assert drivers.open_driver(Settings("host", profile)).tuning({}) == Tuning(**differences)


def test_each_device_has_a_copy():
    assert look_up(TUNINGS, "sm_90") is not look_up(TUNINGS, "sm_90")
