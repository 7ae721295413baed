"""What reads the pair after the trunk: invariant point attention (Algorithm 22) and the heads.

The pair stays in float16, and no array of its size is made in float32. All else is float32.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold.embedding import padded, sides
from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.modules.base import Linear, Norm, Parameters, half

_LEAST_SQUARED_NORM = 1e-8
_MASKED_LOGIT = -1e9
# A newer card would otherwise round the operands to TF32.
_EXACT = jax.lax.Precision.HIGHEST


class Context(NamedTuple):
    """What all the structure module's layers take from the pair."""

    pair: Array  # normalised
    bias: Array  # [residues, heads, residues]


class Frames(NamedTuple):
    rotation: Array  # [residues, 3, 3]
    translation: Array  # [residues, 3]

    def to_global(self, points: Array) -> Array:
        """Points are [residues, heads, 3, points]."""
        turned = jnp.sum(self.rotation[:, None, :, :, None] * points[:, :, None], axis=3)
        return turned + self.translation[:, None, :, None]

    def to_local(self, points: Array) -> Array:
        offsets = points - self.translation[:, None, :, None]
        return jnp.sum(self.rotation[:, None, :, :, None] * offsets[:, :, :, None], axis=2)


def context(layout: Layout, pair: Array, norm: Norm, to_bias: Linear) -> Context:
    def make(_: object, strip: Context, pair: Array) -> Context:
        normalised = norm(layout.target, pair)
        return Context(normalised, _widening(to_bias, normalised).swapaxes(1, 2))

    def on_card(pair: Array) -> Context:
        bias = jnp.zeros((len(pair), len(to_bias.bias), pair.shape[1]), jnp.float32)
        return layout.in_strips(make, Context(jnp.zeros_like(pair), bias), pair)

    return layout.on_each_card(on_card, [0], 0)(_laid_out(layout, pair))


def point_attention(
    layout: Layout,
    parameters: Parameters,
    single: Array,
    frames: Frames,
    mask: Array,
    pair: Context,
    key_widths: tuple[int, int],
) -> Array:
    """Return the update of `single`. `key_widths` counts a head's scalars and its points."""
    scalars, points = _projections(parameters, single, key_widths)
    point_weights = jax.nn.softplus(parameters["trainable_point_weights"])[:, None]
    point_weights *= math.sqrt(2 / (9 * key_widths[1])) / 2
    query_points, key_points, value_points = (
        frames.to_global(x).reshape(*x.shape[:2], -1) for x in points
    )
    values = jnp.concatenate([scalars[2], value_points], axis=-1)
    arrays = {"q": scalars[0] * key_widths[0] ** -0.5, "k": scalars[1], "v": values, "mask": mask}
    own = padded(arrays | {"from": query_points, "to": key_points}, len(pair.pair))

    def attend(cut: Callable[[Array], Array], _: Array, strip: Context) -> Array:
        rows, columns = sides(cut, own)
        squared = sum(
            (rows["from"][..., axis] - columns["to"][..., axis]).swapaxes(1, 2) ** 2
            for axis in range(query_points.shape[-1])
        )
        logits = jnp.einsum("ihc,jhc->ihj", cut(own["q"]), own["k"], precision=_EXACT)
        logits = (logits + strip.bias - point_weights * squared) / math.sqrt(3)
        weights = jax.nn.softmax(jnp.where(own["mask"] > 0, logits, _MASKED_LOGIT))
        mixed = jnp.einsum("ihj,jhc->ihc", weights, own["v"], precision=_EXACT)
        pooled = jnp.matmul(half(weights), strip.pair, preferred_element_type=jnp.float32)
        return jnp.concatenate([mixed, pooled], axis=-1)

    def on_card(pair: Context) -> Array:
        shape = *pair.bias.shape[:2], values.shape[-1] + pair.pair.shape[-1]
        return layout.gather(layout.in_strips(attend, jnp.zeros(shape, jnp.float32), pair), 0)

    found = layout.on_each_card(on_card, [0], None)(pair)[: len(single)]
    mixed, mixed_points, pooled = jnp.split(found, [scalars[2].shape[-1], values.shape[-1]], -1)
    local = frames.to_local(mixed_points.reshape(points[2].shape))
    norms = jnp.sqrt(_LEAST_SQUARED_NORM + jnp.sum(local**2, axis=2))
    features = mixed, *jnp.unstack(local, axis=2), norms, pooled
    joined = jnp.hstack([x.reshape(len(single), -1) for x in features])
    return _exact(parameters, "output_projection", joined)


def logits(layout: Layout, layer: Linear, pair: Array, length: int) -> Array:
    """Return a head's layer of the pair, without any padding."""

    def on_card(pair: Array) -> Array:
        blank = jnp.zeros((*pair.shape[:2], len(layer.bias)), jnp.float32)
        return layout.in_strips(lambda _, __, strip: _widening(layer, strip), blank, pair)

    return layout.on_each_card(on_card, [0], 0)(_laid_out(layout, pair))[:length, :length]


def _projections(
    parameters: Parameters, single: Array, key_widths: tuple[int, int]
) -> tuple[list[Array], list[Array]]:
    """Return the queries, keys and values: [residues, heads, width], and points in their frames."""
    leading = len(single), len(parameters["trainable_point_weights"])

    def layer(name: str, *shape: int) -> Array:
        return _exact(parameters, name, single).reshape(*shape, -1)

    if "q_scalar_projection/weights" in parameters:  # the multimer's
        scalars = [layer(f"{x}_scalar_projection", *leading) for x in "qkv"]
        return scalars, [
            layer(f"{x}_point_projection/point_projection", *leading, 3) for x in "qkv"
        ]
    query, both = (layer(f"{x}_scalar", *leading) for x in ("q", "kv"))
    query_points, both_points = (
        layer(f"{x}_point_local", leading[0], 3, leading[1]).swapaxes(1, 2) for x in ("q", "kv")
    )
    scalars = [query, *jnp.split(both, key_widths[:1], axis=-1)]
    return scalars, [query_points, *jnp.split(both_points, key_widths[1:], axis=-1)]


def _exact(parameters: Parameters, scope: str, x: Array) -> Array:
    product = jnp.tensordot(x, parameters[f"{scope}/weights"], 1, precision=_EXACT)
    return product + parameters.get(f"{scope}/bias", 0)


def _widening(layer: Linear, x: Array) -> Array:
    return jnp.matmul(x, half(layer.weights), preferred_element_type=jnp.float32) + layer.bias


def _laid_out(layout: Layout, pair: Array) -> Array:
    return pad(half(pair), *[layout.padded(len(pair))] * 2)
