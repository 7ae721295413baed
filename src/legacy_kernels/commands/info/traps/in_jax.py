"""Traps in JAX and its CUDA plugins."""

import re
import shlex
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.traps import commands
from legacy_kernels.commands.info.traps.trap import Trap
from legacy_kernels.hardware.capability import TURING

# These accept the handlers, and ColabFold 1.6.3 allows them.
_OLDEST_JAX, _OLDEST_FOR_COLABFOLD = "0.5.3", "0.6.2"
_FIRST_TOO_NEW = "0.12"
_GOOD_JAX = f">={_OLDEST_FOR_COLABFOLD},<{_FIRST_TOO_NEW}"
# The libraries link this runtime, and it is the last that serves Volta.
_CUDA = 12
_FIRST_DRIVER = 525


def jax_traps(facts: Facts) -> Iterator[Trap]:
    jax = facts.jax
    if jax.error:
        yield Trap(
            "jax-broken",
            True,
            f"JAX does not start: {jax.error}",
            "If it was only slow, raise --time-limit. Otherwise install it again:",
            commands.pip(facts, "install", "--force-reinstall", _jax(facts, _GOOD_JAX)),
        )
        return
    yield from _refusals(facts)
    if facts.client.has_flag and _release(jax.version) >= _release(_FIRST_TOO_NEW):
        yield Trap(
            "jax-too-new",
            True,
            f"ColabFold's default compile option fails on jax {jax.version}.",
            "Install a JAX that ColabFold allows:",
            commands.pip(facts, "install", _jax(facts, _GOOD_JAX)),
        )
    causes = [*_platforms(facts), *_cuda_majors(facts), *_plugins(facts)]
    yield from causes
    if jax.gpu_error and not any(cause.blocking for cause in causes):
        cure = "If the card is neither full nor reserved by another process, install JAX's CUDA "
        cure += "libraries again:"
        if facts.environment.get("LD_LIBRARY_PATH"):
            cure = f"Try without LD_LIBRARY_PATH, which can bring in other CUDA libraries. {cure}"
        yield Trap(
            "jax-cannot-use-card",
            True,
            f"JAX does not run on the card: {jax.gpu_error}",
            cure,
            commands.pip(facts, "install", "--force-reinstall", _jax(facts)),
        )


def _refusals(facts: Facts) -> Iterator[Trap]:
    jax, card = facts.jax, facts.card
    refused = {each.capability: each.reason for each in jax.handlers if each.outcome == "refused"}
    if not refused:
        return
    if _is_good(jax.jaxlib_version):
        cure = "It accepts those of a default build, so build without FFI_INCLUDE:"
        command = commands.rebuild(facts)
    else:
        cure = "Install a JAX that accepts them:"
        command = commands.pip(facts, "install", _jax(facts, _GOOD_JAX))
    yield Trap(
        "handlers-refused",
        card is None or card.capability in refused,
        f"jaxlib {jax.jaxlib_version} refuses the handlers for "
        f"{', '.join(f'sm_{cc}' for cc in refused)}: {next(iter(refused.values()))}",
        cure,
        command,
    )


def _platforms(facts: Facts) -> Iterator[Trap]:
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        value = facts.environment.get(variable, "")
        # The first is the default, and ColabFold looks no further.
        if value.split(",")[0] not in ("", "cuda", "gpu") and not facts.jax.gpu:
            problem = f"{variable}={shlex.quote(value)} keeps JAX off the GPU."
            yield Trap("jax-platforms", True, problem, "Unset it:", f"unset {variable}")


def _cuda_majors(facts: Facts) -> Iterator[Trap]:
    major, card = facts.jax.cuda_major or _CUDA, facts.card
    served = facts.driver.cuda_version
    driver_major = _release(served)[0] if card and served else None
    too_old = f"The driver serves CUDA {served} at most, and"
    switch = f"Change to jax[cuda{_CUDA}]:", _switch_to_cuda12(facts)
    if driver_major is not None and driver_major < _CUDA:
        problem = f"{too_old} the kernels need CUDA {_CUDA}."
        cure = f"Install NVIDIA's driver {_FIRST_DRIVER} or later."
        yield Trap("driver-too-old", True, problem, cure)
    if major == _CUDA:
        return
    if card and card.capability < TURING:
        problem = f"jax[cuda{major}] is installed, and CUDA 13 dropped the {card.name}"
        yield Trap("cuda13-on-volta", True, f"{problem} (sm_{card.capability}).", *switch)
    elif driver_major is not None and _CUDA <= driver_major < major:
        problem = f"{too_old} jax[cuda{major}] is installed."
        yield Trap("driver-too-old", not facts.jax.gpu, problem, *switch)
    elif any(plugin.cuda_major != major for plugin in facts.jax.plugins):
        problem = "JAX has plugins for two CUDA releases, which compete for the same platform."
        yield Trap("two-plugins", bool(facts.jax.gpu_error), problem, *switch)
    elif not card or any(each.capability < TURING for each in facts.driver.cards):
        problem = f"jax[cuda{major}] is installed. It serves a T4, but CUDA 13 dropped the V100."
        yield Trap(
            "cuda13-on-volta", False, problem, f"For a V100, change to jax[cuda{_CUDA}]:", switch[1]
        )


def _plugins(facts: Facts) -> Iterator[Trap]:
    jax = facts.jax
    install = commands.pip(facts, "install", _jax(facts))
    # conda's jaxlib may have CUDA built in, so JAX's own word counts for more than the packages.
    if not jax.plugins and not jax.gpu:
        problem = "JAX has no CUDA plugin, so ColabFold runs on the CPU."
        yield Trap("no-cuda-plugin", facts.card is not None, problem, "Install it:", install)
    jaxlib = _release(jax.jaxlib_version)
    if stale := [plugin for plugin in jax.plugins if _release(plugin.version) != jaxlib]:
        yield Trap(
            "plugin-mismatch",
            bool(jax.gpu_error),
            f"{stale[0].package} is {stale[0].version}, but jaxlib is {jax.jaxlib_version}. That "
            "is what upgrading JAX without its extra leaves.",
            "Bring them into step:",
            install,
        )


def _switch_to_cuda12(facts: Facts) -> str:
    newer = [plugin.package for plugin in facts.jax.plugins if plugin.cuda_major != _CUDA]
    install = commands.pip(facts, "install", _jax(facts, major=_CUDA))
    return f"{commands.pip(facts, 'uninstall', '-y', *newer)} && {install}"


def _jax(facts: Facts, versions: str | None = None, *, major: int | None = None) -> str:
    """Return a requirement for JAX with CUDA, which keeps what is installed where that is sound."""
    jax, card = facts.jax, facts.card
    if major is None:
        majors = {plugin.cuda_major for plugin in jax.plugins}
        major = min(majors) if majors and card and card.capability >= TURING else _CUDA
    if versions is None:
        refused = any(trial.outcome == "refused" for trial in jax.handlers)
        supported = _release(jax.version) >= _release(_OLDEST_JAX)
        keep = _is_good(jax.version) or (supported and not refused and not facts.client.has_flag)
        versions = f"=={jax.version}" if keep else _GOOD_JAX
    return f"jax[cuda{major}]{versions}"


def _is_good(version: str | None) -> bool:
    return SpecifierSet(_GOOD_JAX).contains(".".join(map(str, _release(version))))


def _release(version: str | None) -> tuple[int, ...]:
    """Return a version's leading numbers, which is all that JAX compares."""
    numbers = re.match(r"[0-9]+(\.[0-9]+)*", version or "")
    return tuple(map(int, numbers[0].split("."))) if numbers else (0,)
