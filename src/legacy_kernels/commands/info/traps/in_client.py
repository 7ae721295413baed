"""Traps in the clients' packages."""

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from legacy_kernels.commands.info.client import (
    FRONT_END,
    KERNEL_CLIENT,
    MODEL,
    OTHERS,
    Pin,
    known_versions,
)
from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.traps import commands
from legacy_kernels.commands.info.traps.trap import Trap
from legacy_kernels.version import INTERFACES, version_for

# The releases that the kernels are tested with.
_OLDER_CLIENT = "colabfold[alphafold]==1.6.3"
_NEWER_CLIENT = "colabfold-kernels==0.11.1"
_OLDER_INTERFACE, _NEWER_INTERFACE = INTERFACES


def client_traps(facts: Facts) -> Iterator[Trap]:
    client = facts.client
    versions = client.packages
    for name in client.others(known=False):
        known = known_versions(name)
        yield Trap(
            "unknown-client",
            client.generation is None and not client.others(known=True),
            f"{name} is {versions[name]}, and accelerate() knows {' and '.join(known)}. It refuses "
            "a release whose model code differs from those.",
            f"Install {name} {known[-1]}.",
            None,
        )
    if client.generation is None and versions.keys() & OTHERS:
        pass  # That client brings its own model code.
    elif client.generation is None or (FRONT_END in versions and not client.has_flag):
        found = " with ".join(f"{name} {version}" for name, version in versions.items())
        yield Trap(
            "no-client",
            True,
            f"{found} cannot call these kernels." if found else "ColabFold is not installed here.",
            "Install one that can, in the same environment:",
            _install_client(facts, _OLDER_CLIENT, _OLDER_INTERFACE),
        )
    elif client.generation == "newer" and KERNEL_CLIENT not in versions:
        yield Trap(
            "client-incomplete",
            True,
            f"This {MODEL} imports {KERNEL_CLIENT} without requiring it, and it is missing.",
            "Install it:",
            _install_client(facts, _NEWER_CLIENT, _NEWER_INTERFACE),
        )
    for pin in client.pins:
        if not _allows([pin], facts.package.version):
            yield Trap(
                "outside-pin",
                False,
                f"{pin.package} {versions[pin.package]} requires {pin.specifier}, and ours is "
                f"{facts.package.version}. That does not stop it running, but whenever pip next "
                "resolves that requirement, it replaces ours with PyPI's package of the same name.",
                *_cure_for_pin(facts, pin),
            )


def _install_client(facts: Facts, requirement: str, interface: str) -> str:
    install = commands.pip(facts, "install", requirement)
    if facts.package.version == version_for(interface):
        return install
    # Ours is outside that client's pin, so pip replaces it, and it has to be put back.
    return f"{install} && {commands.reinstall(facts, interface=interface)}"


def _allows(pins: Iterable[Pin], version: str) -> bool:
    return all(SpecifierSet(pin.specifier).contains(version, prereleases=True) for pin in pins)


def _cure_for_pin(facts: Facts, pin: Pin) -> tuple[str, str | None]:
    # colabfold and colabfold-kernels allow no common version. The one whose code calls us decides.
    idle = FRONT_END if facts.client.generation == "newer" else KERNEL_CLIENT
    deciding = [each for each in facts.client.pins if each.package != idle]
    for interface in INTERFACES:
        if _allows([pin, *deciding], version_for(interface)):
            cure = f"Install the same code as {version_for(interface)}:"
            return cure, commands.reinstall(facts, interface=interface)
    if pin in deciding or not deciding:
        cure = f"This release has no such version. Install {pin.package} only with --no-deps."
        return cure, None
    conflict = f"No version suits {deciding[0].package} as well."
    if idle == KERNEL_CLIENT:
        uninstall = commands.pip(facts, "uninstall", "-y", idle)
        return f"{conflict} This {MODEL} does not use {idle}:", uninstall
    return f"{conflict} Install {idle} only without its extras.", None
