"""Tensor-core kernels for Volta and Turing GPUs, as XLA FFI handlers for JAX.

Importing this package imports neither JAX nor any compiled code.
"""

import importlib
from typing import TYPE_CHECKING

from legacy_kernels.registry import (
    KERNELS,
    available,
    kernel_dir,
    library_path,
    supported_capabilities,
    symbol,
)
from legacy_kernels.version import __version__

__all__ = [
    "KERNELS",
    "Residency",
    "__version__",
    "accelerate",
    "available",
    "kernel_dir",
    "library_path",
    "plan",
    "register",
    "supported_capabilities",
    "symbol",
]

if TYPE_CHECKING:
    from legacy_kernels import emulator as emulator
    from legacy_kernels.alphafold.hook import accelerate
    from legacy_kernels.registration import register
    from legacy_kernels.residency.report import Residency, plan
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: ColabFold's look-ups and the build need the registry alone.
        if name == "emulator":
            return importlib.import_module(f"{__name__}.emulator")
        if name == "accelerate":
            return importlib.import_module(f"{__name__}.alphafold.hook").accelerate
        if name == "register":
            return importlib.import_module(f"{__name__}.registration").register
        if name in ("plan", "Residency"):
            return getattr(importlib.import_module(f"{__name__}.residency.report"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
