"""`accelerate()`: turns the fused stacks on and off in this process."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from legacy_kernels import ffi, registration, registry
from legacy_kernels.alphafold import footprint
from legacy_kernels.alphafold.clients import recognition
from legacy_kernels.alphafold.job import Job
from legacy_kernels.alphafold.layout import Layout, mesh_of
from legacy_kernels.ffi.target import emulated_capability
from legacy_kernels.hardware import gpus, present_cards
from legacy_kernels.hardware.capability import generation, parse_capability
from legacy_kernels.hardware.devices import like_cards, usable_bytes

_logger = logging.getLogger("legacy_kernels")
_is_suspended = contextvars.ContextVar("is_suspended", default=False)
traces = 0  # of the clients' replaced modules, so that a command can tell that there were none
_given_layout = contextvars.ContextVar[Layout | None]("given_layout", default=None)


def accelerate(
    cc: object = None, *, memory: float | None = None, devices: Sequence[jax.Device] | None = None
) -> contextlib.AbstractContextManager[object]:
    """Run the stacks of every AlphaFold model that is traced from now on with the kernels.

    The Evoformer, the extra MSA's stack and the template stacks then run in float16 with float32
    sums, whatever the model's config says. In a `with` statement this ends with the block. JAX's
    caches are cleared both times, so a model that was already jitted is traced again.

    Args:
        cc: the capability whose kernels to call. By default that of the card, or of the emulator
            if it is registered. With neither, the CUDA calls for `cc` are still traced.
        memory: the GiB that a pass may take on each card. It works in strips if it must. By
            default, what the card has free.
        devices: like cards that share each pass.

    Raises:
        ImportError: no AlphaFold is installed.
        RuntimeError: the client's model code is not recognised, or there is nothing to run on.
        ValueError: an argument is senseless, or `cc`'s kernels cannot run on this card.
        FileNotFoundError: no library was built for `cc`, or none runs on this card.
    """
    clients = recognition.installed()
    from legacy_kernels.alphafold.clients.interception import Hook

    wanted = None if cc is None else parse_capability(cc)
    if wanted is not None:
        generation(wanted)
    given_bytes = None if memory is None else gpus.bytes_in(memory)
    mesh = None if devices is None else mesh_of(like_cards(devices))
    if devices and not mesh and devices[0] != _first(None):
        raise ValueError(
            f"devices is {devices!r}, expected several. jax.default_device chooses one"
        )
    # On a card JAX is left unstarted: ColabFold sets its memory options when it is imported.
    if devices or emulated_capability() or not present_cards.query_driver().cards:
        _target(wanted, _first(devices))

    @functools.cache
    def report(part: str) -> None:
        _logger.warning("legacy_kernels.accelerate leaves %s to the client", part)

    def layout_for(job: Job | None) -> Layout:
        if given := _given_layout.get():
            return given
        layout = Layout(_target(wanted, _first(devices)), mesh=mesh)
        if job is None:
            if mesh or memory:
                report("memory and devices, which serve only AlphaFold2's predictions,")
            return layout
        room = given_bytes or usable_bytes(devices or [_first(devices)])
        form = footprint.fastest_form(job, room, layout.cards, under_fold=False)
        return dataclasses.replace(layout, strips=form.strips)

    undo = contextlib.ExitStack()
    undo.callback(jax.clear_caches)
    for name, release in clients.items():
        adapter = importlib.import_module(f"legacy_kernels.alphafold.clients.{name}")
        for kind, call in adapter.replacements(Hook(release, layout_for, report)).items():
            undo.callback(setattr, kind, "__call__", kind.__call__)
            kind.__call__ = _replacement(kind.__call__, call)
    jax.clear_caches()
    return undo


def _replacement(current: Any, call: Callable[..., Any]) -> Any:
    own = getattr(current, "unfused", current)

    @functools.wraps(own)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        global traces
        if _is_suspended.get():
            return own(*args, **kwargs)
        traces += 1
        return call(own, *args, **kwargs)

    replacement.unfused = own  # type: ignore[attr-defined]
    return replacement


def suspended() -> contextlib.AbstractContextManager[None]:
    """Trace the client's own code inside the block. Functions keep the traces that they have."""
    return _setting(_is_suspended, True)


def laid_out(layout: Layout) -> contextlib.AbstractContextManager[None]:
    """Trace with this layout inside the block, whatever memory there is."""
    return _setting(_given_layout, layout)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _first(devices: Sequence[jax.Device] | None) -> jax.Device:
    device = devices[0] if devices else jax.config.jax_default_device  # type: ignore[attr-defined]
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def _target(wanted: int | None, device: jax.Device) -> ffi.Target:
    if device.platform == "cpu" and (emulated := emulated_capability()):
        if wanted is not None and generation(wanted) > emulated:
            raise ValueError(f"accelerate: cc is {wanted}, but the emulated card is sm_{emulated}")
        return ffi.Target(wanted or emulated, emulated=True)
    newest = registration.capability_for(device) if _is_a_card(device) else None
    if (cc := wanted or newest) is None:
        raise RuntimeError(
            "accelerate: JAX has no CUDA device here (if you have a card, `legacy-kernels info` "
            "says why). To emulate one, call legacy_kernels.emulator.register(75) first. To "
            "compile for one that is only described, pass cc"
        )
    registry.library_path(registry.KERNELS[0], cc)  # Raises unless it was built.
    if newest is not None and cc > newest:
        raise ValueError(f"accelerate: cc is {cc}, but the card runs sm_{newest} at most")
    return ffi.Target(cc)


def _is_a_card(device: jax.Device) -> bool:
    """It may belong to another process."""
    return any(device.client is each.client for each in registration.cuda_devices())
