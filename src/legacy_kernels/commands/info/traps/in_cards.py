"""Traps in the driver and the cards.

Both clients go by JAX's first device. Below 8.0 they ask for the library of exactly its capability,
and stay in XLA if there is none. From 8.0 on they take their own Pallas kernels.
"""

import shlex
from collections.abc import Iterator

from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.traps import commands
from legacy_kernels.commands.info.traps.trap import Trap
from legacy_kernels.hardware.capability import (
    FIRST_PALLAS_CAPABILITY,
    TURING,
    VOLTA,
    has_tensor_cores,
)
from legacy_kernels.hardware.present_cards import PresentCard


def card_traps(facts: Facts) -> Iterator[Trap]:
    if facts.card:
        yield from _unsuited(facts, facts.card)
    else:
        yield _why_no_card(facts)


def _why_no_card(facts: Facts) -> Trap:
    driver = facts.driver
    if driver.error:
        return Trap(
            "driver-broken",
            True,
            f"NVIDIA's driver does not list its cards: {driver.error}.",
            "Reboot if the driver has just been updated, and keep the CUDA toolkit's stubs folder "
            "off LD_LIBRARY_PATH. This may say more:",
            "nvidia-smi",
        )
    if driver.cuda_version is None:
        return Trap(
            "no-driver",
            True,
            "There is no NVIDIA driver here (libcuda.so.1), and so no GPU.",
            "Run this on a machine with a card and its driver. A container needs `docker run "
            "--gpus all` or `apptainer run --nv`.",
        )
    if (visible := facts.environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        return Trap(
            "cards-hidden",
            True,
            f"CUDA_VISIBLE_DEVICES={shlex.quote(visible)} leaves no card visible.",
            "Under a scheduler, ask it for a GPU. Otherwise:",
            "unset CUDA_VISIBLE_DEVICES",
        )
    return Trap(
        "no-card",
        True,
        "NVIDIA's driver finds no card.",
        "Run this on a machine with one. Under a scheduler, ask it for a GPU.",
    )


def _unsuited(facts: Facts, card: PresentCard) -> Iterator[Trap]:
    cc = card.capability
    if cc >= FIRST_PALLAS_CAPABILITY:
        cure = "None is needed: these kernels are for Volta and Turing."
        if cc in facts.architectures:
            cure += " To run them all the same, add --kernel-backend cuda_legacy."
        problem = f"On the {card.name} (sm_{cc}), ColabFold takes its own Pallas kernels."
        yield Trap("newer-card", True, problem, *(_another_card(facts) or (cure, None)))
    elif cc < VOLTA:
        cure = "There is none. Run ColabFold without --use-fast-kernels."
        problem = f"The {card.name} (sm_{cc}) is older than tensor cores, so no library runs on it."
        yield Trap("older-card", True, problem, *(_another_card(facts) or (cure, None)))
    elif cc not in (*facts.architectures, *facts.lost_architectures):
        built = ", ".join(f"sm_{each}" for each in facts.architectures) or "no card"
        yield Trap(
            "no-library",
            True,
            f"The {card.name} needs a library for exactly sm_{cc}, and this installation has them "
            f"for {built}. ColabFold stays in XLA.",
            "Build one:",
            commands.rebuild(facts, add=cc),
        )
    if cc == TURING and not has_tensor_cores(cc, card.name):
        cure = "Time them against XLA, and leave out --use-fast-kernels if they lose:"
        yield Trap(
            "no-tensor-cores",
            False,
            f"The {card.name} has no tensor cores, although it reports sm_75. ColabFold takes "
            "these kernels all the same, and they may be slower than XLA.",
            *(_another_card(facts) or (cure, "legacy-kernels bench --length 256")),
        )


def _another_card(facts: Facts) -> tuple[str, str] | None:
    """Return the cure and its command, if a card that suits the kernels is visible too."""
    for card in facts.driver.cards:
        served = card.capability in facts.architectures and has_tensor_cores(
            card.capability, card.name
        )
        if served and card.capability < FIRST_PALLAS_CAPABILITY:
            # A card's index counts within the list that is already set.
            visible = facts.environment.get("CUDA_VISIBLE_DEVICES")
            entry = visible.split(",")[card.index].strip() if visible else str(card.index)
            command = f"export CUDA_VISIBLE_DEVICES={shlex.quote(entry)}"
            return f"ColabFold runs on the first card. To give it the {card.name}:", command
    return None
