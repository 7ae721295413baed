"""Named arrays, of which every memory figure is a sum."""

import dataclasses
import math
from collections.abc import Iterable

HALF = 2  # float16 with the kernels, and bfloat16 without
FLOAT = 4  # float32 and int32


@dataclasses.dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    element_bytes: int

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


def bytes_of(arrays: Iterable[Array]) -> int:
    return sum(array.bytes for array in arrays)
