"""Checks the arguments of `rotary_embedding`, and gives them the form that rope.py describes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from legacy_kernels.ops import arguments, rope_tables

OP = "rotary_embedding"

_DEFAULT_BASE = 10_000.0
_POSITIONS = np.iinfo(np.int32)


def heads(query: Any, key: Any, seq_axis: Any, interleaved: Any) -> tuple[Array, Array | None, int]:
    """Return the query, the key and the sequence axis, counted from the front."""
    if not isinstance(interleaved, bool | np.bool_):
        raise ValueError(f"{OP}: interleaved is {interleaved!r}, expected True or False")
    q = arguments.floating_array(OP, "query", query)
    if q.ndim < 2 or q.shape[-1] % 2:
        raise ValueError(
            f"{OP}: query has shape {q.shape}, expected a sequence axis and an even last axis"
        )
    if not _is_integer(seq_axis) or not -q.ndim <= seq_axis < q.ndim - 1 or seq_axis == -1:
        raise ValueError(
            f"{OP}: seq_axis is {seq_axis!r}, expected an axis of query, which has shape "
            f"{q.shape}, other than the last"
        )
    axis = int(seq_axis) % q.ndim
    if key is None:
        return q, None, axis

    k = arguments.floating_array(OP, "key", key)
    if k.dtype != q.dtype:
        raise ValueError(f"{OP}: key has dtype {k.dtype}, expected the query's {q.dtype}")
    if k.ndim != q.ndim or (k.shape[axis], k.shape[-1]) != (q.shape[axis], q.shape[-1]):
        raise ValueError(
            f"{OP}: key has shape {k.shape}, expected the rank, length (axis {axis}) and head_dim "
            f"of query, which has shape {q.shape}"
        )
    return q, k, axis


def angles(
    query: Array, key: Array | None, axis: int, cos: Any, sin: Any, base: Any, seq_offset: Any
) -> tuple[Array, Array, Array]:
    """Return the two tables, and their row for each step of the sequence."""
    length, head_dim = query.shape[axis], query.shape[-1]
    offset = _offset(seq_offset, query, key, axis)
    steps = jnp.arange(length, dtype=jnp.int32)
    if isinstance(offset, int):
        positions = steps + offset
    else:
        steps = jax.lax.broadcast_to_rank(steps, offset.ndim + 1)
        positions = steps + offset[..., None]

    if cos is None and sin is None:
        base = _DEFAULT_BASE if base is None else arguments.real_number(OP, "base", base)
        if not 0 < base < math.inf:
            raise ValueError(f"{OP}: base is {base}, expected a finite number above zero")
        if not isinstance(length, int):
            return (*rope_tables.computed(base, head_dim, positions), steps)
        if isinstance(offset, int):
            cos, sin = map(jnp.asarray, rope_tables.cached(base, head_dim, offset, length))
        else:
            # A traced offset cannot be refused. One at either limit may have been clipped to it.
            fits = (offset > _POSITIONS.min) & (offset <= _POSITIONS.max - max(length - 1, 1))
            tables = rope_tables.computed(base, head_dim, positions)
            cos, sin = (jnp.where(fits[..., None, None], table, jnp.nan) for table in tables)
        # Not `steps` itself, through which a sharded sequence would split the tables too.
        return cos, sin, jnp.asarray(np.arange(length, dtype=np.int32).reshape(steps.shape))

    if base is not None:
        raise ValueError(f"{OP}: base is {base!r}, expected None, since tables are given")
    cos, sin = arguments.floating_array(OP, "cos", cos), arguments.floating_array(OP, "sin", sin)
    if cos.ndim != 2 or cos.shape[1] != head_dim // 2 or cos.shape[0] == 0:
        raise ValueError(f"{OP}: cos has shape {cos.shape}, expected (positions, {head_dim // 2})")
    if sin.shape != cos.shape:
        raise ValueError(f"{OP}: sin has shape {sin.shape}, expected {cos.shape}, that of cos")
    is_known = all(isinstance(each, int) for each in (offset, length, cos.shape[0]))
    if is_known and not 0 <= offset <= len(cos) - length:
        raise ValueError(
            f"{OP}: seq_offset is {offset} and the length {length}, expected positions within the "
            f"{len(cos)} rows of cos and sin"
        )
    cos, sin = (jax.lax.broadcast_to_rank(table, steps.ndim + 1) for table in (cos, sin))
    return cos, sin, positions


def _offset(value: Any, query: Array, key: Array | None, axis: int) -> int | Array:
    length = query.shape[axis] if isinstance(query.shape[axis], int) else 0

    def require_to_fit(first: int) -> int:
        if not _POSITIONS.min <= first <= _POSITIONS.max - max(length - 1, 1):
            raise ValueError(f"{OP}: seq_offset is {first}, expected positions that fit int32")
        return first

    if _is_integer(value):
        return require_to_fit(int(value))
    if not (hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.integer)):
        found = f"has dtype {value.dtype}" if hasattr(value, "dtype") else f"is {value!r}"
        raise ValueError(f"{OP}: seq_offset {found}, expected an integer or an array of them")
    batches = {x.shape[:1] for x in (query, key) if x is not None}
    if value.shape != () and (axis == 0 or batches != {value.shape}):
        raise ValueError(
            f"{OP}: seq_offset has shape {value.shape}, expected (), or (batch,) if query and key "
            f"start with a batch axis; query has shape {query.shape}"
        )
    if not isinstance(value, jax.core.Tracer) and getattr(value, "is_fully_addressable", True):
        for first in np.ravel(value):
            require_to_fit(int(first))
    # A cast alone would wrap a far position round into the tables.
    own = np.iinfo(value.dtype)
    limits = max(own.min, _POSITIONS.min), min(own.max, _POSITIONS.max)
    return jnp.asarray(value.clip(*np.array(limits, value.dtype)), jnp.int32)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
