"""Triangle multiplication (Algorithms 11 and 12): a kernel on either side of cuBLAS's product.

The weights bound each channel of both operands, so they are scaled until the float16 product cannot
overflow. The last kernel takes the factors out again in float32.
"""

import math

import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    SAFE_MAGNITUDE,
    Activations,
    Module,
    Norm,
    Parameters,
    flat,
)


class TriangleMultiplication(Module):
    updates = "pair"

    def __init__(self, target: ffi.Target, parameters: Parameters, *, outgoing: bool) -> None:
        super().__init__(target)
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
        x, length = flat(state.pair), len(state.pair)
        reach = math.sqrt(SAFE_MAGNITUDE / length)
        left, right = (
            operand.reshape(-1, length, length)
            for operand in ffi.ln_gated_dual_proj(
                self.target,
                *(x, *self.norm, *self.projection.scaled(jnp.float32(reach)).transposed_half()),
                *(*self.gate.transposed_half(), masks.pair.keep),
                eps=NORM_EPSILON,
            )
        )
        terms = ("cik,cjk->cij", left, right) if self.outgoing else ("cki,ckj->cij", right, left)
        product = jnp.einsum(*terms)
        (out,) = ffi.trimul_update(
            self.target,
            *(x, product.reshape(len(product), -1), self.gains / reach**2),
            *(*self.output.transposed_half(), *self.output_gate.transposed_half(), masks.pair.keep),
            eps=NORM_EPSILON,
            add_input=add,
            in_place=add,
        )
        return jnp.reshape(out, state.pair.shape)
