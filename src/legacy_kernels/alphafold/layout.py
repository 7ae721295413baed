"""How a pass cuts up its large arrays: into strips that take turns, and across cards.

Each card holds some of the pair's rows and some of the MSA's columns. A module that needs whole
lines along the other axis exchanges them a strip at a time, so no card holds a whole array.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from legacy_kernels import ffi
from legacy_kernels.alphafold.forms import padded_length

# The axis along which the cards share each array.
SHARED_AXIS = {"pair": 0, "msa": 1}

_CARDS = "cards"
_Tree = TypeVar("_Tree")


def mesh_of(devices: Sequence[jax.Device]) -> Mesh | None:
    return Mesh(list(devices), (_CARDS,)) if len(devices) > 1 else None


@dataclasses.dataclass(frozen=True)
class Layout:
    target: ffi.Target
    strips: int = 1
    mesh: Mesh | None = None

    @property
    def cards(self) -> int:
        return self.mesh.size if self.mesh else 1

    @property
    def is_whole(self) -> bool:
        return self.strips == self.cards == 1

    def padded(self, length: int) -> int:
        return padded_length(length, self.strips, self.cards)

    def sharding(self, axis: int | None = None) -> NamedSharding | None:
        """Return that of an array which is shared along `axis`, or else whole on every card."""
        return NamedSharding(self.mesh, _spec(axis)) if self.mesh else None

    def on_each_card(
        self, function: Callable[..., _Tree], in_axes: Sequence[int], out_axes: Any
    ) -> Callable[..., _Tree]:
        """Give `function` one card's share of its arguments. It may call the methods below."""
        if not self.mesh:
            return function
        in_specs, out_specs = jax.tree.map(
            _spec, (tuple(in_axes), out_axes), is_leaf=lambda x: x is None
        )
        specs = {"mesh": self.mesh, "in_specs": in_specs, "out_specs": out_specs}
        if hasattr(jax, "shard_map"):
            return jax.shard_map(function, check_vma=False, **specs)
        older: Any = importlib.import_module("jax.experimental.shard_map")
        return older.shard_map(function, check_rep=False, **specs)  # type: ignore[no-any-return]

    def share(self, array: Array, axis: int) -> Array:
        """Return this card's share of a whole array."""
        size = array.shape[axis] // self.cards
        return jax.lax.dynamic_slice_in_dim(array, self._card * size, size, axis)

    def gather(self, array: Array, axis: int) -> Array:
        """Return the whole array, from each card's share."""
        return jax.lax.all_gather(array, _CARDS, axis=axis, tiled=True) if self.mesh else array

    def exchange(self, arrays: _Tree, shared: int, whole: int) -> _Tree:
        """Return the arrays shared along the axis `shared`, in place of the axis `whole`."""
        if not self.mesh or shared == whole:
            return arrays
        return jax.lax.all_to_all(arrays, _CARDS, shared, whole, tiled=True)  # type: ignore[no-any-return]

    def in_strips(
        self,
        update: Callable[..., _Tree],
        arrays: _Tree,
        *read: Any,
        axis: int = 0,
        shared: int = 0,
    ) -> _Tree:
        """Replace each strip of `arrays` by `update(cut, strip, *the same strip of each in read)`.

        Args:
            update: its `cut` takes the strip's lines out of a whole array's first axis.
            axis: along which strips are cut. A strip is whole along the others.
            shared: the axis along which the cards share all these arrays.
        """
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (arrays, *read))
        extent = jax.tree.leaves(shapes)[0].shape[axis]
        size = extent // self.strips
        lines, stride = (size, extent) if axis == shared else (size // self.cards,) * 2

        def updated(index: Any, strips: Any) -> Any:
            first = index * size + self._card * stride
            cut = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=lines
            )
            return self.exchange(update(cut, *self.exchange(strips, axis, shared)), shared, axis)

        if self.strips == 1:
            return updated(0, (arrays, *read))  # type: ignore[no-any-return]

        # The loop sees matrices. XLA would otherwise transpose whole arrays to suit an exchange.
        def step(index: Array, matrices: _Tree) -> _Tree:
            def take(matrix: Array, like: Any) -> Array:
                width = matrix.shape[axis] // self.strips
                strip = jax.lax.dynamic_slice_in_dim(matrix, index * width, width, axis)
                return strip.reshape(*like.shape[:axis], size, *like.shape[axis + 1 :])

            def put(matrix: Array, strip: Array) -> Array:
                start = index * (matrix.shape[axis] // self.strips)
                return jax.lax.dynamic_update_slice_in_dim(matrix, _matrices(strip), start, axis)

            strips = jax.tree.map(take, (matrices, *_matrices(read)), shapes)
            return jax.tree.map(put, matrices, updated(index, strips))  # type: ignore[no-any-return]

        matrices = jax.lax.fori_loop(0, self.strips, step, _matrices(arrays))
        return jax.tree.map(lambda x, like: x.reshape(like.shape), matrices, arrays)  # type: ignore[no-any-return]

    @property
    def _card(self) -> Any:
        return jax.lax.axis_index(_CARDS) if self.mesh else 0


def pad(array: Array, *extents: int) -> Array:
    """Add zeros to the leading axes, up to these extents."""
    wanted = (*extents, *array.shape[len(extents) :])
    return jnp.pad(array, [(0, new - old) for new, old in zip(wanted, array.shape, strict=True)])


def _matrices(arrays: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(len(x), -1), arrays)


def _spec(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, _CARDS)
