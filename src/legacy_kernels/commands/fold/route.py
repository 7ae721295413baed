"""Decides where a fold runs, and whether on the fused Evoformer."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from legacy_kernels import emulator, ffi, registration
from legacy_kernels.check.backend import NO_GPU, Backend, choose_backends, start_jax_quietly
from legacy_kernels.hardware.capability import (
    FIRST_PALLAS_CAPABILITY,
    TURING,
    has_tensor_cores,
    parse_capability,
)
from legacy_kernels.hardware.devices import like_cards

_logger = logging.getLogger("legacy_kernels")


class Route(NamedTuple):
    description: str
    target: ffi.Target | None = None  # if the fused Evoformer is on
    devices: Sequence[jax.Device] = ()  # that share it
    has_triton: bool = False
    uses_pallas: bool = False  # ColabFold's own kernels


def choose(cc: int | None, cards: int | None, *, emulate: bool, allow_pallas: bool) -> Route:
    """Start JAX, and choose for its first device, which is the one that ColabFold uses.

    Raises:
        ValueError: so many `cards` cannot share a fold. None is all of them.
    """
    if emulate and cards != 1:
        if cards is None:
            raise ValueError("--gpus is all, expected a number of cards to emulate")
        jax.config.update("jax_num_cpu_devices", cards)
    route = _on_one(cc, emulate=emulate, allow_pallas=allow_pallas)
    if cards == 1:
        return route
    if route.target is None:
        raise ValueError(f"--gpus needs the fused Evoformer, but {route.description}")
    if len(present := jax.local_devices()) < (cards or 1):
        names = ", ".join(each.device_kind for each in present)
        raise ValueError(f"--gpus is {cards}, but JAX has only {len(present)}: {names}")
    devices = like_cards(present[:cards])
    shared = f". {len(devices)} cards share each fold" * (len(devices) > 1)
    return route._replace(description=route.description + shared, devices=devices)


def _on_one(cc: int | None, *, emulate: bool, allow_pallas: bool) -> Route:
    if emulate:
        (backend,) = choose_backends(cc or TURING, emulate=True)
        jax.config.update("jax_platforms", "cpu")
        start_jax_quietly()
        emulator.register(backend.cc)
        return _fused(backend)
    start_jax_quietly()
    if (card := jax.local_devices()[0]) not in registration.cuda_devices():
        return _own(NO_GPU, f"its default path on the {card.platform.upper()}")
    own = parse_capability(card.compute_capability)
    if cc is not None:
        return _fused(Backend(cc, card))
    if own >= FIRST_PALLAS_CAPABILITY:
        reason = f"the {card.device_kind} (sm_{own}) is newer than the cards that it is made for"
        path = "its own Pallas kernels" if allow_pallas else "its default path"
        return _own(reason, path)._replace(has_triton=True, uses_pallas=allow_pallas)
    if not has_tensor_cores(own, card.device_kind):
        return _own(f"the {card.device_kind} (sm_{own}) has no tensor cores", "its default path")
    return _fused(Backend(registration.capability_for(card), card))


def turn_compile_cache_on() -> None:
    """Keep compiled programs between runs, unless the user has said where or whether to."""
    chosen = jax.config.values
    if (
        chosen["jax_compilation_cache_dir"] is not None
        or not chosen["jax_enable_compilation_cache"]
    ):
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder /= "legacy-kernels/jax"
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as failure:
        _logger.warning("Compiled programs will not be kept: %s", failure)
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _fused(backend: Backend) -> Route:
    target = ffi.Target(backend.cc, emulated=backend.gpu is None)
    return Route(f"the fused Evoformer is on, with {backend.describe()}", target, [backend.device])


def _own(reason: str, path: str) -> Route:
    return Route(f"the fused Evoformer is off, because {reason}. ColabFold runs {path}")
