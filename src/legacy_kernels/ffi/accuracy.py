"""How close a kernel's result has to be to the reference."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from legacy_kernels.ffi.arguments import Array

# Rounding the result to fp16 alone gives about 2e-4.
RELATIVE_L2_LIMIT = 2e-3
GRADIENT_L2_LIMIT = 4e-3

# One wrong element hides in the norm of a large array, so each is also held to a share of the
# largest: this many times the L2 limit.
_ELEMENT_FACTOR = 2

_SMALLEST_HALF = 2.0**-24

REMAINDER_GAIN = 256
# With its remainder, a mean of values that lie close together is right to a tenth of its rounding.
_REFINED_L2_LIMIT = 2e-5


class Kind(enum.Enum):
    """What a result is, which decides its tolerance."""

    VALUE = enum.auto()
    GRADIENT = enum.auto()
    LOGARITHM = enum.auto()
    REMAINDER = enum.auto()  # of the first result, whose answer is also its own


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """The largest relative L2 error among an op's results, and whether they are all right."""

    error: float
    passed: bool


def measure(
    results: Sequence[Array],
    expected: Sequence[Array | None],
    kinds: Sequence[Kind] = (Kind.VALUE, Kind.LOGARITHM),
) -> Accuracy:
    """Compare results with the reference, except where that is None. NaN fails.

    The default `kinds` suit attention and any op with one result.
    """
    errors, passed = [0.0], True
    for result, answer, kind in zip(results, expected, kinds[: len(results)], strict=True):
        if answer is None:
            continue
        if result.shape != answer.shape:
            raise ValueError(f"a result has shape {result.shape}, its reference {answer.shape}")
        if kind is Kind.LOGARITHM:
            # An absolute error in a logarithm is a relative one in the weights rebuilt from it.
            passed &= np.allclose(result, answer, rtol=2e-6, atol=1e-3)
        elif kind is Kind.REMAINDER:
            refined = np.asarray(results[0], np.float64) + np.float64(result) / REMAINDER_GAIN
            passed &= not answer.size or _relative(refined, answer, _REFINED_L2_LIMIT).passed
        elif answer.size:
            limit = GRADIENT_L2_LIMIT if kind is Kind.GRADIENT else RELATIVE_L2_LIMIT
            accuracy = _relative(result, answer, limit)
            errors.append(accuracy.error)
            passed &= accuracy.passed
    return Accuracy(float(np.max(errors)), passed)


def _relative(result: Array, answer: Array, limit: float) -> Accuracy:
    difference = np.abs(np.asarray(result, np.float64) - answer)
    # An answer of zeros, or one below fp16's range, may be off by fp16's smallest step.
    floor = _SMALLEST_HALF / limit * np.sqrt(difference.size)
    error = float(np.linalg.norm(difference) / max(float(np.linalg.norm(answer)), floor))
    allowed = _ELEMENT_FACTOR * limit * np.abs(answer).max() + _SMALLEST_HALF
    return Accuracy(error, error <= limit and bool(difference.max() <= allowed))
