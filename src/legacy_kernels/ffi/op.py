"""What defines an op, and how the arguments of a call complete that definition.

An operand or a result is written `name:dtype[axes]`. The dtype is float16 unless given, and `T` is
that of the first operand. A mark after the axes says what stands for an absent one:

    ?        a placeholder
    ?flag    a placeholder, and the bool attribute `flag` tells whether the array is there
    ??       nothing: the list ends before it
"""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from legacy_kernels import plans
from legacy_kernels.ffi.target import Target

_DTYPES = {"": "float16", "f32": "float32", "u8": "uint8", "i32": "int32", "T": None}
_ARRAY = re.compile(r"(\w+):?(\w*)\[(\S+)\](\?*)(\w*)")


class RefusedCall(ValueError):
    """No kernel takes these shapes, dtypes or attributes."""


class Shaped(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclasses.dataclass(frozen=True)
class Argument:
    """An operand or a result."""

    name: str
    dtype: str | None  # None for T
    axes: tuple[str, ...]
    mark: str
    flag: str

    def shaped(self, extents: Mapping[str, int] | None, stored: Any) -> Shaped:
        """Return the array's shape and dtype, or without `extents` its placeholder's."""
        shape = (1,) if extents is None else tuple(_extent(axis, extents) for axis in self.axes)
        return Shaped(shape, np.dtype(self.dtype or stored))


@dataclasses.dataclass(frozen=True)
class Bound:
    """A call, as its handler sees it. An operand that is `Shaped` is a placeholder."""

    operands: list[Any]
    results: list[Shaped]
    attributes: dict[str, Any]
    aliases: dict[int, int]  # operand to result


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    name: str
    operands: tuple[Argument, ...]
    results: tuple[Argument, ...]
    attributes: Mapping[str, type]  # beside the flags
    alias: str | None  # the operand that the first result may replace

    def __call__(
        self, target: Target, *operands: Any, want: Collection[str] = (), **settings: Any
    ) -> list[Any]:
        """Call the op's handler. Return every result, with None for those that are absent.

        The arguments after `target` are those of `bind`.

        Raises:
            RefusedCall: the handler would refuse the call.
        """
        from legacy_kernels.ffi.call import call

        bound = self.bind(*operands, want=want, **settings)
        try:
            plans.for_call(self.name, target.cc, **vars(bound))
        except ValueError as refusal:
            raise RefusedCall(str(refusal)) from None
        arrays = call(target.name_of(self.name), bound)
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
    ) -> Bound:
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
        known = self._extents(given) | dict(extents or {})
        stored = operands[0].dtype

        bound = Bound([], [], {}, {})
        for each, array in zip(self.operands, given, strict=True):
            if array is not None or each.mark != "??":
                bound.operands.append(each.shaped(None, stored) if array is None else array)
            if each.flag:
                bound.attributes[each.flag] = array is not None
        for each in self.results:
            is_wanted = not each.mark or each.name in want
            if is_wanted or each.mark != "??":
                bound.results.append(each.shaped(known if is_wanted else None, stored))
            if each.flag:
                bound.attributes[each.flag] = is_wanted

        axes = {axis for each in self.operands for axis in each.axes}
        values = {name: known.get(name, 0) for name in axes & self.attributes.keys()} | attributes
        bound.attributes.update({name: self.attributes[name](values[name]) for name in values})
        if in_place:
            if self.alias is None:
                raise ValueError(f"{self.name}: in_place is True, but the op has no alias")
            bound.aliases[[each.name for each in self.operands].index(self.alias)] = 0
        return bound

    def _extents(self, operands: Sequence[Any]) -> dict[str, int]:
        extents: dict[str, int] = {}
        for each, array in zip(self.operands, operands, strict=True):
            if array is None and each.mark:
                continue
            if array is None or len(array.shape) != len(each.axes):
                found = "is None" if array is None else f"has shape {list(array.shape)}"
                expected = ", ".join(each.axes)
                raise ValueError(f"{self.name}: {each.name} {found}, expected [{expected}]")
            extents = dict(zip(each.axes, array.shape, strict=True)) | extents
        return extents

    def _require_among(self, kind: str, given: Collection[Any], known: Collection[Any]) -> None:
        for each in given:
            if each not in known:
                expected = ", ".join(map(str, known)) or "none"
                raise ValueError(f"{self.name}: {kind} {each} is unknown, expected {expected}")


def define(
    name: str, operands: str, results: str, alias: str | None = None, **attributes: type
) -> Op:
    return Op(name, _parse(operands), _parse(results), attributes, alias)


def _parse(arguments: str) -> tuple[Argument, ...]:
    return tuple(
        Argument(name, _DTYPES[dtype], tuple(axes.split(",")), mark, flag)
        for name, dtype, axes, mark, flag in _ARRAY.findall(arguments)
    )


def _extent(axis: str, extents: Mapping[str, int]) -> int:
    name, _, divisor = axis.partition("/")
    return (int(name) if name.isdigit() else extents[name]) // int(divisor or 1)
