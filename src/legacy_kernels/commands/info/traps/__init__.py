"""Judges the facts. Nothing here starts a process or touches a card."""

from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.traps.in_cards import card_traps
from legacy_kernels.commands.info.traps.in_client import client_traps
from legacy_kernels.commands.info.traps.in_jax import jax_traps
from legacy_kernels.commands.info.traps.in_package import package_traps
from legacy_kernels.commands.info.traps.trap import Trap

__all__ = ["Trap", "find_traps"]


def find_traps(facts: Facts) -> list[Trap]:
    """Return the blocking traps in the order to cure them, and then the warnings."""
    traps = [*package_traps(facts), *card_traps(facts), *client_traps(facts), *jax_traps(facts)]
    return sorted(traps, key=lambda trap: not trap.blocking)
