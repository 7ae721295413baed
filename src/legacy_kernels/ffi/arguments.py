"""The notation of an op's operands and results.

Each is written `name:dtype[axes]`. The dtype is float16 unless given, and `T` is that of the first
operand. An axis is a name, a number, or a sum, product or quotient of two. A mark after the axes
says what stands for an absent array:

    ?        a placeholder, of shape [1]
    ?flag    a placeholder, and the bool attribute `flag` tells whether the array is there
    ??       nothing: the list ends before it
"""

import dataclasses
import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PLACEHOLDER = (1,)

_DTYPES = {"": "float16", "f32": "float32", "u8": "uint8", "i32": "int32", "T": None}
_OPERATORS = {"+": operator.add, "*": operator.mul, "/": operator.floordiv}
_ARGUMENT = re.compile(r"(\w+):?(\w*)\[(\S+)\](\?*)(\w*)")


@dataclasses.dataclass(frozen=True)
class Shaped:
    """An array's shape and dtype, like `jax.ShapeDtypeStruct` but without JAX."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: Any) -> "Shaped":
        return cls(tuple(array.shape), np.dtype(array.dtype))

    def update(self, **changes: Any) -> "Shaped":
        return dataclasses.replace(self, **changes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class Argument:
    """An operand or a result."""

    name: str
    dtype: str | None  # None for T
    axes: tuple[str, ...]
    mark: str
    flag: str

    def __str__(self) -> str:
        dtype = next(short for short, name in _DTYPES.items() if name == self.dtype)
        return f"{self.name}{dtype and ':'}{dtype}[{','.join(self.axes)}]{self.mark}{self.flag}"

    def shaped(self, extents: Mapping[str, int] | None, stored: Any) -> Shaped:
        """Return the array's shape and dtype, or without `extents` its placeholder's."""
        shape = PLACEHOLDER if extents is None else (_extent(axis, extents) for axis in self.axes)
        return Shaped(tuple(shape), np.dtype(self.dtype or stored))

    def is_placeholder(self, array: Any) -> bool:
        return bool(self.mark) and tuple(array.shape) == PLACEHOLDER


def parse(arguments: str) -> tuple[Argument, ...]:
    return tuple(
        Argument(name, _DTYPES[dtype], tuple(axes.split(",")), mark, flag)
        for name, dtype, axes, mark, flag in _ARGUMENT.findall(arguments)
    )


def _extent(axis: str, extents: Mapping[str, int]) -> int:
    if terms := re.fullmatch(r"(\w+)(\W)(\w+)", axis):
        return int(_OPERATORS[terms[2]](_extent(terms[1], extents), _extent(terms[3], extents)))
    return int(axis) if axis.isdigit() else extents[axis]
