"""Pools the templates' embeddings, computing each distinct one once.

ColabFold fills its four slots with copies of a blank template when it has fewer.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold.modules.base import Parameters, half

# From one template's features to its embedding, [residues, residues, channels].
Embed = Callable[[Any], Array]
_Pool = TypeVar("_Pool")


def mean(embed: Embed, features: Any, shape: tuple[int, ...]) -> Array:
    """Return the mean embedding, as the multimer pools them."""
    slots = len(jax.tree.leaves(features)[0])

    def add(total: Array, template: Any, copies: Array) -> Array:
        return total + copies / slots * embed(template).astype(jnp.float32)

    return half(_over_distinct(add, jnp.zeros(shape, jnp.float32), features, jnp.ones(slots, bool)))


def pointwise_attention(
    embed: Embed, features: Any, is_live: Array, pair: Array, parameters: Parameters
) -> Array:
    """Algorithm 17, with an online softmax, so that one template's embedding is held at a time."""

    def project(x: Array, name: str) -> Array:
        return jnp.einsum("ijc,chd->ijhd", x, half(parameters[name]))

    queries = project(pair, "query_w")

    def add(pool: Any, template: Any, copies: Array) -> tuple[Array, Array, Array]:
        old_max, total, weighted = pool
        embedding = embed(template)
        with jax.named_scope("attention"):
            products = queries.astype(jnp.float32) * project(embedding, "key_w")
            logits = products.sum(axis=-1, keepdims=True) * queries.shape[-1] ** -0.5
            new_max = jnp.maximum(old_max, logits)
            rescale, weight = jnp.exp(old_max - new_max), copies * jnp.exp(logits - new_max)
            values = project(embedding, "value_w")
            return new_max, total * rescale + weight, weighted * rescale + weight * values

    zeros = jnp.zeros((*queries.shape[:3], 1), jnp.float32)
    no_values = jnp.zeros((*pair.shape[:2], *parameters["value_w"].shape[1:]), jnp.float32)
    _, total, weighted = _over_distinct(add, (zeros - jnp.inf, zeros, no_values), features, is_live)
    # The largest logit's weight is at least 1, so this changes only a sum of no templates.
    pooled = half(weighted / jnp.maximum(total, 1))
    out = jnp.einsum("ijhd,hdc->ijc", pooled, half(parameters["output_w"]))
    return jnp.where(is_live.any(), out + half(parameters["output_b"]), 0)


def _over_distinct(
    add: Callable[[_Pool, Any, Array], _Pool], pool: _Pool, features: Any, is_live: Array
) -> _Pool:
    """Call `add(pool, template, copies)` for the first of each set of identical live templates."""
    slots = len(is_live)
    same = jnp.outer(is_live, is_live)
    for array in jax.tree.leaves(features):
        rows = jnp.reshape(array, (slots, -1))
        same &= jnp.all(rows[:, None] == rows, axis=-1)
    same |= jnp.diag(is_live)  # A template that holds NaN must not vanish.
    copies = jnp.where(jnp.tril(same, -1).any(axis=1), 0, same.sum(axis=1, dtype=jnp.float32))

    def step(pool: _Pool, slot: tuple[Any, Array]) -> tuple[_Pool, None]:
        return hk.cond(slot[1] > 0, lambda pool: add(pool, *slot), lambda pool: pool, pool), None

    return hk.scan(step, pool, (features, copies))[0]  # type: ignore[no-any-return]
