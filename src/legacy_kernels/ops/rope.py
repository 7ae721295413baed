"""Rotary position embedding.

Below the public function, the operands are query and key [*groups, ..., head_dim], cos and sin
[*groups, positions, head_dim / 2], and the tables' row for each step, [*groups, length]. The last
three have extents of 1 if the groups share them. Groups come from `vmap`, or from an offset for
each sequence.
"""

import math
from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from legacy_kernels import ffi
from legacy_kernels.ops import arguments, rope_arguments, storage
from legacy_kernels.ops.calls import differentiable, launch
from legacy_kernels.ops.compatibility import explicit_sharding
from legacy_kernels.ops.dispatch import Implementation, choose

MAX_HEAD_DIM = 65536


@overload
def rotary_embedding(
    query: ArrayLike,
    key: None = None,
    *,
    cos: ArrayLike | None = None,
    sin: ArrayLike | None = None,
    base: float | None = None,
    interleaved: bool = False,
    seq_axis: int = -3,
    seq_offset: ArrayLike = 0,
    implementation: Implementation = None,
) -> Array: ...


@overload
def rotary_embedding(
    query: ArrayLike,
    key: ArrayLike,
    *,
    cos: ArrayLike | None = None,
    sin: ArrayLike | None = None,
    base: float | None = None,
    interleaved: bool = False,
    seq_axis: int = -3,
    seq_offset: ArrayLike = 0,
    implementation: Implementation = None,
) -> tuple[Array, Array]: ...


def rotary_embedding(
    query: ArrayLike,
    key: ArrayLike | None = None,
    *,
    cos: ArrayLike | None = None,
    sin: ArrayLike | None = None,
    base: float | None = None,
    interleaved: bool = False,
    seq_axis: int = -3,
    seq_offset: ArrayLike = 0,
    implementation: Implementation = None,
) -> Array | tuple[Array, Array]:
    """Turn each pair of a head's features by an angle that grows with its position.

    Returns the query, or `(query, key)` from one launch. Arithmetic is float32. Reverse-mode
    gradients reach the tables too. `vmap` over any array is one launch.

    Args:
        query: [batch, length, heads, head_dim], or any shape with `seq_axis` and an even last axis.
            The kernel takes float16, bfloat16 and float32.
        key: of the query's dtype, rank, length and head_dim. Its heads may differ.
        cos: [positions, head_dim / 2], given together with `sin`. A position outside the tables is
            an error, or gives NaN if `seq_offset` is an array.
        base: without tables, pair i turns by `position * base ** (-2 * i / head_dim)`. By default
            10,000.
        interleaved: pair features 2i and 2i + 1, and not i and i + head_dim / 2.
        seq_offset: the first position. An integer, which may be traced, or [batch] of them.
        implementation: "kernel", "xla", or None for the kernel where it is supported.

    Raises:
        ValueError: an argument is malformed.
        NotImplementedError: "kernel" was asked for and cannot run.
    """
    q, k, axis = rope_arguments.heads(query, key, seq_axis, interleaved)
    cosines, sines, rows = rope_arguments.angles(q, k, axis, cos, sin, base, seq_offset)
    obstacle = arguments.shape_obstacle(query=q, key=k) or storage.dtype_obstacle("query", q)
    if not obstacle and q.shape[-1] > MAX_HEAD_DIM:
        obstacle = f"head_dim is {q.shape[-1]}, and the kernels take at most {MAX_HEAD_DIM}"
    target = choose(rope_arguments.OP, implementation, query, obstacle)

    layout: dict[str, Any] = {"axis": axis - q.ndim, "interleaved": bool(interleaved)}
    if target is None:
        q, k = _plain(q, k, cosines, sines, rows, **layout)
    else:
        names = " ".join(f"axis{each}" for each in range(rows.ndim - 1, q.ndim - 1))
        heads = f"... {names} _"
        signature = f"{heads}, {heads}, ...? _ _, ...? _ _, ...? axis{axis} -> {heads}, {heads}"
        operands = q, k, cosines, sines, rows
        q, k = differentiable(
            _forward, _backward, signature, *operands, axes=signature, target=target, **layout
        )
    return q if k is None else (q, k)


