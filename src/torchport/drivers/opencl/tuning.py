"""The architectures that Device.architecture names. Only NVIDIA's sm_90 has been measured."""

from torchport.drivers.cuda import tuning as nvidia
from torchport.drivers.tuning import Tuning

TUNINGS = {
    **nvidia.TUNINGS,
    # An Xe core holds 64 or 128 hardware threads of 16 lanes, so 4 or 8 groups of 256 fill it.
    # A lane has too few registers to hold a recurrent layer's weights, or 64 sums of a product.
    "xe-hpc": Tuning(
        groups_per_unit=4,
        registers_per_group=0,
        has_plain_tiles=False,
        plain_registers=56,
        unit_registers=176,
    ),
    "xe-hpg": Tuning(registers_per_group=0, has_plain_tiles=False, plain_registers=24, unit_registers=176),
    "cpu": Tuning(has_plain_tiles=False, trial_seconds=0),
}
