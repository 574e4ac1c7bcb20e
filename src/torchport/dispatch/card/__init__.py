"""Where the card of a profile acts otherwise than PyTorch's CPU kernels: see Note [The card's rules]."""

from torchport import profiles
from torchport.dispatch.card import determinism, products, results, waits
from torchport.dispatch.card.rules import RULES, Rule
from torchport.drivers.capabilities import Capabilities
from torchport.settings import Settings


def profile_in_force(settings: Settings, capabilities: Capabilities) -> profiles.Profile | None:
    """None where there are kernels of our own, as under --discrete: a call runs if they can do it."""
    has_rules = settings.face == "cuda" and capabilities.is_virtual and capabilities.shares_memory
    return profiles.load(settings.profile or profiles.DEFAULT) if has_rules else None


def rules_of(profile: profiles.Profile | None, devices: int | None = None) -> dict[str, Rule]:
    """By overload."""
    RULES.clear()
    if profile:
        for subject in (determinism, products, results, waits):
            subject.register(profile)
        if devices not in (None, 1):
            waits.register_between_devices()
    return dict(RULES)
