"""Runs a stack of blocks: pads it once, skips dead MSA rows, and applies dropout."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.masks import Masks, live_rows
from legacy_kernels.alphafold.modules import (
    Activations,
    AxialAttention,
    Module,
    Parameters,
    Transition,
)
from legacy_kernels.hardware.cards import round_up

# cuBLAS's tensor-core kernels and our attention's fast one need rows of 16 bytes.
_ALIGNMENT = 8
_SHALLOW_DEPTHS = (16, 128)


@dataclasses.dataclass(frozen=True)
class Step:
    """A module's place in a block."""

    scope: str  # of its parameters
    build: Callable[[ffi.Target, Parameters], Module]
    dropout_rate: float = 0.0
    shared_axis: int | None = None  # along which one dropout mask serves all


@dataclasses.dataclass(frozen=True)
class Stack:
    steps: Sequence[Step]  # of every block
    blocks: int
    parameters: Mapping[str, Array]  # each with a leading axis of blocks
    keys: Array | None  # for dropout: [blocks, steps]


def depths(rows: int) -> list[int]:
    """Return the MSA depths that a stack is compiled for. A pass takes the least that will do.

    There are at most two, because each adds about a tenth to the time that compiling takes.
    """
    whole = rows if rows < _ALIGNMENT else round_up(rows, _ALIGNMENT)
    return [*[depth for depth in _SHALLOW_DEPTHS if 2 * depth <= whole][-1:], whole]


def run(
    stack: Stack, target: ffi.Target, inputs: Activations, msa_mask: Array, pair_mask: Array
) -> Activations:
    """Return the stack's output.

    Raises:
        ffi.RefusedCall: no kernel takes one of the stack's widths.
    """
    rows, length = msa_mask.shape
    choices = depths(rows)
    is_live = live_rows(msa_mask)
    choice = jnp.sum(is_live.sum() > jnp.array(choices[:-1], jnp.int32))
    # Live rows go first. No module depends on the order of the rows.
    order = jnp.argsort(~is_live, stable=True)

    def laid_out(array: Array, kind: str) -> Array:
        """Reorder and pad an array shaped like the MSA or the pair."""
        padded = round_up(length, _ALIGNMENT)
        array, height = (array[order], choices[-1]) if kind == "msa" else (array, padded)
        widths = [(0, height - len(array)), (0, padded - length)] + [(0, 0)] * (array.ndim - 2)
        return jnp.pad(array.astype(jnp.float16), widths)

    def block(masks: Masks, state: Activations, scanned: Any) -> tuple[Activations, None]:
        arrays, keys = scanned
        modules, unprojected = unpack(arrays), None
        drops = [keys is not None and step.dropout_rate > 0 for step in stack.steps]
        for index, (step, module) in enumerate(zip(stack.steps, modules, strict=True)):
            with jax.named_scope(step.scope):
                if _chain(*modules[index : index + 2]) and not any(drops[index : index + 2]):
                    unprojected = module.unprojected(state, masks)
                    continue
                if unprojected:
                    new, unprojected = module.after(unprojected, state, masks), None
                else:
                    new = module(state, masks, add=not drops[index])
                if drops[index]:
                    drawn = _survivors(step, keys[index], getattr(inputs, module.updates).shape)
                    kept = laid_out(drawn, module.updates)[: len(new)] * new
                    update = kept.astype(jnp.float32) / (1 - step.dropout_rate)
                    new = (getattr(state, module.updates) + update).astype(jnp.float16)
            state = state._replace(**{module.updates: new})
        return state, None

    # The choice lies outside the loop over blocks, because XLA copies what enters a conditional.
    def at_depth(depth: int) -> Activations:
        with jax.named_scope(f"depth_{depth}"):
            masks = whole_masks._replace(msa=whole_masks.msa.first(depth))
            start = Activations(whole.msa[:depth], whole.pair)
            step = functools.partial(block, masks)
            end, _ = jax.lax.scan(step, start, (packed, stack.keys), length=stack.blocks)
            return end._replace(msa=jnp.concatenate([end.msa, whole.msa[depth:]]))

    def build(parameters: dict[str, Array]) -> list[Module]:
        return [
            step.build(target, Parameters.under(step.scope, parameters)) for step in stack.steps
        ]

    built = jax.vmap(build)({path: jnp.float32(x) for path, x in stack.parameters.items()})
    packed, unpack = _pack(built)
    whole = Activations(laid_out(inputs.msa, "msa"), laid_out(inputs.pair, "pair"))
    whole_masks = Masks.of(laid_out(msa_mask, "msa"), laid_out(pair_mask, "pair"))
    end = jax.lax.switch(choice, [functools.partial(at_depth, depth) for depth in choices])
    return Activations(end.msa[jnp.argsort(order), :length], end.pair[:length, :length])


def _chain(module: Module, following: Module | None = None) -> bool:
    """Whether the following module's kernel can make this one's output projection."""
    if not (isinstance(following, Transition) and following.is_one_kernel):
        return False
    return isinstance(module, AxialAttention) and module.updates == following.updates


def _pack(built: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return all blocks' arrays in the form to scan, and a function from one slice to its modules.

    Matrices are flat, because XLA would otherwise keep a transposed copy of every block's. Vectors
    of one length are stacked, so that XLA cuts a block's out in one launch.
    """
    leaves, tree = jax.tree.flatten(built)
    groups = collections.defaultdict(list)
    for index, leaf in enumerate(leaves):
        groups[leaf.shape if leaf.ndim == 2 else index].append(index)

    def unpack(arrays: Sequence[Array]) -> Any:
        found = {
            index: part.reshape(leaves[index].shape[1:])
            for array, members in zip(arrays, groups.values(), strict=True)
            for index, part in zip(members, jnp.split(array, len(members)), strict=True)
        }
        return jax.tree.unflatten(tree, map(found.get, range(len(leaves))))

    flat = [leaf.reshape(len(leaf), -1) for leaf in leaves]
    return [jnp.hstack([flat[index] for index in members]) for members in groups.values()], unpack


def _survivors(step: Step, key: Array, shape: tuple[int, ...]) -> Array:
    """Draw the mask that AlphaFold draws for an array of this shape."""
    drawn = [1 if axis == step.shared_axis else extent for axis, extent in enumerate(shape)]
    return jnp.broadcast_to(jax.random.bernoulli(key, 1 - step.dropout_rate, drawn), shape)
