"""The pair's features of two residues, embedded a strip of rows at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.modules.base import Linear, Norm, half

# Arrays with a leading axis of residues, by name.
Residues = dict[str, Array]
# From those of some rows, [rows, 1, ...], and of all columns, [1, residues, ...], to features.
Features = Callable[[Residues, Residues], list[Array]]

_FARTHEST_SQUARED = 1e8


@dataclasses.dataclass(frozen=True)
class PairEmbedding:
    """Algorithms 3 to 5 and 32, as one product with all the layers' weights."""

    features: Features
    layers: list[Linear]  # whose inputs, one after the other, are the features

    def __call__(self, cut: Callable[[Array], Array], residues: Residues) -> Array:
        rows, columns = sides(cut, residues)
        parts = [half(part) for part in self.features(rows, columns)]
        shape = jnp.broadcast_shapes(*(part.shape[:2] for part in parts))
        features = [jnp.broadcast_to(part, (*shape, part.shape[2])) for part in parts]
        weights = [layer.weights.reshape(-1, len(layer.bias)) for layer in self.layers]
        layer = Linear(jnp.vstack(weights), jnp.stack([x.bias for x in self.layers]).sum(0))
        return layer(jnp.concatenate(features, axis=-1))


def first_pair(
    layout: Layout,
    embedding: PairEmbedding,
    residues: Residues,
    recycled: Array,
    norm: Norm,
) -> Array:
    """Return the padded pair that a pass starts from, written over the recycled one.

    `residues` holds each one's "left" and "right" projection too.
    """
    length = layout.padded(len(recycled))
    residues = padded(residues, length)

    def embed(cut: Callable[[Array], Array], old: Array) -> Array:
        rows, columns = sides(cut, residues)
        terms = [rows["left"], columns["right"], embedding(cut, residues), norm(layout.target, old)]
        return half(sum((term.astype(jnp.float32) for term in terms), jnp.float32(0)))

    in_place = layout.on_each_card(lambda pair: layout.in_strips(embed, pair), [0], 0)
    return in_place(pad(half(recycled), length, length))  # type: ignore[no-any-return]


def padded(residues: Residues, length: int) -> Residues:
    return {name: pad(jnp.asarray(array), length) for name, array in residues.items()}


def sides(cut: Callable[[Array], Array], residues: Residues) -> tuple[Residues, Residues]:
    rows = {name: cut(array)[:, None] for name, array in residues.items()}
    return rows, {name: array[None] for name, array in residues.items()}


def distogram(first: Array, second: Array, bins: Any) -> Array:
    """Return which of the config's bins each distance lies in. One on an edge lies in none."""
    lower = jnp.linspace(bins.min_bin, bins.max_bin, bins.num_bins) ** 2
    upper = jnp.append(lower[1:], _FARTHEST_SQUARED)
    squared = sum((first[..., axis, None] - second[..., axis, None]) ** 2 for axis in range(3))
    return (squared > lower) & (squared < upper)


def clipped_offset(difference: Array, limit: int) -> Array:
    return jnp.clip(difference + limit, 0, 2 * limit)


def one_hot(index: Array, count: int) -> Array:
    return jax.nn.one_hot(index, count, dtype=jnp.float16)
