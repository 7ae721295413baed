"""The MSA's and the pair's transition (Algorithms 9 and 15)."""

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
from legacy_kernels.hardware.capability import VOLTA, generation

_HIDDEN_TILE = 64
_SPLIT_WIDTH = 256


class Transition(Module):
    is_one_kernel = True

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

    def __init__(self, target: ffi.Target, parameters: Parameters) -> None:
        super().__init__(target, parameters)
        # There shared memory bounds the one kernel, and the hidden layer's trip to DRAM costs less.
        if generation(target.cc) == VOLTA and len(self.norm.scale) == _SPLIT_WIDTH:
            self.is_one_kernel, self.first = False, self.first.absorb(self.norm)

    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array:
        if self.is_one_kernel:
            return super().__call__(state, masks, add=add)
        x = flat(state.msa)
        operands = x, *self.first.transposed_half(), masks.msa.keep
        (hidden,) = ffi.ln_linear(self.target, *operands, eps=NORM_EPSILON, relu=True)
        # In this order XLA leaves both additions to cuBLAS.
        product = jnp.matmul(hidden, half(self.second.weights))
        return ((product + x if add else product) + half(self.second.bias)).reshape(state.msa.shape)


class PairTransition(Transition):
    updates = "pair"
