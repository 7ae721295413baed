"""Runs a stack of blocks: skips dead MSA rows, and applies dropout."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold.forms import padded_depth
from legacy_kernels.alphafold.layout import SHARED_AXIS, Layout, pad
from legacy_kernels.alphafold.masks import Masks, live_rows
from legacy_kernels.alphafold.modules import (
    Activations,
    AxialAttention,
    Module,
    Parameters,
    Transition,
)

_SHALLOW_DEPTHS = (16, 128)


@dataclasses.dataclass(frozen=True)
class Step:
    """A module's place in a block."""

    scope: str  # of its parameters
    build: Callable[[Layout, Parameters], Module]
    dropout_rate: float = 0.0
    shared_axis: int | None = None  # along which one dropout mask serves all


@dataclasses.dataclass(frozen=True)
class Stack:
    steps: Sequence[Step]  # of every block
    blocks: int
    parameters: Mapping[str, Array]  # each with a leading axis of blocks
    keys: Array | None  # for dropout: [blocks, steps]
    drops_out: Array | bool = True  # if there are keys


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Runs any of a stack's blocks on one card."""

    steps: Sequence[Step]
    layout: Layout
    unpack: Callable[[Any], list[Module]]
    masks: Masks
    order: Array  # the client's row for each of the MSA's
    length: int  # without padding
    drops_out: Array | bool

    def __call__(self, state: Activations, scanned: Any) -> Activations:
        arrays, keys = scanned
        modules, index = self.unpack(arrays), 0
        while index < len(modules):
            chained = {}
            if not any(self._drops(step, keys) for step in self.steps[index : index + 2]) and (
                following := _chained(state, *modules[index : index + 2])
            ):
                chained["then"] = jax.named_scope(self.steps[index + 1].scope)(following.after)
            state = self.step(index, modules[index], state, keys, **chained)
            index += 1 + len(chained)
        return state

    def step(
        self, index: int, module: Module, state: Activations, keys: Array | None, **chained: Any
    ) -> Activations:
        with jax.named_scope(self.steps[index].scope):
            factors = self.dropout(index, module.updates, state, keys)
            new = module(state, self.masks, add=factors is None, **chained)
            if factors is not None:
                new = (getattr(state, module.updates) + factors * new).astype(jnp.float16)
        # One module at a time. XLA would copy an array that an earlier one might still read.
        return jax.lax.optimization_barrier(state._replace(**{module.updates: new}))  # type: ignore[no-any-return]

    def dropout(self, index: int, kind: str, state: Activations, keys: Any) -> Array | None:
        """Return this card's part of the factors that AlphaFold draws for a step's update."""
        if not self._drops(step := self.steps[index], keys):
            return None
        shape, padded = getattr(state, kind).shape, state.pair.shape[1]
        residues = jnp.arange(self.length)
        sources = [self.order if kind == "msa" else residues, residues]
        drawn = [1 if axis == step.shared_axis else len(x) for axis, x in enumerate(sources)]
        survival = 1 - jnp.where(self.drops_out, step.dropout_rate, 0)
        mask = jax.random.bernoulli(keys[index], survival, (*drawn, shape[-1]))
        for axis in {0, 1} - {step.shared_axis}:
            indices = pad(sources[axis], max(len(sources[axis]), shape[axis], padded))
            if axis == SHARED_AXIS[kind]:
                indices = self.layout.share(indices[:padded], 0)
            mask = mask.take(indices[: shape[axis]], axis)
        return mask.astype(jnp.float32) / survival

    @staticmethod
    def _drops(step: Step, keys: Array | None) -> bool:
        return keys is not None and step.dropout_rate > 0


def depths(layout: Layout, rows: int) -> list[int]:
    """Return the MSA depths that a stack is compiled for. A pass takes the least that will do.

    There are at most two, because each adds about a tenth to the time that compiling takes. A lean
    form has one, because XLA copies what enters a conditional.
    """
    whole = padded_depth(rows, layout.strips, layout.cards)
    shallow = [depth for depth in _SHALLOW_DEPTHS if 2 * depth <= whole and layout.strips == 1]
    return [*(padded_depth(depth, 1, layout.cards) for depth in shallow[-1:]), whole]


