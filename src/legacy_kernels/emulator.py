"""Runs the kernels on JAX's CPU platform, compiled from the same source against a SIMT emulator.

It is a way to verify, about a hundred thousand times slower than a card, and never a fallback:
nothing runs on it until `register` is called.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import jax

from legacy_kernels import _native
from legacy_kernels.hardware.capability import TURING, VOLTA, parse_capability

CAPABILITIES = (VOLTA, TURING)

_registered: int | None = None


@dataclasses.dataclass
class Counters:
    """What the emulator ran. From `global_load_bytes` on they need the `count_traffic` option."""

    calls: dict[str, int] = dataclasses.field(default_factory=dict)  # by FFI symbol
    launches: dict[str, int] = dataclasses.field(default_factory=dict)  # by kernel
    blocks: int = 0
    mma_m8n8k4: int = 0  # warp instructions of 1,024 multiply-adds, as is the next
    mma_m16n8k8: int = 0
    barriers: int = 0
    global_load_bytes: int = 0
    global_store_bytes: int = 0
    global_load_sectors: int = 0  # the distinct 32-byte sectors of each warp instruction
    global_store_sectors: int = 0
    shared_wavefronts: int = 0
    shared_bank_conflicts: int = 0
    global_distinct_bytes: int = 0  # both ways; lanes that ask for the same bytes count once


def register(cc: object) -> None:
    """Make JAX's CPU platform an emulated V100 (70) or T4 (75). May be called again with another.

    Every handler gets its usual name. As with the cards, the T4 also runs Volta's kernels, and the
    V100 refuses Turing's. A function that is already jitted keeps the generation it was traced for,
    until `jax.clear_caches()`.

    Raises:
        ValueError: `cc` is neither 70 nor 75.
    """
    global _registered
    capability = parse_capability(cc)
    if capability not in CAPABILITIES:
        raise ValueError(f"emulator.register: cc is {cc!r}, expected 70 (V100) or 75 (T4)")
    _register_handlers()
    _finish_pending_work()
    _native.select_card(capability)
    _registered = capability


def registered() -> int | None:
    """Return the capability that `register` last chose, or None before its first call."""
    return _registered


@contextlib.contextmanager
def options(
    *, count_traffic: bool = False, last_blocks: int = 0, multiprocessors: int = 0
) -> Iterator[None]:
    """Change how kernels are emulated, in the whole process, until the block ends.

    Args:
        count_traffic: count bytes, sectors and bank conflicts, which is several times slower.
        last_blocks: if not 0, run only so many blocks from the end of each grid, for arrays too
            large to emulate whole. The rest of each result is left as it was allocated.
        multiprocessors: if not 0, the card's number of SMs, which sizes persistent grids.
    """
    for name, value in (("last_blocks", last_blocks), ("multiprocessors", multiprocessors)):
        if not isinstance(value, int) or not 0 <= value < 2**31:
            raise ValueError(f"emulator.options: {name} is {value!r}, expected 0 to 2**31 - 1")
    _finish_pending_work()
    previous = _native.options()
    _native.set_options(bool(count_traffic), last_blocks, multiprocessors)
    try:
        yield
    finally:
        _finish_pending_work()
        _native.set_options(*previous)


@contextlib.contextmanager
def counting() -> Iterator[Counters]:
    """Count what the process emulates inside the block. The result is filled in when it ends."""
    _finish_pending_work()
    before = _native.counters()
    counted = Counters()
    yield counted
    _finish_pending_work()
    for name, after in _native.counters().items():
        if isinstance(after, dict):
            grown = {key: count - before[name].get(key, 0) for key, count in after.items()}
            setattr(counted, name, {key: count for key, count in grown.items() if count})
        else:
            setattr(counted, name, after - before[name])


@functools.cache
def _register_handlers() -> None:
    for symbol, handler in _native.handlers().items():
        jax.ffi.register_ffi_target(symbol, handler, platform="cpu")


def _finish_pending_work() -> None:
    # JAX dispatches asynchronously, and a call must run under the settings it was made with.
    for array in jax.live_arrays("cpu"):
        # A failed or deleted array is its owner's to find.
        with contextlib.suppress(RuntimeError, ValueError):
            array.block_until_ready()
