"""Which kernel and tile the launchers choose for a shape. Needs neither JAX nor a GPU.

Each function raises ValueError, with the handler's or the launcher's reason, for a refused call.
"""

import dataclasses
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from legacy_kernels import _native, ffi
from legacy_kernels.hardware.capability import TURING, generation
from legacy_kernels.hardware.cards import round_up

_MAX_ELEMENTS = 2**62
_ALIGNMENT = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    """One launch. A grid that depends on the card is sized for a V100 or a T4."""

    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    tile: tuple[int, int, int]  # what a block computes at a time: batch rows, rows, columns
    step: tuple[int, int] = (0, 0)  # the rows and columns by which it skips a last tile's padding
    # The kernel's C++ type, which names its code in the CUDA library.
    function: str = dataclasses.field(default="", repr=False, compare=False)


class Shaped(Protocol):
    """An array, or a stand-in such as `jax.ShapeDtypeStruct`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...


def for_call(
    op: str,
    cc: object,
    operands: Sequence[Shaped],
    results: Sequence[Shaped],
    attributes: Mapping[str, Any],
    aliases: Mapping[int, int] | None = None,
) -> list[Plan]:
    """Return the launches of an FFI call, in order, without running it or touching any array.

    The call passes through its handler's own checks, and each launch through those of a V100 or a
    T4. A call with nothing to compute has no launch.

    Args:
        op: the name that the op's errors begin with, such as "attention_packed".
        attributes: as for `jax.ffi.ffi_call`, so a float32 has to be `np.float32`.
        aliases: from an operand's index to that of the result that replaces it.
    """
    buffers = _side_by_side(op, [*operands, *results])
    for operand, result in (aliases or {}).items():
        if operand not in range(len(operands)) or result not in range(len(results)):
            counts = f"{len(operands)} operands and {len(results)} results"
            raise ValueError(f"{op}: alias {operand} to {result} is out of range for {counts}")
        dtype, shape, _, size = buffers[operand]
        buffers[operand] = dtype, shape, buffers[len(operands) + result][2], size
    launches = _native.plan_call(
        op,
        generation(cc) == TURING,
        buffers[: len(operands)],
        buffers[len(operands) :],
        [_attribute(*each) for each in attributes.items()],
    )
    if isinstance(launches, str):
        raise ValueError(f"{op}: {launches}")
    return [Plan(**fields) for fields in launches]


def attention(cc: object, batch: int, heads: int, queries: int, keys: int, head_dim: int) -> Plan:
    """Plan attention. The tile is batch rows, queries and keys."""
    extents = {"N": batch, "H": heads, "Sq": queries, "Sk": keys, "D": head_dim}
    return _only_launch(ffi.attention, cc, extents)


def layer_norm(cc: object, rows: int, width: int) -> Plan:
    """Plan a layer norm."""
    return _only_launch(ffi.layer_norm, cc, {"M": rows, "C": width})


def gated_dual_proj(cc: object, rows: int, depth: int, columns: int) -> Plan:
    """Plan a gated dual projection of [rows, depth] to [rows, columns]."""
    return _only_launch(ffi.gated_dual_proj, cc, {"M": rows, "K": depth, "N": columns})


def _side_by_side(op: str, arrays: Sequence[Shaped]) -> list[tuple[str, list[int], int, int]]:
    """Return each array's dtype, shape, made-up address and bytes."""
    buffers, address = [], _ALIGNMENT
    for array in arrays:
        dtype = np.dtype(array.dtype)
        shape = [operator.index(extent) for extent in array.shape]
        most_bytes = math.prod(filter(None, shape)) * dtype.itemsize
        if min(shape, default=0) < 0 or most_bytes > _MAX_ELEMENTS:
            raise ValueError(f"{op}: no {dtype.name} array has shape {shape}")
        size = math.prod(shape) * dtype.itemsize
        if address + size >= 2**64:
            raise ValueError(f"{op}: the arrays take more than 2**64 bytes together")
        buffers.append((dtype.name, shape, address, size))
        address += round_up(size + 1, _ALIGNMENT)
    return buffers


def _attribute(name: str, value: Any) -> tuple[str, str, int]:
    if isinstance(value, str | bytes):
        return name, "a string", 0
    if isinstance(value, Mapping):
        return name, "a dictionary", 0
    array = np.asarray(value)
    if array.ndim:
        return name, "an array", 0
    return name, array.dtype.name, int.from_bytes(array.tobytes()[:8], "little")


def _only_launch(op: ffi.Op, cc: object, extents: Mapping[str, Any]) -> Plan:
    for axis, extent in extents.items():
        if operator.index(extent) < 1:
            raise ValueError(f"{op.name}: the extent {axis} is {extent}, expected at least 1")
    return op.sketch(**extents).plans(cc)[0]
