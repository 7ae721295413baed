"""The MSA's and the pair's transition (Algorithms 9 and 15), each one kernel."""

import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.attention import Unprojected
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Module,
    Parameters,
    flat,
    half,
)

_HIDDEN_TILE = 64


class Transition(Module):
    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target)
        self.norm = parameters.norm("input_layer_norm")
        self.first, self.second = map(parameters.linear, ("transition1", "transition2"))
        if (hidden := len(self.second.weights)) % _HIDDEN_TILE:
            raise ffi.RefusedCall(
                f"transition: the hidden width is {hidden}, expected a multiple of {_HIDDEN_TILE}"
            )

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        operands = self._operands(state, masks)
        (out,) = ffi.transition(
            self.target, *operands, eps=NORM_EPSILON, add_input=add, in_place=add
        )
        return jnp.reshape(out, getattr(state, self.updates).shape)

    def after(self, attention: Unprojected, state: Activations, masks: Masks) -> Array:
        """Return the array with attention's update added, and then this module's."""
        (out,) = ffi.projected_transition(
            self.target,
            *(*self._operands(state, masks), attention.heads, *attention.output.transposed_half()),
            eps=NORM_EPSILON,
            in_place=True,
        )
        return jnp.reshape(out, getattr(state, self.updates).shape)

    def _operands(self, state: Activations, masks: Masks) -> tuple[Array, ...]:
        x, grid = getattr(state, self.updates), getattr(masks, self.updates)
        tiles = self.second.weights.reshape(-1, _HIDDEN_TILE, x.shape[-1]).swapaxes(1, 2)
        second = half(tiles), half(self.second.bias)
        return flat(x), *self.norm, *self.first.transposed_half(), *second, grid.keep


class MsaTransition(Transition):
    updates = "msa"


class PairTransition(Transition):
    updates = "pair"
