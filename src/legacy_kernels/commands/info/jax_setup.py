"""JAX, its CUDA plugins, and what it makes of the handlers. It runs only in child processes."""

import dataclasses
import json
import re
import textwrap
from collections.abc import Sequence
from typing import Literal

from legacy_kernels.commands.info import distributions
from legacy_kernels.commands.info.library import Library
from legacy_kernels.hardware import child_process, probes

_PLUGIN = re.compile(r"jax-cuda([0-9]+)-(?:plugin|pjrt)")
_LONGEST_REASON = 400


@dataclasses.dataclass(frozen=True)
class Plugin:
    package: str
    version: str
    cuda_major: int


@dataclasses.dataclass(frozen=True)
class Trial:
    """What came of offering JAX every handler of one library."""

    capability: int
    outcome: Literal["accepted", "refused", "unloadable"]
    reason: str | None


@dataclasses.dataclass(frozen=True)
class JaxSetup:
    version: str | None
    jaxlib_version: str | None
    error: str | None  # why it does not start even on the CPU
    cuda_major: int | None  # the newest of the plugins', which is the one that JAX prefers
    plugins: tuple[Plugin, ...]
    handlers: tuple[Trial, ...]
    gpu: str | None  # the name of its first device, if that is a GPU that computes
    gpu_error: str | None  # why not, if there is a card to try


def inspect_jax(libraries: Sequence[Library], *, try_gpu: bool, time_limit: float) -> JaxSetup:
    packages = distributions.in_effect("jax")
    versions = {name: package.version for name, package in packages.items()}
    plugins = tuple(
        Plugin(name, version, int(match[1]))
        for name, version in versions.items()
        if (match := _PLUGIN.fullmatch(name))
    )
    sound = [library for library in libraries if not library.fault]
    answer = child_process.ask(
        probes.JAX_HANDLERS,
        json.dumps({library.path: library.symbols for library in sound}),
        time_limit=time_limit,
        environment={"JAX_PLATFORMS": "cpu"},
    )
    facts = answer.facts
    error = None if "started" in facts else _reason(facts.get("error"), answer)
    gpu, gpu_error = _first_gpu(time_limit) if try_gpu and not error else (None, None)
    return JaxSetup(
        version=facts.get("version", versions.get("jax")),
        jaxlib_version=facts.get("jaxlib_version", versions.get("jaxlib")),
        error=error,
        cuda_major=max((plugin.cuda_major for plugin in plugins), default=None),
        plugins=plugins,
        handlers=tuple(_trial(library, answer) for library in sound if library.path in facts),
        gpu=gpu,
        gpu_error=gpu_error,
    )


def _trial(library: Library, answer: child_process.Answer) -> Trial:
    outcome, said = answer.facts[library.path]
    reason = None if outcome == "accepted" else _reason(said, answer)
    return Trial(library.capability, outcome, reason)


def _first_gpu(time_limit: float) -> tuple[str | None, str | None]:
    # The card may be busy with a prediction.
    frugal = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    answer = child_process.ask(probes.JAX_DEVICE, time_limit=time_limit, environment=frugal)
    if name := answer.facts.get("name"):
        return name, None
    return None, _reason(answer.facts.get("error"), answer)


def _reason(said: str | None, answer: child_process.Answer) -> str:
    """Return what a child said was wrong, or how it ended, on one line that ends a sentence."""
    reason = said or f"the process {answer.failure or 'ended without a word'}"
    reason = textwrap.shorten(reason, _LONGEST_REASON)
    return reason if reason.endswith((".", "?", "!")) else f"{reason}."
