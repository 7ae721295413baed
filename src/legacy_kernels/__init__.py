"""Tensor-core kernels for Volta and Turing GPUs, as XLA FFI handlers for JAX.

Importing this package imports neither JAX nor any compiled code.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from legacy_kernels import _moved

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

sys.meta_path.insert(0, _moved.Finder())

if TYPE_CHECKING:
    from legacy_kernels import emulator as emulator
    from legacy_kernels.alphafold.hook import accelerate
    from legacy_kernels.commands.plan.report import Residency, plan
    from legacy_kernels.registration import register
    from legacy_kernels.registry import (
        KERNELS,
        available,
        kernel_dir,
        library_path,
        supported_capabilities,
        symbol,
    )
    from legacy_kernels.version import __version__
else:
    _HOMES = dict.fromkeys(__all__, "registry") | {
        "Residency": "commands.plan.report",
        "__version__": "version",
        "accelerate": "alphafold.hook",
        "plan": "commands.plan.report",
        "register": "registration",
    }

    # Loaded on first use: ColabFold needs the registry alone, and the command line has to start
    # however damaged the rest is.
    def __getattr__(name: str) -> object:
        if name in ("capability", "emulator", "registry", "version"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
