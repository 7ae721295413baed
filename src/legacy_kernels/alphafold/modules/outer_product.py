"""The outer product mean (Algorithm 10), with its intermediates scaled to fit float16.

The weights bound each projection, so they are scaled until no sum can overflow. The factors are
taken out again in float32, with the division by the number of sequences.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.forms import FEW_ROWS, outer_product_rows
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules import differentiable
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    SAFE_MAGNITUDE,
    Activations,
    Module,
    Parameters,
    flat,
    half,
)

_EPSILON = 1e-3
_LEAST_GAIN = 1e-25  # keeps weights that are all zero from dividing by zero


class OuterProductMean(Module):
    updates, reads = "pair", ("msa",)

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        super().__init__(layout)
        norm = parameters.norm("layer_norm_input")
        left, right = (parameters.linear(f"{side}_projection") for side in ("left", "right"))
        projection = left.beside(right).absorb(norm)
        bounds = projection.bound()
        self.projection = projection.scaled(1 / bounds)  # so that no operand exceeds 1

        self.bounds = jnp.split(bounds, 2)
        self.output, self.bias = parameters["output_w"], parameters["output_b"]
        self.gains = jnp.maximum(jnp.abs(self._weights(1)).sum((0, 1)), _LEAST_GAIN)
        self.largest_gain = self.gains.max()

    def _weights(self, divisor: Array | float) -> Array:
        """Return [left, right, outputs] for operands scaled to 1. `gains` sums their magnitudes."""
        left, right = self.bounds
        return self.output * right[:, None] * left[:, None, None] / divisor

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        rows, length, _ = state.msa.shape
        # A sum over the rows then just fits, and as little as possible underflows.
        reach = math.sqrt(SAFE_MAGNITUDE / rows)
        layer = self.projection.scaled(jnp.float32(reach)).transposed_half()
        factors = ffi.opm_factors(
            self.target, flat(state.msa), *layer, masks.msa_mask, eps=NORM_EPSILON
        )
        left, right = (factor.reshape(rows, length, -1) for factor in factors)
        pair = state.pair if add else jnp.zeros_like(state.pair)
        if rows <= FEW_ROWS:
            return self._shallow(left, self.layout.gather(right, 1), reach, pair, masks)
        height = outer_product_rows(state.msa.shape, self.layout.strips, self.layout.cards)
        right = self.layout.gather(right.reshape(rows, -1).T, 0).T
        return self._deep(left, right, reach, pair, masks, height)

    def update(self, state: Activations, masks: Masks) -> Array:
        rows, length, _ = state.msa.shape
        reach = math.sqrt(SAFE_MAGNITUDE / rows)
        y = differentiable.unit_norm(self.target, state.msa)
        factors = self.projection.scaled(jnp.float32(reach))(y)
        left, right = jnp.split(factors * masks.msa_mask.reshape(rows, length, 1), 2, axis=-1)
        weights = half(self._weights(self.gains))
        if rows <= FEW_ROWS:
            total = jnp.einsum("sic,scjf->ijf", left, jnp.einsum("sje,cef->scjf", right, weights))
        else:
            total = jnp.einsum("icje,cef->ijf", jnp.einsum("sic,sje->icje", left, right), weights)
        sequences = _EPSILON + masks.sequences_per_pair[..., None]
        return half((total * (self.gains / reach**2) + self.bias) / sequences)

    def _shallow(self, left: Array, right: Array, reach: float, pair: Array, masks: Masks) -> Array:
        """Meet the output weights first and the left operand last."""
        _, length, channels = left.shape
        # The kernel has one factor for all outputs, and it comes in through the divisor.
        gain = self.largest_gain / (reach * SAFE_MAGNITUDE)
        weights = half(self._weights(gain * reach**2))
        for_each_left = jnp.broadcast_to(flat(right), (channels, *flat(right).shape))
        weighted = jnp.einsum("cme,cef->cmf", for_each_left, weights)
        (out,) = ffi.opm_update(
            self.target,
            left.transpose(1, 2, 0).reshape(length, -1),
            weighted.reshape(-1, *pair.shape[1:]),
            self.bias / gain,
            (_EPSILON + masks.sequences_per_pair) / gain,
            *(pair, masks.pair.keep),
            eps=0,
            in_place=True,
        )
        return out  # type: ignore[no-any-return]

    def _deep(
        self, left: Array, right: Array, reach: float, pair: Array, masks: Masks, height: int
    ) -> Array:
        rows, length, channels = left.shape
        weights, gains = half(flat(self._weights(self.gains))), self.gains / reach**2
        for first in range(0, length, height):
            # Or XLA might make every strip before it uses the first.
            left, pair = jax.lax.optimization_barrier((left, pair))
            strip = left[:, first : first + height].reshape(rows, -1)
            outer = jnp.matmul(strip.T, right).reshape(-1, channels, pair.shape[1], channels)
            (pair,) = ffi.opm_finish(
                self.target,
                *(outer, weights, gains, self.bias),
                *(masks.sequences_per_pair, pair, masks.pair.keep),
                eps=_EPSILON,
                first_row=first,
                in_place=True,
            )
        return pair