def _plain(
    query: Any, key: Any, cos: Array, sin: Array, rows: Array, *, axis: int, interleaved: bool
) -> list[Any]:
    def turned(x: Array) -> Array:
        wide = storage.widened(x)
        c, s = (_look_up(table.astype(wide.dtype), rows, x.ndim, axis) for table in (cos, sin))
        a, b = (wide[..., 0::2], wide[..., 1::2]) if interleaved else jnp.split(wide, 2, -1)
        pairs = jnp.stack([a * c - b * s, b * c + a * s], -1 if interleaved else -2)
        return pairs.reshape(x.shape).astype(x.dtype)

    return [None if x is None else turned(x) for x in (query, key)]


def _look_up(table: Array, rows: Array, rank: int, axis: int) -> Array:
    # Explicit meshes need the gather's sharding stated, so the rows take on that of the groups.
    rows += jnp.zeros_like(table[..., :1, :], rows.dtype).sum(-1, rows.dtype)
    groups = jnp.indices((*table.shape[:-2], 1), sparse=True)[:-1]
    index = *(jnp.zeros_like(rows) + each for each in groups), rows
    found = table.at[index].get(mode="clip", out_sharding=explicit_sharding(rows))
    known = (rows >= 0) & (rows < table.shape[-2])
    found = jnp.where(known[..., None], found, jnp.nan)
    return jnp.expand_dims(found, [i for i in range(rows.ndim - 1, rank - 1) if i != rank + axis])


def _forward(
    *operands: Any, wanted: Sequence[bool], axes: str, **settings: Any
) -> tuple[Sequence[Any], Any]:
    results = launch(_kernel, axes, *operands, transposed=False, **settings)
    # Only the tables' gradients depend on the heads.
    return results, (operands[:2] if any(wanted[2:]) else None, operands[2:])


def _backward(
    saved: Any,
    cotangents: Sequence[Any],
    wanted: Sequence[bool],
    axes: str,
    target: ffi.Target,
    **layout: Any,
) -> Sequence[Any]:
    heads, (cos, sin, rows) = saved
    dheads = [x if is_wanted else None for x, is_wanted in zip(cotangents, wanted, strict=False)]
    if any(x is not None for x in dheads):
        operands = *dheads, cos, sin, rows
        dheads = launch(_kernel, axes, *operands, transposed=True, target=target, **layout)
    dtables = None, None
    if heads is not None:
        query, key = (None if d is None else x for x, d in zip(heads, cotangents, strict=True))
        _, pull_back = jax.vjp(lambda c, s: _plain(query, key, c, s, rows, **layout), cos, sin)
        dtables = pull_back(list(cotangents))
    return *dheads, *dtables, None


def _kernel(
    query: Array | None,
    key: Array | None,
    cos: Array,
    sin: Array,
    rows: Array,
    *,
    target: ffi.Target,
    axis: int,
    interleaved: bool,
    transposed: bool,
) -> Sequence[Array | None]:
    def five_axes(x: Array) -> Array:
        outer, inner = math.prod(x.shape[1:axis]), math.prod(x.shape[axis + 1 : -1])
        return x.reshape(len(x), outer, x.shape[axis], inner, x.shape[-1])

    heads = [five_axes(x) for x in (query, key) if x is not None]
    dtype = heads[0].dtype
    results = ffi.rope(
        target,
        *(*heads, None)[:2],
        *(storage.coefficients(table, dtype) for table in jnp.broadcast_arrays(cos, sin)),
        # Rows are consecutive. Only a shard of the sequence needs more than the first.
        rows[:, 0] if rows.size else jnp.zeros(1, np.int32),
        want=("key_out",) if len(heads) == 2 else (),
        interleaved=interleaved,
        transposed=transposed,
    )
    return [None if x is None else results.pop(0).reshape(x.shape) for x in (query, key)]
