"""Where a call runs, and the name that its handler has there."""

import dataclasses
import sys

from legacy_kernels import registration, registry


@dataclasses.dataclass(frozen=True)
class Target:
    """The handlers of one capability, on the GPUs or on the emulator."""

    cc: int
    emulated: bool = False

    def name_of(self, op: str) -> str:
        """Return the FFI target that runs an op. On a GPU this registers it."""
        symbol = registry.generation_symbol(op, self.cc)
        if self.emulated:
            return symbol
        # ColabFold registers the plain names, and XLA binds a name once.
        return registration.register_qualified(self.cc)[symbol]


def emulated_capability() -> int | None:
    """Return the emulator's card, if it is registered."""
    # Looked up, not imported: a program that never emulates need not load the emulator.
    emulator = sys.modules.get("legacy_kernels.emulator")
    return emulator.registered() if emulator else None
