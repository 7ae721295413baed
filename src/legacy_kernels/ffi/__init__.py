"""Every op's definition, in `OPS` and by its name. Calling one makes its FFI call.

    (out,) = ffi.layer_norm(ffi.Target(75), x, scale, offset, eps=1e-5)

docs/ffi.md gives the contracts. JAX is imported only by a call.
"""

import importlib
import pkgutil

from legacy_kernels import registry
from legacy_kernels.ffi import definitions, op
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.op import Op, RefusedCall
from legacy_kernels.ffi.target import Target

__all__ = ["OPS", "Call", "Op", "RefusedCall", "Target"]

for _file in pkgutil.iter_modules(definitions.__path__):
    importlib.import_module(f"{definitions.__name__}.{_file.name}")

if _undefined := set(registry.OP_NAMES) - op.DEFINED.keys():
    raise ImportError(f"{definitions.__name__} does not define {', '.join(sorted(_undefined))}")

OPS = {name: op.DEFINED[name] for name in registry.OP_NAMES}


def __getattr__(name: str) -> Op:
    if name not in OPS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return OPS[name]
