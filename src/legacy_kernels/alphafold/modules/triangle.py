"""Triangle multiplication (Algorithms 11 and 12): a kernel on either side of cuBLAS's product."""

import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    SAFE_MAGNITUDE,
    Activations,
    Linear,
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
            norm, self.centre = map(parameters.norm, ("left_norm_input", "center_norm"))
            projection, gate = map(parameters.linear, ("projection", "gate"))
        else:
            norm, self.centre = map(parameters.norm, ("layer_norm_input", "center_layer_norm"))
            projection, gate = (
                parameters.linear(f"left_{name}").beside(parameters.linear(f"right_{name}"))
                for name in ("projection", "gate")
            )
        self.norm = Norm.unit(len(norm.scale))
        self.projection = _within_range(projection.absorb(norm))
        self.gate = gate.absorb(norm)
        self.output = parameters.linear("output_projection")
        self.output_gate = parameters.linear("gating_linear").absorb(norm)

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        x, length = flat(state.pair), len(state.pair)
        left, right = (
            operand.reshape(-1, length, length)
            for operand in ffi.ln_gated_dual_proj(
                self.target,
                *(x, *self.norm, *self.projection.transposed_half()),
                *(*self.gate.transposed_half(), masks.pair.keep),
                eps=NORM_EPSILON,
            )
        )
        terms = ("cik,cjk->cij", left, right) if self.outgoing else ("cki,ckj->cij", right, left)
        product = jnp.einsum(*terms, preferred_element_type=jnp.float32)
        (out,) = ffi.trimul_epilogue(
            self.target,
            *(product.reshape(len(product), -1), x, *self.norm, *self.centre),
            *(*self.output.transposed_half(), *self.output_gate.transposed_half(), masks.pair.keep),
            eps=NORM_EPSILON,
            add_input=add,
            in_place=add,
        )
        return jnp.reshape(out, state.pair.shape)


def _within_range(projection: Linear) -> Linear:
    """Scale the left and the right operand so that neither can overflow float16.

    Each channel's two operands get the same bound, which leaves their product as it is. If that is
    not enough, all channels shrink by one factor. The norm after the product removes it, and its
    epsilon is negligible at such magnitudes.
    """
    left, right = jnp.split(projection.bound(), 2)
    shared = jnp.sqrt(left) * jnp.sqrt(right)
    shared *= jnp.minimum(1, SAFE_MAGNITUDE / shared.max())
    return projection.scaled(jnp.concatenate([shared / left, shared / right]))
