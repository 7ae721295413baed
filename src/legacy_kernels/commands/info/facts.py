"""Everything that is found out about this machine, before any of it is judged."""

import dataclasses
import os
import re
import sys

from legacy_kernels import registry
from legacy_kernels.commands.info.client import Client, inspect_client
from legacy_kernels.commands.info.installation import Installation, inspect_installation
from legacy_kernels.commands.info.jax_setup import JaxSetup, inspect_jax
from legacy_kernels.commands.info.library import Library, read_library
from legacy_kernels.hardware.present_cards import Driver, PresentCard, query_driver

_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "JAX_CUDA_VISIBLE_DEVICES",
    "JAX_PLATFORMS",
    "JAX_PLATFORM_NAME",
    "LD_LIBRARY_PATH",
)


@dataclasses.dataclass(frozen=True)
class Facts:
    python: str
    environment: dict[str, str]  # those that are set, of the variables that can hide a card
    package: Installation
    libraries: tuple[Library, ...]
    driver: Driver
    jax: JaxSetup
    client: Client

    @property
    def card(self) -> PresentCard | None:
        """The card that ColabFold runs on and chooses its kernels by: JAX's first."""
        cards = self.driver.cards
        return next((card for card in cards if card.name == self.jax.gpu), next(iter(cards), None))

    @property
    def architectures(self) -> list[int]:
        return [library.capability for library in self.libraries]

    @property
    def lost_architectures(self) -> list[int]:
        """Those whose library was installed, and is gone."""
        named = (re.search(r"/kernels/sm([0-9]+)/", name) for name in self.package.changed_files)
        return sorted({int(match[1]) for match in named if match}.difference(self.architectures))


def gather_facts(time_limit: float) -> Facts:
    """Look at the machine. `time_limit` is for each of the three child processes."""
    driver = query_driver(time_limit)
    package = inspect_installation()
    built = registry.supported_capabilities()
    libraries = tuple(read_library(cc, package.changed_files) for cc in built)
    return Facts(
        python=sys.executable,
        environment={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        package=package,
        libraries=libraries,
        driver=driver,
        jax=inspect_jax(libraries, try_gpu=bool(driver.cards), time_limit=time_limit),
        client=inspect_client(),
    )
