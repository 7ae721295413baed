"""Seeded random calls, of which each definition has a class. `Call.expected` answers them."""

import zlib
from typing import Any, ClassVar, Protocol

import ml_dtypes
import numpy as np

from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.call import Call

EPS = np.float32(1e-5)
DTYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}
HEAD_DIMS = (8, 16, 24, 32, 48, 64, 96, 128)

_TALLEST_TILE = 128


class Problem(Protocol):
    """A shape and a kind of data. Equal problems give equal calls."""

    kernel: ClassVar[str]

    def label(self) -> str: ...

    def call(self) -> Call: ...


class Random:
    """Arrays seeded by a problem's fields."""

    def __init__(self, problem: Problem) -> None:
        self._generator = np.random.default_rng(zlib.crc32(repr(problem).encode()))

    def normal(
        self, shape: tuple[int, ...], spread: float = 1, mean: float = 0, dtype: Any = np.float16
    ) -> Array:
        return np.asarray(self._generator.normal(mean, spread, shape), dtype)

    def flags(self, shape: tuple[int, ...], share_set: float) -> Array:
        return np.asarray(self._generator.random(shape) < share_set)

    def integers(self, shape: tuple[int, ...], least: int, most: int) -> Array:
        return self._generator.integers(least, most, shape, endpoint=True)

    def activations(self, rows: int, width: int, dtype: Any = np.float16) -> Array:
        """Rows with a mean and a spread of their own, so that a norm cannot go unnoticed."""
        spreads = self._generator.uniform(0.3, 1.5, (rows, 1))
        means = self._generator.normal(0, 0.5, (rows, 1))
        return np.asarray(self._generator.normal(means, spreads, (rows, width)), dtype)

    def weights(self, outputs: int, inputs: int, gain: float = 1) -> Array:
        return self.normal((outputs, inputs), gain * max(inputs, 1) ** -0.5)

    def norm_parameters(self, width: int) -> list[Array]:
        """A scale and an offset."""
        return [self.normal((width,), 0.5, mean, np.float32) for mean in (1, 0)]

    def keep(self, rows: int) -> Array:
        """Dead rows of both signs among live ones that are not all 1, then whole dead tiles."""
        keep = self._generator.choice(np.array([1, 1, 1, 0.5, 2, 0, -1], np.float16), rows)
        in_dead_tile = np.arange(rows) // _TALLEST_TILE % 3 == 1
        keep[in_dead_tile] = np.minimum(keep[in_dead_tile], 0)
        keep[:1] = 1
        return keep


def flags_label(**flags: bool) -> str:
    return "".join(f" {name}" for name, is_set in flags.items() if is_set)
