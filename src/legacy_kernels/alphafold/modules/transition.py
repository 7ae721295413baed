"""The MSA's and the pair's transition (Algorithms 9 and 15), each one kernel."""

import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks
from legacy_kernels.alphafold.modules.base import (
    NORM_EPSILON,
    Activations,
    Module,
    Parameters,
    flat,
    half,
)

_HIDDEN_TILE = 64


class _Transition(Module):
    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target)
        self.norm = parameters.norm("input_layer_norm")
        self.first, self.second = map(parameters.linear, ("transition1", "transition2"))
        if (hidden := len(self.second.weights)) % _HIDDEN_TILE:
            raise ffi.RefusedCall(
                f"transition: the hidden width is {hidden}, expected a multiple of {_HIDDEN_TILE}"
            )

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        x, grid = getattr(state, self.updates), getattr(masks, self.updates)
        tiles = self.second.weights.reshape(-1, _HIDDEN_TILE, x.shape[-1]).swapaxes(1, 2)
        (out,) = ffi.transition(
            self.target,
            *(flat(x), *self.norm, *self.first.transposed_half()),
            *(half(tiles), half(self.second.bias), grid.keep),
            eps=NORM_EPSILON,
            add_input=add,
            in_place=add,
        )
        return jnp.reshape(out, x.shape)


class MsaTransition(_Transition):
    updates = "msa"


class PairTransition(_Transition):
    updates = "pair"
