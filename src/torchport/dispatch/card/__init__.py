"""Where the card of a profile acts otherwise than PyTorch's CPU kernels: see Note [The card's rules]."""

from torchport.dispatch.card import attention, determinism, products, results, waits
from torchport.dispatch.card.rules import RULES, Rule
from torchport.profiles import Profile


def rules_of(profile: Profile) -> dict[str, Rule]:
    """By overload."""
    for subject in (determinism, products, results, waits):
        subject.register(profile)
    attention.install(profile)
    return RULES
