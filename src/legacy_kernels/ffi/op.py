"""What defines an op, and how the arguments of a call complete that definition."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from legacy_kernels.ffi.arguments import Argument, parse
from legacy_kernels.ffi.benchmark import Case, Sizes
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.problem import Problem
from legacy_kernels.ffi.target import Target

DEFINED: dict[str, "Op"] = {}


class RefusedCall(ValueError):
    """No kernel takes these shapes, dtypes or attributes."""


class Work(NamedTuple):
    """What a call that skips nothing computes, in the axes of `Plan.tile`."""

    flops: int
    size: int  # the head dim or the width, which tells the op's kernels apart
    rows: int
    columns: int
    batch: int = 1
    heads: int = 0  # Only attention has any.

    def __str__(self) -> str:
        if self.heads:
            return f"N={self.batch} H={self.heads} {self.rows}x{self.columns} D={self.size}"
        rows = f"{self.rows}x{self.batch}" if self.batch > 1 else self.rows
        return f"M={rows} {self.size} to {self.columns}"


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    name: str
    operands: tuple[Argument, ...]
    results: tuple[Argument, ...]
    _: dataclasses.KW_ONLY
    # Each one's type, or its default. Flags need no entry.
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    alias: str | None = None  # the operand that the first result may replace
    work: Callable[[Any], Work]  # from an object with each axis and attribute as a field
    uses_tensor_cores: bool = True
    # Both take the handler's operands, and any of its attributes by name. They return the result,
    # or a tuple of them.
    reference: Callable[..., Any]  # in float64 NumPy
    plain: Callable[..., Any]  # in JAX, as a model without the kernel would have it
    example: Problem  # small, and with every optional array
    cases: Sequence[Problem]  # for `check`: at least one for each compiled kernel
    full_card_cases: Sequence[Problem]  # which the emulator would take too long on
    benchmarks: Callable[[Sizes], list[Case]]  # for `bench`, the most important first

    def __call__(
        self, target: Target, *operands: Any, want: Collection[str] = (), **settings: Any
    ) -> list[Any]:
        """Call the op's handler. Return every result, with None for those that are absent.

        The arguments after `target` are those of `bind`.

        Raises:
            RefusedCall: the handler would refuse the call.
        """
        call = self.bind(*operands, want=want, **settings)
        try:
            call.plans(target.cc)
        except ValueError as refusal:
            raise RefusedCall(str(refusal)) from None
        arrays = call.function(target.name_of(self.name))(*call.operands.values())
        return [
            arrays[index] if not result.mark or result.name in want else None
            for index, result in enumerate(self.results)
        ]

    def bind(
        self,
        *operands: Any,
        want: Collection[str] = (),
        in_place: bool = False,
        extents: Mapping[str, int] | None = None,
        **attributes: Any,
    ) -> Call:
        """Work out a call's placeholders, results and attributes. The handler checks the rest.

        Args:
            operands: in the handler's order. An optional one may be None, or left off the end.
            want: the names of the optional results to compute.
            in_place: write the first result over the operand `alias`.
            extents: the axes of results that no operand has.
            attributes: Python's numbers will do. Flags, and attributes named after an axis, are
                filled in.
        """
        self._require_among("operand number", [len(operands)], range(1, len(self.operands) + 1))
        self._require_among("result", want, [each.name for each in self.results if each.mark])
        self._require_among("attribute", attributes, self.attributes)
        given = [*operands, *[None] * (len(self.operands) - len(operands))]
        known = self.extents(given) | dict(extents or {})
        stored = operands[0].dtype

        call = Call(self.name, {}, [], {})
        for each, array in zip(self.operands, given, strict=True):
            if array is not None or each.mark != "??":
                call.operands[each.name] = each.shaped(None, stored) if array is None else array
            if each.flag:
                call.attributes[each.flag] = array is not None
        for each in self.results:
            is_wanted = not each.mark or each.name in want
            if is_wanted or each.mark != "??":
                call.results.append(each.shaped(known if is_wanted else None, stored))
            if each.flag:
                call.attributes[each.flag] = is_wanted
        for name, kind in self.attributes.items():
            default = known.get(name) if isinstance(kind, type) else kind
            if (value := attributes.get(name, default)) is not None:
                call.attributes[name] = self._typed(name, value)
        if in_place:
            if self.alias is None:
                raise ValueError(f"{self.name}: in_place is True, but the op has no alias")
            call.aliases[list(call.operands).index(self.alias)] = 0
        return call

    def sketch(self, *present: str, in_place: bool = False, **values: int) -> Call:
        """Return a float16 call without data, to plan or to cost.

        Args:
            present: the names of its optional operands and results.
            values: the extent of each axis, and attributes. Other attributes are zero.
        """
        operands = [
            each.shaped(values, np.float16) if not each.mark or each.name in present else None
            for each in self.operands
        ]
        want = [each.name for each in self.results if each.name in present]
        required = (name for name, kind in self.attributes.items() if isinstance(kind, type))
        attributes: dict[str, Any] = {name: values.get(name, 0) for name in required}
        return self.bind(*operands, want=want, in_place=in_place, extents=values, **attributes)

    def extents(self, operands: Sequence[Any]) -> dict[str, int]:
        """Return each axis's extent in the first operand that has it. One that none has is 0."""
        extents: dict[str, int] = {}
        for each, array in zip(self.operands, operands, strict=False):
            if array is None and each.mark:
                continue
            if array is None or len(array.shape) != len(each.axes):
                found = "is None" if array is None else f"has shape {list(array.shape)}"
                expected = ", ".join(each.axes)
                raise ValueError(f"{self.name}: {each.name} {found}, expected [{expected}]")
            extents = dict(zip(each.axes, array.shape, strict=True)) | extents
        return {axis: 0 for each in self.operands for axis in each.axes} | extents

    def _typed(self, name: str, value: Any) -> Any:
        kind = self.attributes[name]
        kind = kind if isinstance(kind, type) else type(kind)
        if kind is np.int64 and not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{self.name}: attribute {name} is {value}, expected one within int64")
        return kind(value)

    def _require_among(self, kind: str, given: Collection[Any], known: Collection[Any]) -> None:
        for each in given:
            if each not in known:
                expected = ", ".join(map(str, known)) or "none"
                raise ValueError(f"{self.name}: {kind} {each} is unknown, expected {expected}")


def define(name: str, operands: str, results: str, **fields: Any) -> Op:
    """Define an op. arguments.py has the notation, and `Op` the fields."""
    DEFINED[name] = Op(name, parse(operands), parse(results), **fields)
    return DEFINED[name]
