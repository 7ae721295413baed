"""Which clients are installed, read from their metadata and source: importing them starts JAX."""

import dataclasses
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from legacy_kernels.alphafold.clients import recognition
from legacy_kernels.commands.info import distributions
from legacy_kernels.commands.info.distributions import OUR_NAME, Distribution, read_text

FRONT_END, MODEL, KERNEL_CLIENT = "colabfold", "alphafold-colabfold", "colabfold-kernels"

# The other clients, by distribution: what users call each, and how it is accelerated.
OTHERS = {
    "alphapulldown": ("AlphaPulldown", "start its script with `legacy-kernels run`"),
    "alphafold": ("AlphaFold", "start its script with `legacy-kernels run`"),
    "colabdesign": ("ColabDesign", "call legacy_kernels.accelerate() first"),
    "alphafold3-colabfold": ("AlphaFold 3", "call legacy_kernels.accelerate() first"),
}

Generation = Literal["older", "newer"]


@dataclasses.dataclass(frozen=True)
class Pin:
    package: str  # whose it is
    specifier: str  # the versions of ours that it allows


@dataclasses.dataclass(frozen=True)
class Client:
    packages: dict[str, str]  # versions by name
    generation: Generation | None  # None if no model code here can call the kernels
    has_flag: bool  # colabfold_batch is here, and --use-fast-kernels leads to these kernels
    pins: tuple[Pin, ...]

    def others(self, *, known: bool) -> list[str]:
        """Return the other clients whose release `accelerate()` knows, or those it does not."""
        found = (name for name in OTHERS if name in self.packages)
        return [x for x in found if (self.packages[x] in known_versions(x)) == known]


def known_versions(name: str) -> list[str]:
    every = (release.split() for own in recognition.releases().values() for release in own)
    return [words[1] for words in every if words[0] == name and len(words) == 2]


def inspect_client() -> Client:
    found = distributions.in_effect(FRONT_END, MODEL, *OTHERS)
    names = FRONT_END, MODEL, KERNEL_CLIENT, *OTHERS
    packages = [found[name] for name in names if name in found]
    return Client(
        packages={package.name: package.version for package in packages},
        generation=_generation(),
        has_flag="cuda_legacy" in _source("colabfold", "alphafold/models.py"),
        pins=tuple(pin for package in packages for pin in dict.fromkeys(_pins(package))),
    )


def _generation() -> Generation | None:
    if "colabfold_kernels" in _source("alphafold", "model/modules.py"):
        return "newer"
    if "colabfold_legacy_kernels" in _source("alphafold", "model/volta_attn.py"):
        return "older"
    return None


def _source(package: str, file: str) -> str:
    spec = importlib.util.find_spec(package)
    folders = (spec and spec.submodule_search_locations) or []
    return "".join(read_text(Path(folder, file)) for folder in folders)


def _pins(package: Distribution) -> Iterator[Pin]:
    # pip keeps no record of the extras that were asked for, so those of every extra count.
    extras = ["", *package.metadata.get_all("Provides-Extra", [])]
    for line in package.metadata.get_all("Requires-Dist", []):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        marker = requirement.marker
        applies = not marker or any(marker.evaluate({"extra": extra}) for extra in extras)
        if applies and requirement.specifier and canonicalize_name(requirement.name) == OUR_NAME:
            lower_first = sorted(map(str, requirement.specifier), reverse=True)
            yield Pin(package.name, ",".join(lower_first))
