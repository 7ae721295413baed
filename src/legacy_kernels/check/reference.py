"""Each op in float64 NumPy, under the op's name. It takes the op's operands and attributes."""

from collections.abc import Callable
from typing import Any

from legacy_kernels.ffi import OPS
from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.formulas import MASKED_LOGIT

__all__ = ["MASKED_LOGIT", "Array"]
__all__ += [*OPS, "attention_backward", "norm_backward"]  # noqa: F822


def __getattr__(name: str) -> Callable[..., Any]:
    if (op := OPS.get(name.replace("_backward", "_bwd"))) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return op.reference
