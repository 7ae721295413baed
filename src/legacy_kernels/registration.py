"""Registers the CUDA libraries' handlers with `jax.ffi`. JAX is imported on first use."""

import ctypes
import threading
from typing import TYPE_CHECKING

from legacy_kernels import registry

if TYPE_CHECKING:
    import jax

_lock = threading.Lock()
_registered: set[str] = set()


def register(cc: object = None) -> None:
    """Register every FFI target for JAX's CUDA platform. Calling it again is harmless.

    Args:
        cc: the capability whose library to use. By default, the newest that each visible GPU runs.

    XLA binds a name once. `VoltaLayerNorm` is the name in both generations, so it stays with the
    first library registered.

    Raises:
        FileNotFoundError: no library was built for `cc`, or none runs on a visible GPU.
        RuntimeError: `cc` is None and JAX has no CUDA device.
    """
    if cc is not None:
        capabilities = [cc]
    elif gpus := cuda_devices():
        # Oldest first: its code also runs on the newer cards, so it gets the shared name.
        capabilities = [*sorted({capability_for(gpu) for gpu in gpus})]
    else:
        raise RuntimeError(
            "register: JAX has no CUDA device to choose a library for. Install jax[cuda12], pass "
            "cc, or run the kernels on the CPU with legacy_kernels.emulator.register(cc)"
        )
    for capability in capabilities:
        library = _load(capability)
        for symbol in registry.symbols(capability):
            _register_once(symbol, library, symbol)


def register_qualified(cc: object) -> dict[str, str]:
    """Register a library under names of its own, so that several can run side by side.

    Returns the target name of each symbol.
    """
    library = _load(cc)
    suffix = f"_sm{registry.parse_capability(cc)}"
    targets = {symbol: symbol + suffix for symbol in registry.symbols(cc)}
    for symbol, target in targets.items():
        _register_once(target, library, symbol)
    return targets


def cuda_devices() -> "list[jax.Device]":
    """Return this process's NVIDIA GPUs, if JAX has any."""
    import jax

    try:
        return list(jax.local_devices(backend="cuda"))
    except RuntimeError:
        return []


def runnable_capabilities(gpu: "jax.Device") -> list[int]:
    """Return the built capabilities that run on a GPU: its own, and older ones as PTX."""
    own = registry.parse_capability(gpu.compute_capability)
    return [built for built in registry.supported_capabilities() if built <= own]


def capability_for(gpu: "jax.Device") -> int:
    """Return the newest built capability that runs on a GPU."""
    return newest_library(registry.parse_capability(gpu.compute_capability), gpu.device_kind)


def newest_library(cc: int, card: str) -> int:
    """Return the newest built capability that runs on a card of capability `cc`."""
    built = registry.supported_capabilities()
    if runnable := [each for each in built if each <= cc]:
        return runnable[-1]
    raise FileNotFoundError(
        f"no library runs on {card} (compute capability {cc // 10}.{cc % 10}); "
        f"this installation was built for {', '.join(f'sm_{each}' for each in built) or 'no card'}"
    )


def _load(cc: object) -> ctypes.CDLL:
    return ctypes.CDLL(registry.library_path(registry.KERNELS[0], cc))


def _register_once(target: str, library: ctypes.CDLL, symbol: str) -> None:
    import jax

    with _lock:
        if target not in _registered:
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[symbol]), platform="CUDA")
            _registered.add(target)
