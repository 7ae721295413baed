"""AlphaFold2's three kinds of block: their modules in order, and how they split random keys."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold import modules
from legacy_kernels.alphafold.stack import Step

_IS_OUTGOING = {"ikc,jkc->ijc": True, "kjc,kic->ijc": False}


@dataclasses.dataclass(frozen=True)
class Block:
    steps: Sequence[Step]
    # From the stack's key to the next block's, and to one for each step.
    split: Callable[[Array], tuple[Array, Array]]

    def keys(self, key: Array, count: int) -> tuple[Array, Array]:
        """Return the key that a stack of `count` blocks ends with, and those of all its steps."""
        return jax.lax.scan(lambda key, _: self.split(key), key, length=count)


def evoformer(config: Any, is_extra_msa: bool, *, outer_first: bool) -> Block:
    """Algorithms 6 and 18. The multimer takes the outer product first."""
    column = _step(config, "msa_column_attention", modules.ColumnAttention)
    if is_extra_msa:
        scope, build = "msa_column_global_attention", modules.GlobalColumnAttention
        column = dataclasses.replace(column, scope=scope, build=build)
    steps = [
        _step(config, "msa_row_attention_with_pair_bias", modules.RowAttention),
        column,
        _step(config, "msa_transition", modules.MsaTransition),
    ]
    outer = _step(config, "outer_product_mean", modules.OuterProductMean)
    steps.insert(0 if outer_first else len(steps), outer)
    return Block(steps + _pair_steps(config), functools.partial(_split_twice, count=10))


def multimer_template(config: Any) -> Block:
    return Block(_pair_steps(config), functools.partial(_split_twice, count=20))


def monomer_template(config: Any) -> Block:
    """Algorithm 16, with attention before the multiplications as in the released code."""
    outgoing, incoming, starting, ending, transition = _pair_steps(config)
    steps = [starting, ending, outgoing, incoming, transition]
    return Block(steps, functools.partial(_split, count=6))


def _pair_steps(config: Any) -> list[Step]:
    steps = []
    for scope in ("triangle_multiplication_outgoing", "triangle_multiplication_incoming"):
        if (equation := getattr(config, scope).equation) not in _IS_OUTGOING:
            known = " or ".join(_IS_OUTGOING)
            raise ffi.RefusedCall(f"{scope}: the equation is {equation}, expected {known}")
        outgoing = _IS_OUTGOING[equation]
        steps.append(_step(config, scope, modules.TriangleMultiplication, outgoing=outgoing))
    for scope in ("triangle_attention_starting_node", "triangle_attention_ending_node"):
        column = getattr(config, scope).orientation == "per_column"
        steps.append(_step(config, scope, modules.TriangleAttention, column=column))
    return [*steps, _step(config, "pair_transition", modules.PairTransition)]


def _step(config: Any, scope: str, module: Callable[..., modules.Module], **settings: Any) -> Step:
    own = getattr(config, scope)
    shared_axis = int(own.orientation != "per_row") if own.shared_dropout else None
    return Step(scope, functools.partial(module, **settings), own.dropout_rate, shared_axis)


def _split(key: Array, count: int) -> tuple[Array, Array]:
    keys = jax.random.split(key, count)
    return keys[0], keys[1:]


def _split_twice(key: Array, count: int) -> tuple[Array, Array]:
    following, own = jax.random.split(key)
    return following, _split(own, count)[1]
