"""Adds the templates to the pair, embedding each distinct one once and holding one at a time.

ColabFold fills its four slots with copies of a blank template when it has fewer.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold import stack
from legacy_kernels.alphafold.embedding import PairEmbedding, Residues, padded
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.modules.base import Linear, Norm, Parameters, half


class Slots(NamedTuple):
    """Each has a leading axis of templates."""

    residues: Residues
    keys: Array | None  # for the stack's dropout
    is_live: Array


class Pooling(Protocol):
    """Gathers the embeddings of a strip of pairs."""

    def start(self, shape: tuple[int, ...]) -> Any: ...

    def add(self, pool: Any, embedding: Array, pair: Array, share: Array) -> Any:
        """Take in a template that fills this share of the slots."""

    def update(self, pool: Any) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Mean:
    """The multimer's."""

    output: Linear

    def start(self, shape: tuple[int, ...]) -> Array:
        return jnp.zeros((*shape, len(self.output.weights)), jnp.float16)

    def add(self, pool: Array, embedding: Array, pair: Array, share: Array) -> Array:
        return half(pool + share * embedding)

    def update(self, pool: Array) -> Array:
        return self.output(jax.nn.relu(pool))


@dataclasses.dataclass(frozen=True)
class PointwiseAttention:
    """Algorithm 17, with an online softmax. It keeps the weights' logarithmic sum, and the mean."""

    parameters: Parameters

    def start(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        heads, width = self.parameters["value_w"].shape[1:]
        log_total = jnp.full((*shape, heads, 1), -jnp.inf, jnp.float32)
        return log_total, jnp.zeros((*shape, heads, width), jnp.float16)

    def add(self, pool: Any, embedding: Array, pair: Array, share: Array) -> tuple[Array, Array]:
        def project(x: Array, name: str) -> Array:
            projected = jnp.einsum("ijc,chd->ijhd", x, half(self.parameters[name]))
            return projected.astype(jnp.float32)

        log_total, mean = pool
        with jax.named_scope("attention"):
            products = project(pair, "query_w") * project(embedding, "key_w")
            logits = products.sum(-1, keepdims=True) * products.shape[-1] ** -0.5 + jnp.log(share)
            weight = jax.nn.sigmoid(logits - log_total)
            mean = half((1 - weight) * mean + weight * project(embedding, "value_w"))
            return jnp.logaddexp(log_total, logits), mean

    def update(self, pool: Any) -> Array:
        weights, bias = self.parameters["output_w"], self.parameters["output_b"]
        mean = pool[1].reshape(*pool[1].shape[:2], -1)
        return Linear(weights.reshape(-1, len(bias)), bias)(mean)


@dataclasses.dataclass(frozen=True)
class Templates:
    embedding: PairEmbedding
    query: tuple[Norm, Linear] | None  # through which the multimer embeds the pair itself too
    stack: stack.Stack
    norm: Norm
    pooling: Pooling

    def add_to(self, pair: Array, layout: Layout, slots: Slots, residue_mask: Array) -> Array:
        """Return the padded pair with the templates' update."""
        copies = _copies(slots)
        distinct, count = jnp.argsort(copies == 0, stable=True), jnp.count_nonzero(copies)

        def embedded(pair: Array, slot: Array) -> Array:
            own = jax.tree.map(lambda x: jnp.asarray(x)[slot], slots)
            residues = padded(own.residues, pair.shape[1])

            def embed(cut: Callable[[Array], Array], _: Array, pair: Array) -> Array:
                if not self.query:
                    return self.embedding(cut, residues)
                norm, layer = self.query
                return self.embedding(cut, residues) + layer(norm(layout.target, pair))

            blank = jnp.zeros((*pair.shape[:2], len(self.norm.scale)), jnp.float16)
            start = layout.in_strips(embed, blank, pair)
            if not self.stack.blocks:
                return start
            own_stack = dataclasses.replace(self.stack, keys=own.keys)
            return stack.run_on_pair(own_stack, layout, residue_mask, start)

        def on_card(pair: Array) -> Array:
            def pool_one(index: Array, pool: Any) -> Any:
                slot = distinct[index]

                def add(_: Any, pool: Any, embedding: Array, pair: Array) -> Any:
                    normalised = self.norm(layout.target, embedding)
                    return self.pooling.add(pool, normalised, pair, copies[slot] / len(copies))

                return layout.in_strips(add, pool, embedded(pair, slot), pair)

            def update(_: Any, pair: Array, pool: Any) -> Array:
                return pair + jnp.where(count > 0, self.pooling.update(pool), 0)

            with jax.named_scope(f"at_most_{len(copies)}"):
                pool = jax.lax.fori_loop(0, count, pool_one, self.pooling.start(pair.shape[:2]))
            return layout.in_strips(update, pair, pool)

        return layout.on_each_card(on_card, [0], 0)(pair)


def _copies(slots: Slots) -> Array:
    """Return how many live templates are identical, for the first of each such set, and else 0."""
    same = jnp.outer(slots.is_live, slots.is_live)
    for array in jax.tree.leaves(slots):
        rows = jnp.reshape(array, (len(same), -1))
        same &= jnp.all(rows[:, None] == rows, axis=-1)
    same |= jnp.diag(slots.is_live)  # A template that holds NaN must not vanish.
    return jnp.where(jnp.tril(same, -1).any(axis=1), 0, same.sum(axis=1, dtype=jnp.float32))
