"""One FFI call as data: how to plan it, how to make it, and what it should give."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from legacy_kernels.ffi.accuracy import Accuracy, Kind, measure
from legacy_kernels.ffi.arguments import Array, Shaped

if TYPE_CHECKING:
    from legacy_kernels.ffi.op import Op, Work
    from legacy_kernels.plans import Plan

_KINDS = {"lse": Kind.LOGARITHM, "remainder": Kind.REMAINDER}


@dataclasses.dataclass
class Call:
    """One FFI call, in the terms of docs/ffi.md. Any operand may be only a shape and a dtype."""

    kernel: str  # the op's name
    operands: dict[str, Any]
    results: list[Any]
    attributes: dict[str, Any]
    aliases: dict[int, int] = dataclasses.field(default_factory=dict)  # operand to result

    def __hash__(self) -> int:
        return hash((self.kernel, *(each.shape for each in self.operands.values())))

    @property
    def op(self) -> "Op":
        from legacy_kernels.ffi import OPS

        return OPS[self.kernel]

    @property
    def result_names(self) -> list[str]:
        return [each.name for each in self.op.results[: len(self.results)]]

    @property
    def kinds(self) -> list[Kind]:
        usual = Kind.GRADIENT if self.kernel.endswith("_bwd") else Kind.VALUE
        return [_KINDS.get(name, usual) for name in self.result_names]

    @property
    def work(self) -> "Work":
        pairs = zip(self.op.operands, self.operands.values(), strict=False)
        extents = self.op.extents([None if each.is_placeholder(x) else x for each, x in pairs])
        return self.op.work(types.SimpleNamespace(**self.attributes | extents))

    def plans(self, cc: object) -> "list[Plan]":
        """Return the call's launches. Raise ValueError if its handler would refuse it."""
        from legacy_kernels import plans

        operands = list(self.operands.values())
        return plans.for_call(
            self.kernel, cc, operands, self.results, self.attributes, self.aliases
        )

    def filled(self) -> "Call":
        """Return the call with NaN in its placeholders, so that using one shows."""
        operands = {
            name: np.full(x.shape, 0 if x.dtype.kind in "iu" else np.nan, x.dtype)
            for name, x in self.operands.items()
            if isinstance(x, Shaped)
        }
        return dataclasses.replace(self, operands=self.operands | operands)

    def function(self, target: str) -> Callable[..., list[Any]]:
        """Return the call of an FFI target, as a JAX function of the operands."""
        from legacy_kernels.ffi.custom_call import custom_call

        return functools.partial(custom_call, target, self.results, self.attributes, self.aliases)

    def by_formula(self, formula: Callable[..., Any]) -> Callable[..., list[Any]]:
        """Return `Op.plain` or its like as a function of the operands. Placeholders give None."""
        # Python's scalars, since a NumPy float32 would widen fp16 arrays.
        names = inspect.signature(formula).parameters.keys() & self.attributes.keys()
        attributes = {name: np.asarray(self.attributes[name]).item() for name in names}

        def function(*operands: Any) -> list[Any]:
            found = formula(*operands, **attributes)
            answers = found if isinstance(found, tuple) else (found,)
            triples = zip(self.op.results, self.results, answers, strict=False)
            return [None if each.is_placeholder(x) else answer for each, x, answer in triples]

        return function

    def expected(self) -> list[Array | None]:
        """Return the reference's answer for each result, or None for a placeholder."""
        # Unwritten memory may pass through the arithmetic before it is selected away.
        with np.errstate(invalid="ignore"):
            answers = self.by_formula(self.op.reference)(*self.operands.values())
        return answers + answers[:1] * (Kind.REMAINDER in self.kinds)

    def measure(self, results: Sequence[Array]) -> Accuracy:
        """Compare the call's results with the reference."""
        return measure(results, self.expected(), self.kinds)
