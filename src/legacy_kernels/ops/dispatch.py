"""Chooses between an op's kernel and plain JAX, and calls the handlers."""

import contextlib
import contextvars
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import jax

from legacy_kernels import registration, registry
from legacy_kernels.ffi.target import Target, emulated_capability

Implementation = Literal["kernel", "xla"] | None

_logger = logging.getLogger("legacy_kernels.ops")
_choices: contextvars.ContextVar["list[Choice]"] = contextvars.ContextVar("choices")
_described: contextvars.ContextVar[int] = contextvars.ContextVar("described")


@dataclasses.dataclass(frozen=True)
class Choice:
    """Which implementation a call of an op takes, and why."""

    op: str
    implementation: Literal["kernel", "xla"]
    reason: str

    def __str__(self) -> str:
        return f"{self.op} uses {self.implementation!r}: {self.reason}"


@contextlib.contextmanager
def for_card(cc: object) -> Iterator[None]:
    """Trace the ops as on a card of this capability, whatever devices there are.

    This is for compiling a program for a card that is only described. JAX's caches are cleared on
    the way in and out, so that no function keeps a trace made on the other side.

    Raises:
        ValueError: `cc` is not a compute capability.
    """
    token = _described.set(registry.parse_capability(cc))
    jax.clear_caches()
    try:
        yield
    finally:
        _described.reset(token)
        jax.clear_caches()


def choose(
    op: str, implementation: Implementation, array: object, obstacle: str | None = None
) -> Target | None:
    """Return where an op's kernel runs, or None for plain JAX.

    Args:
        array: the main argument as the user gave it. Unless it is traced, it says which device.
        obstacle: why the kernel cannot take these arguments, if it cannot.
    """
    if implementation not in (None, "kernel", "xla"):
        raise ValueError(
            f'{op}: implementation is {implementation!r}, expected None, "kernel" or "xla"'
        )
    if implementation == "xla":
        target, reason = None, "it was asked for"
    elif obstacle:
        target, reason = None, obstacle
    elif cc := _described.get(None):
        target, reason = _on_cards({cc: "a described card"}, insist=implementation == "kernel")
    else:
        target, reason = _target(_devices(array), insist=implementation == "kernel")
    if implementation == "kernel" and target is None:
        raise NotImplementedError(f"{op}: no kernel can run, because {reason}")
    choice = Choice(op, "kernel" if target else "xla", reason)
    _logger.info("%s", choice)
    _choices.get([]).append(choice)
    return target


def explain(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Choice:
    """Return the implementation that `op(*args, **kwargs)` takes and why, without running it.

    Any array may be a `jax.ShapeDtypeStruct`. Raises what the call would.
    """
    leaves, tree = jax.tree.flatten((args, kwargs))
    shapes = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}

    def call(traced: dict[int, jax.Array]) -> None:
        args, kwargs = jax.tree.unflatten(tree, [traced.get(i, x) for i, x in enumerate(leaves)])
        op(*args, **kwargs)

    choices: list[Choice] = []
    token = _choices.set(choices)
    try:
        jax.eval_shape(call, shapes)
    finally:
        _choices.reset(token)
    if len(choices) != 1:
        raise ValueError(f"explain: op is {op!r}, expected one op of legacy_kernels.ops, unjitted")
    return choices[0]


def _devices(array: object) -> "list[jax.Device]":
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and array.committed:
        return list(array.sharding.addressable_devices)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        return list(jax.local_devices(backend=default))
    return [default]


def _target(devices: "list[jax.Device]", *, insist: bool) -> tuple[Target | None, str]:
    if devices[0].platform == "cpu":
        cc = emulated_capability()
        if cc is None:
            return None, "the device is a CPU, and legacy_kernels.emulator is not registered"
        if not insist:
            return None, 'the device is a CPU, and the emulator runs only what asks for "kernel"'
        return Target(cc, emulated=True), f"the emulator is registered as sm_{cc}"

    if devices[0] not in registration.cuda_devices():
        return None, f"{devices[0].device_kind} is not an NVIDIA GPU"
    cards = {registry.parse_capability(gpu.compute_capability): gpu.device_kind for gpu in devices}
    return _on_cards(cards, insist=insist)


def _on_cards(cards: Mapping[int, str], *, insist: bool) -> tuple[Target | None, str]:
    # One program serves every card, and the oldest card's code runs on the others.
    oldest = min(cards)
    try:
        cc = registration.newest_library(oldest, cards[oldest])
    except FileNotFoundError as failure:
        return None, str(failure)
    for own, name in cards.items():
        if not insist and not registry.available(own):
            return None, (
                f"no library was built for {name} (sm_{own}); "
                f'implementation="kernel" would run the code for sm_{cc} on it'
            )
    return Target(cc), f"the sm_{cc} library runs on {cards[oldest]}"
