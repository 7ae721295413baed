"""JAX's devices as cards for one pass: whether they are alike, and the memory that they offer."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from legacy_kernels.hardware import present_cards
from legacy_kernels.hardware.gpus import RUNTIME_BYTES


def like_cards(devices: Any) -> Sequence[jax.Device]:
    """Return the devices, or raise ValueError unless they are distinct and of one kind."""
    is_sequence = isinstance(devices, Sequence) and devices
    if not (is_sequence and all(isinstance(each, jax.Device) for each in devices)):
        raise ValueError(f"devices is {devices!r}, expected a list such as jax.devices()")
    if len(set(devices)) < len(devices):
        raise ValueError(f"devices is {devices!r}, expected each card once")
    if len(kinds := sorted({each.device_kind for each in devices})) > 1:
        raise ValueError(
            f"the cards are {' and '.join(kinds)}, expected all of one kind. "
            "CUDA_VISIBLE_DEVICES chooses among them"
        )
    return devices  # type: ignore[no-any-return]


def usable_bytes(devices: Sequence[jax.Device]) -> int | None:
    """Return the least that any of these cards has for this process, with CUDA's own share.

    It is None for devices that are no cards. Several processes must all decide alike, so they
    count on the size of JAX's pool and of the card, and not on what is free.
    """
    own = [each for each in devices if each in jax.local_devices()]
    is_a_card = bool(own) and own[0].platform != "cpu"
    cards = {x.index: x for x in present_cards.query_driver().cards} if is_a_card else {}
    found = []
    for device in own:
        card, pool = cards.get(device.local_hardware_id), device.memory_stats() or {}
        limit = pool.get("bytes_limit", math.inf)
        # A pool larger than the card is unified memory, whose excess would spill to the host.
        if card is None or limit <= card.memory_bytes:
            found += [limit + RUNTIME_BYTES] * bool(pool)
            continue
        found.append(card.memory_bytes)
        if card.free_bytes is not None and len(own) == len(devices):
            found.append(card.free_bytes + RUNTIME_BYTES + pool.get("peak_bytes_in_use", 0))
    return min(found, default=None)
