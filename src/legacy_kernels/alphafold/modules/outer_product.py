"""The outer product mean (Algorithm 10), with its intermediates scaled to fit float16.

The weights bound each projection, so they are scaled until no sum can overflow. The factors are
taken out again in float32, with the division by the number of sequences.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.base import (
    SAFE_MAGNITUDE,
    Activations,
    Module,
    Norm,
    Parameters,
    flat,
    half,
)

_EPSILON = 1e-3
_LEAST_GAIN = 1e-25  # keeps weights that are all zero from dividing by zero
# Up to here it is cheaper to meet the output weights first and the left operand last.
_FEW_ROWS = 32
# The whole outer product is eight times the pair. Padded lengths are multiples of this.
_STRIPS = 4
# Row attention holds this many arrays of the MSA's size, so that much memory is needed anyway.
_MSA_COPIES = 5


class OuterProductMean(Module):
    updates = "pair"

    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target)
        norm = parameters.norm("layer_norm_input")
        left, right = (parameters.linear(f"{side}_projection") for side in ("left", "right"))
        projection = left.beside(right).absorb(norm)
        bounds = projection.bound()
        self.projection = projection.scaled(1 / bounds)  # so that no operand exceeds 1
        self.norm = Norm.unit(len(norm.scale))

        self.bounds = jnp.split(bounds, 2)
        self.output, self.bias = parameters["output_w"], parameters["output_b"]
        self.gains = jnp.maximum(jnp.abs(self._weights(1)).sum((0, 1)), _LEAST_GAIN)
        self.largest_gain = self.gains.max()

    def _weights(self, divisor: Array | float) -> Array:
        """Return [left, right, outputs] for operands scaled to 1. `gains` sums their magnitudes."""
        left, right = self.bounds
        return self.output * right[:, None] * left[:, None, None] / divisor

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        rows, length, width = state.msa.shape
        # A sum over the rows then just fits, and as little as possible underflows.
        reach = math.sqrt(SAFE_MAGNITUDE / rows)
        weights, bias = self.projection.scaled(jnp.float32(reach)).transposed_half()
        projected = self.project(flat(state.msa), self.norm, weights, masks.msa.keep)
        projected = (projected + bias).reshape(rows, length, -1) * masks.msa.mask[:, :, None]
        left, right = jnp.split(projected, 2, axis=-1)
        pair = state.pair if add else jnp.zeros_like(state.pair)
        if rows <= _FEW_ROWS:
            return self._shallow(left, right, reach, pair, masks)
        fits_whole = length * left.shape[2] ** 2 <= _MSA_COPIES * rows * width
        return self._deep(left, right, reach, pair, masks, 1 if fits_whole else _STRIPS)

    def _shallow(self, left: Array, right: Array, reach: float, pair: Array, masks: Masks) -> Array:
        _, length, channels = left.shape
        # The kernel has one factor for all outputs, and it comes in through the divisor.
        gain = self.largest_gain / (reach * SAFE_MAGNITUDE)
        weights = half(self._weights(gain * reach**2))
        for_each_left = jnp.broadcast_to(flat(right), (channels, *flat(right).shape))
        weighted = jnp.einsum("cme,cef->cmf", for_each_left, weights)
        (out,) = ffi.opm_update(
            self.target,
            left.transpose(1, 2, 0).reshape(length, -1),
            weighted.reshape(-1, length, len(self.bias)),
            self.bias / gain,
            (_EPSILON + masks.sequences_per_pair) / gain,
            *(pair, masks.pair.keep),
            eps=0,
            in_place=True,
        )
        return out  # type: ignore[no-any-return]

    def _deep(
        self, left: Array, right: Array, reach: float, pair: Array, masks: Masks, strips: int
    ) -> Array:
        rows, length, channels = left.shape
        height = length // strips
        # With the right operand as [rows, channel, residue], the first product comes out as
        # [i, left channel, right channel, j], and the second can read it where it lies.
        right = right.swapaxes(1, 2).reshape(rows, -1)
        weights, gains = half(flat(self._weights(self.gains))), self.gains / reach**2
        keep = masks.pair.keep.reshape(length, length)

        def add_strip(index: Array, pair: Array) -> Array:
            def strip(array: Array, axis: int = 0) -> Array:
                return jax.lax.dynamic_slice_in_dim(array, index * height, height, axis)

            outer = jnp.matmul(strip(left, 1).reshape(rows, -1).T, right)
            sums = jnp.einsum(
                "ikj,ikf->ijf",
                outer.reshape(height, channels**2, length),
                jnp.broadcast_to(weights, (height, *weights.shape)),
            )
            divisor = _EPSILON + strip(masks.sequences_per_pair)
            update = (sums * gains + self.bias) / divisor[:, :, None]
            updated = half(strip(pair) + jnp.where(strip(keep)[:, :, None] > 0, update, 0))
            return jax.lax.dynamic_update_slice_in_dim(pair, updated, index * height, 0)

        return jax.lax.fori_loop(0, strips, add_strip, pair)  # type: ignore[no-any-return]
