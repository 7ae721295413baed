"""The NVIDIA cards of this machine, as CUDA would show them to JAX, found without JAX."""

import dataclasses

from legacy_kernels.hardware import child_process, probes

# Without persistence mode the driver takes some seconds to wake each card.
TIME_LIMIT_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class PresentCard:
    index: int  # CUDA's and JAX's, so after CUDA_VISIBLE_DEVICES
    name: str  # "Tesla T4"
    capability: int  # 75
    memory_bytes: int  # all that CUDA can address, in use or not
    free_bytes: int | None = None  # if NVML tells


@dataclasses.dataclass(frozen=True)
class Driver:
    """NVIDIA's driver and its cards. With no driver, every field is empty."""

    version: str | None = None  # "575.57.08"
    cuda_version: str | None = None  # the newest CUDA that it serves: "12.9"
    cards: tuple[PresentCard, ...] = ()
    error: str | None = None  # why a driver that is installed could not list its cards


def query_driver(time_limit: float = TIME_LIMIT_SECONDS) -> Driver:
    """Ask the driver for the cards that CUDA_VISIBLE_DEVICES leaves visible. Never raises.

    The question is put in another process, so a wedged driver costs `time_limit` seconds at most,
    CUDA stays uninitialised in this one, and no device memory is taken.
    """
    answer = child_process.ask(probes.CUDA_DRIVER, time_limit=time_limit)
    facts = answer.facts
    # Once the cards are listed, a later failure has cost only the driver's version.
    failure = None if "cards" in facts else answer.failure
    return Driver(
        version=facts.get("version"),
        cuda_version=facts.get("cuda_version"),
        cards=tuple(PresentCard(**card) for card in facts.get("cards", ())),
        error=facts.get("error") or (failure and f"the query {failure}"),
    )