def run(
    stack: Stack, layout: Layout, inputs: Activations, msa_mask: Array, residue_mask: Array
) -> Activations:
    """Return the stack's output. The pair comes and goes padded, and all else as the client has it.

    Raises:
        ffi.RefusedCall: no kernel takes one of the stack's widths.
    """
    rows, length = msa_mask.shape
    # Live rows go first. No module depends on the order of the rows.
    order = jnp.argsort(~live_rows(msa_mask), stable=True)
    extents = depths(layout, rows)[-1], len(inputs.pair)
    msa, mask = (pad(x[order].astype(jnp.float16), *extents) for x in (inputs.msa, msa_mask))
    places = jnp.argsort(order)

    def on_card(msa: Array, pair: Array) -> tuple[Array, Array, Array]:
        msa, pair = run_on_card(stack, layout, mask, residue_mask, order, msa, pair)
        # Usually only the first row is read, and then the cards need exchange no other.
        return layout.gather(msa[places[:1]], 1), msa[places[1:]], pair

    axes = SHARED_AXIS["msa"], SHARED_AXIS["pair"]
    *parts, pair = layout.on_each_card(on_card, axes, (None, *axes))(msa, inputs.pair)
    return Activations(jnp.concatenate(parts)[:, :length], pair)


def run_on_pair(stack: Stack, layout: Layout, residue_mask: Array, pair: Array) -> Array:
    """Run a template stack on this card's share of its pair."""
    no_mask, no_msa = jnp.zeros((0, pair.shape[1]), pair.dtype), jnp.zeros((0, len(pair), 1))
    return run_on_card(stack, layout, no_mask, residue_mask, jnp.arange(0), no_msa, pair).pair


def run_on_card(
    stack: Stack,
    layout: Layout,
    msa_mask: Array,
    residue_mask: Array,
    order: Array,
    msa: Array,
    pair: Array,
) -> Activations:
    """`order` gives the client's row for each of the MSA's."""

    # The choice lies outside the loop over blocks, because XLA copies what enters a conditional.
    def at_depth(depth: int) -> Activations:
        with jax.named_scope(f"depth_{depth}"):
            residues = pad(residue_mask > 0, pair.shape[1])
            masks, length = Masks.of(layout, msa_mask[:depth], residues), len(residue_mask)
            block = Blocks(stack.steps, layout, unpack, masks, order, length, stack.drops_out)
            start, scanned = Activations(msa[:depth], pair), (packed, stack.keys)
            end, _ = jax.lax.scan(lambda *own: (block(*own), None), start, scanned)
            return end._replace(msa=jnp.concatenate([end.msa, msa[depth:]]))

    packed, unpack = packed_modules(stack, layout)
    choices = depths(layout, len(order))
    choice = jnp.sum(live_rows(msa_mask).sum() > jnp.array(choices[:-1], jnp.int32))
    return jax.lax.switch(choice, [functools.partial(at_depth, depth) for depth in choices])  # type: ignore[no-any-return]


def _chained(state: Activations, module: Module, following: Module | None = None) -> Any:
    """Return the following module, if its kernel can make this one's output projection."""
    if not (isinstance(following, Transition) and following.is_one_kernel(state)):
        return None
    is_attention = isinstance(module, AxialAttention) and module.updates == following.updates
    return following if is_attention else None


def packed_modules(stack: Stack, layout: Layout) -> tuple[Any, Callable[[Any], Any]]:
    """Return all blocks' arrays in the form to scan, and a function from one slice to its modules.

    Matrices are flat, because XLA would otherwise keep a transposed copy of every block's. Vectors
    of one length are stacked, so that XLA cuts a block's out in one launch.
    """

    def build(parameters: dict[str, Array]) -> list[Module]:
        return [
            step.build(layout, Parameters.under(step.scope, parameters)) for step in stack.steps
        ]

    built = jax.vmap(build)({path: jnp.float32(x) for path, x in stack.parameters.items()})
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
