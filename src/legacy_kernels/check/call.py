"""One FFI call as data, and what it should give."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from legacy_kernels.check import reference
from legacy_kernels.check.accuracy import Accuracy, Kind, measure
from legacy_kernels.check.product_reference import PRODUCT_OPS
from legacy_kernels.check.reference import Array
from legacy_kernels.check.stored_reference import STORED_OPS
from legacy_kernels.ffi.call import call
from legacy_kernels.ffi.op import Bound, Shaped

_VALUE = {"out": Kind.VALUE}

# Each op's reference, and its results' names and kinds.
_OPS: dict[str, tuple[Callable[..., Any], dict[str, Kind]]] = {
    "attention": (reference.attention, {**_VALUE, "lse": Kind.LOGARITHM}),
    "attention_bwd": (
        reference.attention_backward,
        dict.fromkeys(("dq", "dk", "dv", "dbias"), Kind.GRADIENT),
    ),
    "attention_packed": (reference.attention_packed, _VALUE),
    "attention_packed_trim": (reference.attention_packed_trim, _VALUE),
    "layer_norm": (reference.layer_norm, _VALUE),
    "gated_dual_proj": (reference.gated_dual_proj, _VALUE),
    "ln_gated_dual_proj": (
        reference.ln_gated_dual_proj,
        dict.fromkeys(("left", "right"), Kind.VALUE),
    ),
    "trimul_epilogue": (reference.trimul_epilogue, _VALUE),
    "ln_projection": (reference.ln_projection, dict.fromkeys(("p", "bias"), Kind.VALUE)),
    "output_projection": (reference.output_projection, _VALUE),
    "transition": (reference.transition, _VALUE),
    "opm_update": (reference.opm_update, _VALUE),
    "opm_outer": (reference.opm_outer, _VALUE),
}

OPS = tuple(_OPS)  # ColabFold's
_OPS |= PRODUCT_OPS | STORED_OPS

# Attributes that change no value.
_HINTS = ("block_q", "block_k", "want_lse")


@dataclasses.dataclass
class Call:
    """One FFI call, in the terms of docs/ffi.md."""

    kernel: str  # a key of _OPS
    operands: dict[str, Array]
    results: list[jax.ShapeDtypeStruct]
    attributes: dict[str, Any]
    aliases: dict[int, int] = dataclasses.field(default_factory=dict)  # operand to result

    @property
    def result_names(self) -> list[str]:
        return list(_OPS[self.kernel][1])[: len(self.results)]

    @property
    def kinds(self) -> list[Kind]:
        return list(_OPS[self.kernel][1].values())[: len(self.results)]

    def function(self, target: str) -> Callable[..., list[jax.Array]]:
        """Return the call of an FFI target, as a JAX function of the operands."""
        results = [Shaped(each.shape, each.dtype) for each in self.results]
        return lambda *operands: call(
            target, Bound(list(operands), results, self.attributes, self.aliases)
        )

    def expected(self) -> list[Array | None]:
        """Return the reference's answer for each result, or None for a placeholder."""
        attributes = {
            name: np.asarray(value).item()
            for name, value in self.attributes.items()
            if name not in _HINTS
        }
        # Unwritten memory may pass through the arithmetic before it is selected away.
        with np.errstate(invalid="ignore"):
            answers = _OPS[self.kernel][0](*self.operands.values(), **attributes)
        return list(answers[: len(self.results)]) if isinstance(answers, tuple) else [answers]

    def measure(self, results: Sequence[Array]) -> Accuracy:
        """Compare the call's results with the reference."""
        return measure(results, self.expected(), self.kinds)
