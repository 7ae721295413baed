"""`accelerate()`: turns the fused stacks on and off in this process."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax

from legacy_kernels import ffi, registration, registry
from legacy_kernels.alphafold import recognition
from legacy_kernels.ffi.target import emulated_capability
from legacy_kernels.hardware import present_cards
from legacy_kernels.hardware.capability import generation, parse_capability

_logger = logging.getLogger("legacy_kernels")
_is_suspended = contextvars.ContextVar("is_suspended", default=False)


def accelerate(cc: object = None) -> contextlib.AbstractContextManager[object]:
    """Run the stacks of every AlphaFold2 model that is traced from now on with the kernels.

    The Evoformer, the extra MSA's stack and the template stacks then run in float16 with float32
    sums, whatever the model's config says. In a `with` statement this ends with the block. JAX's
    caches are cleared both times, so a model that was already jitted is traced again.

    Args:
        cc: the capability whose kernels to call. By default that of the card, or of the emulator
            if it is registered. With neither, the CUDA calls for `cc` are still traced.

    Raises:
        ImportError: alphafold-colabfold is not installed.
        RuntimeError: the client's model code is not recognised, or there is nothing to run on.
        ValueError: `cc` is not a capability, or its kernels cannot run on this card.
        FileNotFoundError: no library was built for `cc`, or none runs on this card.
    """
    recognition.require_known_client()
    from legacy_kernels.alphafold import adapter

    wanted = None if cc is None else parse_capability(cc)
    if wanted is not None:
        generation(wanted)
    # On a card JAX is left unstarted: ColabFold sets its memory options when it is imported.
    if emulated_capability() or not present_cards.query_driver().cards:
        _target(wanted)

    @functools.cache
    def report(part: str) -> None:
        _logger.warning("legacy_kernels.accelerate leaves %s to the client", part)

    def fused(own: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(own)
        def call(trunk: Any, batch: Any, is_training: bool, safe_key: Any = None) -> Any:
            unfused = functools.partial(own, trunk, batch, is_training, safe_key)
            if _is_suspended.get():
                return unfused()
            if left := adapter.left_to_the_client(is_training):
                report(left)
                return unfused()
            return adapter.Adapter(_target(wanted), report).run_trunk(trunk, unfused)

        call.unfused = own  # type: ignore[attr-defined]
        return call

    undo = contextlib.ExitStack()
    undo.callback(jax.clear_caches)
    for trunk in adapter.TRUNKS:
        current = trunk.__call__
        undo.callback(setattr, trunk, "__call__", current)
        trunk.__call__ = fused(getattr(current, "unfused", current))
    jax.clear_caches()
    return undo


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Trace the client's own code inside the block. Functions keep the traces that they have."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def _target(wanted: int | None) -> ffi.Target:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    if not isinstance(device, jax.Device):
        device = jax.local_devices(backend=device)[0]
    if device.platform == "cpu" and (emulated := emulated_capability()):
        if wanted is not None and generation(wanted) > emulated:
            raise ValueError(f"accelerate: cc is {wanted}, but the emulated card is sm_{emulated}")
        return ffi.Target(wanted or emulated, emulated=True)
    newest = registration.capability_for(device) if device in registration.cuda_devices() else None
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
