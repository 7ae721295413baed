"""A call at full size, made on the device from a few rows that float64 NumPy can answer.

Every op treats the rows of its batch independently. So a large input is drawn at random from a
small problem's rows, and its answer is the same draw from the small problem's answer.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from legacy_kernels.ffi.accuracy import Accuracy, measure
from legacy_kernels.ffi.arguments import Argument, Array, Shaped
from legacy_kernels.ffi.benchmark import Case as Case
from legacy_kernels.ffi.call import Call

_MOST_COMPARED_ELEMENTS = 2**20


class Inputs:
    """Sets of operands for a case, and the check of what a contender makes of them."""

    def __init__(self, case: Case, device: jax.Device) -> None:
        self.case = case
        self._device = device
        self._sample = case.sample.call()
        self._expected = self._sample.expected()
        self._sample_rows = getattr(case.sample, case.field)
        self.flops = self._sample.work.flops * case.rows // self._sample_rows
        self._operands = jax.device_put(list(self._sample.operands.values()), device)
        op = self._sample.op
        self._operand_axes = axes = list(map(self._batch_axis, op.operands, self._operands))
        self._result_axes = list(map(self._batch_axis, op.results, self._sample.results))
        self._batched = [index for index, axis in enumerate(axes) if axis is not None]
        self._gather = jax.jit(
            lambda operands, rows: [
                self._take(operands[index], rows, axes[index]) for index in self._batched
            ]
        )
        results = list(map(self._grown, self._sample.results, self._result_axes))
        # Its operands are still the sample's: `draw` gives the full-sized ones.
        self.call: Call = dataclasses.replace(self._sample, results=results)
        self.operand_bytes = [each.nbytes for each in map(self._grown, self._operands, axes)]

    @property
    def least_bytes(self) -> int:
        """The traffic of a call that moves each array once."""
        return sum(self.operand_bytes) + sum(int(each.nbytes) for each in self.call.results)

    def draw(self, seed: int) -> list[jax.Array]:
        """Return one call's operands. Those with a batch axis are new; the rest are shared."""
        operands = list(self._operands)
        drawn = self._gather(operands, jax.device_put(self._rows(seed), self._device))
        for index, operand in zip(self._batched, drawn, strict=True):
            operands[index] = operand
        return operands

    def is_shared(self, index: int) -> bool:
        return index not in self._batched

    def accuracy(self, seed: int, results: Sequence[jax.Array | None]) -> Accuracy:
        """Compare the results for `draw(seed)` with float64, on rows from first to last."""
        rows = self._rows(seed)
        found, expected, kinds = [], [], []
        for index, name in enumerate(self.call.result_names):
            if self._expected[index] is None:
                continue
            result, axis = np.asarray(results[index]), self._result_axes[index]
            if result.shape != self.call.results[index].shape:
                raise ValueError(f"{name} has shape {result.shape}, not the op's")
            if axis is None:  # a sum over the batch
                found.append(result)
                expected.append(self._sum_over(rows, index))
            else:
                count = min(len(rows), max(2, _MOST_COMPARED_ELEMENTS * len(rows) // result.size))
                places = np.linspace(0, len(rows) - 1, count).round().astype(int)
                found.append(result.take(places, axis))
                expected.append(np.asarray(self._expected[index]).take(rows[places], axis))
            kinds.append(self.call.kinds[index])
        return measure(found, expected, kinds)

    def _batch_axis(self, argument: Argument, array: Any) -> int | None:
        names = () if argument.is_placeholder(array) else self.case.axes.split()
        return next((index for index, axis in enumerate(argument.axes) if axis in names), None)

    def _rows(self, seed: int) -> Array:
        generator = np.random.default_rng(seed)
        return generator.integers(self._sample_rows, size=self.case.rows, dtype=np.int32)

    def _sum_over(self, rows: Array, index: int) -> Array:
        total = np.zeros(self.call.results[index].shape)
        for row, count in enumerate(np.bincount(rows)):
            pairs = zip(self._sample.operands.items(), self._operand_axes, strict=True)
            operands = {
                name: x if axis is None else x.take([row], axis) for (name, x), axis in pairs
            }
            alone = dataclasses.replace(self._sample, operands=operands)
            total += count * np.asarray(alone.expected()[index])
        return total

    def _take(self, operand: jax.Array, rows: jax.Array, axis: Any) -> jax.Array:
        # Entries past the batch, such as the last of `lims`, stay at the end.
        tail = jnp.arange(self._sample_rows, operand.shape[axis], dtype=rows.dtype)
        return jnp.take(operand, jnp.concatenate([rows, tail]), axis, mode="clip")

    def _grown(self, array: Any, axis: int | None) -> Shaped:
        shape = list(array.shape)
        if axis is not None:
            shape[axis] += self.case.rows - self._sample_rows
        return Shaped(tuple(shape), array.dtype)
