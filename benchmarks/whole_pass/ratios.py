"""A figure over another, with its target."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Ratio(NamedTuple):
    name: str
    numerator: float
    denominator: float
    least: float = 0
    most: float = float("inf")

    @property
    def value(self) -> float:
        return self.numerator / self.denominator

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most


def print_ratios(ratios: Iterable[Ratio]) -> int:
    """Return 1 if any misses its target."""
    missed = False
    for ratio in ratios:
        target = f"at least {ratio.least}" if ratio.least else ""
        target += f"at most {ratio.most}" if math.isfinite(ratio.most) else ""
        figures = f"{ratio.numerator:7.3f} / {ratio.denominator:6.3f} = {ratio.value:.2f}"
        print(f"{ratio.name:46}{figures}  {target}{' MISSED' * (not ratio.is_met)}", flush=True)
        missed |= not ratio.is_met
    return int(missed)
