"""Where a check runs: one kernel family, on a GPU or on the emulator."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from legacy_kernels import registration, registry
from legacy_kernels.ffi import Target
from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.call import Call
from legacy_kernels.hardware.capability import parse_capability

NO_GPU = "JAX has no CUDA device here (if you have a card, `legacy-kernels info` says why)"


@dataclasses.dataclass(frozen=True)
class Backend:
    """The kernels for capability `cc`, on `gpu` or, without one, on the emulator."""

    cc: int
    gpu: jax.Device | None = None

    def describe(self) -> str:
        if self.gpu is None:
            return f"sm_{self.cc} kernels on the emulator (CPU): this says nothing about a card"
        card = f"{self.gpu.device_kind}, compute capability {self.gpu.compute_capability}"
        return f"sm_{self.cc} kernels on GPU {self.gpu.id} ({card})"

    @property
    def device(self) -> jax.Device:
        return self.gpu or jax.local_devices(backend="cpu")[0]

    def target(self, kernel: str) -> str:
        """Make the backend ready, and return the FFI target that runs `kernel` on it."""
        if self.gpu is None:
            from legacy_kernels import emulator

            emulator.register(self.cc)
        return Target(self.cc, emulated=self.gpu is None).name_of(kernel)

    def function(self, call: Call) -> Any:
        """Return the call as a JAX function of its operands. It has no fallback."""
        return call.function(self.target(call.kernel))

    def run(self, call: Call) -> list[Array]:
        operands = jax.device_put(list(call.operands.values()), self.device)
        return [np.asarray(result) for result in jax.jit(self.function(call))(*operands)]


def start_jax_quietly() -> None:
    """Start JAX without the traceback that it logs when its CUDA plugin finds no driver."""
    logging.disable(logging.ERROR)
    try:
        registration.cuda_devices()
    finally:
        logging.disable(logging.NOTSET)


def choose_backends(cc: object = None, *, emulate: bool = False) -> list[Backend]:
    """Return one GPU of each kind with its newest library, or else both emulated generations.

    Raises:
        ValueError: `cc` is not a capability, or names kernels that cannot run here.
        FileNotFoundError: no library runs on a GPU.
    """
    wanted = None if cc is None else parse_capability(cc)
    gpus = [] if emulate else registration.cuda_devices()
    if not gpus:
        from legacy_kernels.emulator import CAPABILITIES

        if wanted is not None and wanted not in CAPABILITIES:
            raise ValueError(f"cc is {wanted}, but the emulator has only 70 and 75")
        return [Backend(each) for each in CAPABILITIES if wanted in (None, each)]

    kinds = list({gpu.device_kind: gpu for gpu in reversed(gpus)}.values())
    if wanted is None:
        return [Backend(registration.capability_for(gpu), gpu) for gpu in kinds]
    registry.library_path(registry.KERNELS[0], wanted)  # Raises unless it was built.
    if able := [gpu for gpu in kinds if wanted in registration.runnable_capabilities(gpu)]:
        return [Backend(wanted, gpu) for gpu in able]
    cards = ", ".join(f"{gpu.device_kind} ({gpu.compute_capability})" for gpu in kinds)
    raise ValueError(f"cc is {wanted}, but sm_{wanted} kernels need a newer card than {cards}")
