"""Triangle multiplication (Algorithms 11 and 12): a kernel on either side of cuBLAS's product.

The weights bound each channel of both operands, so they are scaled until the float16 product cannot
overflow. The last kernel takes the factors out again in float32. Channels are independent, so
they are what takes turns to save memory, and what the cards share out for the product.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.forms import channel_groups
from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules import differentiable
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    SAFE_MAGNITUDE,
    Activations,
    Module,
    Norm,
    Parameters,
    flat,
)
from legacy_kernels.hardware.cards import round_up


class TriangleMultiplication(Module):
    updates, reads = "pair", ("pair",)

    def __init__(self, layout: Layout, parameters: Parameters, *, outgoing: bool) -> None:
        super().__init__(layout)
        self.outgoing = outgoing
        if "projection/weights" in parameters:
            norm, centre = map(parameters.norm, ("left_norm_input", "center_norm"))
            projection, gate = map(parameters.linear, ("projection", "gate"))
        else:
            norm, centre = map(parameters.norm, ("layer_norm_input", "center_layer_norm"))
            projection, gate = (
                parameters.linear(f"left_{name}").beside(parameters.linear(f"right_{name}"))
                for name in ("projection", "gate")
            )
        self.norm = Norm.unit(len(norm.scale))
        projection = projection.absorb(norm)
        bounds = projection.bound()
        self.projection = projection.scaled(1 / bounds)  # so that no operand exceeds 1
        self.gains = math.prod(jnp.split(bounds, 2))
        self.gate = gate.absorb(norm)
        self.output = parameters.linear("output_projection").absorb(centre)
        self.output_gate = parameters.linear("gating_linear").absorb(norm)

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        x, (_, length, channels) = flat(state.pair), state.pair.shape
        reach = math.sqrt(SAFE_MAGNITUDE / length)

        def product_of(weights: list[Array]) -> Array:
            operands = x, *self.norm, *weights, masks.pair.keep
            sides = ffi.ln_gated_dual_proj(self.target, *operands, eps=NORM_EPSILON)
            count = len(sides[0])
            even = round_up(count, self.layout.cards)
            left, right = (
                self.layout.exchange(pad(side.reshape(count, -1, length), even), 0, 1)
                for side in sides
            )
            product = self._product(left, right)
            return self.layout.exchange(product, 1, 0)[:count].reshape(count, -1)

        def grouped(array: Array) -> Array:
            """Put each group's left channels before its right ones."""
            rest = array.shape[1:]
            return array.reshape(2, groups, -1, *rest).swapaxes(0, 1).reshape(groups, -1, *rest)

        layers = self.projection.scaled(jnp.float32(reach)), self.gate
        weights = [array for layer in layers for array in layer.transposed_half()]
        if (groups := channel_groups(channels, self.layout.strips)) == 1:
            product = product_of(weights)
        else:
            weights = list(map(grouped, weights))
            # Given plain zeros, XLA would make both directions' at once, and hold them both.
            blank = jnp.full((groups, channels // groups, len(x)), x[0, 0])
            product = jax.lax.fori_loop(
                0, groups, lambda i, out: out.at[i].set(product_of([w[i] for w in weights])), blank
            )
        (out,) = ffi.trimul_update(
            self.target,
            *(x, product.reshape(-1, len(x)), self.gains / reach**2),
            *(*self.output.transposed_half(), *self.output_gate.transposed_half(), masks.pair.keep),
            eps=NORM_EPSILON,
            add_input=add,
            in_place=add,
        )
        return jnp.reshape(out, state.pair.shape)

    def update(self, state: Activations, masks: Masks) -> Array:
        y, length = differentiable.unit_norm(self.target, state.pair), len(state.pair)
        reach = math.sqrt(SAFE_MAGNITUDE / length)
        layers = self.gate, self.projection.scaled(jnp.float32(reach))
        both = differentiable.gated(self.target, flat(y), *layers, masks.pair.keep)
        product = self._product(*both.T.reshape(2, -1, length, length))
        unscaled = product * jnp.reshape(self.gains / reach**2, (-1, 1, 1))
        centred = jax.nn.standardize(unscaled, 0, variance=unscaled.var(0), epsilon=NORM_EPSILON)
        return self.output(centred.transpose(1, 2, 0)) * jax.nn.sigmoid(self.output_gate(y))

    def _product(self, left: Array, right: Array) -> Array:
        if self.outgoing:
            return jnp.einsum("cik,cjk->cij", left, right)
        return jnp.einsum("cki,ckj->cij", right, left)
